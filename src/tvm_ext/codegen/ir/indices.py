"""Integer functions of loop variables, and conditions on them.

Variables know their extent, so the constructors here simplify whatever ranges alone decide.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Union

# An index can hold a condition and the reverse, so this module offers both.
from tvm_ext.codegen.ir.conditions import FALSE as FALSE
from tvm_ext.codegen.ir.conditions import TRUE as TRUE
from tvm_ext.codegen.ir.conditions import AllOf as AllOf
from tvm_ext.codegen.ir.conditions import AnyOf as AnyOf
from tvm_ext.codegen.ir.conditions import Condition as Condition
from tvm_ext.codegen.ir.conditions import NonNegative as NonNegative
from tvm_ext.codegen.ir.conditions import all_of as all_of
from tvm_ext.codegen.ir.conditions import any_of as any_of
from tvm_ext.codegen.ir.conditions import at_least as at_least
from tvm_ext.codegen.ir.conditions import below as below
from tvm_ext.codegen.ir.conditions import equal as equal
from tvm_ext.codegen.ir.conditions import holds as holds
from tvm_ext.codegen.ir.conditions import negate as negate
from tvm_ext.codegen.ir.conditions import substitute_condition as substitute_condition
from tvm_ext.codegen.ir.conditions import tests as tests
from tvm_ext.codegen.ir.conditions import within as within


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A loop variable that runs from 0 to `extent - 1`."""

    name: str
    extent: int


@dataclass(frozen=True, slots=True)
class Quotient:
    numerator: "Index"
    divisor: int


@dataclass(frozen=True, slots=True)
class Product:
    left: "Index"
    right: "Index"


@dataclass(frozen=True, slots=True)
class Choice:
    condition: Condition
    then: "Index"
    otherwise: "Index"


Atom = Var | Quotient | Product | Choice
IndexLike = Union["Index", int]
Binding = Mapping[Var, IndexLike]


