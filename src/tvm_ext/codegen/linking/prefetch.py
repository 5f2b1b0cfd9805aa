"""Load a function's weights while the load module would wait for the functions before it.

If a layer leaves 600 entries of WGT unused and the load module idle, a load of the next layer into those
entries moves there, cut into pieces that fit the pauses.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tvm_ext.codegen.emit.dma import spans
from tvm_ext.codegen.linking.hazards import Needs
from tvm_ext.codegen.linking.placed import Placed, busy_cycles
from tvm_ext.codegen.ops import WGT, Compute, Op, Rectangle, Transfer
from tvm_ext.hw import Hardware, Memory, Module

_LEAST_ENTRIES = 16
"""A smaller piece would gain little more than its instruction costs."""
_PAUSES_KEPT, _DEEP = 64, 8


def depth_for_prefetch(ops: Sequence[Op], hw: Hardware) -> int:
    """Deep buffers for a function that waits for its weights, so that more can load ahead; else 0."""
    loading = sum(busy_cycles(op, hw) for op in ops if isinstance(op, Transfer) and op.memory == Memory.WGT)
    computing = sum(busy_cycles(op, hw) for op in ops if isinstance(op, Compute))
    return _DEEP * (loading > computing)


def prefetch_weights(functions: Sequence[Sequence[Placed]], hazards: Needs, hw: Hardware) -> list[Placed]:
    """`hazards` are those of the functions' operations in a row."""
    timeline = _Timeline(hazards, hw)
    for function in functions:
        first = len(timeline.ops)
        for placed in function:
            timeline.add(placed, first)
    return [placed for moved, own in timeline.ops for placed in (*moved, *own)]


@dataclass
class _Pause:
    """Before operation `index`, the load module waits for operation `awaited`."""

    pieces: list[Placed]
    index: int
    awaited: int
    start: float
    end: float


class _Timeline:
    def __init__(self, hazards: Needs, hw: Hardware) -> None:
        self.ops: list[tuple[list[Placed], list[Placed]]] = []
        """For each operation, the pieces that have moved in front of it, and what is left of it."""
        self._hazards, self._hw = hazards, hw
        self._ends: list[float] = []
        self._busy_until = dict.fromkeys(Module, 0.0)
        self._pauses: deque[_Pause] = deque(maxlen=_PAUSES_KEPT)
        self._last_use = np.full(hw.geometry.depth(Memory.WGT), -1)
        self._free_from = np.zeros(len(self._last_use))
        self._entry_cycles = hw.geometry.element_bytes(Memory.WGT) * hw.core.costs.averaged.load_byte

    def add(self, placed: Placed, first: int) -> None:
        """`first` is where its function begins."""
        index, module, entries = len(self.ops), placed.module, _weight_entries(placed)
        is_stored_here = index in self._hazards[Module.STORE, Module.LOAD]
        can_move = entries is not None and _is_one_burst(placed) and not is_stored_here
        own = list(self._move(placed, first)) if can_move else [placed]
        self.ops.append(([], own))
        start = free = self._busy_until[module]
        for other in Module:
            awaited = -1 if other == module else self._hazards[other, module].get(index, -1)
            if awaited >= 0 and self._ends[awaited] > start:
                start, latest = self._ends[awaited], awaited
        if module == Module.LOAD and start - free > _LEAST_ENTRIES * self._entry_cycles:
            self._pauses.append(_Pause(self.ops[index][0], index, latest, free, start))
        self._busy_until[module] = end = start + sum(busy_cycles(it.op, self._hw) for it in own)
        self._ends.append(end)
        if entries is not None:
            self._last_use[entries], self._free_from[entries] = index, end

    def _move(self, load: Placed, first: int) -> Iterator[Placed]:
        """Yields the pieces that stay."""
        last_use, free_from = (it[_weight_entries(load)] for it in (self._last_use, self._free_from))
        stays, least = np.ones(len(last_use), bool), min(_LEAST_ENTRIES, len(last_use))
        overhead = busy_cycles(_piece(load, 0, 0).op, self._hw)
        earliest, shortest = int(last_use.min()), overhead + least * self._entry_cycles
        for pause in self._pauses if earliest < first else ():
            if pause.index <= earliest or pause.awaited >= first or pause.end - pause.start < shortest:
                continue
            ready = np.flatnonzero(stays & (last_use < pause.index) & (free_from <= pause.start))
            if len(ready) < least:
                continue
            start, count = spans(ready, int((pause.end - pause.start - overhead) / self._entry_cycles))[0]
            if count >= least:
                pause.pieces.append(_piece(load, start, count))
                pause.start += busy_cycles(pause.pieces[-1].op, self._hw)
                stays[start : start + count] = False
            if not stays.any():
                return
        runs = spans(np.flatnonzero(stays), len(stays))
        yield from [load] if stays.all() else (_piece(load, *run) for run in runs)


def _is_one_burst(placed: Placed) -> bool:
    return isinstance(placed.op, Transfer) and placed.op.shape.columns == placed.op.shape.sram_size


def _piece(load: Placed, start: int, count: int) -> Placed:
    op = load.op
    assert isinstance(op, Transfer)
    part = op._replace(address=op.address + start, shape=Rectangle(count, 1, count))
    return load._replace(op=part, addresses=(load.addresses[0] + start,))


def _weight_entries(placed: Placed) -> slice | None:
    op, addresses = placed.op, placed.addresses
    if isinstance(op, Compute):
        return slice(*(addresses[WGT] + it for it in op.pattern.span(WGT))) if op.wgt else None
    return slice(addresses[0], addresses[0] + op.shape.sram_size) if op.memory == Memory.WGT else None
