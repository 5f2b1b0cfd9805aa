"""Straight pieces as an operation. As for a scheme, layers with one outline and one shape share it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_ext.ir.loops import values as vx
from tvm_ext.ir.loops.statements import Function
from tvm_ext.ir.loops.values import INT8, INT32, Buffer, Operator, Value
from tvm_ext.ir.operations.operation import Operation
from tvm_ext.ir.writers.builder import ZERO, OperationBuilder
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics import Pieces, spreading

_SLOPE, _SET_ASIDE, _REJOIN = "slope", "set aside", "rejoin"


class PiecesOutline(NamedTuple):
    steps: tuple[tuple[str, int | None], ...]
    """Each kind of step with its immediate, or with None if it takes a table."""

    def write(self, shape: Shape) -> Operation:
        """Its parameters are the input and then the tables. With tables, it works on pictures."""
        builder = OperationBuilder(shape)
        return self._write(builder, builder.parameter("data", shape, INT8), by_gemm=True)

    def after(self, first: Operation) -> Operation:
        """The pieces as the end of another operation's tail, where the ALU must multiply by the slopes.

        The tables follow that one's inputs, all as int32 vectors.
        """
        *inputs, passed = first.parameters
        last = self._write(OperationBuilder(passed.shape), passed, by_gemm=False)
        body = (*first.definition.body, *last.definition.body)
        tables = {read: operand for read, operand in last.operands.items() if read.buffer is not passed}
        return replace(
            first,
            definition=Function(first.name, (*inputs, *last.parameters), body),
            output=first.output._replace(buffer=last.output.buffer),
            tail=vx.replace_reads(last.tail, lambda read: first.tail if read.buffer is passed else read),
            operands={**first.operands, **tables},
        )

    def _write(self, builder: OperationBuilder, data: Buffer, by_gemm: bool) -> Operation:
        shape = data.shape
        value: Value = ZERO
        aside = value
        for kind, number in self.steps:
            if kind == _SET_ASIDE:
                aside, value = value, ZERO
            elif kind == _REJOIN:
                value = builder.combine("sum", Operator.ADD, value, aside)
            elif kind == _SLOPE and number is None and by_gemm:
                windows = spreading(shape[2:], shape[2:])
                slopes = builder.parameter("slopes", (shape[1], 1, 1, 1), INT8)
                value = builder.convolve(data, slopes, windows, shape[1], initial=value)
            elif kind == _SLOPE:
                slope = builder.number_or_table("slopes", number)
                line = vx.binary(Operator.MULTIPLY, vx.cast(builder.element(data), INT32), slope)
                value = builder.combine("line", Operator.ADD, value, line)
            else:
                operand = builder.number_or_table("table", number, is_shift=kind == ">>")
                value = builder.combine("step", Operator(kind), value, operand)
        return builder.finish(value, INT8)


def outline_pieces(pieces: Pieces) -> tuple[PiecesOutline, list[Array]]:
    """The outline, and its tables."""
    steps, tables = list[tuple[str, int | None]](), []
    for kind, values in _steps(pieces):
        if values.size > 1:
            tables.append(np.ascontiguousarray(values.reshape(-1, 1, 1, 1) if kind == _SLOPE else values))
        steps.append((kind, None if values.size > 1 else int(values.item())))
    return PiecesOutline(tuple(steps)), tables


def _steps(pieces: Pieces) -> Iterator[tuple[str, Array]]:
    has_both, nothing = pieces.upward.slopes.size and pieces.downward.slopes.size, np.zeros(1)
    for slope, level in zip(*pieces.upward, strict=True):
        yield from ((_SLOPE, slope), ("max", level))
    if has_both:
        yield _SET_ASIDE, nothing
    for slope, level in zip(*pieces.downward, strict=True):
        yield from ((_SLOPE, slope), ("min", level))
    if has_both:
        yield _REJOIN, nothing
    yield from ((_SLOPE, slope) for slope in pieces.slopes)
    for kind, values in (("+", pieces.bias), (">>", pieces.shift), ("max", pieces.low), ("min", pieces.high)):
        if values is not None:
            yield kind, values if np.ptp(values) else values[:1]
