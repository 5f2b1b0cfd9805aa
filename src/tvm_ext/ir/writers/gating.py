"""The product of two int8 tensors as an operation, in three ways.

Each gives the bare product, then adds a multiple of either factor for the zero points, and scales the sum.
"""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from tvm_ext.ir.loops import values as vx
from tvm_ext.ir.loops.values import INT8, INT32, Buffer, Operator, Value
from tvm_ext.ir.operations.operation import Operation
from tvm_ext.ir.writers.builder import OperationBuilder
from tvm_ext.ir.writers.schemes import SHIFT_ADD
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics import LONGEST_SHIFT, scale_product, spreading

_FACTORS = ("first", "second")


class Multiplying(Enum):
    DIAGONAL = "diagonal"
    """One GEMM step, with weights that an earlier layer has made of the second factor."""
    MUL = "MUL"
    BITS = "bit by bit"


class ProductOutline(NamedTuple):
    way: Multiplying
    steps: tuple[tuple[str, int | None], ...]
    """Each kind of step with its immediate, or with None if it takes a table."""

    def write(self, shape: Shape, second_shape: Shape, block: int) -> Operation:
        """Its parameters are the two batches of pictures, the diagonal if it needs one, and the tables."""
        builder, channels = OperationBuilder(shape), shape[1]
        first, second = (builder.parameter("data", it, INT8) for it in (shape, second_shape))
        value: Value
        if self.way is Multiplying.DIAGONAL:
            value = builder.gate(first, builder.parameter("diagonal", (1, channels, 1, block), INT8))
        else:
            wide = [vx.cast(builder.element(it), INT32) for it in (first, second)]
            is_quick = self.way is Multiplying.MUL
            value = (
                builder.combine("product", Operator.MULTIPLY, *wide) if is_quick else _bits(builder, *wide)
            )
        older = value
        for kind, number in self.steps:
            if kind in _FACTORS:
                data: Buffer = first if kind == _FACTORS[0] else second
                weights = builder.parameter("weights", (channels, 1, 1, 1), INT8)
                windows = spreading(data.shape[2:], shape[2:])
                older = value = builder.convolve(data, weights, windows, channels, initial=value)
                continue
            operand = builder.number_or_table("table", number, is_shift=kind in (">>", SHIFT_ADD))
            if kind == SHIFT_ADD:
                shifted = vx.binary(Operator.SHIFT_RIGHT, older, operand)
                older, value = value, builder.combine(kind, Operator.ADD, shifted, value)
            else:
                older = value = builder.combine("step", Operator(kind), value, operand)
        return builder.finish(value, INT8)


def outline_product(
    way: Multiplying, factor: Array, zero_points: tuple[Array, ...], has_mul: bool
) -> tuple[ProductOutline, list[Array]] | None:
    """The outline and its tables, if the numbers fit. The zero points are the factors' and the result's."""
    first, second, result = zero_points
    # The bare product is (a - own_first) * (b - own_second).
    own_first, own_second = (INT8.highest, INT8.lowest) if way is Multiplying.BITS else (0, 0)
    scaling = scale_product(factor, first * second - own_first * own_second, result, has_mul)
    if scaling is None:
        return None
    steps, tables = list[tuple[str, int | None]](), []
    for kind, multiple in zip(_FACTORS, (own_second - second, own_first - first), strict=True):
        for part in _parts(multiple, INT8.lowest, INT8.highest):
            steps.append((kind, None))
            tables.append(part.astype(np.int8).reshape(-1, 1, 1, 1))
    for kind, values in (
        *([("<<", np.array([scaling.early]))] if scaling.early else []),
        *([("*", scaling.multiplier)] if np.any(scaling.multiplier != 1) else []),
        *((SHIFT_ADD, it) for it in scaling.chain),
        ("+", scaling.bias),
        *((">>", it) for it in _parts(scaling.shift, 0, LONGEST_SHIFT)),
    ):
        steps.append((kind, None if np.ptp(values) else int(values[0])))
        tables += [values.astype(np.int32)] if np.ptp(values) else []
    return ProductOutline(way, (*steps, ("max", INT8.lowest), ("min", INT8.highest))), tables


def write_diagonal(channels: int, block: int) -> tuple[Operation, list[Array]]:
    """An operation that spreads a vector over the diagonals of blocks of weights, and its tables."""
    shape = (1, channels, 1, block)
    builder = OperationBuilder(shape)
    vector = builder.element(builder.parameter("data", (1, channels, 1, 1), INT8))
    low, high = (builder.element(builder.parameter("bound", shape, INT8)) for _ in range(2))
    value = builder.combine("clip", Operator.MIN, builder.combine("clip", Operator.MAX, vector, low), high)
    is_kept = (np.arange(channels)[:, None] % block == np.arange(block)).reshape(shape)
    return builder.finish(value, INT8), [(is_kept * it).astype(np.int8) for it in (INT8.lowest, INT8.highest)]


def _bits(builder: OperationBuilder, first: Value, second: Value) -> Value:
    """`(first - 127) * (second + 128)`. Each bit in turn is moved to the sign, where a clip can see it."""
    negative = builder.combine("factor", Operator.SUBTRACT, first, INT8.highest)
    bits = builder.combine("bits", Operator.ADD, second, -INT8.lowest)
    total: Value | None = None
    for place in range(INT8.bits):
        bits = builder.combine("bits", Operator.SHIFT_LEFT, bits, 1 if place else INT32.bits - INT8.bits)
        part = builder.combine("part", Operator.MIN, vx.binary(Operator.MAX, bits, negative), 0)
        doubled = total and vx.binary(Operator.SHIFT_LEFT, total, 1)
        total = builder.combine("sum", Operator.ADD, doubled, part) if doubled else part
    assert total is not None
    return total


def _parts(values: Array, least: int, most: int) -> Iterator[Array]:
    while values.any():
        yield (part := values.clip(least, most))
        values = values - part
