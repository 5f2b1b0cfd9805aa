"""The small sums that account for zero points in a sum of products.

`(x + a) * (w + b)` is `x * w + a * (w + b) + x * b`. The second part is the same all over the image and the
third for every channel, so each is summed once for a tile and then broadcast.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvm_ext.hw import Memory
from tvm_ext.ir import (
    INT8,
    INT32,
    TRUE,
    Assign,
    Condition,
    Index,
    Operator,
    Read,
    Statement,
    Term,
    Value,
    Var,
    nest,
    reads_image,
)
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx
from tvm_ext.numerics import weight_term
from tvm_ext.schedule.loops.axes import Tiled
from tvm_ext.schedule.loops.output_tile import OutputTile, on_chip
from tvm_ext.schedule.tiling.blocks import int8_digits, skipping_taps
from tvm_ext.schedule.tiling.choices import ROW_DIMENSIONS
from tvm_ext.schedule.tiling.packing import IMAGE_LANES, KERNEL_LANES


class OffsetSum(NamedTuple):
    """`result` is added to each output for every value of `taps` at which `applies` holds."""

    before: tuple[Statement, ...]
    each_chunk: tuple[Statement, ...]
    result: Read
    taps: tuple[Var, ...] = ()
    applies: Condition = TRUE


class Products(NamedTuple):
    """The chunks of a sum of products, and the factors that its current step reads."""

    chunks: Mapping[str, Tiled]
    data: Read
    weights: Read
    exists: Condition
    """Whether the step is one of the reduction's."""
    taken: Condition
    """Whether it is not skipped as padding."""


def offset_sums(tile: OutputTile, term: Term, products: Products) -> list[OffsetSum]:
    sums = [_weight_sum(tile, term, products)] if term.data_offset else []
    return [*sums, _data_sum(tile, term, products)] if term.weight_offset else sums


def _weight_sum(tile: OutputTile, term: Term, products: Products) -> OffsetSum:
    """Where outputs skip taps, each tap has a sum of its own."""
    chunks = products.chunks
    taps = {name: Var(name, chunks[name].extent) for name in skipping_taps(term)}
    loops, exists = _loops(tile, ("group", "channel"))
    result = on_chip("weight_sum", Memory.ACC, INT32, [*taps.values(), *loops])
    inputs = term.data.shape[2] * math.prod(chunks[n].extent for n in chunks if n not in {"input", *taps})
    both = vx.Constant(INT32.wrap(weight_term(0, -term.data_offset, -term.weight_offset, inputs)), INT32)
    before = nest([*taps.values(), *loops], Assign("weight_sum_init", result, both, exists))
    total = vx.substitute_read(result, {var: chunks[name].position for name, var in taps.items()})
    fills, constants = _digits(tile, term.data_offset, Memory.INP, IMAGE_LANES[0])
    condition = ix.all_of([exists, products.exists])
    steps = _steps(
        tile, products, loops, total, [vx.product(c, products.weights) for c in constants], condition
    )
    windows = {
        "kernel_row": (term.rows, tile.point["row"]),
        "kernel_column": (term.columns, tile.point["column"]),
    }
    applies = ix.all_of(reads_image(*windows[name], Index.of(var)) for name, var in taps.items())
    return OffsetSum((*fills, *before), steps, result, tuple(taps.values()), applies)


def _data_sum(tile: OutputTile, term: Term, products: Products) -> OffsetSum:
    loops, exists = _loops(tile, ("group", *ROW_DIMENSIONS))
    result = on_chip("data_sum", Memory.ACC, INT32, loops)
    before = nest(loops, Assign("data_sum_init", result, vx.Constant(0, INT32), exists))
    fills, constants = _digits(tile, term.weight_offset, Memory.WGT, KERNEL_LANES[0])
    condition = ix.all_of([exists, products.exists, products.taken])
    steps = _steps(
        tile, products, loops, result, [vx.product(products.data, c) for c in constants], condition
    )
    return OffsetSum((*fills, *before), steps, result)


def _loops(tile: OutputTile, names: Sequence[str]) -> tuple[list[Var], Condition]:
    """The tile's loops along some dimensions and the lanes, and where those are inside the output."""
    loops = [*(tile.axes[name].inner for name in names), *(tile.lanes[name] for name in IMAGE_LANES)]
    return loops, ix.all_of(tile.axes[name].exists for name in names)


def _digits(tile: OutputTile, offset: int, memory: Memory, lane: str) -> tuple[list[Statement], list[Read]]:
    """Elements of an SRAM that add up to `offset` in every lane, and the statements that fill them."""
    lanes, digits = [tile.lanes[lane], tile.lanes["input_lane"]], int8_digits(offset)
    constants = [on_chip("offset", memory, INT8, lanes) for _ in digits]
    fills = (Assign("load_offset", c, vx.Constant(d, INT8)) for c, d in zip(constants, digits, strict=True))
    return [statement for fill in fills for statement in nest(lanes, fill)], constants


def _steps(
    tile: OutputTile,
    products: Products,
    loops: list[Var],
    total: Read,
    terms: list[Value],
    condition: Condition,
) -> tuple[Statement, ...]:
    loops = [*loops, *(axis.inner for axis in products.chunks.values()), tile.lanes["input_lane"]]
    updates = (Assign(total.buffer.name, total, vx.binary(Operator.ADD, total, t), condition) for t in terms)
    return tuple(statement for update in updates for statement in nest(loops, update))
