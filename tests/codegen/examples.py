"""Small functions and schedules that the codegen's tests share."""

from typing import Any, NamedTuple

from tvm import te

import tvm_ext

INP, WGT, ACC = "local.inp_buffer", "local.wgt_buffer", "local.acc_buffer"


def elementwise(rule, dtype="int32", rows=8, source="int32", scope=ACC):
    """`y = rule(x)`, and a schedule that stages all of x."""
    x = te.placeholder((rows, 16), source, "x")
    y = te.compute(x.shape, lambda i, j: rule(x[i, j].astype("int32")).astype(dtype), "y")
    func = te.create_prim_func([x, y])
    sch = tvm_ext.Schedule(func)
    sch.cache_read("y", 0, scope)
    return func, sch


def gemm(rows=8, columns=4, depth=6):
    """`y = int8(x @ w.T >> 9)` in the block layout, with its sizes counted in blocks."""
    x = te.placeholder((rows, depth, 16), "int8", "x")
    w = te.placeholder((columns, depth, 16, 16), "int8", "w")
    k, lane = te.reduce_axis((0, depth), "k"), te.reduce_axis((0, 16), "lane")

    def products(m, n, out):
        return te.sum(x[m, k, lane].astype("int32") * w[n, k, out, lane].astype("int32"), [k, lane])

    total = te.compute((rows, columns, 16), products, "total")
    y = te.compute(total.shape, lambda m, n, out: (total[m, n, out] >> 9).astype("int8"), "y")
    return te.create_prim_func([x, w, y])


class Tiled(NamedTuple):
    """A schedule with its loops over tiles."""

    sch: Any
    rows: Any
    columns: Any
    depth: Any


def tile_gemm(func, size=2):
    sch = tvm_ext.Schedule(func)
    m, n, _ = sch.get_loops("y")
    (rows, m), (columns, n) = sch.split(m, [None, size]), sch.split(n, [None, size])
    sch.reorder(rows, columns, m, n)
    sch.set_scope("total", 0, ACC)
    sch.compute_at("total", columns, preserve_unit_loops=True)
    m, n, out, k, _ = sch.get_loops("total")[2:]
    depth, k = sch.split(k, [None, size])
    sch.reorder(depth, m, n, k, out)
    sch.load_tile("total", 0, INP, depth)
    sch.load_tile("total", 1, WGT, depth)
    return Tiled(sch, rows, columns, depth)
