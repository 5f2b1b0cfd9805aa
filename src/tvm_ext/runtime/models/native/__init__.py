"""Host steps by the export's C kernels, which the wheel holds as a native module."""

from tvm_ext.runtime.models.native.step import native_steps

__all__ = ["native_steps"]
