"""Hand-written schedules that upstream VTA got wrong or could not build, and others of their kinds."""

import pytest
from tvm import te, tirx

import tvm_ext
from tests import oracle
from tests.codegen.examples import ACC, INP, WGT, elementwise, gemm
from tests.schedule import llvm
from tvm_ext.errors import CompileError
from tvm_ext.hw import PRESETS

RULES = {
    "clip at 40000": lambda x: te.max(te.min(x, 40000), -40000),
    "shift by 20": lambda x: x >> 20,
    "division": lambda x: x // 5,
    "multiplication": lambda x: x * -77,
    "subtraction": lambda x: 100000 - x,
}


@pytest.mark.parametrize("hw", ["pynq", "fsim"])
@pytest.mark.parametrize("rule", RULES)
def test_arithmetic_that_the_core_lacks(rule, hw):
    func, sch = elementwise(RULES[rule])
    oracle.build_and_compare(func, sch, hw, oracle.random_arguments(func, wide=1 << 24))


def convolution(size, pads, fill=0):
    top, bottom, left, right = pads
    x, w = te.placeholder((size, size, 16), "int8", "x"), te.placeholder((3, 3, 16, 16), "int8", "w")

    def pad(row, column, lane):
        inside = tirx.all(row >= top, row < top + size, column >= left, column < left + size)
        return tirx.if_then_else(inside, x[row - top, column - left, lane], tirx.const(fill, "int8"))

    def products(row, column, lane):
        pixel = padded[row + dy, column + dx, k].astype("int32")
        return te.sum(pixel * w[dy, dx, lane, k].astype("int32"), [dy, dx, k])

    padded = te.compute((top + size + bottom, left + size + right, 16), pad, "padded")
    dy, dx, k = (te.reduce_axis((0, extent)) for extent in (3, 3, 16))
    total = te.compute((padded.shape[0] - 2, padded.shape[1] - 2, 16), products, "total")
    y = te.compute(total.shape, lambda *at: (total[at] >> 8).astype("int8"), "y")
    return te.create_prim_func([x, w, y])


def tiled(func, height, width):
    sch = tvm_ext.Schedule(func)
    row, column, _ = sch.get_loops("y")
    (rows, row), (columns, column) = sch.split(row, [None, height]), sch.split(column, [None, width])
    sch.reorder(rows, columns, row, column)
    sch.set_scope("total", 0, ACC)
    sch.compute_at("total", columns)
    sch.load_tile("total", 0, INP, columns)
    sch.cache_read("total", 1, WGT)
    return sch


@pytest.mark.parametrize(
    ("pads", "fill"),
    [((16, 17, 20, 16), 0), ((0, 0, 3, 3), 0), ((0, 3, 0, 3), 0), ((0, 1, 0, 1), 0), ((1, 1, 1, 1), 114)],
)
def test_padding(pads, fill):
    func = convolution(6, pads, fill)
    oracle.build_and_compare(func, tiled(func, 22, 40))


@pytest.mark.parametrize("depth", [1, 2, 3], ids=["rows", "columns", "depth"])
def test_blocked_gemm_with_both_loads_at_each_loop_of_the_sum(depth):
    func = gemm(5, 3, 4)
    sch = tvm_ext.Schedule(func)
    sch.set_scope("total", 0, ACC)
    sch.compute_at("total", sch.split(sch.get_loops("y")[0], [None, 2])[0])
    *_, out, k, _ = sch.get_loops("total")
    sch.reorder(k, out)
    for index, scope in enumerate((INP, WGT)):
        sch.compute_at(sch.cache_read("total", index, scope), sch.get_loops("total")[depth])
    oracle.build_and_compare(func, sch)


def test_tiles_that_do_not_divide_the_image():
    func = convolution(53, (1, 1, 1, 1))
    oracle.build_and_compare(func, tiled(func, 16, 20))


def test_tile_one_entry_too_large():
    _, sch = elementwise(lambda x: x + 1, "int8", rows=2049, source="int8", scope=INP)
    message = r"x_local.inp_buffer needs 2049 entries of the INP SRAM, which holds 2048 .* smaller tiles"
    with pytest.raises(CompileError, match=message):
        tvm_ext.build(sch)


