"""Give each tile an address, rotating a buffer's tiles through the free SRAM so that work overlaps.

Four tiles of 100 entries that are loaded one after another get the addresses 0, 100, 0 and 100.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tvm_ext.codegen.capacity import tile_too_large
from tvm_ext.codegen.ops import Op, Tile, Transfer, lifetimes
from tvm_ext.hw import Geometry, Memory

DEFAULT_BUFFER_DEPTH = 2
_SRAMS = (Memory.INP, Memory.WGT, Memory.ACC, Memory.TABLE)

Lives = Mapping[Tile, list[int]]


@dataclass
class _SlotRing:
    """Equal slots for the tiles of one buffer. Few distinct addresses mean few distinct uop kernels."""

    tiles: list[Tile] = field(default_factory=list)
    overlaps: bool = False
    """Whether another module moves these tiles, so that more slots than are needed would gain time."""
    slots: int = 0

    @property
    def slot_size(self) -> int:
        return max(tile.size for tile in self.tiles)


class Allocator:
    """Allocates the functions of one launch in turn, starting each where the last one finished earliest."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._freed_at = {memory: np.full(geometry.depth(memory), -1) for memory in _SRAMS}
        self._clock = 0

    def allocate(self, ops: Sequence[Op], buffer_depth: int | None) -> dict[Tile, int]:
        lives = lifetimes(ops)
        transfers = [op for op in ops if isinstance(op, Transfer)]
        moved = {op.place.tile for op in transfers if op.memory in (Memory.INP, Memory.WGT, Memory.OUT)}
        moved.update(place.tile for op in transfers if op.steps for place, _ in op.operands())
        addresses: dict[Tile, int] = {}
        for memory in _SRAMS:
            capacity = self._geometry.depth(memory)
            for tiles in _phases([tile for tile in lives if tile.memory == memory], lives):
                arenas = _arenas(tiles, moved, lives)
                if memory == Memory.ACC and _is_crowded(arenas, capacity):
                    arenas = _arenas(tiles, set(), lives)
                if _deepen(arenas, capacity, buffer_depth or DEFAULT_BUFFER_DEPTH):
                    addresses.update(self._rotate(arenas, memory, lives))
                else:
                    addresses.update(self._pack_tightly(tiles, memory, lives))
                for tile in sorted(tiles, key=lambda tile: lives[tile][1]):
                    start = addresses[tile]
                    self._freed_at[memory][start : start + tile.size] = self._clock + lives[tile][1]
        self._clock += len(ops)
        return addresses

    def _rotate(self, arenas: list[_SlotRing], memory: Memory, lives: Lives) -> Iterator[tuple[Tile, int]]:
        """Put each tile in the slot of its arena that has been free the longest."""
        freed_at = self._freed_at[memory]
        total = _entries(arenas)
        base = min((0, len(freed_at) - total), key=lambda start: freed_at[start : start + total].max())
        for arena in arenas:
            size = arena.slot_size
            starts = range(base, base + arena.slots * size, size)
            slots = sorted((int(freed_at[start : start + size].max()), start) for start in starts)
            for tile in arena.tiles:
                yield tile, slots[0][1]
                heapq.heapreplace(slots, (self._clock + lives[tile][1], slots[0][1]))
            base = starts.stop

    def _pack_tightly(self, tiles: list[Tile], memory: Memory, lives: Lives) -> dict[Tile, int]:
        """When slots would not fit: the lowest free address, for the longest-lived or the largest first."""
        neighbours: dict[Tile, list[Tile]] = {}
        live: list[Tile] = []
        for tile in tiles:
            live = [other for other in live if lives[other][1] >= lives[tile][0]]
            neighbours[tile] = list(live)
            for other in live:
                neighbours[other].append(tile)
            live.append(tile)
        for priority in (lambda tile: lives[tile][0] - lives[tile][1], lambda tile: -tile.size):
            addresses: dict[Tile, int] = {}
            for tile in sorted(tiles, key=priority):
                address = 0
                for start, size in sorted((addresses[o], o.size) for o in neighbours[tile] if o in addresses):
                    if start >= address + tile.size:
                        break
                    address = max(address, start + size)
                addresses[tile] = address
            worst = max(tiles, key=lambda tile: addresses[tile] + tile.size)
            if addresses[worst] + worst.size <= self._geometry.depth(memory):
                return addresses
        needs = {worst.buffer: worst.size, "other tiles and the gaps between them": addresses[worst]}
        raise tile_too_large(needs, memory, self._geometry)


def _phases(tiles: list[Tile], lives: Lives) -> Iterator[list[Tile]]:
    """Group tiles, given in order of first use, so that no buffer or lifetime spans two groups."""
    ends: dict[str, int] = {}
    for tile in tiles:
        ends[tile.buffer] = max(ends.get(tile.buffer, 0), lives[tile][1])
    phase: list[Tile] = []
    end = 0
    for tile in tiles:
        if phase and lives[tile][0] > end:
            yield phase
            phase = []
        phase.append(tile)
        end = max(end, ends[tile.buffer])
    if phase:
        yield phase


def _arenas(tiles: list[Tile], moved: set[Tile], lives: Lives) -> list[_SlotRing]:
    """An arena for each buffer, with the slots that it cannot do without.

    Tiles that only the compute module touches gain nothing from rotation, so like sizes share one arena.
    """
    arenas: dict[str | int, _SlotRing] = {}
    largest: dict[str, int] = {}
    for tile in tiles:
        largest[tile.buffer] = max(largest.get(tile.buffer, 0), tile.size)
    for tile in tiles:
        key = tile.buffer if tile in moved else largest[tile.buffer]
        arenas.setdefault(key, _SlotRing(overlaps=tile in moved)).tiles.append(tile)
    for arena in arenas.values():
        ends: list[int] = []
        for tile in arena.tiles:
            first, last = lives[tile]
            if ends and ends[0] < first:
                heapq.heappop(ends)
            heapq.heappush(ends, last)
        arena.slots = len(ends)
    return list(arenas.values())


def _entries(arenas: list[_SlotRing]) -> int:
    return sum(arena.slots * arena.slot_size for arena in arenas)


def _is_crowded(arenas: list[_SlotRing], capacity: int) -> bool:
    """Whether stored tiles have no second slot. They can then take turns with temporaries of their size."""
    spare = capacity - _entries(arenas)
    return all(arena.slot_size > spare for arena in arenas if arena.overlaps)


def _deepen(arenas: list[_SlotRing], capacity: int, depth: int) -> bool:
    """Share out the spare SRAM as further slots, a round at a time. False if even the fewest do not fit."""
    spare = capacity - _entries(arenas)
    wishes = [
        (arena, arena.slot_size, min(len(arena.tiles), arena.slots * depth) - arena.slots)
        for arena in arenas
        if arena.overlaps
    ]
    for granted in range(max((wish for _, _, wish in wishes), default=0)):
        for arena, size, wish in wishes:
            if granted < wish and size <= spare:
                arena.slots += 1
                spare -= size
    return spare >= 0
