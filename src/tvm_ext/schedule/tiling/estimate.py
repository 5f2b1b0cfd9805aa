"""Predict the SRAM use and the cycles of many tilings at once, in closed form.

Every tiling's fields are arrays here. The SRAM figures are upper bounds, so what is said to fit does. The
cycles use the core's timing parameters and only rank candidates: the best few are then lowered and timed.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tvm_ext.codegen.ir import values as vx
from tvm_ext.hw import Memory
from tvm_ext.schedule.rules.operation import Term, Window
from tvm_ext.schedule.tiling.blocks import Blocked, ceil_div, int8_digits, shares_data, span, sums_bytes
from tvm_ext.schedule.tiling.choices import ROW_DIMENSIONS, Tiling
from tvm_ext.schedule.tiling.packing import WEIGHT_ORDER
from tvm_ext.schedule.tiling.probe import Price, price

Figures = Any
"""A number, or an array with one for each tiling."""

_SPARE_ENTRIES = 8  # For idle steps onto spare accumulators.


class Estimate(NamedTuple):
    fits: Figures
    cycles: Figures
    compute_cycles: Figures
    load_cycles: Figures
    store_cycles: Figures
    operations: Figures
    """About how many tile operations the schedule unrolls to."""


class Prices(NamedTuple):
    """What the element-wise parts of an operation cost, whatever its tiling."""

    epilogue: Price
    initials: list[Price]
    scalars: list[Price]

    @staticmethod
    def of(blocked: Blocked) -> "Prices":
        operation = blocked.operation
        results = [term.result for term in operation.terms]
        epilogue = price(operation.epilogue, results, blocked.parameters, blocked.hw, stored=True)
        initials = [price(term.initial, results, blocked.parameters, blocked.hw) for term in operation.terms]
        widened = (None if sums_bytes(term) else term.scalar for term in operation.terms)
        scalars = [Price() if scalar is None else price(scalar, (), (), blocked.hw) for scalar in widened]
        return Prices(epilogue, initials, scalars)


@dataclass
class _Feed:
    """What one SRAM must be fed for a tile of output, in `chunks` loads of up to `chunk_size` entries."""

    cycles: Figures = 0
    first: Figures = 0
    chunk_size: Figures = 0
    held: Figures = 0
    extra: Figures = 0


@dataclass
class _Tile:
    """Running totals for an average tile of output."""

    data: _Feed = field(default_factory=_Feed)
    weights: _Feed = field(default_factory=_Feed)
    steps: Figures = 0
    chunks: Figures = 0
    windows_in_acc: Figures = 0


def estimate(blocked: Blocked, prices: Prices, tilings: Tiling) -> Estimate:
    return _Estimator(blocked, prices, tilings).estimate()


class _Estimator:
    def __init__(self, blocked: Blocked, prices: Prices, tilings: Tiling) -> None:
        self._blocked, self._prices, self._tiling = blocked, prices, tilings
        self._costs, self._geometry = blocked.hw.core.costs, blocked.hw.geometry
        self._size = {name: tilings.size(name) for name in blocked.extents}
        self._lead = {name: tilings.lead * (name == blocked.lead_dimension) for name in blocked.extents}
        self._count = {
            n: ceil_div(extent + self._lead[n], self._size[n]) for n, extent in blocked.extents.items()
        }
        self._mean = {name: extent / self._count[name] for name, extent in blocked.extents.items()}
        self._row_tiles = math.prod(self._count[name] for name in ROW_DIMENSIONS)
        self._tiles = math.prod(self._count.values())
        self._first_share = 1 - tilings.lead / self._size[blocked.lead_dimension]

    def estimate(self) -> Estimate:
        blocked, costs, tile = self._blocked, self._costs, _Tile()
        terms, stages = blocked.operation.terms, [self._prices.epilogue, *self._prices.initials]
        for number, term in enumerate(terms):
            self._add_term(tile, term, self._prices.scalars[number], terms[:number])
        vectors, largest = math.prod(self._mean.values()), math.prod(self._size.values())
        tile.data.extra += max(stage.inp_tiles for stage in stages) * largest
        tile.weights.extra += sum(stage.constants for stage in stages)
        direct_loads = sum(stage.load * vectors + stage.load_overhead for stage in stages)
        store = self._store_cycles(vectors)
        acc_need = self._acc_need(tile, largest)
        # A second accumulator tile lets the store overlap; further byte planes wait for each other anyway.
        waits = self._prices.epilogue.stores - (acc_need + largest <= self._geometry.depth(Memory.ACC))
        finish = sum(stage.compute * vectors + stage.compute_overhead for stage in stages) + waits * store
        finish = finish + self._parameter_cycles()
        cycles, load = self._overlap(tile, finish, direct_loads)
        stores = self._tiles * store * self._prices.epilogue.stores
        last_share = math.prod(self._last(name) / self._mean[name] for name in self._size)
        cycles = np.maximum(cycles, load + (tile.steps / np.maximum(tile.chunks, 1) + finish) * last_share)
        cycles = np.maximum(cycles, stores) + store * last_share + costs.launch + 2 * costs.instruction
        fits = acc_need <= self._geometry.depth(Memory.ACC)
        for feed, memory in ((tile.data, Memory.INP), (tile.weights, Memory.WGT)):
            fits = fits & (
                np.maximum(feed.held, feed.chunk_size) + feed.extra <= self._geometry.depth(memory)
            )
        operations = self._tiles * (3 * tile.chunks + sum(stage.instructions for stage in stages))
        return Estimate(fits, cycles, self._tiles * (tile.steps + finish), load, stores, operations)

    def _last(self, name: str) -> Figures:
        extent = self._blocked.extents[name]
        return np.minimum(extent + self._lead[name] - (self._count[name] - 1) * self._size[name], extent)

    def _overlap(self, tile: _Tile, finish: Figures, direct_loads: Figures) -> tuple[Figures, Figures]:
        """The cycles until the last tile is computed, and those of all loads."""
        tiling, chunks = self._tiling, np.maximum(tile.chunks, 1)
        feeds = (
            (tile.data, Memory.INP, np.where(tiling.keep_data, 1 / self._count["channel"], 1)),
            (tile.weights, Memory.WGT, np.where(tiling.keep_weights, 1 / self._row_tiles, 1)),
        )
        slots = [self._slots(feed, memory) for feed, memory, _ in feeds]
        shares, busy, chunk = [share for _, _, share in feeds], tile.steps + finish, tile.steps / chunks
        stalls, loads = 0, 0
        # Tiles come in four kinds, by whether they load data and whether they load weights.
        for loaded in ((True, True), (True, False), (False, True), (False, False)):
            count = self._tiles * math.prod(
                s if one else 1 - s for s, one in zip(shares, loaded, strict=True)
            )
            load = direct_loads + sum(f.cycles for (f, _, _), one in zip(feeds, loaded, strict=True) if one)
            ahead = np.minimum(*(s if one else 1 << 20 for s, one in zip(slots, loaded, strict=True)))
            each = load / chunks
            blocked = np.where(ahead > 1, 0, tile.steps - chunk) + np.maximum(
                finish + chunk - (ahead - 1) * each - each * (ahead > 1), 0
            )
            stall = np.maximum(load + blocked - busy - (ahead == 1) * np.minimum(each, finish), 0) * any(
                loaded
            )
            # A tile that loads more than its neighbours gets a start on that while they compute.
            is_rare = sum((s < 1) * one for s, one in zip(shares, loaded, strict=True)) > 0
            stall = np.maximum(stall - is_rare * np.maximum((ahead - 1) * each - chunk, 0), 0)
            stalls, loads = stalls + stall * (count - all(loaded)), loads + load * count
        first_chunk = tile.data.first * self._first_share + tile.weights.first
        first_tile = (
            tile.data.cycles * self._first_share
            + tile.weights.cycles
            - (tile.steps - chunk) * self._first_share
        )
        start = np.maximum(first_chunk, first_tile) + direct_loads * (tile.chunks == 0) * self._first_share
        return start + self._tiles * busy + stalls, loads

    def _slots(self, feed: _Feed, memory: Memory) -> Figures:
        """How many chunks the load module can hold in hand, counting the one in use."""
        size = np.maximum(feed.chunk_size, 1)
        live = np.maximum(feed.held // size, 1)
        spare = np.minimum(
            (self._geometry.depth(memory) - feed.extra) // size - live, live * (self._tiling.depth - 1)
        )
        return np.where(feed.chunk_size > 0, 1 + np.maximum(spare, 0) + (live > 1), self._tiling.depth)

    def _acc_need(self, tile: _Tile, largest: Figures) -> Figures:
        blocked, operation = self._blocked, self._blocked.operation
        values = [*(term.initial for term in operation.terms), operation.epilogue]
        results = [term.result for term in operation.terms]
        tiles = 0
        for number, stage in enumerate([*self._prices.initials, self._prices.epilogue]):
            read_now = {read.buffer for read in vx.reads(values[number])}
            read_later = {read.buffer for value in values[number + 1 :] for read in vx.reads(value)}
            waiting = sum(result in read_later for result in results[:number])
            # Work in place needs a tile without holes and one formula for all of it.
            uneven = any(isinstance(node, vx.Where | vx.Position) for node in vx.walk(values[number]))
            tiles = max(tiles, stage.acc_tiles + waiting + (bool(read_now) and (uneven or self._has_holes)))
        blocks = blocked.extents["group"] * blocked.extents["channel"]
        blocks = blocks if blocked.keeps_parameters else self._size["group"] * self._size["channel"]
        constants = sum(stage.constants for stage in (self._prices.epilogue, *self._prices.initials))
        spare = _SPARE_ENTRIES * len(results) * (largest < self._geometry.depth(Memory.ACC) // 2)
        return tiles * largest + tile.windows_in_acc + blocked.parameter_entries(blocks) + constants + spare

    @property
    def _has_holes(self) -> bool:
        blocked = self._blocked
        blocks = blocked.extents["group"] * blocked.extents["channel"]
        return not blocked.is_stacked and blocks > blocked.blocks(blocked.operation.output.shape[2])

    def _parameter_cycles(self) -> Figures:
        blocked = self._blocked
        if blocked.keeps_parameters:
            return 0
        entries = blocked.parameter_entries(self._size["group"] * self._size["channel"])
        cycles = self._load_cycles(entries, Memory.ACC, len(blocked.parameters), len(blocked.parameters))
        return cycles / np.where(self._tiling.channels_outside, self._row_tiles, 1)

    def _store_cycles(self, vectors: Figures) -> Figures:
        order = ("group", "batch") if self._blocked.is_stacked else ("batch", "group")
        names, costs = (*order, "channel", "row", "column"), self._costs
        instructions, rows = _bursts((self._mean[name], self._blocked.extents[name]) for name in names)
        data = vectors * self._geometry.element_bytes(Memory.OUT) * costs.store_byte
        return data + instructions * costs.instruction + rows * costs.store_row

    def _load_cycles(self, entries: Figures, memory: Memory, instructions: Figures, rows: Figures) -> Figures:
        costs = self._costs
        data = entries * self._geometry.element_bytes(memory) * costs.load_byte
        return data + instructions * (costs.instruction + costs.load_start) + rows * costs.load_row

    def _add_term(self, tile: _Tile, term: Term, scalar: Price, earlier: Sequence[Term]) -> None:
        blocked, costs, tiling = self._blocked, self._costs, self._tiling
        extents = blocked.reduced_extents(term)
        size = self._size | {name: np.minimum(tiling.size(name), extent) for name, extent in extents.items()}
        chunks = math.prod(ceil_div(extent, size[name]) for name, extent in extents.items())
        entries, largest, cycles = self._data_chunk(term, size)
        shared = any(shares_data(term, other) for other in earlier) & (tiling.keep_data | (chunks == 1))
        held = chunks * np.where(tiling.channels_outside, self._row_tiles, 1) * tiling.keep_data
        if scalar.load or not scalar.instructions:
            self._feed(
                tile.data, cycles * ~shared, chunks, largest * max(scalar.inp_tiles, 1), held * ~shared
            )
        tile.windows_in_acc = np.maximum(tile.windows_in_acc, scalar.acc_tiles * largest + scalar.constants)
        taps = [
            w.real_taps / w.outputs if term.padding is None else w.taps for w in (term.rows, term.columns)
        ]
        steps = math.prod(self._mean.values()) * extents["input"] * math.prod(taps)
        data_digits, weight_digits = len(int8_digits(term.data_offset)), len(int8_digits(term.weight_offset))
        passes = 1 + data_digits + weight_digits + 2 * bool(data_digits and weight_digits)
        step = costs.alu_tensor_step if scalar.instructions else costs.gemm_step
        tile.steps = tile.steps + passes * (steps * step + chunks * self._issue_cycles(term, size, chunks))
        tile.steps = tile.steps + chunks * (scalar.compute * entries + scalar.compute_overhead)
        tile.chunks = tile.chunks + chunks
        tile.data.extra += data_digits
        tile.weights.extra += weight_digits + (scalar.constants + 1 if term.weights is None else 0)
        if term.weights is not None:
            mean = size | {"channel": self._mean["channel"]}
            whole = size | {"channel": blocked.extents["channel"]} | {n: extents[n] for n in WEIGHT_ORDER[3:]}
            bursts = _bursts((mean[name], whole[name]) for name in WEIGHT_ORDER)
            cycles = self._load_cycles(math.prod(mean[name] for name in WEIGHT_ORDER), Memory.WGT, *bursts)
            held = chunks * np.where(tiling.channels_outside, 1, self._count["channel"]) * tiling.keep_weights
            self._feed(tile.weights, cycles, chunks, math.prod(size[name] for name in WEIGHT_ORDER), held)

    @staticmethod
    def _feed(feed: _Feed, cycles: Figures, chunks: Figures, size: Figures, held: Figures) -> None:
        feed.first = np.where(feed.first > 0, feed.first, cycles)
        feed.cycles, feed.held = feed.cycles + cycles * chunks, feed.held + held * size
        feed.chunk_size = np.maximum(feed.chunk_size, size)

    def _data_chunk(self, term: Term, size: Mapping[str, Figures]) -> tuple[Figures, Figures, Figures]:
        """The mean and the largest size of a chunk of data, and the cycles to load it."""
        blocked = self._blocked
        mean, largest = dict(size) | {"batch": self._mean["batch"]}, dict(size)
        whole = dict(size) | {
            "batch": blocked.extents["batch"],
            "row": term.rows.size,
            "column": term.columns.size,
        }
        if term.data.buffer in blocked.pinned:
            whole |= {"group": blocked.extents["group"], "input": blocked.reduced_extents(term)["input"]}
        for name, window, step in (("row", term.rows, blocked.row_step(term)), ("column", term.columns, 1)):
            mean[name], largest[name] = self._stretch(term, window, name, size[f"kernel_{name}"], step)
        order = blocked.data_order(term)
        pairs = [(mean[name], whole[name]) for name in order]
        if blocked.row_step(term) > 1 or term.padding is not None:
            pairs.insert(order.index("row") + 1, (1, 2))  # Each row is a burst of its own.
        entries = math.prod(mean[name] for name in order)
        cycles = self._load_cycles(entries, Memory.INP, *_bursts(pairs))
        return entries, math.prod(largest[name] for name in order), cycles

    def _stretch(
        self, term: Term, window: Window, name: str, taps: Figures, step: int
    ) -> tuple[Figures, Figures]:
        count = self._count[name]
        largest = (span(window, self._size[name], taps) - 1) // step + 1
        if term.padding is not None and term.weights is not None:
            return largest, largest
        limit = ceil_div(window.size, step)
        largest = np.where((count == 1) & (taps == window.taps), limit, np.minimum(largest, limit))
        halo = (span(window, 1, taps) - window.stride / window.upsample) / step
        return np.clip((limit + (count - 1) * halo) / count, 1, largest), largest

    def _issue_cycles(self, term: Term, size: Mapping[str, Figures], chunks: Figures) -> Figures:
        """Instructions and uop loads for one chunk, with the best of the usual choices of two counters."""
        costs, count = self._costs, self._count
        channels = size["group"] * size["channel"] * size["input"] * size["batch"]
        largest = np.maximum(
            np.maximum(size["group"], size["channel"]), np.maximum(size["input"], size["batch"])
        )
        taps = size["kernel_row"] * size["kernel_column"]
        rows, columns = (
            size[name] / window.upsample for name, window in (("row", term.rows), ("column", term.columns))
        )
        # Skipping padding gives the border its own loop counts, and so its own instructions.
        row_kinds, column_kinds = (
            1 + window.taps // 2 / window.upsample * window.is_padded * np.minimum(2 / count[name], 1)
            for name, window in (("row", term.rows), ("column", term.columns))
        )
        options = [
            (row_kinds * column_kinds, channels * taps),
            (row_kinds, channels // largest * taps * columns),
            (
                1,
                np.minimum(size["group"] * size["batch"], size["channel"] * size["input"])
                * taps
                * rows
                * columns,
            ),
        ]
        runs, depth = self._tiles * chunks, self._tiling.depth
        slots = np.maximum(depth, chunks * (self._tiling.keep_data | self._tiling.keep_weights))
        placements = np.minimum(slots * 2 * np.minimum(count["row"], 3), runs)
        uop, instruction = (
            costs.load_byte * self._geometry.element_bytes(Memory.UOP),
            costs.instruction + costs.pipeline_fill,
        )
        cycles = []
        for instructions, uops in options:
            reloads = uops * placements > self._blocked.hw.uop_capacity // 2
            loading = np.where(
                reloads, uops * uop + self._load_cycles(0, Memory.UOP, 1, 1), uops * uop * placements / runs
            )
            cycles.append(instructions * instruction + loading)
        return np.minimum(np.minimum(cycles[0], cycles[1]), cycles[2])


def _bursts(dimensions: Iterable[tuple[Figures, Figures]]) -> tuple[Figures, Figures]:
    """The instructions and rows that move a box, given as (size, size of the tensor), outermost first."""
    instructions: Figures = 1
    rows: Figures = 1
    in_row: Figures = True
    in_rectangle: Figures = True
    for size, whole in reversed(list(dimensions)):
        rows = rows * np.where(in_row, 1, size)
        instructions = instructions * np.where(in_rectangle, 1, size)
        partial = size < whole
        in_rectangle = in_rectangle & (in_row | ~np.asarray(partial) | (rows == 1))
        in_row = in_row & ~np.asarray(partial)
    return instructions, rows
