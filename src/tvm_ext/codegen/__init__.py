"""From a scheduled PrimFunc to a `Program`: lower to tile operations, then link."""

from tvm_ext.codegen.versions import require_supported_tvm

require_supported_tvm()

from tvm_ext.codegen.linking.link import Call, link, link_alone  # noqa: E402
from tvm_ext.codegen.lowering.lower import lower  # noqa: E402
from tvm_ext.codegen.ops import Lowered  # noqa: E402
from tvm_ext.codegen.tvm_pass import LowerToVTA  # noqa: E402

__all__ = ["Call", "LowerToVTA", "Lowered", "link", "link_alone", "lower"]
