"""What the reductions of an average tile ask for: loads, SRAM and steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tvm_ext.hw import Memory
from tvm_ext.ir import Term
from tvm_ext.numerics import Window
from tvm_ext.schedule.cost.elementwise import Price
from tvm_ext.schedule.cost.tile_counts import PerTiling, TileCounts, bursts
from tvm_ext.schedule.tiling.blocks import ceil_div, int8_digits, shares_data, skipping_taps, span
from tvm_ext.schedule.tiling.packing import WEIGHT_ORDER

SPARE_ENTRIES = 8  # For idle steps onto spare accumulators.


@dataclass
class Feed:
    """The loads into one SRAM for a tile of output.

    They take `cycles` in all and `first` for the first, and fill up to `chunk_size` entries each. `held`
    entries stay for later tiles, and `extra` ones hold constants.
    """

    cycles: PerTiling = 0
    first: PerTiling = 0
    chunk_size: PerTiling = 0
    held: PerTiling = 0
    extra: PerTiling = 0

    def add(self, cycles: PerTiling, chunks: PerTiling, size: PerTiling, held: PerTiling) -> None:
        self.first = np.where(self.first > 0, self.first, cycles)
        self.cycles, self.held = self.cycles + cycles * chunks, self.held + held * size
        self.chunk_size = np.maximum(self.chunk_size, size)


class ReductionCost:
    """`scalars` prices the function that each pooling term applies to its data."""

    def __init__(self, tiles: TileCounts, scalars: Sequence[Price]) -> None:
        self._tiles = tiles
        self.data, self.weights = Feed(), Feed()
        self.steps: PerTiling = 0
        self.chunks: PerTiling = 0
        self.acc_entries: PerTiling = 0
        """Besides the sums themselves."""
        terms = tiles.blocked.operation.terms
        for number, term in enumerate(terms):
            self._add_term(term, scalars[number], terms[:number])

    def _add_term(self, term: Term, scalar: Price, earlier: Sequence[Term]) -> None:
        tiles, costs, tiling = self._tiles, self._tiles.costs, self._tiles.tiling
        extents = tiles.blocked.reduced_extents(term)
        size = tiles.size | {name: np.minimum(tiling.size(name), extent) for name, extent in extents.items()}
        chunks = math.prod(ceil_div(extent, size[name]) for name, extent in extents.items())
        entries, largest, cycles = self._data_chunk(term, size)
        shared = any(shares_data(term, other) for other in earlier) & (tiling.keep_data | (chunks == 1))
        held = chunks * np.where(tiling.channels_outside, tiles.row_tiles, 1) * tiling.keep_data
        if scalar.load or not scalar.instructions:
            self.data.add(cycles * ~shared, chunks, largest * max(scalar.inp_tiles, 1), held * ~shared)
        self.acc_entries = self.acc_entries + scalar.acc_tiles * largest + scalar.constants
        windows = (term.rows, term.columns)
        taps = math.prod(w.real_taps / w.outputs if term.padding is None else w.taps for w in windows)
        step = costs.alu_tensor_step if scalar.instructions else costs.gemm_step
        each_chunk = (
            self._issue_cycles(term, size, chunks) + scalar.compute * entries + scalar.compute_overhead
        )
        inputs = extents["input"] - sum(n / w.taps for n, w in zip(term.empty_blocks, windows, strict=True))
        self.steps = self.steps + tiles.vectors * inputs * taps * step + chunks * each_chunk
        self.chunks = self.chunks + chunks
        if term.weights is None:
            self.weights.extra += scalar.constants + 1
        else:
            self._add_weights(extents, size, chunks)
            self._add_offsets(term, extents, chunks)
        if term.bias:
            self._add_bias(math.prod(term.bias.source.shape[3:]))

    def _add_bias(self, classes: int) -> None:
        tiles, outside = self._tiles, self._tiles.tiling.channels_outside
        blocks = tiles.size["group"] * tiles.size["channel"] * classes
        self.data.extra += 1
        self.weights.extra = self.weights.extra + blocks * np.where(outside, 2, 2 * tiles.count["channel"])
        self.weights.cycles = self.weights.cycles + tiles.load_cycles(blocks, Memory.WGT, 1, 1) / np.where(
            tiles.tiling.keep_weights, 1, tiles.row_tiles
        )
        issue = (tiles.costs.instruction + tiles.costs.pipeline_fill) * min(classes, 2)
        self.steps = self.steps + tiles.vectors * tiles.costs.gemm_step + issue

    def _add_weights(self, extents: Mapping[str, int], size: dict[str, PerTiling], chunks: PerTiling) -> None:
        tiles, tiling = self._tiles, self._tiles.tiling
        mean = size | {"channel": tiles.mean["channel"]}
        whole = (
            size | {"channel": tiles.blocked.extents["channel"]} | {n: extents[n] for n in WEIGHT_ORDER[3:]}
        )
        transfers = bursts((mean[name], whole[name]) for name in WEIGHT_ORDER)
        cycles = tiles.load_cycles(math.prod(mean[name] for name in WEIGHT_ORDER), Memory.WGT, *transfers)
        held = chunks * np.where(tiling.channels_outside, 1, tiles.count["channel"]) * tiling.keep_weights
        self.weights.add(cycles, chunks, math.prod(size[name] for name in WEIGHT_ORDER), held)

    def _add_offsets(self, term: Term, extents: Mapping[str, int], chunks: PerTiling) -> None:
        """Each zero point adds a small sum, which is then broadcast over the tile."""
        tiles, costs = self._tiles, self._tiles.costs
        channels, taps = tiles.size["group"] * tiles.size["channel"], skipping_taps(term)
        for offset, feed, sums, parts in (
            (term.data_offset, self.data, channels, math.prod(extents[name] for name in taps)),
            (term.weight_offset, self.weights, tiles.largest // tiles.size["channel"], 1),
        ):
            if digits := len(int8_digits(offset)):
                feed.extra += digits
                self.acc_entries = self.acc_entries + sums * parts + SPARE_ENTRIES
                summing = sums * math.prod(extents.values()) * costs.gemm_step + chunks * costs.instruction
                self.steps = self.steps + digits * summing + tiles.vectors * parts * costs.alu_tensor_step

    def _data_chunk(self, term: Term, size: dict[str, PerTiling]) -> tuple[PerTiling, PerTiling, PerTiling]:
        """The mean and the largest size of a chunk of data, and the cycles to load it."""
        tiles, blocked = self._tiles, self._tiles.blocked
        mean, largest = size | {"batch": tiles.mean["batch"]}, dict(size)
        whole = size | {"batch": blocked.extents["batch"], "row": term.rows.size, "column": term.columns.size}
        if term.data.buffer in blocked.operation.pinned:
            whole |= {"group": blocked.extents["group"], "input": blocked.reduced_extents(term)["input"]}
        for name, window, step in (("row", term.rows, blocked.row_step(term)), ("column", term.columns, 1)):
            mean[name], largest[name] = self._stretch(term, window, name, size[f"kernel_{name}"], step)
        order = blocked.data_order(term)
        pairs = [(mean[name], whole[name]) for name in order]
        if blocked.row_step(term) > 1 or term.padding is not None:
            pairs.insert(order.index("row") + 1, (1, 2))  # Each row is a burst of its own.
        entries = math.prod(mean[name] for name in order)
        cycles = tiles.load_cycles(entries, Memory.INP, *bursts(pairs))
        return entries, math.prod(largest[name] for name in order), cycles

    def _stretch(
        self, term: Term, window: Window, name: str, taps: PerTiling, step: int
    ) -> tuple[PerTiling, PerTiling]:
        """The mean and the largest number of inputs that a tile holds along one axis."""
        count = self._tiles.count[name]
        largest: PerTiling = (span(window, self._tiles.size[name], taps) - 1) // step + 1
        if term.padding is not None and term.weights is not None:
            return largest, largest
        limit = ceil_div(window.size, step)
        largest = np.where((count == 1) & (taps == window.taps), limit, np.minimum(largest, limit))
        halo = (span(window, 1, taps) - window.stride / window.upsample) / step
        return np.clip((limit + (count - 1) * halo) / count, 1, largest), largest

    def _issue_cycles(self, term: Term, size: Mapping[str, PerTiling], chunks: PerTiling) -> PerTiling:
        """Instructions and uop loads for one chunk, with the best of the usual choices of two counters."""
        tiles, costs, tiling = self._tiles, self._tiles.costs, self._tiles.tiling
        runs = tiles.total * chunks
        slots = np.maximum(tiling.depth, chunks * (tiling.keep_data | tiling.keep_weights))
        placements = np.minimum(slots * 2 * np.minimum(tiles.count["row"], 3), runs)
        uop = costs.load_byte * tiles.geometry.element_bytes(Memory.UOP)
        best: PerTiling = np.inf
        for instructions, uops in self._foldings(term, size):
            reloads = uops * placements > tiles.blocked.hw.uop_capacity // 2
            loading = np.where(
                reloads, uops * uop + tiles.load_cycles(0, Memory.UOP, 1, 1), uops * uop * placements / runs
            )
            best = np.minimum(best, instructions * (costs.instruction + costs.pipeline_fill) + loading)
        return best

    def _foldings(self, term: Term, size: Mapping[str, PerTiling]) -> list[tuple[PerTiling, PerTiling]]:
        """Instructions and uops if the counters run over the image, over rows and channels, or channels."""
        group, channel, inputs, batch = (size[name] for name in ("group", "channel", "input", "batch"))
        channels = group * channel * inputs * batch
        longest = np.maximum(np.maximum(group, channel), np.maximum(inputs, batch))
        taps = size["kernel_row"] * size["kernel_column"]
        windows = {"row": term.rows, "column": term.columns}
        rows, columns = (size[name] / window.upsample for name, window in windows.items())
        # Skipping padding gives the border its own loop counts, and so its own instructions.
        borders = {name: w.taps // 2 / w.upsample * w.is_padded for name, w in windows.items()}
        row_kinds, column_kinds = (
            1 + width * np.minimum(2 / self._tiles.count[name], 1) for name, width in borders.items()
        )
        return [
            (row_kinds * column_kinds, channels * taps),
            (row_kinds, channels // longest * taps * columns),
            (1, np.minimum(group * batch, channel * inputs) * taps * rows * columns),
        ]
