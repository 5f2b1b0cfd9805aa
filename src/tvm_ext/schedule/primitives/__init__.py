"""Schedule primitives that stock TVM lacks. They work on any `tvm.s_tir.Schedule`."""

import tvm_ext.codegen  # noqa: F401 (checks TVM's version before anything here imports it)