class Index:
    """A constant plus a weighted sum of atoms, with bounds `low` and `high` on its value."""

    __slots__ = ("constant", "high", "low", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.constant = self.low = self.high = constant
        self.terms = {atom: weight for atom, weight in terms.items() if weight} if terms else {}
        for atom, weight in self.terms.items():
            low, high = (0, atom.extent - 1) if type(atom) is Var else _bounds(atom)
            self.low += weight * (low if weight > 0 else high)
            self.high += weight * (high if weight > 0 else low)

    @staticmethod
    def of(value: Union["Index", Var, int]) -> "Index":
        if isinstance(value, Var):
            return Index(0, {value: 1} if value.extent > 1 else None)
        return value if isinstance(value, Index) else Index(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __add__(self, other: IndexLike) -> "Index":
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: IndexLike) -> "Index":
        return weighted_sum([(self, 1), (other, -1)])

    def __neg__(self) -> "Index":
        return self * -1

    def __mul__(self, other: IndexLike) -> "Index":
        if isinstance(other, int):
            return weighted_sum([(self, other)])
        if not other.terms:
            return self * other.constant
        return Index(0, {Product(self, other): 1}) if self.terms else other * self.constant

    def __floordiv__(self, divisor: int) -> "Index":
        if divisor < 0:
            return -self // -divisor
        whole = {atom: weight // divisor for atom, weight in self.terms.items() if weight % divisor == 0}
        rest = {atom: weight for atom, weight in self.terms.items() if weight % divisor}
        return Index(self.constant // divisor, whole) + _quotient(
            Index(self.constant % divisor, rest), divisor
        )

    def __mod__(self, divisor: int) -> "Index":
        return self - self // divisor * divisor

    def __repr__(self) -> str:
        parts = [
            _describe(atom) + (f"*{weight}" if weight != 1 else "") for atom, weight in self.terms.items()
        ]
        return " + ".join([*parts, str(self.constant)] if self.constant or not parts else parts)

    @property
    def is_linear(self) -> bool:
        return all(type(atom) is Var for atom in self.terms)

    def variables(self) -> set[Var]:
        return {atom for part in self.walk() for atom in part.terms if isinstance(atom, Var)}

    def walk(self) -> Iterator["Index"]:
        """Every index inside this one, innermost first, and then itself."""
        for atom in self.terms:
            for operand in operands(atom):
                yield from operand.walk()
        yield self

    def substitute(self, binding: Binding) -> "Index":
        if not any(type(atom) is not Var or atom in binding for atom in self.terms):
            return self
        return weighted_sum(
            ((_substitute(atom, binding), weight) for atom, weight in self.terms.items()), self.constant
        )

    def evaluate(self, values: Mapping[Var, int]) -> int:
        total = self.constant
        for atom, weight in self.terms.items():
            total += weight * (values[atom] if type(atom) is Var else _evaluate(atom, values))
        return total


def weighted_sum(parts: Iterable[tuple[IndexLike | Atom, int]], constant: int = 0) -> Index:
    terms: dict[Atom, int] = {}
    for part, scale in parts:
        if isinstance(part, int):
            constant += part * scale
        elif isinstance(part, Index):
            constant += part.constant * scale
            for atom, weight in part.terms.items():
                terms[atom] = terms.get(atom, 0) + weight * scale
        else:
            terms[part] = terms.get(part, 0) + scale
    return Index(constant, terms)


def row_major_strides(shape: Iterable[int]) -> tuple[int, ...]:
    sizes = tuple(shape)
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


def flatten(indices: Iterable[Index], shape: Iterable[int]) -> Index:
    return weighted_sum(zip(indices, row_major_strides(shape), strict=True))


def unflatten(flat: Index, shape: tuple[int, ...]) -> list[Index]:
    """The inverse of `flatten`, in a form that `flatten` cancels exactly."""
    counts = [flat // stride for stride in row_major_strides(shape)]
    return [
        count - outer * size for count, outer, size in zip(counts, [Index(), *counts], shape, strict=False)
    ]


def choose(condition: Condition, then: Index, otherwise: Index) -> Index:
    if condition == TRUE or then == otherwise:
        return then
    return otherwise if condition == FALSE else Index(0, {Choice(condition, then, otherwise): 1})


def minimum(left: Index, right: Index) -> Index:
    return right if (left - right).low >= 0 else choose(at_least(right, left), left, right)


def maximum(left: Index, right: Index) -> Index:
    return right if (right - left).low >= 0 else choose(at_least(left, right), left, right)


def operands(atom: Atom) -> tuple[Index, ...]:
    match atom:
        case Quotient():
            return (atom.numerator,)
        case Product():
            return atom.left, atom.right
        case Choice():
            return (*tests(atom.condition), atom.then, atom.otherwise)
    return ()


def _quotient(numerator: Index, divisor: int) -> IndexLike:
    if numerator.low // divisor == numerator.high // divisor:
        return numerator.low // divisor
    # (16 * a + b) // 32 is a // 2 when b stays below 16.
    for factor in sorted({math.gcd(weight, divisor) for weight in numerator.terms.values()} - {1}):
        fine = Index(numerator.constant, {a: w for a, w in numerator.terms.items() if w % factor})
        if fine.low // factor == fine.high // factor:
            return numerator // factor // (divisor // factor)
    (atom, weight), *others = numerator.terms.items()
    if isinstance(atom, Quotient) and weight == 1 and not others:
        return (atom.numerator + numerator.constant * atom.divisor) // (atom.divisor * divisor)
    return Index(0, {Quotient(numerator, divisor): 1})


def _bounds(atom: Atom) -> tuple[int, int]:
    match atom:
        case Var():
            return 0, atom.extent - 1
        case Quotient():
            return atom.numerator.low // atom.divisor, atom.numerator.high // atom.divisor
        case Product(left, right):
            corners = [a * b for a in (left.low, left.high) for b in (right.low, right.high)]
            return min(corners), max(corners)
        case Choice():
            return min(atom.then.low, atom.otherwise.low), max(atom.then.high, atom.otherwise.high)


def _substitute(atom: Atom, binding: Binding) -> IndexLike | Atom:
    match atom:
        case Var():
            return binding.get(atom, atom)
        case Quotient():
            return atom.numerator.substitute(binding) // atom.divisor
        case Product():
            return atom.left.substitute(binding) * atom.right.substitute(binding)
        case Choice():
            condition = substitute_condition(atom.condition, binding)
            return choose(condition, atom.then.substitute(binding), atom.otherwise.substitute(binding))


def _evaluate(atom: Atom, values: Mapping[Var, int]) -> int:
    match atom:
        case Var():
            return values[atom]
        case Quotient():
            return atom.numerator.evaluate(values) // atom.divisor
        case Product():
            return atom.left.evaluate(values) * atom.right.evaluate(values)
        case Choice():
            return (atom.then if holds(atom.condition, values) else atom.otherwise).evaluate(values)


def _describe(atom: Atom) -> str:
    match atom:
        case Var():
            return atom.name
        case Quotient():
            return f"(({atom.numerator}) // {atom.divisor})"
        case Product():
            return f"({atom.left}) * ({atom.right})"
        case Choice():
            return f"({atom.then} if {atom.condition} else {atom.otherwise})"
