"""Turn a `Sum` into the cheapest layer that computes it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tvm_ext.errors import CompileError
from tvm_ext.ir import Layer, Meaning, Multiplying, Operation, Tensor, write_diagonal
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.model.tracing.values import Addend, Operand, Sum, by_channel, move_grid
from tvm_ext.model.tracing.writer import NetworkWriter
from tvm_ext.ndarrays import Array
from tvm_ext.numerics import (
    INT8_MAX,
    INT8_MIN,
    TOLERANCE,
    Borders,
    ByteFunction,
    Convolution,
    Dense,
    Elementwise,
    Goal,
    Grid,
    Scheme,
    Summand,
    WindowSum,
    by_input,
    find_borders,
    per_channel,
    propose_sums,
    sum_taps,
)
from tvm_ext.runtime import Reshape

_MEAN_HEADROOM = 64


class LayerMaker:
    """`declined` gives, by name, the reason for each layer that must stay on the host."""

    def __init__(self, writer: NetworkWriter, numerics: Numerics, declined: Mapping[str, str]) -> None:
        self.hw, self._writer, self._numerics, self._declined = numerics.hw, writer, numerics, declined

    def quantize(self, value: Sum, grid: Grid) -> Operand:
        """`value` on `grid`: by a new layer, unless it is there already."""
        operand = value.operand
        return operand if operand and operand.grid == grid else self.compute(value, grid)

    def compute(self, value: Sum, grid: Grid, tolerance: float = TOLERANCE) -> Operand:
        """`grid` is that of the value as its view shows it."""
        for stated in _goals(value, move_grid(grid, value.view.shape, value.view.inverse())):
            goal = replace(stated, tolerance=tolerance)
            if schemes := self._numerics.propose(goal, value.view.base):
                break
        return Operand(self._add_cheapest(value, goal, schemes, "int8"), value.view, grid, is_on_device=True)

    def compute_sums(self, value: Sum) -> tuple[Tensor, Array]:
        """The int32 sums of the only addend with the nearest bias, and the size of their step by channel."""
        *_, goal = _goals(value, Grid(1.0, 0))
        (term,) = goal.terms
        if not term.is_short:
            raise CompileError("its result is not quantised, and its weights need more than 8 bits")
        goal = replace(goal, bias=goal.bias / term.factor)
        return self._add_cheapest(value, goal, propose_sums(goal), "int32"), term.factor.ravel()

    def function(self, name: str, operator: str, operand: Operand, function: ByteFunction) -> Tensor:
        """The operand is a batch of pictures or a matrix."""
        self._check_allowed(name)
        # As pictures of one pixel, a matrix needs only a diagonal block for each block of columns.
        shape = (*operand.shape, 1, 1)[:4] if len(function.table) > 1 else operand.shape
        source, output = self._writer.int8(operand.moved(Reshape(shape))), Tensor(name, shape, "int8")
        self._writer.nodes.append(self._numerics.write_function(function, source, output, operator))
        return output if shape == operand.shape else self._writer.move(output, [Reshape(operand.shape)])

    def product(self, name: str, first: Operand, second: Operand, grid: Grid) -> Tensor:
        """Both are batches of pictures. The second may have only one row or column."""
        self._check_allowed(name)
        geometry, (batch, channels, *_) = self.hw.geometry, first.shape
        factors, output = [self._writer.int8(it) for it in (first, second)], Tensor(name, first.shape, "int8")
        way = Multiplying.MUL if self.hw.has_mul else Multiplying.BITS
        if batch == geometry.batch == 1 and second.shape[2:] == (1, 1) != first.shape[2:] and channels > 1:
            way, (operation, bounds) = Multiplying.DIAGONAL, write_diagonal(channels, geometry.block)
            factors.append(self.add(name, "diagonal", [second, *bounds], operation))
        grids = [by_channel(it) for it in (first.grid, second.grid, grid)]
        if (layer := self._numerics.write_product(way, factors, grids, output)) is None:
            raise CompileError("its products could overflow the 32-bit accumulators")
        self._writer.nodes.append(layer)
        return output

    def add(
        self, name: str, operator: str, arguments: Sequence[Operand | Array], operation: Operation
    ) -> Tensor:
        """A layer that does not requantise."""
        self._check_allowed(name)
        inputs = [self._writer.int8(it) if isinstance(it, Operand) else Tensor.of(it) for it in arguments]
        output = Tensor(name, operation.output.buffer.shape, str(operation.output.buffer.dtype))
        self._writer.nodes.append(Layer(operator, tuple(inputs), (output,), operation))
        return output

    def _check_allowed(self, name: str) -> None:
        if name in self._declined:
            raise CompileError(self._declined[name])

    def _add_cheapest(self, value: Sum, goal: Goal, schemes: Sequence[Scheme], dtype: str) -> Tensor:
        if not schemes:
            raise CompileError("its sums could overflow the 32-bit accumulators")
        self._check_allowed(value.name)
        sources = {addend.operand: self._writer.int8(addend.operand) for addend in value.addends}
        meaning = Meaning(goal, tuple(sources[addend.operand] for addend in value.addends))
        operator, products = "+".join(value.operators), sum(addend.products for addend in value.addends)
        output = Tensor(value.name, value.view.base, dtype)
        layers = [
            self._numerics.write(meaning, it, output, operator or "requantize", products) for it in schemes
        ]
        on_device = {tensor for operand, tensor in sources.items() if operand.is_on_device}
        self._writer.nodes.append(self._numerics.fastest(layers, on_device.__contains__))
        return output


def _goals(value: Sum, grid: Grid) -> Iterator[Goal]:
    """The ways to state the layer, cheapest first.

    With scales for each channel, a residual needs a weight for each channel too, and so a product as wide as
    the layer's own. But where its factors differ only by powers of two, one weight and the shifts will do.
    A pool is summed with one weight, and scaled afterwards.
    """
    if all(it.scale.size == 1 for it in (grid, *(addend.operand.grid for addend in value.addends))):
        yield _state_goal(value, grid)
        return
    first, *others = sorted(value.addends, key=lambda addend: -addend.weights.size)
    groups = first.product.groups if isinstance(first.product, Convolution) else None
    is_pool = isinstance(first.product, WindowSum) and not others
    if is_pool or (first.products and [it.product for it in others] == [Elementwise()]):
        yield _state_goal(value, grid)
    yield _state_goal(replace(value, addends=tuple(it.with_channels(groups) for it in value.addends)), grid)


def _state_goal(value: Sum, grid: Grid) -> Goal:
    borders = find_borders([addend.product for addend in value.addends])
    scale = per_channel(by_channel(grid).scale)
    terms = tuple(_state_term(addend, scale, borders) for addend in value.addends)
    if not all(np.isfinite(numbers).all() for numbers in (value.bias, *(term.factor for term in terms))):
        raise CompileError("its scales or biases are not finite")
    low = per_channel(grid.nearest(value.low)) if np.isfinite(value.low) else INT8_MIN
    high = per_channel(grid.nearest(value.high)) if np.isfinite(value.high) else INT8_MAX
    return Goal(terms, per_channel(value.bias) / scale, per_channel(grid.zero_point), low, high, borders)


def _state_term(addend: Addend, step: Array, borders: tuple[Borders, Borders]) -> Summand:
    """`step` is the result's scale."""
    source = by_channel(addend.operand.grid)
    weights, scale = addend.weights, source.scale
    if scale.size > 1 and isinstance(addend.product, Convolution | Dense):
        groups = addend.product.groups if isinstance(addend.product, Convolution) else 1
        weights, scale = _absorb(weights, by_input(scale, len(weights), groups))
    factor = per_channel(addend.scale) * per_channel(scale) / step
    if addend.is_mean:
        kernel = np.abs(addend.weights).max(axis=(0, 1), keepdims=True)
        counts = sum_taps(kernel, addend.product, borders).clip(min=1)
        factor = factor / (counts if np.ptp(counts) else counts.max())
        if np.ptp(counts) and isinstance(addend.product, Convolution):
            # Such factors cannot join the weights. Larger sums give the shifts after them bits to lose.
            headroom = min(_MEAN_HEADROOM, max(INT8_MAX // int(np.abs(addend.weights).max()), 1))
            weights, factor = weights * headroom, factor / headroom
    return Summand(addend.product, weights, factor, source.zero_point.squeeze())


def _absorb(weights: Array, scales: Array) -> tuple[Array, Array]:
    """Split the scale that each weight meets into one for each output, and a rest that joins the weights."""
    met = np.where(weights.any(axis=(2, 3), keepdims=True), scales, 0)
    largest = met.max(axis=1, keepdims=True)
    largest = np.where(largest > 0, largest, scales.max())
    is_shared = np.all((met == largest) | (met == 0))
    return weights if is_shared else weights * (scales / largest), largest
