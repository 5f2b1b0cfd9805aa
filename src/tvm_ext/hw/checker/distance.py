"""Finds an accumulator that is read too soon after it is written, without walking the steps."""

from collections.abc import Iterator
from typing import NamedTuple

from tvm_ext.hw.checker.entries import sweep
from tvm_ext.hw.token_graph import Indices


class Operand(NamedTuple):
    """The entry of step (o, i, u) is `offsets[u] + o * outer + i * inner`."""

    offsets: Indices
    outer: int
    inner: int


class Reuse(NamedTuple):
    distance: int
    writer: int
    """The position in the uop list of the step that writes."""


def find_reuse(written: Operand, read: Operand, outer: int, inner: int, least_distance: int) -> Reuse | None:
    """The closest read of an entry fewer than `least_distance` steps after its write."""
    for distance in range(1, least_distance):
        for passes, writers, readers in _advance(len(written.offsets), distance):
            gaps = (written.offsets[writers] - read.offsets[readers]).tolist()
            for lowest, drifts in _drifts(written, read, outer, inner, passes):
                for gap in set(gaps):
                    if gap >= lowest and drifts >> (gap - lowest) & 1:
                        return Reuse(distance, writers.start + gaps.index(gap))
    return None


def _drifts(
    written: Operand, read: Operand, outer: int, inner: int, passes: int
) -> Iterator[tuple[int, int]]:
    """By how much the loops put a read above the write that is `passes` passes over the uops before it.

    Yields sets of amounts, each as its lowest member and a bit set that counts from there.
    """
    for wraps, writers, readers in _advance(inner, passes):
        if wraps >= outer:
            continue
        lowest = wraps * read.outer + readers.start * read.inner - writers.start * written.inner
        amounts = 1
        for stride, count in (
            (read.outer - written.outer, outer - wraps),
            (read.inner - written.inner, writers.stop - writers.start),
        ):
            lowest += min(stride, 0) * (count - 1)
            amounts = sweep(amounts, abs(stride), count)
        yield lowest, amounts


def _advance(extent: int, ticks: int) -> Iterator[tuple[int, slice, slice]]:
    """Advance a counter that wraps at `extent`: (carry, values before, values after) for each carry."""
    carry, rest = divmod(ticks, extent)
    yield carry, slice(0, extent - rest), slice(rest, extent)
    if rest:
        yield carry + 1, slice(extent - rest, extent), slice(0, rest)
