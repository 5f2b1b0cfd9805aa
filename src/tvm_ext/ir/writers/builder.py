"""Writing an `Operation` directly, for those who know its structure: models and BLAS.

    builder = OperationBuilder((4, 16))
    x, w = builder.parameter("x", (4, 32), INT8), builder.parameter("w", (16, 32), INT8)
    operation = builder.finish(builder.combine("shift", Operator.SHIFT_RIGHT, builder.dense(x, w), 8), INT8)

Each call is also one stage of the operation's `definition`. Tuning records are stored under a digest of
that, so the stages keep the spelling that TVM's simplifier gives to the same function.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tvm_ext.ir.loops import indices as ix
from tvm_ext.ir.loops import values as vx
from tvm_ext.ir.loops.indices import TRUE, Condition, Index, Var
from tvm_ext.ir.loops.statements import Assign, Function, Statement, nest
from tvm_ext.ir.loops.values import INT8, INT32, Buffer, Constant, IntType, Operator, Read, Value
from tvm_ext.ir.operations.operation import Operation, Roles, Term, reads_image
from tvm_ext.ir.operations.tails import join_terms_and_tail
from tvm_ext.ir.operations.views import Source
from tvm_ext.ndarrays import Shape
from tvm_ext.numerics import LONGEST_SHIFT, Window, Windows, spreading
from tvm_ext.runtime import Reshape

ZERO = Constant(0, INT32)


class OperationBuilder:
    """Values stand for one element of the output, at `point`. Pictures are NCHW."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._variables, self.point = ix.everywhere(shape)
        self._roles = Roles.of_layer(self._variables)
        self._parameters: list[Buffer] = []
        self._stages: list[Statement] = []
        self._terms: list[Term] = []
        self._inlined: dict[Buffer, Value] = {}

    def parameter(
        self, name: str, shape: Shape, dtype: IntType, bounds: tuple[int, int] | None = None
    ) -> Buffer:
        self._parameters.append(Buffer(f"{name}{len(self._parameters)}", shape, dtype, bounds=bounds))
        return self._parameters[-1]

    def element(self, buffer: Buffer) -> Read:
        """The element that NumPy's broadcasting pairs with the output's."""
        return _element(buffer, self.point)

    def stage(self, name: str, value: Value) -> Read:
        """Name a value, so that later ones can share it."""
        target = self.element(Buffer(name, self._shape, value.dtype))
        self._define(Assign(name, target, value), self._variables)
        self._inlined[target.buffer] = self._inline(value)
        return target

    def combine(self, name: str, operator: Operator, left: Value, right: Value | int) -> Read:
        right = Constant(right, left.dtype) if isinstance(right, int) else right
        if operator in (Operator.ADD, Operator.SUBTRACT) and isinstance(right, Constant):
            amount = right.value if operator is Operator.ADD else -right.value
            if abs(amount) <= left.dtype.highest:
                operator, right = Operator.ADD if amount > 0 else Operator.SUBTRACT, abs(amount)
        return self.stage(name, vx.binary(operator, left, right))

    def number_or_table(self, name: str, number: int | None, is_shift: bool = False) -> Value | int:
        """The number, or without one a new parameter with an int32 for each channel."""
        if number is not None:
            return number
        table = self.parameter(name, self._shape[1:2], INT32, (0, LONGEST_SHIFT) if is_shift else None)
        return Read(table, self.point[1:2])

    def dense(self, data: Buffer, weights: Buffer, initial: Value = ZERO) -> Read:
        """`initial + data @ weights.T`, for matrices."""
        (row, column), step = self.point, Var("k", data.shape[-1])
        factors = Read(data, (row, Index.of(step))), Read(weights, (column, Index.of(step)))
        return self._multiply(*factors, step, initial)

    def matmul(self, left: Buffer, right: Buffer) -> Read:
        """As NumPy's."""
        step, point = Var("k", left.shape[-1]), list(self.point)
        column = [point.pop()] if len(right.shape) > 1 else []
        row = [point.pop()] if len(left.shape) > 1 else []
        data = _element(left, (*point, *row, Index.of(step)))
        weights = _element(right, (*point, Index.of(step), *column))
        self._roles = Roles.of_product(self._variables, data, weights)
        return self._multiply(data, weights, step, ZERO)

    def convolve(
        self,
        data: Buffer,
        weights: Buffer,
        windows: Windows,
        groups: int,
        pad_apart: bool = False,
        initial: Value = ZERO,
    ) -> Read:
        """Weights are OIHW. `pad_apart` makes the padding a stage of its own, as Relax's operators do."""
        channels, inputs, *kernel = weights.shape
        step, taps, outputs = Var("ci", inputs), _taps(windows), channels // groups
        channel = self.point[1] // outputs * inputs + Index.of(step)
        pixel = self._slide(data, channel, windows, taps, 0, pad_apart)
        weight = Read(weights, (self.point[1], *map(Index.of, (step, *taps))))
        kernels = _plain(weights, (1, groups, outputs, inputs, *kernel))
        term = replace(_pooling(Operator.ADD, initial, data, windows), groups=groups, weights=kernels)
        return self._reduce("conv", term, vx.product(pixel, weight), (step, *taps))

    def gate(self, data: Buffer, diagonals: Buffer) -> Read:
        """One picture times a number for each channel c, which is at [0, c, 0, c % block] among zeros."""
        (_, channels, _, block), channel = diagonals.shape, self.point[1]
        term = _pooling(Operator.ADD, ZERO, data, spreading(data.shape[2:], data.shape[2:]))
        term = replace(term, weights=Source(diagonals, (), (1, channels, 1, 1, 1, 1)), is_diagonal=True)
        weight = Read(diagonals, (Index(), channel, Index(), channel % block))
        return self._reduce("gate", term, vx.product(self.element(data), weight), (Var("k", 1),))

    def sum_pool(self, data: Buffer, windows: Windows, weight: int) -> Read:
        def weighted(pixel: Value) -> Value:
            return vx.binary(Operator.MULTIPLY, vx.cast(pixel, INT32), weight)

        taps = _taps(windows)
        term = replace(_pooling(Operator.ADD, ZERO, data, windows), scalar=weighted(Read(data, ())))
        return self._reduce(
            "window", term, weighted(self._slide(data, self.point[1], windows, taps, 0)), taps
        )

    def max_pool(self, data: Buffer, windows: Windows, pad_apart: bool = False) -> Read:
        taps, least = _taps(windows), Constant(INT8.lowest, INT8)
        term = replace(_pooling(Operator.MAX, least, data, windows), scalar=Read(data, ()))
        pad_apart &= any(window.is_padded for window in windows)
        pixel = self._slide(data, self.point[1], windows, taps, least.value, pad_apart)
        return self._reduce("pool", term, pixel, taps)

    def finish(
        self, value: Value, dtype: IntType, name: str = "main", result: Buffer | None = None
    ) -> Operation:
        """Store `value` in the last parameter: a new one, or `result` if the operation also reads that."""
        target = self.element(result or Buffer("result", self._shape, dtype))
        self._define(Assign("result", target, vx.cast(value, dtype)), self._variables)
        return self._operation(target, vx.cast(value, dtype), name)

    def finish_with(self, last: Read) -> Operation:
        """Make the latest stage's own buffer the result."""
        return self._operation(last, last, "main")

    def _operation(self, target: Read, tail: Value, name: str) -> Operation:
        definition = Function(name, (*self._parameters, target.buffer), tuple(self._stages))
        return join_terms_and_tail(definition, self._roles, target, self._terms, self._inline(tail))

    def _multiply(self, data: Read, weights: Read, step: Var, initial: Value) -> Read:
        term = Term.of_product(Buffer("dense", (), INT32), initial, self._roles, data, weights, (step,))
        return self._reduce("dense", term, vx.product(data, weights), (step,))

    def _reduce(self, name: str, term: Term, each: Value, reduced: Sequence[Var]) -> Read:
        total = self.element(Buffer(name, self._shape, term.initial.dtype))
        starts = ix.all_of(ix.equal(Index.of(var), 0) for var in reduced)
        update = Assign(name, total, vx.binary(term.operator, total, each), TRUE, term.initial, starts)
        self._define(update, (*self._variables, *reduced))
        self._terms.append(replace(term, initial=self._inline(term.initial)))
        self._inlined[total.buffer] = Read(term.result, ())
        return total

    def _slide(
        self,
        data: Buffer,
        channel: Index,
        windows: Windows,
        taps: Sequence[Var],
        fill: int,
        pad_apart: bool = False,
    ) -> Value:
        """The input that the taps read."""
        if pad_apart:
            data, windows = self._pad(data, windows, fill)
        axes = list(zip(windows, self.point[2:], map(Index.of, taps), strict=True))
        sources = [window.position(output, tap) // window.upsample for window, output, tap in axes]
        inside = ix.all_of(_reads_picture(*axis) for axis in axes if axis[0].is_padded)
        return vx.where(inside, Read(data, (self.point[0], channel, *sources)), Constant(fill, INT8))

    def _pad(self, data: Buffer, windows: Windows, fill: int) -> tuple[Buffer, Windows]:
        rows, columns = (
            replace(it, size=max(it.position(it.outputs - 1, it.taps - 1) + 1, it.size) - it.offset, offset=0)
            for it in windows
        )
        padded = Buffer("padded", (*data.shape[:2], rows.size, columns.size), INT8)
        variables, point = ix.everywhere(padded.shape)
        sources = [index + window.offset for index, window in zip(point[2:], windows, strict=True)]
        inside = ix.all_of(map(ix.within, sources, data.shape[2:]))
        value = vx.where(inside, Read(data, (*point[:2], *sources)), Constant(fill, INT8))
        self._define(Assign("padded", Read(padded, point), value), variables)
        return padded, (rows, columns)

    def _define(self, assign: Assign, variables: Sequence[Var]) -> None:
        """Add a stage, with loops of its own."""
        own = [Var(var.name, var.extent) for var in variables]
        binding = dict(zip(variables, map(Index.of, own), strict=True))
        self._stages += nest(own, replace(assign, functional=True).substitute(binding))

    def _inline(self, value: Value) -> Value:
        return vx.replace_reads(value, lambda read: self._inlined.get(read.buffer, read))


def _element(buffer: Buffer, point: Sequence[Index]) -> Read:
    indices = zip(buffer.shape, point[len(point) - len(buffer.shape) :], strict=True)
    return Read(buffer, tuple(index if size > 1 else Index() for size, index in indices))


def _plain(buffer: Buffer, shape: Shape) -> Source:
    return Source(buffer, (Reshape(shape),), shape)


def _taps(windows: Sequence[Window]) -> list[Var]:
    return [Var(name, window.taps) for name, window in zip(("ky", "kx"), windows, strict=True)]


def _pooling(operator: Operator, initial: Value, data: Buffer, windows: Windows) -> Term:
    """A reduction over the windows of each channel apart."""
    source = _plain(data, (1, *data.shape))
    return Term(Buffer("sum", (), initial.dtype), operator, initial, source, *windows, groups=data.shape[1])


def _reads_picture(window: Window, output: Index, tap: Index) -> Condition:
    if window.upsample == 1 or window.dilation % window.upsample:
        return _lowest_terms(reads_image(window, output, tap))
    position = window.position(output, tap)
    return ix.all_of(
        [ix.within(position // window.upsample, window.size), ix.equal(position % window.upsample, 0)]
    )


def _lowest_terms(condition: Condition) -> Condition:
    """`2 * y + 2 * k - 1 >= 0` as `y + k - 1 >= 0`."""
    if not isinstance(condition, ix.NonNegative):
        return (
            ix.all_of(map(_lowest_terms, condition.parts)) if isinstance(condition, ix.AllOf) else condition
        )
    weights = condition.index.terms.values()
    return ix.at_least(condition.index // math.gcd(*weights)) if len(weights) > 1 else condition
