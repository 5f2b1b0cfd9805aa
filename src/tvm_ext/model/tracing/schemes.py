"""Write a goal as a layer by each scheme that is good enough, and keep the one that should be fastest."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from tvm_ext.errors import CompileError, InputError
from tvm_ext.hw import Extension, Hardware
from tvm_ext.ir import (
    INT8,
    INT32,
    Buffer,
    Declined,
    Layer,
    Meaning,
    Multiplying,
    Operation,
    Outline,
    PiecesOutline,
    ProductOutline,
    Recipe,
    Tensor,
    outline,
    outline_pieces,
    outline_product,
)
from tvm_ext.model.tracing.tables import table_layer
from tvm_ext.ndarrays import Shape
from tvm_ext.numerics import MOST_HINGES, ByteFunction, Goal, Grid, Scheme, propose
from tvm_ext.runtime import Spread
from tvm_ext.schedule import estimate_cycles, gemm_bias_pays

IsResident = Callable[[Tensor], bool]


@dataclass(frozen=True, eq=False)
class Numerics:
    """How layers are to requantise, and what is known so far of those that come again."""

    hw: Hardware
    fast: bool
    _operations: dict[Hashable, Operation] = field(default_factory=dict)
    _estimates: dict[tuple[Operation, frozenset[Buffer], frozenset[Buffer]], float] = field(
        default_factory=dict
    )

    @staticmethod
    def choose(hw: Hardware, requantize: str) -> "Numerics":
        if requantize not in ("exact", "fast"):
            raise InputError(f"there is no requantisation mode {requantize!r}. Choose exact or fast.")
        return Numerics(hw, fast=requantize == "fast")

    def shared(self, write: Callable[..., Operation], *arguments: Hashable) -> Operation:
        """`write(*arguments)`, made once, so that layers which are alike have one operation."""
        if (key := (write, arguments)) not in self._operations:
            self._operations[key] = write(*arguments)
        return self._operations[key]

    def propose(self, goal: Goal, shape: Shape) -> list[Scheme]:
        if Extension.OUTPUT_STAGE in self.hw.extensions:
            even = propose(replace(goal, borders_first=True), has_mul=self.hw.has_mul, fast=self.fast)
            if even:  # The stage takes only what is the same all over a picture.
                return even
        reach, block = self.bias_reach(goal, shape), self.hw.geometry.block
        return propose(goal, has_mul=self.hw.has_mul, fast=self.fast, bias_reach=reach, group=block)

    def bias_reach(self, goal: Goal, shape: Shape) -> float:
        """The largest bias that the GEMM can add, or infinity where that would gain nothing."""
        classes = math.prod(it.count for it in goal.borders)
        pays = gemm_bias_pays(shape[0], math.prod(shape[2:]), classes, self.hw)
        return Spread(self.hw.geometry.block).reach if pays else math.inf

    def write(self, meaning: Meaning, scheme: Scheme, output: Tensor, operator: str, products: int) -> Layer:
        stages, arguments = outline(meaning.goal, scheme)
        shapes, dtype = tuple(it.shape for it in meaning.sources), INT8 if output.dtype == "int8" else INT32
        try:
            operation = self.shared(Outline.write, stages, shapes, output.shape, dtype)
        except Declined as reason:
            raise CompileError(str(reason)) from None
        inputs = tuple(meaning.sources[it] if isinstance(it, int) else Tensor.of(it) for it in arguments)
        recipe = Recipe(meaning.goal, meaning.sources, scheme)
        return Layer(operator, inputs, (output,), operation, scheme.name, products, meaning, recipe=recipe)

    def restate(self, layer: Layer, meaning: Meaning) -> list[Layer]:
        """A layer with another meaning, by each scheme."""
        schemes = self.propose(meaning.goal, layer.output.shape)
        return [self.write(meaning, it, layer.output, layer.operator, layer.products) for it in schemes]

    def write_function(self, function: ByteFunction, source: Tensor, output: Tensor, operator: str) -> Layer:
        if Extension.TABLE in self.hw.extensions:
            return table_layer(function, source, output, operator)
        if function.pieces is None:
            raise CompileError(
                f"it bends too often: VTA would need over {MOST_HINGES} straight pieces for it"
            )
        steps, tables = outline_pieces(function.pieces)
        operation = self.shared(PiecesOutline.write, steps, output.shape)
        inputs, count = (source, *map(Tensor.of, tables)), function.pieces.number
        scheme = f"{count} piece{'s' * (count > 1)}"
        return Layer(operator, inputs, (output,), operation, scheme, function=function)

    def write_product(
        self, way: Multiplying, factors: Sequence[Tensor], grids: Sequence[Grid], output: Tensor
    ) -> Layer | None:
        """`factors` ends with the diagonal, if that way has one. `grids` ends with the result's."""
        (first, second, result), zero_points = zip(
            *(it.channels(output.shape[1]) for it in grids), strict=True
        )
        found = outline_product(way, first * second / result, zero_points, self.hw.has_mul)
        if found is None:
            return None
        (steps, tables), block = found, self.hw.geometry.block
        operation = self.shared(ProductOutline.write, steps, output.shape, factors[1].shape, block)
        return Layer("multiply", (*factors, *map(Tensor.of, tables)), (output,), operation, way.value)

    def fastest(self, layers: Sequence[Layer], is_resident: IsResident) -> Layer:
        """The others become its alternatives."""
        best = min(layers, key=lambda it: self.cycles(it, is_resident)) if layers[1:] else layers[0]
        return replace(best, alternatives=tuple((it,) for it in layers if it is not best))

    def cycles(self, layer: Layer, is_resident: IsResident) -> float:
        """An estimate, which is infinite if the layer does not fit the device."""
        resident = [number for number, tensor in enumerate(layer.inputs) if is_resident(tensor)]
        operation = layer.as_placed([*resident, -1], self.hw)
        if (key := (layer.operation, operation.resident, operation.small)) not in self._estimates:
            try:
                self._estimates[key] = estimate_cycles(operation, self.hw)
            except CompileError:
                self._estimates[key] = math.inf
        return self._estimates[key]
