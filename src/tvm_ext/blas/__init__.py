"""VTA as a matrix engine: products of 8-bit matrices, with no compiler in sight."""

from tvm_ext.codegen.versions import require_supported_tvm

require_supported_tvm()

from tvm_ext.blas.caches import clear_caches  # noqa: E402
from tvm_ext.blas.futures import submit  # noqa: E402
from tvm_ext.blas.kernels import measure  # noqa: E402
from tvm_ext.blas.products import gemm, gemv  # noqa: E402
from tvm_ext.blas.quantized import quantized_matmul  # noqa: E402

__all__ = ["clear_caches", "gemm", "gemv", "measure", "quantized_matmul", "submit"]
