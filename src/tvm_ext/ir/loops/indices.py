"""Integer functions of loop variables, and conditions on them.

An index can hold a condition and the reverse, so both live here. Variables know their extent, so
the constructors here simplify whatever ranges alone decide.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar, Union

from tvm_ext.ndarrays import Array


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A loop variable that runs from 0 to `extent - 1`."""

    name: str
    extent: int


@dataclass(frozen=True, slots=True)
class NonNegative:
    index: "Index"

    def __str__(self) -> str:
        return f"{self.index} >= 0"


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple["Condition", ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.parts)) or "True"


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Condition", ...]

    def __str__(self) -> str:
        return f"({' or '.join(map(str, self.parts))})" if self.parts else "False"


Condition = NonNegative | AllOf | AnyOf
TRUE = AllOf(())
FALSE = AnyOf(())


@dataclass(frozen=True, slots=True)
class Quotient:
    numerator: "Index"
    divisor: int


@dataclass(frozen=True, slots=True)
class IndexProduct:
    left: "Index"
    right: "Index"


@dataclass(frozen=True, slots=True)
class Choice:
    condition: Condition
    then: "Index"
    otherwise: "Index"


Atom = Var | Quotient | IndexProduct | Choice
IndexLike = Union["Index", int]
Binding = Mapping[Var, IndexLike]
Numbers = TypeVar("Numbers", int, Array)


