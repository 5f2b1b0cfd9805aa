"""Stages outside the SRAM scopes run on the host, in the right order with the launches."""

import numpy as np
import pytest
from tvm import te, tirx

import tvm_ext
from tests import oracle
from tests.codegen.examples import ACC, gemm, tile_gemm
from tests.schedule import llvm
from tvm_ext.errors import CompileError
from tvm_ext.runtime.program import HostStep

SHAPE = (4, 16)
X = np.arange(64, dtype="int32").reshape(SHAPE)
VECTORS = 'X: T.Buffer((4, 16), "int32"), Y: T.Buffer((4, 16), "int32")'
TILE = 'tile = T.alloc_buffer((4, 16), "int32", scope="local.acc_buffer")'


def steps_of(module, expected):
    """Check the result for X, and name the steps of a call."""
    kernel = tvm_ext.build(module)
    oracle.assert_matches(kernel, [X, np.zeros_like(X)], [X, expected])
    return [step.name if isinstance(step, HostStep) else "launch" for step in kernel.program.steps]


def block_names(sch):
    return [sch.get(block).name_hint for block in sch.get_child_blocks(sch.get_sblock("root"))]


def sandwich():
    """`y = 3 * middle + first`, where only the host can compute `middle`."""
    x = te.placeholder(SHAPE, "int32", "x")
    first = te.compute(SHAPE, lambda i, j: x[i, j] + 1, "first")
    middle = te.compute(SHAPE, lambda i, j: first[i, 15 - j] ^ 5, "middle")
    y = te.compute(SHAPE, lambda i, j: middle[i, j] * 3 + first[i, j], "y")
    return tvm_ext.Schedule(te.create_prim_func([x, y])), ((X + 1)[:, ::-1] ^ 5) * 3 + X + 1


@pytest.mark.parametrize("attached", [False, True], ids=["one after another", "in one loop"])
def test_host_stage_between_two_launches(attached):
    sch, expected = sandwich()
    loads = sch.cache_read("y", 0, ACC), sch.cache_read("first", 0, ACC)
    for block in (loads[0], "middle", "first", loads[1]) if attached else ():
        sch.compute_at(block, sch.get_loops("y")[0])
    assert steps_of(sch, expected) == ["launch", "middle", "launch"]


def test_a_load_that_tvm_put_before_a_host_stage_waits_for_its_reader():
    x = te.placeholder(SHAPE, "int32", "x")
    first = te.compute(SHAPE, lambda i, j: x[i, j] + 1, "first")
    middle = te.compute(SHAPE, lambda i, j: first[i, j] ^ 5, "middle")
    y = te.compute(SHAPE, lambda i, j: x[i, j] + middle[i, j], "y")
    sch = tvm_ext.Schedule(te.create_prim_func([x, y]))
    sch.cache_read("first", 0, ACC, ["first"])
    sch.cache_read("y", 0, ACC, ["y"])
    assert block_names(sch)[-2:] == ["middle", "y"]
    assert steps_of(sch, X + ((X + 1) ^ 5)) == ["launch", "middle", "launch"]


def test_independent_host_stage_does_not_divide_a_launch():
    x = te.placeholder(SHAPE, "int32", "x")
    held = te.compute(SHAPE, lambda i, j: x[i, j] + 1, "held")
    mask = te.compute(SHAPE, lambda i, j: x[i, j] ^ 5, "mask")
    y = te.compute(SHAPE, lambda i, j: held[i, j] + mask[i, j], "y")
    sch = tvm_ext.Schedule(te.create_prim_func([x, y]))
    sch.set_scope("held", 0, ACC)
    assert block_names(sch) == ["held", "mask", "y"]
    assert steps_of(sch, X + 1 + (X ^ 5)) == ["mask", "launch"]


