import numpy as np
import pytest

from tests.hw.rtl.bench import SMALL, load, recorder, send, sender, settle, simulate
from tvm_ext.hw import Memory
from tvm_ext.hw.rtl.dma.filler import Filler


@pytest.fixture(params=[False, True], ids=["plain", "extended"])
def filler(request):
    return Filler(SMALL, (Memory.UOP, Memory.INP), extended=request.param)


def run(filler, instruction, words):
    """Returns the writes, the pushes and whether any write left the SRAM."""
    writes, pushes, faults = [], [], []

    async def bench(ctx):
        await send(ctx, filler.loads, [instruction])
        await settle(ctx, filler.busy)
        assert not ctx.get(filler.words.valid), "a word was left over"

    simulate(
        filler,
        bench,
        sender(filler.words, words, idle=0.3),
        recorder(writes, filler.fill.valid, filler.fill),
        recorder(pushes, filler.push.as_value().any(), filler.push.prev, filler.push.next),
        recorder(faults, filler.out_of_range, filler.fill.index),
    )
    return writes, pushes, faults


@pytest.mark.parametrize(
    ("rows", "columns", "pads"),
    [
        (2, 3, (0, 0, 0, 0)),
        (2, 3, (1, 2, 3, 1)),
        (1, 3, (0, 0, 15, 0)),
        (0, 3, (1, 1, 0, 1)),
        (3, 1, (0, 0, 0, 0)),
        (1, 1, (1, 0, 0, 1)),
        (2, 1, (0, 1, 1, 0)),
        (0, 2, (1, 0, 0, 0)),
        (0, 2, (0, 1, 0, 0)),
    ],
)
def test_lays_out_a_padded_rectangle(filler, rows, columns, pads):
    elements = np.arange(1, 1 + rows * columns * 2).reshape(rows, columns, 2)
    named = dict(zip(("y_pad_0", "y_pad_1", "x_pad_0", "x_pad_1"), pads, strict=True))
    instruction = load(Memory.INP, sram_base=5, x_size=columns, y_size=rows, push_next=1, **named)
    writes, pushes, faults = run(filler, instruction, elements.ravel().tolist())
    sram, expected = np.full((64, 2), -1), np.full((64, 2), -1)
    for write in writes:
        sram[write.index, slice(None) if write.padding else write.part] = write.word
    padded = np.pad(elements, [pads[:2], pads[2:], (0, 0)]).reshape(-1, 2)
    expected[5 : 5 + len(padded)] = padded
    assert (sram.tolist(), pushes, faults) == (expected.tolist(), [(0, 1)], [])


def test_uop_rows_may_start_and_end_inside_a_word(filler):
    words = [(2 * word + 1) << 32 | 2 * word for word in (0, 1, 3, 4, 5, 6)]
    writes, _, _ = run(filler, load(Memory.UOP, dram_base=1, x_size=3, y_size=3, x_stride=5), words)
    assert [write.word % 2**32 for write in writes] == [1, 2, 3, 6, 7, 8, 11, 12, 13]


def test_a_uop_row_of_one_uses_up_its_word(filler):
    words = [(2 * word + 1) << 32 | 2 * word for word in (0, 1, 3)]
    writes, _, _ = run(filler, load(Memory.UOP, x_size=1, y_size=3, x_stride=3), words)
    assert [write.word % 2**32 for write in writes] == [0, 3, 6]


def test_an_empty_load_only_pushes(filler):
    assert run(filler, load(Memory.INP, x_size=0, x_pad_0=2, push_prev=1), []) == ([], [(1, 0)], [])


def test_reports_the_first_element_past_the_sram(filler):
    assert run(filler, load(Memory.INP, sram_base=63, x_size=1, x_pad_1=1), [1, 2])[2] == [64]