GEMM = """
    total = T.sblock_alloc_buffer((4, 3, 16), "int32")
    for m, n, k, lane, inner in T.grid(4, 3, 5, 16, 16):
        with T.sblock("gemm"):
            vm, vn, vk, vl, vi = T.axis.remap("SSRSR", [m, n, k, lane, inner])
            with T.init():
                total[vm, vn, vl] = 0
            total[vm, vn, vl] += T.Cast("int32", X[vm, vk, vi]) * T.Cast("int32", W[vn, vk, vl, vi])
    for m, n, lane in T.grid(4, 3, 16):
        with T.sblock("update"):
            vm, vn, vl = T.axis.remap("SSS", [m, n, lane])
            Y[vm, vn, vl] = T.Cast(
                "int8", T.max(T.min(T.Cast("int32", Y[vm, vn, vl]) + (total[vm, vn, vl] >> 9), 127), -128)
            )
"""


@pytest.mark.parametrize("hw", ["pynq", "fsim"])
@pytest.mark.parametrize("depth", [1, 2], ids=["accumulator loop", "reduction loop"])
def test_update_in_place_with_both_loads_at_an_inner_loop(depth, hw):
    func = llvm.parse(
        'X: T.Buffer((4, 5, 16), "int8"), W: T.Buffer((3, 5, 16, 16), "int8"), '
        'Y: T.Buffer((4, 3, 16), "int8")',
        GEMM,
    )
    sch = tvm_ext.Schedule(func)
    rows, *_ = sch.get_loops("update")
    sch.set_scope("gemm", 0, ACC)
    sch.compute_at("gemm", rows)
    for index, scope in enumerate((INP, WGT)):
        sch.load_tile("gemm", index, scope, sch.get_loops("gemm")[depth])
    sch.cache_buffer("update", "Y", ACC, rows)
    oracle.build_and_compare(func, sch, hw)


@pytest.mark.parametrize(("batch", "block"), [(1, 16), (4, 8)])
def test_update_in_place_of_a_packed_argument(batch, block):
    func = llvm.parse(
        'X: T.Buffer((9, 20), "int8"), W: T.Buffer((20, 20), "int8"), Y: T.Buffer((9, 20), "int8")',
        """
        total = T.sblock_alloc_buffer((9, 20), "int32")
        for i, j, r in T.grid(9, 20, 20):
            with T.sblock("gemm"):
                m, n, k = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    total[m, n] = 0
                total[m, n] += T.int32(X[m, k]) * T.int32(W[n, k])
        for i, j in T.grid(9, 20):
            with T.sblock("update"):
                m, n = T.axis.remap("SS", [i, j])
                Y[m, n] = T.int8(T.max(T.min(T.int32(Y[m, n]) + (total[m, n] >> 9), 127), -128))
        """,
    )
    sch = tvm_ext.Schedule(func, debug_mask="all")
    sch.pack("gemm", {"m": batch, "n": block, "k": block})
    tiles, _ = sch.split(sch.get_loops("update")[0], [None, 2])
    sch.set_scope("gemm", 0, ACC)
    sch.compute_at("gemm", tiles)
    sch.load_tile("gemm", 0, INP, tiles)
    sch.cache_read("gemm", 1, WGT)
    sch.cache_buffer("update", "Y_packed", ACC, tiles)
    oracle.build_and_compare(func, sch, PRESETS["pynq"].with_geometry(batch=batch, block=block))


@pytest.mark.parametrize("loop", [None, 0])
def test_cache_buffer_on_a_ragged_vector(loop):
    func = llvm.parse(
        'A: T.Buffer((100,), "int8")',
        """
        for i in range(100):
            with T.sblock("update"):
                v = T.axis.spatial(100, i)
                A[v] = A[v] + T.int8(100)
        """,
    )
    sch = tvm_ext.Schedule(func)
    sch.pack("update", {"v": 16})
    tiles = sch.split(sch.get_loops("update")[0], [None, 4])
    sch.cache_buffer("update", 0, ACC, None if loop is None else tiles[loop])
    oracle.build_and_compare(func, sch)


def test_a_sum_that_is_used_twice():
    func = llvm.parse(
        'X: T.Buffer((8, 16), "int32"), Y: T.Buffer((8, 16), "int32")',
        """
        for i, j in T.grid(8, 16):
            with T.sblock("y"):
                a, b = T.axis.remap("SS", [i, j])
                Y[a, b] = T.max(((X[a, b] >> 1) + 3) >> 2, ((X[a, b] >> 1) + 3) + X[a, b])
        """,
    )
    sch = tvm_ext.Schedule(func)
    sch.cache_read("y", 0, ACC)
    oracle.build_and_compare(func, sch)