class Index:
    """A constant plus a weighted sum of atoms, with bounds `low` and `high` on its value."""

    __slots__ = ("_hash", "_variables", "constant", "high", "low", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Atom, int] | None = None) -> None:
        self.constant = low = high = constant
        self.terms: dict[Atom, int] = {}
        self._variables: frozenset[Var] | None = None
        self._hash: int | None = None
        for atom, weight in terms.items() if terms else ():
            if weight:
                self.terms[atom] = weight
                least, most = (0, atom.extent - 1) if type(atom) is Var else _bounds(atom)
                low += weight * (least if weight > 0 else most)
                high += weight * (most if weight > 0 else least)
        self.low, self.high = low, high

    @staticmethod
    def of(value: Union["Index", Var, int]) -> "Index":
        if isinstance(value, Var):
            return Index(0, {value: 1} if value.extent > 1 else None)
        return value if isinstance(value, Index) else Index(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        """A copy has other variables, and so another hash."""
        return Index, (self.constant, self.terms)

    def __add__(self, other: IndexLike) -> "Index":
        return self._plus(other, 1)

    def __sub__(self, other: IndexLike) -> "Index":
        return self._plus(other, -1)

    def _plus(self, other: IndexLike, scale: int) -> "Index":
        if isinstance(other, Index) and other.terms:
            return weighted_sum([(self, 1), (other, scale)])
        constant = scale * (other.constant if isinstance(other, Index) else other)
        return Index(self.constant + constant, self.terms) if constant else self

    def __neg__(self) -> "Index":
        return self * -1

    def __mul__(self, other: IndexLike) -> "Index":
        if isinstance(other, int):
            return self if other == 1 else weighted_sum([(self, other)])
        if not other.terms:
            return self * other.constant
        return Index(0, {IndexProduct(self, other): 1}) if self.terms else other * self.constant

    def __floordiv__(self, divisor: int) -> "Index":
        if divisor < 0:
            return -self // -divisor
        if self.low // divisor == self.high // divisor:
            return Index(self.low // divisor)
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

    def variables(self) -> frozenset[Var]:
        if self._variables is None:
            self._variables = frozenset(var for atom in self.terms for var in variables_of(atom))
        return self._variables

    def walk(self) -> list["Index"]:
        """Every index inside this one, innermost first, and then itself."""
        found = []
        for atom in self.terms:
            if type(atom) is not Var:
                found += [part for operand in operands(atom) for part in operand.walk()]
        return [*found, self]

    def substitute(self, binding: Binding) -> "Index":
        if not self.terms or self.variables().isdisjoint(binding):
            return self
        parts = [(_substitute(atom, binding), weight) for atom, weight in self.terms.items()]
        return weighted_sum(parts, self.constant)

    def evaluate(self, values: Mapping[Var, Numbers]) -> Numbers | int:
        """At one point, or at many if the values are arrays."""
        total: Numbers | int = self.constant
        for atom, weight in self.terms.items():
            total = total + weight * (values[atom] if type(atom) is Var else _evaluate(atom, values))
        return total


_ZERO = Index()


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


@lru_cache(maxsize=4096)
def row_major_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(indices: Iterable[Index], shape: Iterable[int]) -> Index:
    return weighted_sum(zip(indices, row_major_strides(tuple(shape)), strict=True))


def unflatten(flat: Index, shape: tuple[int, ...]) -> list[Index]:
    """The inverse of `flatten`, in a form that `flatten` cancels exactly."""
    counts = [flat // stride for stride in row_major_strides(shape)]
    return [
        count - outer * size for count, outer, size in zip(counts, [Index(), *counts], shape, strict=False)
    ]


def everywhere(shape: Iterable[int]) -> tuple[tuple[Var, ...], tuple[Index, ...]]:
    """A new variable for each axis, and the point that they are at."""
    variables = tuple(Var(f"i{axis}", size) for axis, size in enumerate(shape))
    return variables, tuple(map(Index.of, variables))


def at_least(index: Index, bound: IndexLike = 0) -> Condition:
    difference = index if bound == 0 else index - bound
    if difference.low >= 0:
        return TRUE
    return FALSE if difference.high < 0 else NonNegative(difference)


def below(index: Index, bound: IndexLike) -> Condition:
    return at_least(-index + bound, 1)


def within(index: Index, extent: int) -> Condition:
    return all_of([at_least(index), below(index, extent)])


def equal(left: Index, right: IndexLike) -> Condition:
    return within(left - right, 1)


def all_of(parts: Iterable[Condition]) -> Condition:
    return _join(AllOf, parts, FALSE)


def any_of(parts: Iterable[Condition]) -> Condition:
    return _join(AnyOf, parts, TRUE)


def negate(condition: Condition) -> Condition:
    if isinstance(condition, NonNegative):
        return below(condition.index, 0)
    return (any_of if isinstance(condition, AllOf) else all_of)(map(negate, condition.parts))


def substitute_condition(condition: Condition, binding: Binding) -> Condition:
    if isinstance(condition, NonNegative):
        return at_least(condition.index.substitute(binding))
    if not condition.parts:
        return condition
    join = all_of if isinstance(condition, AllOf) else any_of
    return join(substitute_condition(part, binding) for part in condition.parts)


def holds(condition: Condition, values: Mapping[Var, Numbers]) -> Numbers | bool:
    if isinstance(condition, NonNegative):
        return condition.index.evaluate(values) >= 0
    count = sum(holds(part, values) for part in condition.parts)
    return count == len(condition.parts) if isinstance(condition, AllOf) else count > 0


def tests(condition: Condition) -> Iterator[Index]:
    """The indices whose signs decide the condition."""
    if isinstance(condition, NonNegative):
        yield condition.index
    else:
        for part in condition.parts:
            yield from tests(part)


def _join(kind: type[AllOf] | type[AnyOf], parts: Iterable[Condition], decisive: Condition) -> Condition:
    kept: list[Condition] = []
    for part in parts:
        if part == decisive:
            return decisive
        kept += [one for one in (part.parts if isinstance(part, kind) else (part,)) if one not in kept]
    return kept[0] if len(kept) == 1 else kind(tuple(kept))


def choose(condition: Condition, then: Index, otherwise: Index) -> Index:
    if condition == TRUE or then == otherwise:
        return then
    return otherwise if condition == FALSE else Index(0, {Choice(condition, then, otherwise): 1})


def minimum(left: Index, right: Index) -> Index:
    return right if (left - right).low >= 0 else choose(at_least(right, left), left, right)


def maximum(left: Index, right: Index) -> Index:
    return right if (right - left).low >= 0 else choose(at_least(left, right), left, right)


def part_without(index: Index, variables: Set[Var]) -> Index:
    """The terms that depend on none of `variables`."""
    if index.variables() <= variables:
        return _ZERO
    return Index(
        0, {atom: weight for atom, weight in index.terms.items() if variables.isdisjoint(variables_of(atom))}
    )


def variables_of(atom: Atom) -> Iterable[Var]:
    return (
        (atom,)
        if isinstance(atom, Var)
        else [var for operand in operands(atom) for var in operand.variables()]
    )


def operands(atom: Atom) -> tuple[Index, ...]:
    match atom:
        case Quotient():
            return (atom.numerator,)
        case IndexProduct():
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
        case IndexProduct(left, right):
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
        case IndexProduct():
            return atom.left.substitute(binding) * atom.right.substitute(binding)
        case Choice():
            condition = substitute_condition(atom.condition, binding)
            return choose(condition, atom.then.substitute(binding), atom.otherwise.substitute(binding))


def _evaluate(atom: Atom, values: Mapping[Var, Numbers]) -> Numbers | int:
    match atom:
        case Var():
            return values[atom]
        case Quotient():
            return atom.numerator.evaluate(values) // atom.divisor
        case IndexProduct():
            return atom.left.evaluate(values) * atom.right.evaluate(values)
        case Choice():
            then, otherwise = atom.then.evaluate(values), atom.otherwise.evaluate(values)
            return otherwise + holds(atom.condition, values) * (then - otherwise)


def _describe(atom: Atom) -> str:
    match atom:
        case Var():
            return atom.name
        case Quotient():
            return f"(({atom.numerator}) // {atom.divisor})"
        case IndexProduct():
            return f"({atom.left}) * ({atom.right})"
        case Choice():
            return f"({atom.then} if {atom.condition} else {atom.otherwise})"
