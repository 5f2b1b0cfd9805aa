"""Predict the SRAM use and the cycles of many tilings at once, in closed form.

Every tiling's fields are arrays here. The SRAM figures are upper bounds, so what is said to fit does. The
cycles use the core's timing parameters and only rank candidates: the best few are then lowered and timed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvm_ext.hw import TABLE_ROWS, TABLE_SLOTS, Memory
from tvm_ext.ir import values as vx
from tvm_ext.schedule.cost.elementwise import Price, price
from tvm_ext.schedule.cost.overlap import overlap
from tvm_ext.schedule.cost.reductions import SPARE_ENTRIES, ReductionCost
from tvm_ext.schedule.cost.tile_counts import PerTiling, TileCounts
from tvm_ext.schedule.tiling.blocks import Blocked, sums_bytes, widened
from tvm_ext.schedule.tiling.choices import Tiling


class Estimate(NamedTuple):
    fits: PerTiling
    cycles: PerTiling
    compute_cycles: PerTiling
    load_cycles: PerTiling
    store_cycles: PerTiling
    operations: PerTiling
    """About how many tile operations the schedule unrolls to."""


class Prices(NamedTuple):
    """What the element-wise parts of an operation cost, whatever its tiling."""

    tail: Price
    initials: list[Price]
    """Of each term, and then of what a pool takes the maximum of."""
    scalars: list[Price]

    @staticmethod
    def of(blocked: Blocked) -> "Prices":
        operation = blocked.operation
        tail = price(operation.tail, blocked, stored=True)
        initials = [price(value, blocked) for value, _ in operation.stages[:-1]]
        held = (None if sums_bytes(term) else term.scalar for term in operation.terms)
        scalars = [Price() if scalar is None else price(widened(scalar), blocked) for scalar in held]
        return Prices(tail, initials, scalars)


def estimate(blocked: Blocked, prices: Prices, tilings: Tiling) -> Estimate:
    tiles = TileCounts(blocked, tilings)
    sums, stages = ReductionCost(tiles, prices.scalars), [prices.tail, *prices.initials]
    sums.data.extra += max(stage.inp_tiles for stage in stages) * tiles.largest
    sums.weights.extra += sum(stage.constants for stage in stages)
    acc_need, acc_depth = _acc_need(tiles, sums, prices), tiles.geometry.depth(Memory.ACC)
    fits = acc_need <= acc_depth
    for feed, memory in ((sums.data, Memory.INP), (sums.weights, Memory.WGT)):
        fits = fits & (np.maximum(feed.held, feed.chunk_size) + feed.extra <= tiles.geometry.depth(memory))

    store, last_share = tiles.store_cycles() + _stage_cycles(tiles, prices.tail), tiles.last_share
    fits = fits & (blocked.keeps_tables or tiles.size["group"] * tiles.size["channel"] <= TABLE_SLOTS)
    tables = _table_cycles(tiles)
    # A second accumulator tile lets the store overlap; further byte planes wait for each other anyway.
    has_temporary = prices.tail.acc_tiles > 1 and bool(blocked.operation.terms)
    waits = prices.tail.stores - (has_temporary | (acc_need + tiles.stored_largest <= acc_depth))
    finish = sum(stage.compute * tiles.vectors + stage.compute_overhead for stage in prices.initials)
    finish = (
        finish
        + prices.tail.compute * tiles.stored_vectors
        + prices.tail.compute_overhead
        + _pool_cycles(tiles)
    )
    finish = finish + waits * store + _shared_cycles(tiles)
    direct_loads = sum(stage.load * tiles.vectors + stage.load_overhead for stage in stages)
    cycles, loads = overlap(tiles, sums, finish, direct_loads)
    stores = tiles.total * store * prices.tail.stores + tables
    loads = loads + tables
    cycles = np.maximum(cycles, loads + (sums.steps / np.maximum(sums.chunks, 1) + finish) * last_share)
    cycles = (
        np.maximum(cycles, stores) + store * last_share + tiles.costs.launch + 2 * tiles.costs.instruction
    )
    operations = tiles.total * (3 * sums.chunks + sum(stage.instructions for stage in stages))
    return Estimate(fits, cycles, tiles.total * (sums.steps + finish), loads, stores, operations)


def _stage_cycles(tiles: TileCounts, tail: Price) -> PerTiling:
    """An operand takes as long as an entry, once for each run of entries in one block of channels."""
    blocks = tiles.mean["group"] * tiles.mean["channel"]
    runs = np.where(blocks > 1, blocks * tiles.mean["batch"], 1)
    entry = tiles.geometry.element_bytes(Memory.OUT) * tiles.costs.store_byte
    return tail.stage_operands * (runs + 1) * entry / max(tail.stores, 1)


def _table_cycles(tiles: TileCounts) -> PerTiling:
    """Tables load in the store module, through the port that the load module uses."""
    blocked = tiles.blocked
    times = 1 if blocked.keeps_tables else np.where(tiles.tiling.channels_outside, 1, tiles.row_tiles)
    return times * tiles.load_cycles(blocked.table_slots * TABLE_ROWS, Memory.TABLE, 0, 0)


def _acc_need(tiles: TileCounts, sums: ReductionCost, prices: Prices) -> PerTiling:
    blocked, size = tiles.blocked, tiles.size
    blocks = blocked.channel_blocks if blocked.keeps_shared else size["group"] * size["channel"]
    constants = sum(stage.constants for stage in (prices.tail, *prices.initials))
    is_small = tiles.largest < tiles.geometry.depth(Memory.ACC) // 2
    spare = SPARE_ENTRIES * len(blocked.operation.terms) * is_small
    *summing, storing = _live_tiles(blocked, prices)
    if blocked.operation.pooling:
        live = np.maximum(max(summing) * tiles.largest, tiles.largest + storing * tiles.stored_largest)
    else:
        live = max([*summing, storing]) * tiles.largest
    return live + sums.acc_entries + blocked.shared_entries(blocks) + constants + spare


def _live_tiles(blocked: Blocked, prices: Prices) -> Iterator[int]:
    """How many tiles each element-wise stage holds in ACC."""
    values, results = zip(*blocked.operation.stages, strict=True)
    for number, stage in enumerate([*prices.initials, prices.tail]):
        read_later = {read.buffer for value in values[number + 1 :] for read in vx.reads(value)}
        waiting = sum(result in read_later for result in results[:number])
        # Work in place needs a tile without holes and one formula for all of it.
        uneven = blocked.operation.is_placed(values[number])
        reads_tile = any(read not in blocked.shared_operands for read in vx.reads(values[number]))
        copies = reads_tile and (uneven or blocked.has_holes)
        yield stage.acc_tiles + waiting + copies


def _pool_cycles(tiles: TileCounts) -> PerTiling:
    """The maxima along each axis, and the copy that gathers them into a tile."""
    if (pooling := tiles.blocked.operation.pooling) is None:
        return 0
    (rows, columns), costs = pooling.windows, tiles.costs
    steps = (rows.taps - 1) * columns.size / columns.outputs + columns.taps
    each = steps * costs.alu_tensor_step + costs.gemm_step
    return each * tiles.stored_vectors + (rows.taps + columns.taps) * (
        costs.instruction + costs.pipeline_fill
    )


def _shared_cycles(tiles: TileCounts) -> PerTiling:
    blocked = tiles.blocked
    if blocked.keeps_shared:
        return 0
    entries = blocked.shared_entries(tiles.size["group"] * tiles.size["channel"])
    cycles = tiles.load_cycles(
        entries, Memory.ACC, len(blocked.shared_operands), len(blocked.shared_operands)
    )
    return cycles / np.where(tiles.tiling.channels_outside, tiles.row_tiles, 1)
