"""A requantising scheme as an operation: first an outline without its numbers, then the stages of that.

Two GEMM digits, for example, are outlined as: product, >> 8, product, + table, >> table, max -128, min 127.
Layers with one outline and one shape share their instructions.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tvm_ext.ir.loops import indices as ix
from tvm_ext.ir.loops import values as vx
from tvm_ext.ir.loops.indices import Index
from tvm_ext.ir.loops.values import INT8, INT32, Buffer, IntType, Operator, Read, Value
from tvm_ext.ir.operations.operation import Operation
from tvm_ext.ir.writers.builder import ZERO, OperationBuilder
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics import (
    LONGEST_SHIFT,
    Accumulate,
    Apply,
    Borders,
    Convolution,
    Dense,
    Goal,
    Product,
    Scheme,
    Start,
    WindowSum,
)

PRODUCT, SHIFT_ADD, START = "product", "shift_add", "start"
_NAMES = {"+": "bias", "*": "multiply", "<<": "shift", ">>": "shift", "min": "clip", "max": "clip"}


class TableForm(NamedTuple):
    """A constant operand. A table's `axes` are some of: channel (0), row class (1), column class (2)."""

    shape: Shape
    axes: Shape = ()
    bounds: tuple[int, int] | None = None


class SchemeStage(NamedTuple):
    kind: str
    """PRODUCT, SHIFT_ADD, START, or an operator such as `>>`."""
    operand: int | TableForm
    term: int = 0
    channels: int = 0
    """If not 0, only so many channels take this step of a chain."""


class Outline(NamedTuple):
    products: tuple[Product, ...]
    borders: tuple[Borders, Borders]
    stages: tuple[SchemeStage, ...]

    def write(
        self, input_shapes: Sequence[Shape], shape: Shape, dtype: IntType, name: str = "main"
    ) -> Operation:
        """Its parameters are in the order of `outline`'s arguments."""
        return _SchemeWriter(self, input_shapes, shape).write(dtype, name)


def outline(goal: Goal, scheme: Scheme, channels: int | None = None) -> tuple[Outline, list[int | Array]]:
    """The outline, and its arguments: the number of a term for that term's input, or else a constant.

    Given the number of `channels`, even what they all share is a table, so that other scales fit the outline.
    """
    stages, arguments, seen = [], list[int | Array](), set[int]()
    for stage, constant in _stages(goal, scheme, channels):
        if stage.kind == PRODUCT and stage.term not in seen:
            seen.add(stage.term)
            arguments.append(stage.term)
        arguments += [] if constant is None else [np.ascontiguousarray(constant)]
        stages.append(stage)
    return Outline(tuple(term.product for term in goal.terms), goal.borders, tuple(stages)), arguments


def shift_bounds(values: Array | None) -> tuple[int, int] | None:
    """The promise that lets the codegen shift by an int32 constant in one instruction, if it holds."""
    is_short = (
        values is not None and values.dtype == np.int32 and 0 <= values.min() <= values.max() <= LONGEST_SHIFT
    )
    return (0, LONGEST_SHIFT) if is_short else None


def _stages(goal: Goal, scheme: Scheme, channels: int | None) -> Iterator[tuple[SchemeStage, Array | None]]:
    for step in scheme.steps:
        if isinstance(step, Apply):
            yield _table_stage(step.operator, step.operand, channels)
        elif isinstance(step, Start):
            yield _table_stage(START, step.table, None)
        elif not isinstance(step, Accumulate):
            yield from (_chain_stage(shifts, channels) for shifts in step.shifts)
        elif goal.terms[step.term].is_scalar:
            yield SchemeStage(PRODUCT, int(step.weights.flat[0]), step.term), None
        else:
            weights = step.weights[:, :, 0, 0] if goal.terms[step.term].product == Dense() else step.weights
            yield SchemeStage(PRODUCT, TableForm(weights.shape), step.term), weights


def _chain_stage(shifts: Array, channels: int | None) -> tuple[SchemeStage, Array | None]:
    is_taken = np.isfinite(shifts)
    stage, table = _table_stage(SHIFT_ADD, np.where(is_taken, shifts, 0), channels)
    return stage if is_taken.all() else stage._replace(channels=int(is_taken[:, 0, 0].sum())), table


