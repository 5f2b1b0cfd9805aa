"""An unscheduled function as one expression for its output, with every element-wise stage inlined."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import NamedTuple

from tvm_ext.ir import (
    TRUE,
    Assign,
    Buffer,
    Declined,
    Function,
    Index,
    Operation,
    Operator,
    Read,
    Roles,
    Term,
    Value,
    Var,
    join_terms_and_tail,
    with_loops,
)
from tvm_ext.ir import values as vx

_MOST_NODES = 4000
_MOST_STAGES = 100


class Reduction(NamedTuple):
    """`initial`, combined by `operator` with `term` at every value of `variables`."""

    operator: Operator
    variables: tuple[Var, ...]
    term: Value
    initial: Value


@dataclass(frozen=True)
class Formula:
    """`output[variables] = value`. In `value`, a read of a key of `reductions` stands for that reduction."""

    function: Function
    resident: frozenset[Buffer]
    output: Buffer
    variables: tuple[Var, ...]
    value: Value
    reductions: dict[Buffer, Reduction]

    def operation(self, roles: Roles, terms: Sequence[Term]) -> Operation:
        """`terms` stand for the reductions."""
        target = Read(self.output, tuple(map(Index.of, self.variables)))
        operation = join_terms_and_tail(self.function, roles, target, terms, self.value)
        for index in (index for value, _ in operation.stages for index in vx.positions(value)):
            if not index.variables() <= {*roles.row, *roles.column}:
                raise Declined(f"it depends on the position {index}, which is not just a row or column")
        return replace(operation, resident=self.resident)


class _Definition(NamedTuple):
    variables: tuple[Var, ...]
    value: Value


def formula_of(function: Function, resident: Collection[int]) -> Formula:
    stages = list(with_loops(function.body))
    if len(stages) > _MOST_STAGES:
        raise Declined(f"it has {len(stages)} stages, and the limit is {_MOST_STAGES}")
    _require_independent(stages)
    inliner = _Inliner(function.parameters)
    for loops, assign in stages:
        inliner.define(loops, assign)
    outputs = [buffer for buffer in function.parameters if buffer in inliner.definitions]
    if len(outputs) != 1:
        raise Declined(f"it writes {len(outputs)} of its parameters, and a rule needs exactly one output")
    variables, value = inliner.definitions[outputs[0]]
    reductions: dict[Buffer, Reduction] = {}
    value = inliner.instantiate(value, reductions, {})
    kept = frozenset(function.parameters[index] for index in resident)
    return Formula(function, kept, outputs[0], variables, value, reductions)


def bare_variable(index: Index) -> Var | None:
    """The variable if the index is nothing but one."""
    atom = next(iter(index.terms), None)
    return atom if isinstance(atom, Var) and index == Index.of(atom) else None


def _require_independent(stages: list[tuple[tuple[Var, ...], Assign]]) -> None:
    """Stages that share loops must mean the same as they would one after the other."""
    for (loops, first), (other_loops, second) in combinations(stages, 2):
        for writer, user in ((first, second), (second, first)):
            accesses = [access for access in user.accesses() if access.buffer is writer.target.buffer]
            for var in set(loops) & set(other_loops):
                for access in accesses:
                    pairs = zip(writer.target.indices, access.indices, strict=True)
                    if not any(one == other == Index.of(var) for one, other in pairs):
                        raise Declined(
                            f"{first.block} and {second.block} depend on each other across loop {var.name}"
                        )


class _Inliner:
    def __init__(self, parameters: tuple[Buffer, ...]) -> None:
        self.definitions: dict[Buffer, _Definition] = {}
        self._parameters = parameters
        self._reductions: dict[Buffer, tuple[tuple[Var, ...], Reduction]] = {}

    def define(self, loops: tuple[Var, ...], assign: Assign) -> None:
        target = assign.target
        variables = tuple(map(_dimension, target.indices, target.buffer.shape))
        if assign.condition != TRUE or len(set(variables)) < len(variables) or not all(variables):
            raise Declined(
                f"{assign.block} does not write all of {target.buffer.name} by plain loop variables"
            )
        spatial = tuple(var for var in variables if var)
        reduced = tuple(var for var in loops if var not in spatial)
        accumulated = _split_accumulation(assign)
        if accumulated and (reduced or assign.initial is not None or _multiplies_tensors(accumulated[1])):
            operator, term = accumulated
            initial = self._inline(target if assign.initial is None else assign.initial)
            reduction = Reduction(operator, reduced, self._inline(term), initial)
            result = Buffer(target.buffer.name, target.buffer.shape, target.dtype)
            self._reductions[result] = spatial, reduction
            value: Value = Read(result, target.indices)
        elif reduced or assign.initial is not None:
            raise Declined(f"{assign.block} reduces by something other than a sum, minimum or maximum")
        elif any(read.buffer is target.buffer and read != target for read in vx.reads(assign.value)):
            raise Declined(f"{assign.block} reads other elements of {target.buffer.name} while writing it")
        else:
            value = self._inline(assign.value)
        if next(islice(vx.walk(value), _MOST_NODES, None), None):
            raise Declined(f"the expression for {target.buffer.name} has over {_MOST_NODES} operations")
        self.definitions[target.buffer] = _Definition(spatial, value)

    def instantiate(self, value: Value, found: dict[Buffer, Reduction], seen: dict[Read, Read]) -> Value:
        """Restate each reduction in the output's variables, and list it after those that it starts from."""

        def visit(read: Read) -> Value:
            if read.buffer in self._reductions and read not in seen:
                variables, reduction = self._reductions[read.buffer]
                if inner := [r.buffer.name for r in vx.reads(reduction.term) if r.buffer in self._reductions]:
                    raise Declined(f"{read.buffer.name} reduces over {inner[0]}, which is itself a reduction")
                binding = dict(zip(variables, read.indices, strict=True))
                initial = self.instantiate(vx.substitute(reduction.initial, binding), found, seen)
                term = vx.substitute(reduction.term, binding)
                if isinstance(term, vx.Constant):  # Every window lies wholly in the padding.
                    count = math.prod(var.extent for var in reduction.variables)
                    times = count if reduction.operator is Operator.ADD else 1
                    total = vx.Constant(term.dtype.wrap(term.value * times), term.dtype)
                    return vx.binary(reduction.operator, initial, total)
                seen[read] = Read(Buffer(read.buffer.name, (), read.dtype), ())
                found[seen[read].buffer] = reduction._replace(term=term, initial=initial)
            return seen.get(read, read)

        return vx.replace_reads(value, visit)

    def _inline(self, value: Value) -> Value:
        def visit(read: Read) -> Value:
            if read.buffer in self.definitions:
                variables, definition = self.definitions[read.buffer]
                return vx.substitute(definition, dict(zip(variables, read.indices, strict=True)))
            if read.buffer not in self._parameters:
                raise Declined(f"{read.buffer.name} is read before anything writes it")
            return read

        return vx.replace_reads(value, visit)


def _dimension(index: Index, size: int) -> Var | None:
    if size == 1 and index == Index():
        return Var("unit", 1)
    var = bare_variable(index)
    return var if var and var.extent == size else None


def _split_accumulation(assign: Assign) -> tuple[Operator, Value] | None:
    """The operator and the term of `target = operator(target, term)`."""
    value, target = assign.value, assign.target
    if isinstance(value, vx.Binary) and value.operator in (Operator.ADD, Operator.MIN, Operator.MAX):
        for running, term in ((value.left, value.right), (value.right, value.left)):
            if running == target and all(read.buffer is not target.buffer for read in vx.reads(term)):
                return value.operator, term
    return None


def _multiplies_tensors(value: Value) -> bool:
    return isinstance(value, vx.Binary) and value.operator is Operator.MULTIPLY and len(vx.reads(value)) == 2
