"""Buffers, and the integer expressions that statements store in them."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from tvm_ext.hw import Memory
from tvm_ext.ir.loops.indices import FALSE, TRUE, Binding, Condition, Index, Var, substitute_condition, tests
from tvm_ext.ndarrays import Array

SCOPES = {"local.inp_buffer": Memory.INP, "local.wgt_buffer": Memory.WGT, "local.acc_buffer": Memory.ACC}


class IntType(NamedTuple):
    bits: int
    signed: bool = True

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.signed else 0

    @property
    def highest(self) -> int:
        return (1 << (self.bits - self.signed)) - 1

    def wrap(self, value: int) -> int:
        return (value - self.lowest) % (1 << self.bits) + self.lowest

    def __str__(self) -> str:
        return f"{'' if self.signed else 'u'}int{self.bits}"


INT8 = IntType(8)
UINT8 = IntType(8, signed=False)
INT32 = IntType(32)


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    shape: tuple[int, ...]
    dtype: IntType
    memory: Memory | None = None
    """The SRAM that holds it, or None for DRAM."""
    bounds: tuple[int, int] | None = None
    """A promise about a parameter's values, which can spare the work of handling all others."""
    data: Array | None = field(default=None, repr=False)
    """The values of a constant that is no parameter."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operator(Enum):
    ADD = "+"
    SUBTRACT = "-"
    MULTIPLY = "*"
    MIN = "min"
    MAX = "max"
    SHIFT_RIGHT = ">>"
    SHIFT_LEFT = "<<"
    FLOOR_DIVIDE = "//"
    TRUNCATE_DIVIDE = "/"
    LOOK_UP = "table"
    """The right side reads the first of 256 entries, and the low byte of the left counts on from there."""


@dataclass(frozen=True, slots=True)
class Constant:
    value: int
    dtype: IntType

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True, slots=True)
class Position:
    """A value that depends on loop variables alone."""

    index: Index
    dtype: IntType

    def __str__(self) -> str:
        return f"{self.dtype}({self.index})"


@dataclass(frozen=True, slots=True)
class Read:
    buffer: Buffer
    indices: tuple[Index, ...]

    @property
    def dtype(self) -> IntType:
        return self.buffer.dtype

    def variables(self) -> set[Var]:
        return {var for index in self.indices for var in index.variables()}

    def __str__(self) -> str:
        return f"{self.buffer.name}[{', '.join(map(str, self.indices))}]"


@dataclass(frozen=True, slots=True)
class Cast:
    value: "Value"
    dtype: IntType

    def __str__(self) -> str:
        return f"{self.dtype}({self.value})"


@dataclass(frozen=True, slots=True)
class Binary:
    operator: Operator
    left: "Value"
    right: "Value"
    dtype: IntType
    _hash: int | None = field(default=None, init=False, compare=False, repr=False)

    def __hash__(self) -> int:
        """Kept, since a chain of shifts and adds reaches each of its nodes by many paths."""
        if (known := self._hash) is None:
            object.__setattr__(self, "_hash", known := hash((self.operator, self.left, self.right)))
        return known

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has other buffers, and so another hash."""
        return Binary, (self.operator, self.left, self.right, self.dtype)

    def __str__(self) -> str:
        symbol = self.operator.value
        if symbol.isalpha():
            return f"{symbol}({self.left}, {self.right})"
        return f"({self.left} {symbol} {self.right})"


@dataclass(frozen=True, slots=True)
class Where:
    """A choice that loop variables decide, such as that between an image and its padding."""

    condition: Condition
    then: "Value"
    otherwise: "Value"

    @property
    def dtype(self) -> IntType:
        return self.then.dtype

    def __str__(self) -> str:
        return f"({self.then} if {self.condition} else {self.otherwise})"


Value = Constant | Position | Read | Cast | Binary | Where

_FOLD: dict[Operator, Callable[[int, int], int]] = {
    Operator.ADD: operator.add,
    Operator.SUBTRACT: operator.sub,
    Operator.MULTIPLY: operator.mul,
    Operator.MIN: min,
    Operator.MAX: max,
    Operator.SHIFT_RIGHT: operator.rshift,
    Operator.SHIFT_LEFT: operator.lshift,
    Operator.FLOOR_DIVIDE: operator.floordiv,
    Operator.TRUNCATE_DIVIDE: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
}
SHIFTS = (Operator.SHIFT_RIGHT, Operator.SHIFT_LEFT)
DIVISIONS = (Operator.FLOOR_DIVIDE, Operator.TRUNCATE_DIVIDE)


