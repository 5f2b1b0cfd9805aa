"""Write layers as unscheduled integer PrimFuncs in logical layout."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from tvm_ext.model.integer.products import Borders, Convolution, Dense, Product, Slide, Window
from tvm_ext.model.integer.scheme import INT8_MIN, Accumulate, Apply, Chain, Goal, Scheme
from tvm_ext.model.layer import promise_shifts
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.layout import Shape

Index = Sequence[Any]
Reader = Callable[[Index], Any]

_OPERATORS = {
    "+": ("bias", operator.add),
    "*": ("multiply", operator.mul),
    "<<": ("shift", operator.lshift),
    ">>": ("shift", operator.rshift),
    "min": ("clip", te.min),
    "max": ("clip", te.max),
}


def write_scheme(
    goal: Goal, scheme: Scheme, input_shapes: Sequence[Shape], shape: Shape, dtype: str
) -> tuple[tirx.PrimFunc, list[int | Array]]:
    """The function, and what each of its inputs is: the tensor of a numbered term, or a constant."""
    writer = _Writer(goal, input_shapes, shape)
    value = None
    for step in scheme.steps:
        match step:
            case Accumulate():
                value = writer.accumulate(value, step)
            case Apply():
                value = writer.apply(value, step)
            case Chain():
                value = writer.chain(value, step)
    result = writer.stage("result", lambda index: _read(value)(index).astype(dtype))
    function = te.create_prim_func([*writer.parameters, result])
    return promise_shifts(function, writer.arguments), writer.arguments


def write_max_pool(input_shape: Shape, slides: tuple[Slide, Slide], shape: Shape) -> tirx.PrimFunc:
    data, taps = te.placeholder(input_shape, "int8", "data"), _tap_axes(slides)

    def largest(n: Any, c: Any, y: Any, x: Any) -> Any:
        return te.max(_read_padded(data, (n, c, y, x), slides, taps, INT8_MIN), axis=taps)

    return te.create_prim_func([data, te.compute(shape, largest, "pool")])


class _Writer:
    def __init__(self, goal: Goal, input_shapes: Sequence[Shape], shape: Shape) -> None:
        self.goal, self.input_shapes, self.shape = goal, input_shapes, shape
        self.parameters: list[te.Tensor] = []
        self.arguments: list[int | Array] = []
        self._inputs: dict[int, te.Tensor] = {}

    def stage(self, name: str, body: Reader) -> te.Tensor:
        return te.compute(self.shape, lambda *index: body(index), name)

    def accumulate(self, value: te.Tensor | None, step: Accumulate) -> te.Tensor:
        product = self._product(self.goal.terms[step.term].product, self._input(step.term), step.weights)
        if value is None:
            return product if isinstance(product, te.Tensor) else self.stage("scaled", product)
        return self.stage("sum", lambda index: value(*index) + _read(product)(index))

    def apply(self, value: te.Tensor, step: Apply) -> te.Tensor:
        name, combine = _OPERATORS[step.operator]
        operand = self._operand(name, step.operand)
        return self.stage(name, lambda index: combine(value(*index), operand(index)))

    def chain(self, value: te.Tensor, step: Chain) -> te.Tensor:
        older = newer = value
        for shifts in step.shifts:
            older, newer = newer, self._shift_add(older, self._operand("chain", shifts), newer)
        return newer

    def _shift_add(self, older: te.Tensor, shift: Reader, newer: te.Tensor) -> te.Tensor:
        return self.stage("shift_add", lambda index: (older(*index) >> shift(index)) + newer(*index))

    def _product(self, product: Product, data: te.Tensor, weights: Array) -> te.Tensor | Reader:
        match product:
            case Convolution():
                return _convolve(data, self._constant("weights", weights), product, self.shape)
            case Dense():
                return _dense(data, self._constant("weights", weights[:, :, 0, 0]), self.shape)
            case Window():
                return _sum_window(data, int(weights.flat[0]), product.slides, self.shape)
        return lambda index: data(*index).astype("int32") * int(weights.flat[0])

    def _input(self, term: int) -> te.Tensor:
        if term not in self._inputs:
            self._inputs[term] = self._parameter("data", self.input_shapes[term], "int8", term)
        return self._inputs[term]

    def _constant(self, name: str, values: Array) -> te.Tensor:
        return self._parameter(name, values.shape, values.dtype.name, np.ascontiguousarray(values))

    def _parameter(self, name: str, shape: Shape, dtype: str, argument: int | Array) -> te.Tensor:
        self.parameters.append(te.placeholder(shape, dtype, f"{name}{len(self.parameters)}"))
        self.arguments.append(argument)
        return self.parameters[-1]

    def _operand(self, name: str, values: Array) -> Reader:
        """An immediate, or a table over just the axes along which the values differ."""
        values = values.astype(np.int32)
        varying = [axis for axis in range(values.ndim) if np.diff(values, axis=axis).any()]
        if not varying:
            return lambda index: tirx.const(int(values.flat[0]), "int32")
        table = self._constant(name, values[tuple(slice(None) if a in varying else 0 for a in range(3))])

        def read(index: Index) -> Any:
            classes = [index[1], *map(_border_class, self.goal.borders, index[2:])]
            return table(*(classes[axis] for axis in varying))

        return read


def _read(value: te.Tensor | Reader) -> Reader:
    return (lambda index: value(*index)) if isinstance(value, te.Tensor) else value


def _border_class(borders: Borders, position: Any) -> Any:
    run = len(borders.run_starts) - 1
    for earlier, start in reversed(list(enumerate(borders.run_starts[1:]))):
        run = tirx.if_then_else(position < start, earlier, run)
    return run * borders.period + position % borders.period if borders.period > 1 else run


def _tap_axes(slides: tuple[Slide, Slide]) -> list[Any]:
    return [te.reduce_axis((0, slide.kernel), name) for slide, name in zip(slides, ("ky", "kx"), strict=True)]


def _read_padded(data: te.Tensor, index: Index, slides: tuple[Slide, Slide], taps: Index, fill: int) -> Any:
    sources, inside = [], []
    for slide, position, tap in zip(slides, index[2:], taps, strict=True):
        source, conditions = slide.locate(position, tap.var)
        sources.append(source)
        inside += [] if slide.taps().all() else conditions
    value = data(*index[:2], *sources)
    return tirx.if_then_else(tirx.all(*inside), value, tirx.const(fill, "int8")) if inside else value


def _convolve(data: te.Tensor, weights: te.Tensor, product: Convolution, shape: Shape) -> te.Tensor:
    inputs, outputs = int(weights.shape[1]), shape[1] // product.groups
    channel, taps = te.reduce_axis((0, inputs), "ci"), _tap_axes(product.slides)

    def body(n: Any, c: Any, y: Any, x: Any) -> Any:
        source = c // outputs * inputs + channel if product.groups > 1 else channel
        value = _read_padded(data, (n, source, y, x), product.slides, taps, 0)
        return te.sum(value.astype("int32") * weights(c, channel, *taps).astype("int32"), [channel, *taps])

    return te.compute(shape, body, "conv")


def _dense(data: te.Tensor, weights: te.Tensor, shape: Shape) -> te.Tensor:
    k = te.reduce_axis((0, int(weights.shape[1])), "k")
    return te.compute(
        shape, lambda m, n: te.sum(data[m, k].astype("int32") * weights[n, k].astype("int32"), k), "dense"
    )


def _sum_window(data: te.Tensor, weight: int, slides: tuple[Slide, Slide], shape: Shape) -> te.Tensor:
    taps = _tap_axes(slides)
    return te.compute(
        shape,
        lambda *index: te.sum(_read_padded(data, index, slides, taps, 0).astype("int32") * weight, taps),
        "window",
    )
