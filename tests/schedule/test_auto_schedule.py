"""The automatic schedule, written out: it means the same on LLVM and on the device."""

import os
import random

import numpy as np
import pytest
import tvm
from tvm import te, topi

import tvm_ext
from tests.oracle import assert_matches, build_and_compare, on_llvm, random_arguments
from tests.schedule.llvm import assert_equal, results
from tests.schedule.recognise.operators import FAMILIES, HARDWARE, Draw
from tvm_ext.bridge.tir.writer import write_function
from tvm_ext.errors import CompileError, InputError
from tvm_ext.schedule.conversions import with_conversions
from tvm_ext.schedule.standalone import scheduler_of

SEEDS = int(os.environ.get("TVM_EXT_OPERATOR_SEEDS", "1"))


def convolution():
    x, w = te.placeholder((1, 40, 12, 12), "int8", "x"), te.placeholder((40, 40, 3, 3), "int8", "w")
    sums = topi.nn.conv2d_nchw(x, w, 1, 1, 1, "int32")
    return te.create_prim_func([x, w, te.compute(sums.shape, lambda *i: (sums(*i) >> 9).astype("int8"), "y")])


def written_out(scheduler, tiling):
    it = scheduler.apply(tiling)
    return write_function(with_conversions(it.loops, it.operation.parameters, it.layouts))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_random_operators(family, seed):
    rng = random.Random(f"written {family.__name__} {seed}")
    hw = rng.choice(HARDWARE)
    func = Draw(rng, hw).function(family)
    arguments = random_arguments(func, seed)
    expected, sch = results(func, arguments), tvm_ext.auto_schedule(func, hw=hw)
    assert_equal(results(sch.mod["main"], arguments), expected)
    if (FAMILIES.index(family) + seed) % 4 == 0:  # Building its host stages is the slow part.
        kernel = tvm_ext.build(sch, hw)
        assert_matches(kernel, arguments, expected, orders=["load-store-compute"])
        assert kernel.cycles == tvm_ext.build(func, hw).cycles


@pytest.mark.parametrize("kept", ["keep_weights", "keep_data"])
def test_tiles_that_stay_in_sram_also_stay_on_llvm(kept):
    func = convolution()
    scheduler, arguments = scheduler_of(func, tvm_ext.Hardware.resolve("pynq")), random_arguments(func)
    tilings = (scheduler.space[index] for index in range(len(scheduler.space)))
    tiling = next(
        it for it in tilings if getattr(it, kept) and it.size("row") < 12 and it.size("channel") < 3
    )
    assert_equal(on_llvm(written_out(scheduler, tiling), arguments), results(func, arguments))


def test_it_can_be_printed_parsed_and_changed():
    func = convolution()
    sch = tvm_ext.auto_schedule(func)
    assert isinstance(sch, tvm_ext.Schedule)
    assert [it.name for it in sch.mod["main"].params] == ["x", "w", "y"]
    parsed = tvm_ext.Schedule(tvm.script.from_source(sch.mod.script()))
    *_, row, column, _, _ = parsed.get_loops("sum")
    parsed.reorder(column, row)
    parsed.split(parsed.get_loops("epilogue")[-2], [None, 5])
    assert parsed.mod.script() != sch.mod.script()
    build_and_compare(func, parsed)


def test_refusals():
    with pytest.raises(InputError, match="scheduled already"):
        tvm_ext.auto_schedule(tvm_ext.auto_schedule(convolution()))
    x = te.placeholder((4,), "float32")
    with pytest.raises(CompileError, match="only on integers"):
        tvm_ext.auto_schedule(te.create_prim_func([x, topi.exp(x)]))
    with pytest.raises(InputError, match="expected a PrimFunc"):
        tvm_ext.auto_schedule(np.zeros(3))


def test_an_involved_layout_is_written_as_several_short_stages():
    """As one expression, the folded taps of a first layer keep TVM's simplifier busy for minutes."""
    x, w = te.placeholder((1, 3, 32, 32), "int8", "x"), te.placeholder((16, 3, 3, 3), "int8", "w")
    func = te.create_prim_func([x, w, topi.nn.conv2d_nchw(x, w, 1, 1, 1, "int32")])
    sch = tvm_ext.auto_schedule(func)
    assert "x_pack_1" in sch.mod.script()
    build_and_compare(func, sch)


@pytest.mark.parametrize("folds", [(2, 7), (7, 2)])
def test_a_stem_skips_the_block_that_only_an_eighth_tap_would_fill(folds):
    x, w = te.placeholder((1, 3, 20, 20), "int8", "x"), te.placeholder((16, 3, 7, 7), "int8", "w")
    func = te.create_prim_func([x, w, topi.nn.conv2d_nchw(x, w, 2, 3, 1, "int32")])
    scheduler, arguments = scheduler_of(func, tvm_ext.Hardware.resolve("pynq")), random_arguments(func)
    tiling = next(it for it in scheduler.space if (it.fold_rows, it.fold_columns) == folds)
    (ops,) = scheduler.apply(tiling).lowered.steps
    assert sum(op.pattern.steps for op in ops if op.source == "sum") == 11 * 10 * 10
    assert_equal(on_llvm(written_out(scheduler, tiling), arguments), results(func, arguments))
