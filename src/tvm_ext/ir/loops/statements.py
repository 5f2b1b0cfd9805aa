"""Loops around assignments: all that is left of a function's structure once it has been read."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tvm_ext.errors import CompileError
from tvm_ext.ir.loops.indices import TRUE, Binding, Condition, Index, Var, substitute_condition, tests
from tvm_ext.ir.loops.values import (
    Buffer,
    Read,
    Value,
    positions,
    reads,
    replace_reads,
    substitute,
    substitute_read,
)


@dataclass(frozen=True, eq=False)
class Assign:
    """`target = value`, wherever `condition` holds."""

    block: str
    target: Read
    value: Value
    condition: Condition = TRUE
    initial: Value | None = None
    """For a reduction: what the target is set to first, wherever `starts` holds as well."""
    starts: Condition = TRUE
    functional: bool = False
    """Whether the value follows from the target's indices, so that computing it twice changes nothing."""
    origin: object = field(default=None, repr=False)
    """The TIR statement, for error messages."""

    def __str__(self) -> str:
        text = f"{self.block}: {self.target} = {self.value}"
        if self.initial is not None:
            text += f", from {self.initial} where {self.starts}"
        return text if self.condition == TRUE else f"{text}, if {self.condition}"

    def substitute(self, binding: Binding) -> "Assign":
        return replace(
            self,
            target=substitute_read(self.target, binding),
            value=substitute(self.value, binding),
            condition=substitute_condition(self.condition, binding),
            initial=self.initial and substitute(self.initial, binding),
            starts=substitute_condition(self.starts, binding),
        )

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Make refusals raised inside point at this statement."""
        try:
            yield
        except Refusal as refusal:
            refusal.origin = self.origin if refusal.origin is None else refusal.origin
            raise

    def accesses(self) -> list[Read]:
        return [self.target, *reads(self.value), *(reads(self.initial) if self.initial else ())]

    def indices(self) -> Iterator[Index]:
        """Every index that the update depends on; those that decide what it does come first."""
        yield from tests(self.condition)
        yield from positions(self.value)
        for access in (self.target, *reads(self.value)):
            yield from access.indices

    def replace_reads(self, change: Callable[[Read], Value]) -> "Assign":
        initial = self.initial and replace_reads(self.initial, change)
        return replace(self, value=replace_reads(self.value, change), initial=initial)


@dataclass(frozen=True, eq=False)
class ForLoop:
    var: Var
    body: tuple["Statement", ...]

    def __str__(self) -> str:
        return _suite(f"for {self.var.name} in range({self.var.extent})", self.body)


Statement = Assign | ForLoop


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: tuple[Buffer, ...]
    body: tuple[Statement, ...]
    buffer_depth: int | None = None
    """How many tiles of one buffer may rotate through an SRAM; None leaves it to the codegen."""

    def __str__(self) -> str:
        return _suite(f"def {self.name}({', '.join(buffer.name for buffer in self.parameters)})", self.body)

    def replace_buffers(self, new: Mapping[Buffer, Buffer]) -> "Function":
        body = map_accesses(self.body, lambda it: Read(new.get(it.buffer, it.buffer), it.indices))
        return replace(self, parameters=tuple(new.get(it, it) for it in self.parameters), body=body)


class Refusal(CompileError):
    """Why a statement cannot be lowered. The caller adds the TVMScript lines at fault."""

    def __init__(self, cause: str, origin: object = None) -> None:
        super().__init__(cause)
        self.origin = origin


def with_loops(
    body: Iterable[Statement], loops: tuple[Var, ...] = ()
) -> Iterator[tuple[tuple[Var, ...], Assign]]:
    """Each assignment, after the loops around it."""
    for statement in body:
        if isinstance(statement, Assign):
            yield loops, statement
        else:
            yield from with_loops(statement.body, (*loops, statement.var))


def assignments(body: Iterable[Statement]) -> Iterator[Assign]:
    return (assign for _, assign in with_loops(body))


def map_assignments(body: Iterable[Statement], change: Callable[[Assign], Assign]) -> tuple[Statement, ...]:
    return tuple(
        change(it) if isinstance(it, Assign) else ForLoop(it.var, map_assignments(it.body, change))
        for it in body
    )


def map_accesses(body: Iterable[Statement], change: Callable[[Read], Read]) -> tuple[Statement, ...]:
    """The statements with each target and each read changed."""
    return map_assignments(body, lambda it: replace(it.replace_reads(change), target=change(it.target)))


def nest(variables: Iterable[Var], *body: Statement) -> tuple[Statement, ...]:
    """Wrap `body` in loops, the first outermost. Loops of one iteration are left out."""
    for var in reversed(list(variables)):
        if var.extent > 1:
            body = (ForLoop(var, body),)
    return body


def _suite(header: str, body: Iterable[Statement]) -> str:
    return f"{header}:\n" + textwrap.indent("\n".join(map(str, body)), "  ")
