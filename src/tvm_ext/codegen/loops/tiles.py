"""Find the tiles: the parts of an SRAM buffer that must be held together, because data flows between them.

A schedule's buffers keep their full shape. If one run writes `a[0:4]`, another writes `a[4:8]` and a third
reads `a[2:6]`, the tile is `a[0:8]`. A later write of `a[8:12]` that nothing reads with those starts a new
tile.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tvm_ext.codegen.capacity import tile_too_large
from tvm_ext.codegen.loops.nests import TARGET, Coordinates
from tvm_ext.codegen.loops.unroll import Run
from tvm_ext.codegen.ops import Place, Tile
from tvm_ext.hw import Geometry
from tvm_ext.ir import Buffer, Refusal
from tvm_ext.ir import indices as ix

_UNWRITTEN = 0


class TileView(NamedTuple):
    """Where a slot's coordinates lie in its tile: at `place + coordinates . pitches`."""

    place: Place
    pitches: Coordinates


@dataclass(eq=False)
class _LiveBox:
    buffer: Buffer
    low: Coordinates
    high: Coordinates
    joined_to: "_LiveBox | None" = None

    def root(self) -> "_LiveBox":
        root = self
        while root.joined_to is not None:
            root = root.joined_to
        if root is not self:
            self.joined_to = root
        return root

    def absorb(self, other: "_LiveBox") -> None:
        if other is not self:
            self.low, self.high = tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high))
            other.joined_to = self


def find_tiles(runs: Sequence[Run], geometry: Geometry) -> list[dict[int, TileView]]:
    """For each run, the window of each slot that lies in SRAM."""
    flow = _Dataflow()
    regions = [flow.trace(run) for run in runs]
    tiles: dict[_LiveBox, tuple[Tile, Coordinates]] = {}

    def window(region: _LiveBox, run: Run, slot: int) -> TileView:
        if region not in tiles:
            with run.nest.assign.blamed():
                tiles[region] = _make_tile(region, geometry)
        tile, pitches = tiles[region]
        relative = map(operator.sub, run.offsets[slot], region.low)
        return TileView(Place(tile, sum(map(operator.mul, relative, pitches))), pitches)

    return [
        {slot: window(region.root(), run, slot) for slot, region in slots.items()}
        for run, slots in zip(runs, regions, strict=True)
    ]


def _make_tile(region: _LiveBox, geometry: Geometry) -> tuple[Tile, Coordinates]:
    buffer = region.buffer
    assert buffer.memory is not None
    shape = [last - first + 1 for first, last in zip(region.low, region.high, strict=True)]
    if math.prod(shape) > geometry.depth(buffer.memory):
        raise tile_too_large({buffer.name: math.prod(shape)}, buffer.memory, geometry)
    return Tile(buffer.name, buffer.memory, math.prod(shape)), ix.row_major_strides(tuple(shape))


class _Dataflow:
    def __init__(self) -> None:
        self._regions: dict[int, _LiveBox] = {}
        self._owners: dict[Buffer, npt.NDArray[np.int32]] = {}  # The region that wrote each element last.

    def trace(self, run: Run) -> dict[int, _LiveBox]:
        in_sram = [slot for slot in run.work.reaches if run.nest.buffers[slot].memory is not None]
        regions = {slot: self._read(run, slot) for slot in in_sram if slot != TARGET or run.work.reads_target}
        if TARGET in in_sram and TARGET not in regions:
            number = len(self._regions) + 1
            regions[TARGET] = self._regions[number] = _LiveBox(run.nest.buffers[TARGET], *run.corners(TARGET))
            self._owner(run, TARGET)[run.entries(TARGET)] = number
        return regions

    def _owner(self, run: Run, slot: int) -> npt.NDArray[np.int32]:
        buffer = run.nest.buffers[slot]
        if buffer not in self._owners:
            self._owners[buffer] = np.zeros(math.prod(run.nest.shapes[slot]), np.int32)
        return self._owners[buffer]

    def _read(self, run: Run, slot: int) -> _LiveBox:
        owners = self._owner(run, slot)[run.entries(slot)]
        first, last = int(owners.min()), int(owners.max())
        if first == _UNWRITTEN:
            raise Refusal(
                f"it reads elements of {run.nest.buffers[slot].name} that this launch has not written. "
                "Initialise or load them first; for an update in place, stage the buffer with cache_buffer. "
                "If the stage is attached under a fused loop, TVM has widened its region: split first, and "
                "fuse only the outer loops.",
                run.nest.assign.origin,
            )
        region = self._regions[first].root()
        if last != first:
            for number in np.unique(owners).tolist():
                region.absorb(self._regions[number].root())
        return region
