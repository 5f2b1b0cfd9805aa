"""Predict the SRAM use and the cycles of many tilings at once, in closed form.

Every tiling's fields are arrays here. The SRAM figures are upper bounds, so what is said to fit does. The
cycles use the core's timing parameters and only rank candidates: the best few are then lowered and timed.
"""

from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.ir import values as vx
from tvm_ext.hw import Memory
from tvm_ext.schedule.tiling.blocks import Blocked, sums_bytes
from tvm_ext.schedule.tiling.choices import Tiling
from tvm_ext.schedule.tiling.demand import SPARE_ENTRIES, Demand
from tvm_ext.schedule.tiling.grid import Figures, Grid
from tvm_ext.schedule.tiling.overlap import overlap
from tvm_ext.schedule.tiling.probe import Price, price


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
        epilogue = price(operation.epilogue, blocked, stored=True)
        initials = [price(term.initial, blocked) for term in operation.terms]
        widened = (None if sums_bytes(term) else term.scalar for term in operation.terms)
        scalars = [Price() if scalar is None else price(scalar, blocked) for scalar in widened]
        return Prices(epilogue, initials, scalars)


def estimate(blocked: Blocked, prices: Prices, tilings: Tiling) -> Estimate:
    grid = Grid(blocked, tilings)
    demand, stages = Demand(grid, prices.scalars), [prices.epilogue, *prices.initials]
    demand.data.extra += max(stage.inp_tiles for stage in stages) * grid.largest
    demand.weights.extra += sum(stage.constants for stage in stages)
    acc_need, acc_depth = _acc_need(grid, demand, prices), grid.geometry.depth(Memory.ACC)
    fits = acc_need <= acc_depth
    for feed, memory in ((demand.data, Memory.INP), (demand.weights, Memory.WGT)):
        fits = fits & (np.maximum(feed.held, feed.chunk_size) + feed.extra <= grid.geometry.depth(memory))

    store, last_share = grid.store_cycles(), grid.last_share
    # A second accumulator tile lets the store overlap; further byte planes wait for each other anyway.
    waits = prices.epilogue.stores - (acc_need + grid.largest <= acc_depth)
    finish = sum(stage.compute * grid.vectors + stage.compute_overhead for stage in stages)
    finish = finish + waits * store + _shared_cycles(grid)
    direct_loads = sum(stage.load * grid.vectors + stage.load_overhead for stage in stages)
    cycles, loads = overlap(grid, demand, finish, direct_loads)
    stores = grid.tiles * store * prices.epilogue.stores
    cycles = np.maximum(cycles, loads + (demand.steps / np.maximum(demand.chunks, 1) + finish) * last_share)
    cycles = np.maximum(cycles, stores) + store * last_share + grid.costs.launch + 2 * grid.costs.instruction
    operations = grid.tiles * (3 * demand.chunks + sum(stage.instructions for stage in stages))
    return Estimate(fits, cycles, grid.tiles * (demand.steps + finish), loads, stores, operations)


def _acc_need(grid: Grid, demand: Demand, prices: Prices) -> Figures:
    blocked, size = grid.blocked, grid.size
    blocks = blocked.channel_blocks if blocked.keeps_shared else size["group"] * size["channel"]
    constants = sum(stage.constants for stage in (prices.epilogue, *prices.initials))
    is_small = grid.largest < grid.geometry.depth(Memory.ACC) // 2
    spare = SPARE_ENTRIES * len(blocked.operation.terms) * is_small
    tiles = _live_tiles(blocked, prices) * grid.largest
    return tiles + demand.acc_entries + blocked.shared_entries(blocks) + constants + spare


def _live_tiles(blocked: Blocked, prices: Prices) -> int:
    """The most tiles of the output's size that any element-wise stage holds in ACC."""
    operation = blocked.operation
    values = [*(term.initial for term in operation.terms), operation.epilogue]
    results = [term.result for term in operation.terms]
    tiles = 0
    for number, stage in enumerate([*prices.initials, prices.epilogue]):
        read_later = {read.buffer for value in values[number + 1 :] for read in vx.reads(value)}
        waiting = sum(result in read_later for result in results[:number])
        # Work in place needs a tile without holes and one formula for all of it.
        uneven = any(isinstance(node, vx.Where | vx.Position) for node in vx.walk(values[number]))
        copies = bool(vx.reads(values[number])) and (uneven or blocked.has_holes)
        tiles = max(tiles, stage.acc_tiles + waiting + copies)
    return tiles


def _shared_cycles(grid: Grid) -> Figures:
    blocked = grid.blocked
    if blocked.keeps_shared:
        return 0
    entries = blocked.shared_entries(grid.size["group"] * grid.size["channel"])
    cycles = grid.load_cycles(entries, Memory.ACC, len(blocked.shared_operands), len(blocked.shared_operands))
    return cycles / np.where(grid.tiling.channels_outside, grid.row_tiles, 1)