def _table_stage(kind: str, values: Array, channels: int | None) -> tuple[SchemeStage, Array | None]:
    """An immediate, or a table over just the axes along which the values differ."""
    values = values.astype(np.int32)
    if channels and kind not in ("<<", "min", "max"):
        table = np.broadcast_to(values.ravel(), channels)
        bounds = shift_bounds(table) if kind in (">>", SHIFT_ADD) else None
        return SchemeStage(kind, TableForm(table.shape, (0,), bounds)), table
    varying = tuple(axis for axis in range(values.ndim) if (values != values.take([0], axis)).any())
    if not varying:
        return SchemeStage(kind, int(values.flat[0])), None
    table = values[tuple(slice(None) if axis in varying else 0 for axis in range(values.ndim))]
    return SchemeStage(kind, TableForm(table.shape, varying, shift_bounds(table))), table


class _SchemeWriter:
    def __init__(self, outline: Outline, input_shapes: Sequence[Shape], shape: Shape) -> None:
        self._outline, self._input_shapes, self._builder = outline, input_shapes, OperationBuilder(shape)
        self._inputs: dict[int, Buffer] = {}
        self._start: Value = ZERO

    def write(self, dtype: IntType, name: str) -> Operation:
        builder, (first, *stages) = self._builder, self._outline.stages
        if first.kind == START:
            self._start, (first, *stages) = self._at_borders(first), stages
        older = value = self._accumulate(None, first)
        for stage in stages:
            if stage.kind == SHIFT_ADD:
                shifted = vx.binary(Operator.SHIFT_RIGHT, older, self._operand("chain", stage))
                is_taken = ix.below(builder.point[1], stage.channels) if stage.channels else ix.TRUE
                stepped = vx.where(is_taken, vx.binary(Operator.ADD, shifted, value), older)
                older, value = value, builder.stage(SHIFT_ADD, stepped)
            elif stage.kind == PRODUCT:
                older = value = self._accumulate(value, stage)
            else:
                label = _NAMES[stage.kind]
                older = value = builder.combine(
                    label, Operator(stage.kind), value, self._operand(label, stage)
                )
        return builder.finish(value, dtype, name)

    def _accumulate(self, value: Value | None, stage: SchemeStage) -> Value:
        builder, product, operand = self._builder, self._outline.products[stage.term], stage.operand
        if stage.term not in self._inputs:
            self._inputs[stage.term] = builder.parameter("data", self._input_shapes[stage.term], INT8)
        data = self._inputs[stage.term]
        if isinstance(operand, TableForm):
            weights = builder.parameter("weights", operand.shape, INT8)
            if isinstance(product, Convolution):
                start = self._start if value is None else ZERO
                total = builder.convolve(data, weights, product.windows, product.groups, initial=start)
            else:
                total = builder.dense(data, weights)
        elif isinstance(product, WindowSum):
            total = builder.sum_pool(data, product.windows, operand)
        else:
            return self._add_scaled(value, vx.cast(builder.element(data), INT32), operand)
        return total if value is None else builder.combine("sum", Operator.ADD, value, total)

    def _at_borders(self, stage: SchemeStage) -> Value:
        """The stage's table, which is read only where it is not zero."""
        table, is_inner = self._operand("border", stage), list[ix.Condition]()
        for borders, position in zip(self._outline.borders, self._builder.point[2:], strict=True):
            start, *later = borders.run_starts[borders.inner :]
            is_inner += [ix.at_least(position, start), *(ix.below(position, end) for end in later[:1])]
        return ZERO if isinstance(table, int) else vx.where(ix.all_of(is_inner), ZERO, table)

    def _add_scaled(self, value: Value | None, data: Value, weight: int) -> Value:
        if value is None:
            return self._builder.combine("scaled", Operator.MULTIPLY, data, weight)
        scaled = vx.binary(Operator.MULTIPLY, data, abs(weight))
        operands = (scaled, value) if weight > 1 else (value, scaled)
        return self._builder.combine("sum", Operator.SUBTRACT if weight < 0 else Operator.ADD, *operands)

    def _operand(self, name: str, stage: SchemeStage) -> Value | int:
        if isinstance(stage.operand, int):
            return stage.operand
        shape, axes, bounds = stage.operand
        _, channel, *position = self._builder.point
        classes = [channel, *map(_border_class, self._outline.borders, position)]
        return Read(
            self._builder.parameter(name, shape, INT32, bounds), tuple(classes[axis] for axis in axes)
        )


def _border_class(borders: Borders, position: Index) -> Index:
    run = Index(len(borders.run_starts) - 1)
    for earlier, start in reversed(list(enumerate(borders.run_starts[1:]))):
        run = ix.choose(ix.below(position, start), Index(earlier), run)
    return run * borders.period + position % borders.period
