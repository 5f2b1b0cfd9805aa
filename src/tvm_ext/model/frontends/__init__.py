"""From ONNX, TFLite, torch.export or Relax to one canonical, quantised Relax module."""

from tvm_ext.model.frontends.from_relax import canonicalize
from tvm_ext.model.frontends.imported import ImportedModel
from tvm_ext.model.frontends.sources import import_model

__all__ = ["ImportedModel", "canonicalize", "import_model"]
