"""Each operation against arithmetic done by hand, and each core's departures from the others."""

import numpy as np
import pytest

from tests.hw.sim.bench import Bench, alu, gemm
from tests.hw.streams import FINISH
from tvm_ext.hw import PRESETS, AluOp, Memory
from tvm_ext.hw.sim import Counters, kernels

ENGINES = [("numpy", None), *(("native", kernel) for kernel in kernels())]
REFRESH = AluOp.ADD  # With immediate 0, it copies ACC to OUT.


def accumulators(bench, count):
    """All 32 bits of the first entries, fetched as four planes of bytes."""
    planes = []
    for shift in (0, 8, 8, 8):
        bench.results(count, bench.uops((0, 0, 0)), alu(AluOp.SHR, count, imm=shift))
        planes.append(bench.output[:count].copy())
    return np.stack(planes, axis=-1).view(np.int32)[..., 0]


@pytest.mark.parametrize(("engine", "kernel"), ENGINES)
@pytest.mark.parametrize(("batch", "block"), [(1, 16), (4, 8), (2, 32), (1, 4)])
def test_gemm_is_exact_at_the_extremes_of_int8_and_wraps(engine, kernel, batch, block):
    sizes = {"inp_bytes": 1 << 13, "wgt_bytes": 1 << 13, "acc_bytes": 1 << 13}
    bench = Bench(PRESETS["fsim"].with_geometry(batch=batch, block=block, **sizes), engine, kernel=kernel)
    rng = np.random.default_rng(0)
    x, w = rng.choice([-128, -128, 127, 3], (19, batch, block)), rng.choice([-128, 127], (2, block, block))
    x[0] = w[0] = -128
    start = rng.choice([2**31 - 1, -(2**31), 0], (19, batch, block))
    loads = [bench.load(*pair) for pair in [(Memory.INP, x), (Memory.WGT, w), (Memory.ACC, start)]]
    bench.launch(
        *loads, bench.uops((0, 0, 0)), gemm(19, src_factor_in=1, iter_out=2, wgt_factor_out=1), FINISH
    )
    expected = start + np.einsum("nbk,gjk->nbj", x, w)
    np.testing.assert_array_equal(accumulators(bench, 19), expected.astype(np.int32).reshape(19, -1))


@pytest.mark.parametrize(("engine", "kernel"), ENGINES)
@pytest.mark.parametrize(
    ("operation", "function"),
    [
        (AluOp.MIN, min),
        (AluOp.MAX, max),
        (AluOp.ADD, lambda a, b: a + b),
        (AluOp.MUL, lambda a, b: a * b),
        (AluOp.SHR, lambda a, b: a >> b if b >= 0 else a << -b),
    ],
)
def test_alu_works_lane_by_lane_and_wraps(engine, kernel, operation, function):
    bench, rng = Bench("fsim", engine, kernel=kernel), np.random.default_rng(1)
    limit = 32 if operation == AluOp.SHR else 2**31
    a, b = rng.integers(-(2**31), 2**31, (8, 16)), rng.integers(1 - limit, limit, (8, 16))
    loads = bench.load(Memory.ACC, a), bench.load(Memory.ACC, b, 8), bench.uops((0, 8, 0))
    bench.launch(*loads, alu(operation, 8), FINISH)
    np.testing.assert_array_equal(accumulators(bench, 8), np.vectorize(function)(a, b).astype(np.int32))


def test_alu_steps_see_earlier_steps(engine):
    bench = Bench("fsim", engine)
    stream = bench.load(Memory.ACC, [1, 2, 3, 4, 5]), bench.uops((1, 0, 0)), alu(AluOp.ADD, 4)
    assert bench.results(5, *stream) == [1, 3, 6, 10, 15]


def test_an_instruction_too_large_to_plan_whole(engine):
    bench = Bench(PRESETS["fsim"].with_geometry(block=2, inp_bytes=64, wgt_bytes=64, acc_bytes=512), engine)
    loads = [bench.load(*pair) for pair in [(Memory.INP, [1, 3]), (Memory.WGT, [5]), (Memory.ACC, [0, 0])]]
    huge = gemm(iter_out=2, dst_factor_out=1, src_factor_out=1, iter_in=16383, dst_factor_in=0, uop_end=33)
    bench.launch(*loads, bench.uops(*[(0, 0, 0)] * 33), huge, FINISH)
    assert accumulators(bench, 2)[:, 0].tolist() == [16383 * 33 * 2 * 5 * x for x in (1, 3)]


