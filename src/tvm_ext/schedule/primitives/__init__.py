"""Schedule primitives that stock TVM lacks. They work on any `tvm.s_tir.Schedule`."""
