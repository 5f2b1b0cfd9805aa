"""Conditions on loop variables. The constructors decide whatever ranges alone can."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tvm_ext.codegen.ir.indices import Binding, Index, IndexLike, Var


@dataclass(frozen=True, slots=True)
class NonNegative:
    index: Index

    def __str__(self) -> str:
        return f"{self.index} >= 0"


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple[Condition, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.parts)) or "True"


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple[Condition, ...]

    def __str__(self) -> str:
        return f"({' or '.join(map(str, self.parts))})" if self.parts else "False"


Condition = NonNegative | AllOf | AnyOf
TRUE = AllOf(())
FALSE = AnyOf(())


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
    join = all_of if isinstance(condition, AllOf) else any_of
    return join(substitute_condition(part, binding) for part in condition.parts)


def holds(condition: Condition, values: Mapping[Var, int]) -> bool:
    if isinstance(condition, NonNegative):
        return condition.index.evaluate(values) >= 0
    return (all if isinstance(condition, AllOf) else any)(holds(part, values) for part in condition.parts)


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
