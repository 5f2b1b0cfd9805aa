import numpy as np
import pytest

from benchmarks.timing_accuracy import chisel_errors, reference_errors
from tests.hw.checker.launches import alu, finish, gemm, load, nop, store
from tvm_ext.hw import PRESETS, Memory, Module
from tvm_ext.hw.encoding import tabulate
from tvm_ext.hw.timing import EndlessStreamError, durations, estimate

PYNQ = PRESETS["pynq"]
HUNDRED_STEPS = {"uop_end": 5, "iter_out": 4, "iter_in": 5}


@pytest.mark.parametrize(
    ("instruction", "pynq", "chisel"),
    [
        (nop(Module.LOAD), 50, 2),
        (gemm(**HUNDRED_STEPS), 150, 107),
        (gemm(**HUNDRED_STEPS, reset=1), 150, 107),
        (alu(**HUNDRED_STEPS), 250, 107),
        (alu(**HUNDRED_STEPS, use_imm=0), 250, 207),
        (load(Memory.WGT, 0, 4, y_size=2), 50 + 2048 / 4 + 2 * 60, 256 + 6),
        (load(Memory.INP, 0, 8, y_pad_0=1), 50 + 128 / 4 + 60 + 128 / 8, 16 + 6 + 8),
        (store(0, 128, y_size=2), 50 + 4096 / 8 + 2 * 30, 3 * 256 + 2 * 4 + 2),
    ],
)
def test_the_cost_of_each_instruction(instruction, pynq, chisel):
    assert [durations(tabulate([instruction]), PRESETS[hw])[0] for hw in ("pynq", "chisel")] == [pynq, chisel]


def test_modules_overlap_until_a_token_joins_them():
    stream = [gemm(**HUNDRED_STEPS), load(Memory.WGT, 0, 4, push_next=1), gemm(pop_prev=1), finish()]
    timeline = estimate(tabulate(stream), PYNQ)
    assert timeline.start.tolist() == [0, 0, 366, 417]
    assert timeline.end.tolist() == [150, 366, 417, 467]
    assert timeline.cycles == 467 + 940


def test_a_push_may_follow_its_pop_in_the_stream():
    timeline = estimate(tabulate([finish(pop_prev=1), nop(Module.LOAD, push_next=1)]), PYNQ)
    assert timeline.start.tolist() == [50, 0]


def test_chisel_fetches_in_blocks():
    timeline = estimate(tabulate([nop(Module.LOAD)] * 200), PRESETS["chisel"])
    assert timeline.start[[0, 128]].tolist() == [2 * 128 + 1, 2 * 200 + 129]


def test_a_deadlock_has_no_time():
    with pytest.raises(EndlessStreamError, match="instruction 1 waits for ever"):
        estimate(tabulate([gemm(), finish(pop_next=1)]), PYNQ)


@pytest.mark.parametrize("name", ["ultra96", "zcu104", "de10nano", "fsim"])
def test_unmeasured_presets_say_so(name):
    assert "no measurement" in PRESETS[name].core.costs.basis


def test_pynq_is_the_reference_model(reference):
    errors = reference_errors(reference)
    assert len(errors) > 80
    assert not any(errors.values())


def test_chisel_is_close_to_its_rtl(reference):
    errors = np.abs(list(chisel_errors(reference).values()))
    assert np.median(errors) < 0.03
    assert errors.max() < 0.1
