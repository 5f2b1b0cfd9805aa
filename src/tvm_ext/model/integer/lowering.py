"""Turn a `Sum` into the cheapest layer that computes it."""

from dataclasses import dataclass, field, replace

import numpy as np
from tvm_ffi import StructuralKey

from tvm_ext.errors import CompileError, InputError
from tvm_ext.hw import Hardware
from tvm_ext.model.integer.compute import write_scheme
from tvm_ext.model.integer.products import Borders, find_borders, sum_taps
from tvm_ext.model.integer.requantize import propose, propose_sums
from tvm_ext.model.integer.scheme import INT8_MAX, INT8_MIN, Goal, Scheme, Term, per_channel
from tvm_ext.model.integer.values import Addend, Grid, Layer, Operand, Sum
from tvm_ext.model.layer import Note
from tvm_ext.schedule.automatic import estimate_cycles

_MAY_WRAP = "its sums could overflow the 32-bit accumulators"


@dataclass(frozen=True)
class Lowering:
    hw: Hardware
    fast: bool
    _estimates: dict[object, float] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def choose(cls, hw: Hardware, requantize: str) -> "Lowering":
        if requantize not in ("exact", "fast"):
            raise InputError(f"there is no requantisation mode {requantize!r}. Choose exact or fast.")
        return cls(hw, fast=requantize == "fast")

    def quantize(self, value: Sum, grid: Grid) -> Operand:
        """`value` on `grid`: by a new layer, unless it is there already."""
        operand = value.operand
        return operand if operand and operand.grid == grid else self.compute(value, grid)

    def compute(self, value: Sum, grid: Grid) -> Operand:
        goal = _state_goal(value, grid)
        schemes = propose(goal, has_mul=self.hw.has_mul, fast=self.fast)
        layers = [_write_layer(value, goal, scheme, "int8") for scheme in schemes]
        if not layers:
            raise CompileError(_MAY_WRAP)
        return Operand(min(layers, key=self._cycles) if layers[1:] else layers[0], value.view, grid)

    def compute_sums(self, value: Sum) -> Layer:
        """The int32 sums of the only addend, without its scale."""
        goal = _state_goal(value, Grid(1.0, 0))
        schemes = propose_sums(goal)
        if not schemes:
            raise CompileError(_MAY_WRAP)
        return _write_layer(value, goal, schemes[0], "int32")

    def _cycles(self, layer: Layer) -> float:
        arguments = enumerate(layer.arguments)
        resident = [index for index, it in arguments if isinstance(it, Operand) and it.is_on_device]
        resident.append(len(layer.arguments))
        key = StructuralKey(layer.function), *resident
        if key not in self._estimates:
            try:
                self._estimates[key] = estimate_cycles(layer.function, self.hw, resident=resident)
            except CompileError:
                self._estimates[key] = np.inf
        return self._estimates[key]


def _state_goal(value: Sum, grid: Grid) -> Goal:
    borders = find_borders([addend.product for addend in value.addends])
    terms = tuple(_state_term(addend, grid, borders) for addend in value.addends)
    if not all(np.isfinite(numbers).all() for numbers in (value.bias, *(term.factor for term in terms))):
        raise CompileError("its scales or biases are not finite")
    low = grid.nearest(value.low) if np.isfinite(value.low) else INT8_MIN
    high = grid.nearest(value.high) if np.isfinite(value.high) else INT8_MAX
    # Past this, a channel is clipped whatever its inputs.
    limit = sum(term.reach for term in terms) + 256
    bias = np.clip(per_channel(value.bias) / grid.scale, -limit, limit)
    return Goal(terms, bias, grid.zero_point, low, high, borders)


def _state_term(addend: Addend, grid: Grid, borders: tuple[Borders, Borders]) -> Term:
    source = addend.operand.grid
    term = Term(
        addend.product,
        addend.weights,
        per_channel(addend.scale) * source.scale / grid.scale,
        source.zero_point,
    )
    if not addend.is_mean:
        return term
    counts = sum_taps(np.ones_like(addend.weights[:1]), addend.product, borders).clip(min=1)
    return replace(term, factor=term.factor / (counts if np.ptp(counts) else counts.max()))


def _write_layer(value: Sum, goal: Goal, scheme: Scheme, dtype: str) -> Layer:
    operands, shape = [addend.operand for addend in value.addends], value.view.base
    function, arguments = write_scheme(goal, scheme, [operand.shape for operand in operands], shape, dtype)
    note = Note(value.name, "+".join(value.operators) or "requantize", scheme.name)
    return Layer(
        function, tuple(operands[it] if isinstance(it, int) else it for it in arguments), shape, dtype, note
    )