def test_host_stage_attached_to_the_tiles_of_a_decomposed_reduction():
    func = gemm()
    sch, _, columns, depth = tile_gemm(func)
    sch.reverse_compute_at(sch.cache_write("y", 0, "global"), columns)
    sch.decompose_reduction("total", depth)
    assert oracle.build_and_compare(func, sch).program.steps[1].name == "y"


def test_external_call():
    def copy(inputs, outputs):
        return tirx.call_extern(
            "int32", "memcpy", outputs[0].data, inputs[0].data, tirx.const(X.nbytes, "int64")
        )

    x = te.placeholder(SHAPE, "int32", "x")
    first = te.compute(SHAPE, lambda i, j: x[i, j] + 1, "first")
    y = te.extern(SHAPE, [first], copy, "y", "int32")
    sch = tvm_ext.Schedule(te.create_prim_func([x, y]))
    sch.cache_read("first", 0, ACC)
    assert len(steps_of(sch, X + 1)) == 2


def test_host_stage_whose_condition_reads_a_result():
    func = llvm.parse(
        VECTORS,
        f"""
        {TILE}
        sums = T.alloc_buffer((4, 16), "int32")
        for i, j in T.grid(4, 16):
            tile[i, j] = X[i, j]
            sums[i, j] = tile[i, j] + 2
        for i, j in T.grid(4, 16):
            if sums[i, j] > 30:
                Y[i, j] = 7
        """,
    )
    assert steps_of(func, np.where(X + 2 > 30, 7, 0)) == ["launch", "Y"]


def test_host_stage_is_not_moved_past_a_write_to_what_it_reads():
    func = llvm.parse(
        VECTORS,
        f"""
        {TILE}
        masked = T.alloc_buffer((4, 16), "int32")
        for i, j in T.grid(4, 16):
            tile[i, j] = X[i, j]
            Y[i, j] = tile[i, j] + 1
        for i, j in T.grid(4, 16):
            masked[i, j] = Y[i, j] ^ 9
        for i, j in T.grid(4, 16):
            tile[i, j] = X[i, j]
            Y[i, j] = tile[i, j] + 100
        for i, j in T.grid(4, 16):
            Y[i, j] = Y[i, j] ^ masked[i, j]
        """,
    )
    assert steps_of(func, (X + 100) ^ (X + 1) ^ 9) == ["launch", "masked", "launch", "Y"]


def test_sram_does_not_outlast_a_host_stage():
    x = te.placeholder(SHAPE, "int32", "x")
    held = te.compute(SHAPE, lambda i, j: x[i, j] + 1, "held")
    stored = te.compute(SHAPE, lambda i, j: held[i, j] + 1, "stored")
    mask = te.compute(SHAPE, lambda i, j: stored[i, j] ^ 5, "mask")
    y = te.compute(SHAPE, lambda i, j: mask[i, j] + held[i, j], "y")
    sch = tvm_ext.Schedule(te.create_prim_func([x, y]))
    sch.set_scope("held", 0, ACC)
    with pytest.raises(CompileError, match=r"held_local.acc_buffer, .* while the host computes mask.* again"):
        tvm_ext.build(sch)


def test_a_buffer_that_each_iteration_refills_cannot_wait_for_the_host():
    func = llvm.parse(
        VECTORS,
        """
        tile = T.sblock_alloc_buffer((16,), "int32", scope="local.acc_buffer")
        row = T.sblock_alloc_buffer((16,), "int32")
        for i in range(4):
            for j in range(16):
                with T.sblock("load"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    tile[vj] = X[vi, vj]
            for j in range(16):
                with T.sblock("store"):
                    vj = T.axis.spatial(16, j)
                    row[vj] = tile[vj] + 1
            for j in range(16):
                with T.sblock("mask"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    Y[vi, vj] = row[vj] ^ 5
        """,
    )
    with pytest.raises(CompileError, match=r"(?s)exchanges row with the device.*row\[vj\] \^ 5\n +\^\^\^"):
        tvm_ext.build(func)
