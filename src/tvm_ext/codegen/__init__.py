"""From a scheduled PrimFunc to a `Program`: lower to tile operations, then link."""

from tvm_ext.codegen.versions import require_supported_tvm

require_supported_tvm()
