"""Schedules as people write them for upstream VTA and for other targets."""

import functools

import numpy as np
import pytest
import tvm
from tvm import s_tir, te, tirx

import tvm_ext
from tests import oracle
from tests.codegen.examples import ACC, INP, WGT, gemm, tile_gemm
from tests.schedule import llvm

GEMM = gemm()


@functools.cache
def reference():
    arguments = oracle.random_arguments(GEMM)
    return arguments, oracle.on_llvm(GEMM, arguments)


def checked(module):
    kernel = tvm_ext.build(module)
    oracle.assert_matches(kernel, *reference())
    return kernel


def virtual_threads(sch, rows, columns, depth):
    sch.bind(rows, "vthread.x")
    sch.bind(columns, "vthread.y")


def software_pipeline(sch, rows, columns, depth):
    sch.decompose_reduction("total", depth)
    sch.annotate(depth, "software_pipeline_stage", [0, 0, 1])
    sch.annotate(depth, "software_pipeline_order", [0, 1, 2])


def loop_kinds_and_pragmas(sch, rows, columns, depth):
    sch.parallel(rows)
    sch.unroll(depth)
    sch.vectorize(sch.get_loops("y")[-1])
    sch.annotate(sch.get_loops(f"x_{INP}")[3], "pragma_dma_copy", 1)


def fused_loops(sch, rows, columns, depth):
    for block, first in ((f"x_{INP}", 3), (f"w_{WGT}", 3), ("y", 2)):
        sch.fuse(*sch.get_loops(block)[first:])
    sch.fuse(rows, columns)


def blockized_lanes(sch, rows, columns, depth):
    sch.blockize(sch.get_loops("total")[-2])


def result_cached(sch, rows, columns, depth):
    sch.reverse_compute_at(sch.cache_write("y", 0, ACC), columns)


STYLES = [
    virtual_threads,
    software_pipeline,
    loop_kinds_and_pragmas,
    fused_loops,
    blockized_lanes,
    result_cached,
]


@pytest.mark.parametrize("style", STYLES)
def test_ways_to_say_the_same_cost_the_same(style):
    tiled = tile_gemm(GEMM)
    plain = tvm_ext.build(tiled.sch)
    style(*tiled)
    assert checked(tiled.sch).cycles == plain.cycles


OPAQUE = [
    s_tir.transform.LowerInitBlock(),
    s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
    s_tir.transform.ConvertBlocksToOpaque(),
    s_tir.transform.CompactBufferAllocation(),
]
FLAT = [*OPAQUE, s_tir.transform.LowerOpaqueBlock(), tirx.transform.FlattenBuffer()]


@pytest.mark.parametrize(
    ("style", "passes"),
    [
        (virtual_threads, OPAQUE[:1]),
        (virtual_threads, FLAT),
        (software_pipeline, [*OPAQUE, s_tir.transform.InjectSoftwarePipeline()]),
    ],
    ids=["init as a condition", "flat views and launched threads", "injected pipeline"],
)
def test_after_stock_lowering(style, passes):
    tiled = tile_gemm(GEMM)
    plain = tvm_ext.build(tiled.sch)
    style(*tiled)
    assert checked(tvm.transform.Sequential(passes)(tiled.sch.mod)).cycles == plain.cycles


def test_injected_virtual_threads():
    tiled = tile_gemm(GEMM)
    tiled.sch.bind(tiled.columns, "vthread.x")
    checked(tvm.transform.Sequential([*FLAT, s_tir.transform.InjectVirtualThread()])(tiled.sch.mod))


def test_rfactor():
    sch = s_tir.Schedule(GEMM)
    partial = sch.rfactor(sch.split(sch.get_loops("total")[3], [2, None])[0], 0)
    for block in (partial, "total"):
        sch.set_scope(block, 0, ACC)
    sch.cache_read(partial, 0, INP)
    sch.cache_read(partial, 1, WGT)
    checked(sch)


def test_rolling_buffer():
    x = te.placeholder((20, 16), "int32", "x")
    rows = te.compute(x.shape, lambda i, j: x[i, j] + 1, "rows")
    y = te.compute((18, 16), lambda i, j: rows[i, j] + rows[i + 1, j] + rows[i + 2, j], "y")
    func = te.create_prim_func([x, y])
    sch = s_tir.Schedule(func)
    sch.compute_at("rows", sch.split(sch.get_loops("y")[0], [None, 6])[0])
    sch.set_scope("rows", 0, ACC)
    sch.rolling_buffer("rows", 0)
    oracle.build_and_compare(func, sch)


def test_plain_matrices_laid_out_by_stock_primitives():
    x, w = te.placeholder((6, 20), "int8", "x"), te.placeholder((24, 20), "int8", "w")
    k = te.reduce_axis((0, 20))
    y = te.compute((6, 24), lambda m, n: te.sum(x[m, k].astype("int32") * w[n, k].astype("int32"), k), "y")
    func = te.create_prim_func([x, w, y])
    sch = s_tir.Schedule(func)
    sch.pad_einsum("y", [1, 16, 16])
    sch.transform_layout("y", ("read", 1), lambda n, k: (n // 16, k // 16, n % 16, k % 16))
    sch.cache_write("y", 0, ACC)
    sch.cache_read("y", 0, INP)
    sch.cache_read("y", 1, WGT)
    oracle.build_and_compare(func, sch)


def test_double_buffering_by_hand_through_a_view():
    func = llvm.parse(
        'X: T.Buffer((8, 4, 16), "int32"), Y: T.Buffer((8, 4, 16), "int8")',
        """
        rows = X.view(8, 64)
        tiles = T.alloc_buffer((2, 64), "int32", scope="local.acc_buffer")
        for step in range(9):
            if step < 8:
                for i in range(64):
                    tiles[step % 2, i] = rows[step, i]
            if step > 0:
                for i, j in T.grid(4, 16):
                    tiles[(step - 1) % 2, i * 16 + j] = tiles[(step - 1) % 2, i * 16 + j] >> 2
                    Y[step - 1, i, j] = T.int8(tiles[(step - 1) % 2, i * 16 + j])
        """,
    )
    x, y = oracle.random_arguments(func)
    oracle.assert_matches(tvm_ext.build(func), [x, y], [x, (x >> 2).astype(np.int8)])


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_products_added_to_an_argument(dtype):
    func = llvm.parse(
        f'X: T.Buffer((3, 16), "int8"), W: T.Buffer((16, 16), "int8"), Y: T.Buffer((3, 16), "{dtype}")',
        f"""
        for m, n, k in T.grid(3, 16, 16):
            with T.sblock("gemm"):
                vm, vn, vk = T.axis.remap("SSR", [m, n, k])
                Y[vm, vn] += T.{dtype}(X[vm, vk]) * T.{dtype}(W[vn, vk])
        """,
    )
    sch = tvm_ext.Schedule(func)
    sch.cache_read("gemm", 1, INP)
    sch.cache_read("gemm", 2, WGT)
    sch.cache_buffer("gemm", "Y", ACC, sch.get_loops("gemm")[0])
    x, w, y = oracle.random_arguments(func)
    expected = (y + x.astype(np.int32) @ w.T).astype(dtype)
    oracle.assert_matches(tvm_ext.build(sch), [x, w, y], [x, w, expected])
