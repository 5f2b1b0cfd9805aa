"""What the scheduler tiles: windowed reductions, then an integer expression (the tail) for each output."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tvm_ext.ir.loops import indices as ix
from tvm_ext.ir.loops.indices import Condition, Index, Var
from tvm_ext.ir.loops.statements import Function
from tvm_ext.ir.loops.values import Buffer, Operator, Read, Value, positions, reads
from tvm_ext.ir.operations.views import Source, view
from tvm_ext.ndarrays import Shape
from tvm_ext.numerics import Window, Windows

IMAGE_RANK = 4


class Roles(NamedTuple):
    """The part that each output variable plays. Several variables in one role count as one fused axis."""

    stack: tuple[Var, ...] = ()
    """Independent problems, each with its own weights, as in a batched matmul."""
    batch: tuple[Var, ...] = ()
    channel: tuple[Var, ...] = ()
    row: tuple[Var, ...] = ()
    column: tuple[Var, ...] = ()

    @staticmethod
    def of_layer(variables: tuple[Var, ...]) -> "Roles":
        """As layers pass tensors to each other: pictures are NCHW, and anything else is rows of a matrix."""
        if len(variables) == IMAGE_RANK:
            return Roles((), *((var,) for var in variables))
        return Roles(batch=variables[:-1], channel=variables[-1:])

    @staticmethod
    def of_product(variables: tuple[Var, ...], data: Read, weights: Read) -> "Roles":
        shared = tuple(var for var in variables if var in weights.variables())
        return Roles(
            stack=tuple(var for var in shared if var in data.variables()),
            batch=tuple(var for var in variables if var not in shared),
            channel=tuple(var for var in shared if var not in data.variables()),
        )


def _pairs(window: Window) -> int:
    return window.taps * (window.size if window.upsample > 1 else window.outputs)


def reads_image(window: Window, output: Index, tap: Index) -> Condition:
    """Whether an output's tap falls on the image, and not on padding or between upsampled inputs."""
    position, upsample = window.position(output, tap), window.upsample
    return ix.all_of([ix.within(position, window.size * upsample), ix.equal(position % upsample, 0)])


class TailOperand(NamedTuple):
    """A tensor that the tail reads, as [stack, batch, channel, row, column], with 1 where broadcast.

    `row` and `column` index its last two dimensions, in terms of the output's variables.
    """

    source: Source
    row: Index
    column: Index


@dataclass(frozen=True, eq=False)
class Term:
    """One reduction. `data` is [stack, batch, input channel, row, column].

    With `weights`, which are [stack, group, channel, input channel, kernel row, kernel column], it sums
    `(data + data_offset) * (weights + weight_offset)`. Without, it reduces `scalar`, a function of the data.
    """

    result: Buffer
    """Stands for the reduction in the epilogue, and in the `initial` of later terms."""
    operator: Operator
    initial: Value
    data: Source
    rows: Window
    columns: Window
    padding: int | None = None
    """What the data factor, or `scalar`, is outside the image; None if that changes nothing."""
    groups: int = 1
    weights: Source | None = None
    data_offset: int = 0
    weight_offset: int = 0
    scalar: Value | None = None
    bias: TailOperand | None = None
    """A table that one more GEMM step adds to the sum."""
    is_diagonal: bool = False
    """The weights are one for each channel, and their buffer's common layout is that of diagonal blocks."""
    empty_blocks: tuple[int, int] = (0, 0)
    """In the kernel's last row and column, so many of the last blocks of inputs have only weights of zero."""

    @staticmethod
    def of_product(
        result: Buffer, initial: Value, roles: Roles, data: Read, weights: Read, reduced: tuple[Var, ...]
    ) -> "Term":
        """A sum of products with no window, as in a dense layer."""
        rows = view(data, [roles.stack, roles.batch, reduced, (), ()])
        columns = view(weights, [roles.stack, (), roles.channel, reduced, (), ()])
        return Term(result, Operator.ADD, initial, rows, Window(), Window(), weights=columns)

    def __str__(self) -> str:
        factors = ", ".join(f"{it.buffer.name}{list(it.shape)}" for it in (self.data, self.weights) if it)
        kind = "sum" if self.operator is Operator.ADD else self.operator.value
        return f"{kind}({factors}) over {self.rows.taps}x{self.columns.taps} taps, from {self.initial}"


class Pooling(NamedTuple):
    """A maximum over windows of `value`, between the terms and the tail, in which `result` stands for it."""

    windows: Windows
    value: Value
    result: Buffer


@dataclass(frozen=True, eq=False)
class Operation:
    """`output` is `tail`, a function of the results of `terms` and of `operands`, at each point."""

    definition: Function
    """The same in plain loops, by which tuning records know it and LLVM checks it."""
    roles: Roles
    output: Source
    terms: tuple[Term, ...]
    tail: Value
    operands: Mapping[Read, TailOperand]
    resident: frozenset[Buffer] = frozenset()
    """The parameters that must have the layout in which layers pass tensors to each other."""
    pooling: Pooling | None = None
    small: frozenset[Buffer] = frozenset()
    """The int32 parameters whose values are known to be within the reach of one GEMM step."""

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def parameters(self) -> tuple[Buffer, ...]:
        return self.definition.parameters

    @cached_property
    def pinned(self) -> frozenset[Buffer]:
        """The buffers whose layout cannot follow the tiles, because something else uses them too."""
        return self.resident | {self.output.buffer, *(one.source.buffer for one in self.operands.values())}

    @property
    def products(self) -> int:
        """The multiply-adds, counting padding but not the zeros that a transposed convolution inserts."""
        points = math.prod(self.output.shape[:3])
        return sum(
            points * term.weights.shape[3] * math.prod(_pairs(it) for it in (term.rows, term.columns))
            for term in self.terms
            if term.weights
        )

    @property
    def summed_shape(self) -> Shape:
        """The points at which the terms are computed: the output's, unless that is pooled."""
        picture = [window.size for window in self.pooling.windows] if self.pooling else self.output.shape[3:]
        return (*self.output.shape[:3], *picture)

    @property
    def stages(self) -> list[tuple[Value, Buffer]]:
        """Each element-wise expression in order, with what it starts or gives."""
        pooled = [(self.pooling.value, self.pooling.result)] if self.pooling else []
        return [*((it.initial, it.result) for it in self.terms), *pooled, (self.tail, self.output.buffer)]

    def is_placed(self, value: Value) -> bool:
        """Whether one of its expressions tests or uses the row or the column."""
        return any(index.variables() - set(self.roles.channel) for index in positions(value))

    def with_resident(self, positions: Collection[int]) -> "Operation":
        return replace(self, resident=frozenset(self.parameters[position] for position in positions))

    def check(self) -> None:
        """Assert that each expression reads only operands and earlier terms."""
        known: set[Buffer] = set()
        for value, result in self.stages:
            assert all(it in self.operands or it.buffer in known for it in reads(value)), (
                f"{value} reads too early"
            )
            known.add(result)

    def __str__(self) -> str:
        lines = [f"{term.result.name} = {term}" for term in self.terms]
        if self.pooling:
            (rows, columns), value, result = self.pooling
            lines.append(f"{result.name} = max({value}) over {rows.taps}x{columns.taps} taps")
        return "\n".join([*lines, f"{self.output.buffer.name}{list(self.output.shape)} = {self.tail}"])