def test_load_pads_with_zeros_and_may_repeat_a_row(engine):
    bench = Bench("fsim", engine)
    padded = bench.load(Memory.ACC_8BIT, [-7, 9], y_size=2, x_stride=0, y_pad_0=1, x_pad_1=1)
    counters = bench.launch(bench.load(Memory.ACC, [1] * 10), padded, FINISH)
    assert accumulators(bench, 10)[:, 0].tolist() == [0, 0, 0, -7, 9, 0, -7, 9, 0, 1]
    assert counters == Counters(acc_load_nbytes=(10 + 4) * 64)


def test_sram_starts_as_junk_and_survives_a_launch(engine):
    first, second = Bench("pynq", engine), Bench("pynq", "numpy")
    assert len(set(first.results(32))) > 16
    assert first.results(32) == second.results(32)
    first.launch(first.load(Memory.ACC, [42]), first.uops((0, 0, 0)), FINISH)
    assert first.results(1, alu(AluOp.ADD, imm=1)) == [43]


@pytest.mark.parametrize(
    ("core", "after_load", "after_reset"),
    [("fsim", 2, 0), ("pynq", 1, 0x5A), ("chisel", 1, 1), ("amaranth", 1, 1)],
)
def test_out_follows_acc_only_as_the_core_does(engine, core, after_load, after_reset):
    bench = Bench(core, engine)
    one_in_out = bench.load(Memory.ACC, [1]), bench.uops((0, 0, 0)), alu(REFRESH, imm=0)
    assert bench.results(1, *one_in_out, bench.load(Memory.ACC, [2])) == [after_load]
    assert bench.results(1, *one_in_out, gemm(reset=1)) == [after_reset]


@pytest.mark.parametrize(
    ("core", "amount", "as_tensor", "effect"),
    [
        ("fsim", 20, False, 20),
        ("pynq", 20, False, -12),
        ("pynq", -17, True, 15),
        ("pynq", -16, False, -16),
        ("chisel", -3, False, -3),
        ("chisel", 33, False, 1),
        ("chisel", -3, True, 29),
        ("amaranth", -3, True, -3),
    ],
)
def test_shifts_follow_the_core(engine, core, amount, as_tensor, effect):
    bench, value = Bench(core, engine), 0x6123_4567
    shift = (
        (bench.uops((0, 1, 0)), alu(AluOp.SHR))
        if as_tensor
        else (bench.uops((0, 0, 0)), alu(AluOp.SHR, imm=amount))
    )
    bench.launch(bench.load(Memory.ACC, [value, amount]), *shift, FINISH)
    assert (
        int(accumulators(bench, 1)[0, 0]) % 2**32
        == (value >> effect if effect > 0 else value << -effect) % 2**32
    )


@pytest.mark.parametrize(("core", "expected"), [("fsim", 11), ("pynq", 11), ("chisel", 21), ("de10nano", 11)])
def test_first_operand_of_an_immediate_operation(engine, core, expected):
    bench = Bench(core, engine)
    stream = bench.load(Memory.ACC, [10, 20]), bench.uops((0, 1, 0)), alu(AluOp.ADD, imm=1)
    assert bench.results(1, *stream) == [expected]


@pytest.mark.parametrize(("core", "rows"), [("fsim", 2), ("chisel", 2), ("pynq", 1), ("de10nano", 1)])
def test_rows_of_a_uop_load(engine, core, rows):
    bench = Bench(core, engine)
    load = bench.uops((0, 0, 0), (1, 1, 0), y_size=2, x_size=1, x_stride=1)
    assert bench.launch(load, FINISH).uop_load_nbytes == 4 * rows


@pytest.mark.parametrize(("core", "expected"), [("fsim", 5), ("zcu104", 0)])
def test_padding_of_a_load_without_columns(engine, core, expected):
    bench = Bench(core, engine)
    loads = bench.load(Memory.ACC, [5]), bench.load(Memory.ACC, [6], x_size=0, x_pad_0=1)
    assert bench.results(1, *loads, bench.uops((0, 0, 0)), alu(REFRESH, imm=0)) == [expected]
