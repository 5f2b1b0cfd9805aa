"""Cover a mapping between SRAM and DRAM elements with as few rectangles as the DMA fields allow.

SRAM entries 0 to 5 from DRAM elements 10, 11, 12, 20, 21, 22 are one load of 2 rows of 3, with stride 10.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.ops import EntryIndices, Rectangle
from tvm_ext.hw import Geometry


class Burst(NamedTuple):
    sram: int
    dram: int
    shape: Rectangle


class _Row(NamedTuple):
    sram: int
    dram: int
    length: int


def plan_bursts(sram: EntryIndices, dram: EntryIndices, geometry: Geometry) -> list[Burst]:
    return plan_padded_bursts(sram, dram, np.empty(0, np.int64), geometry)[0]


def plan_padded_bursts(
    sram: EntryIndices, dram: EntryIndices, zeros: EntryIndices, geometry: Geometry
) -> tuple[list[Burst], EntryIndices]:
    """Bursts whose padding covers what it can of the SRAM entries `zeros`, and the zeros left over."""
    planner = _Planner(zeros, geometry)
    rows, bursts = list(_rows(sram, dram, geometry.fields.transfer["x_size"].highest)), []
    first = 0
    while first < len(rows):
        bursts.append(planner.cover(rows, first))
        first += bursts[-1].shape.rows
    return bursts, np.array(sorted(planner.zeros), np.int64)


def spans(entries: EntryIndices, longest: int) -> list[tuple[int, int]]:
    """The start and length of each stretch of consecutive entries."""
    return [(row.sram, row.length) for row in _rows(entries, entries, longest)]


def _rows(sram: EntryIndices, dram: EntryIndices, longest: int) -> Iterator[_Row]:
    if len(sram):
        order = np.lexsort((dram, sram))
        sram, dram = sram[order], dram[order]
        (breaks,) = ((sram[1:] - sram[:-1] != 1) | (dram[1:] - dram[:-1] != 1)).nonzero()
        for start, end in itertools.pairwise([0, *(breaks + 1).tolist(), len(sram)]):
            first, address, length = sram.item(start), dram.item(start), end - start
            for done in range(0, length, longest):
                yield _Row(first + done, address + done, min(length - done, longest))


class _Planner:
    def __init__(self, zeros: EntryIndices, geometry: Geometry) -> None:
        self.zeros: set[int] = set(zeros.tolist())
        fields = geometry.fields.transfer
        self._most_pad, self._most_rows = fields["x_pad_0"].highest, fields["y_size"].highest
        self._longest_stride = fields["x_stride"].highest

    def cover(self, rows: list[_Row], first: int) -> Burst:
        """The largest rectangle that starts with `rows[first]`."""
        row = rows[first]
        count, gap, stride = self._extend(rows, first)
        pads = self._pads(row, rows[first + count - 1], gap) if count > 1 else None
        if pads is None:
            count, stride = 1, row.length
            pads = self._pads(row, row, gap=None)
        assert pads is not None
        shape = Rectangle(row.length, count, min(stride, self._longest_stride), pads)
        start = row.sram - pads[0] * (pads[2] + row.length + pads[3]) - pads[2]
        if self.zeros:
            self.zeros.difference_update(range(start, start + shape.sram_size))
        return Burst(start, row.dram, shape)

    def _extend(self, rows: list[_Row], first: int) -> tuple[int, int, int]:
        """How many rows repeat at one pitch, with only zeros between them; that gap; the DRAM stride."""
        if first + 1 == len(rows):
            return 1, 0, 0
        row, second = rows[first], rows[first + 1]
        gap, stride = second.sram - row.sram - row.length, second.dram - row.dram
        count = 1
        if 0 <= gap <= 2 * self._most_pad and 0 <= stride <= self._longest_stride:
            while count < min(len(rows) - first, self._most_rows):
                start = row.sram + count * (row.length + gap)
                if rows[first + count] != (start, row.dram + count * stride, row.length):
                    break
                if not self.zeros.issuperset(range(start - gap, start)):
                    break
                count += 1
        return count, gap, stride

    def _pads(self, first: _Row, last: _Row, gap: int | None) -> tuple[int, int, int, int] | None:
        """The pads that cover most zeros around the rows, those before them first."""
        before, after = self._count_zeros(first.sram - 1, -1), self._count_zeros(last.sram + last.length, 1)
        best: tuple[tuple[int, int], tuple[int, int, int, int]] | None = None
        for left in range(min(before, self._most_pad) + 1):
            rights = range(min(after, self._most_pad) + 1)
            for right in rights if gap is None else [gap - left] * (gap - left in rights):
                width = left + first.length + right
                top, bottom = (
                    min(spare // width, self._most_pad) for spare in (before - left, after - right)
                )
                covered = top * width + left, bottom * width + right
                if best is None or covered > best[0]:
                    best = covered, (top, bottom, left, right)
        return best[1] if best else None

    def _count_zeros(self, start: int, step: int) -> int:
        count = 0
        while start + count * step in self.zeros:
            count += 1
        return count