def position(index: Index, dtype: IntType) -> Value:
    return Position(index, dtype) if index.terms else Constant(dtype.wrap(index.constant), dtype)


def cast(value: Value, dtype: IntType) -> Value:
    if isinstance(value, Constant):
        return Constant(dtype.wrap(value.value), dtype)
    return value if value.dtype == dtype else Cast(value, dtype)


def where(condition: Condition, then: Value, otherwise: Value) -> Value:
    if condition == TRUE or (isinstance(then, Constant) and then == otherwise):
        return then
    return otherwise if condition == FALSE else Where(condition, then, otherwise)


def binary(kind: Operator, left: Value, right: Value | int) -> Value:
    """Combine two values, folding constants, so that a product with padding disappears."""
    dtype = left.dtype
    right = Constant(right, dtype) if isinstance(right, int) else right
    if isinstance(left, Constant) and kind in (Operator.ADD, Operator.MULTIPLY, Operator.MIN, Operator.MAX):
        left, right = right, left
    if not isinstance(right, Constant):
        return Binary(kind, left, right, dtype)
    undefined = (
        right.value == 0 if kind in DIVISIONS else kind in SHIFTS and not 0 <= right.value < dtype.bits
    )
    if isinstance(left, Constant) and not undefined:
        return Constant(dtype.wrap(_FOLD[kind](left.value, right.value)), dtype)
    if right.value == 0 and kind is Operator.MULTIPLY:
        return right
    if right.value == 0 and kind in (Operator.ADD, Operator.SUBTRACT, *SHIFTS):
        return left
    if right.value == 1 and kind in (Operator.MULTIPLY, *DIVISIONS):
        return left
    return Binary(kind, left, right, dtype)


def product(data: Value, weights: Value) -> Value:
    """One multiply-add of a GEMM."""
    return binary(Operator.MULTIPLY, cast(data, INT32), cast(weights, INT32))


def children(value: Value) -> tuple[Value, ...]:
    if isinstance(value, Binary):
        return value.left, value.right
    if isinstance(value, Cast):
        return (value.value,)
    return (value.then, value.otherwise) if isinstance(value, Where) else ()


def walk(value: Value) -> Iterator[Value]:
    """Every node, parents first."""
    pending = [value]
    while pending:
        yield (node := pending.pop())
        pending += children(node)[::-1]


def reads(value: Value) -> list[Read]:
    if isinstance(value, Binary):
        return reads(value.left) + reads(value.right)
    if isinstance(value, Read):
        return [value]
    return [read for child in children(value) for read in reads(child)]


def positions(value: Value) -> Iterator[Index]:
    """The indices on which the value depends, other than those of its reads."""
    for node in walk(value):
        if isinstance(node, Where):
            yield from tests(node.condition)
        elif isinstance(node, Position):
            yield node.index


def tables_of(value: Value) -> list[Read]:
    lookups = (it for it in walk(value) if isinstance(it, Binary) and it.operator is Operator.LOOK_UP)
    return [it.right for it in lookups if isinstance(it.right, Read)]


def rebuild(value: Value, visit: Callable[[Value], Value]) -> Value:
    """The same node around what `visit` makes of its children."""
    match value:
        case Cast():
            return cast(visit(value.value), value.dtype)
        case Binary():
            return binary(value.operator, visit(value.left), visit(value.right))
        case Where():
            return where(value.condition, visit(value.then), visit(value.otherwise))
    return value


def replace_reads(value: Value, replacement: Callable[[Read], Value]) -> Value:
    if isinstance(value, Read):
        return replacement(value)
    return rebuild(value, lambda child: replace_reads(child, replacement))


def substitute_read(read: Read, binding: Binding) -> Read:
    return Read(read.buffer, tuple([index.substitute(binding) for index in read.indices]))


def substitute(value: Value, binding: Binding) -> Value:
    match value:
        case Position():
            return position(value.index.substitute(binding), value.dtype)
        case Read():
            return substitute_read(value, binding)
        case Where():
            value = Where(substitute_condition(value.condition, binding), value.then, value.otherwise)
    return rebuild(value, lambda child: substitute(child, binding))
