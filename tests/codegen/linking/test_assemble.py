"""What a whole stream spends on uops."""

import tvm_ext
from tests import oracle
from tests.codegen.examples import gemm, tile_gemm


def uop_bytes_loaded(rows):
    func = gemm(rows)
    kernel = tvm_ext.build(tile_gemm(func).sch)
    return kernel(*oracle.random_arguments(func)).counters.uop_load_nbytes


def test_more_tiles_reuse_the_resident_kernels():
    assert 0 < uop_bytes_loaded(8) == uop_bytes_loaded(32)
