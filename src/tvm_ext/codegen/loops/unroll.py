"""Unroll the loops that hold several statements, leaving a flat list of runs of perfect nests.

`for i in range(2): (load over j; store over j)` becomes four runs: load and store with i = 0, then with i =
1.
"""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.loops.nests import TARGET, Coordinates, Nest, OrderMatters, Work
from tvm_ext.codegen.ops import EntryIndices
from tvm_ext.hw import Geometry
from tvm_ext.ir import TRUE, Assign, ForLoop, Refusal, Statement, Var
from tvm_ext.ir import indices as ix

MOST_RUNS = 400_000


class Run(NamedTuple):
    """One execution of a nest."""

    nest: Nest
    work: Work
    offsets: list[Coordinates]

    def entries(self, slot: int) -> EntryIndices:
        """The flat indices of the elements that a slot touches."""
        start = sum(map(operator.mul, self.offsets[slot], ix.row_major_strides(self.nest.shapes[slot])))
        return self.work.reaches[slot].entries + start

    def corners(self, slot: int) -> tuple[Coordinates, Coordinates]:
        reach, offset = self.work.reaches[slot], self.offsets[slot]
        return tuple(map(operator.add, reach.low, offset)), tuple(map(operator.add, reach.high, offset))


def unroll(body: tuple[Statement, ...], geometry: Geometry) -> list[Run]:
    if (count := sum(map(_count_runs, body))) > MOST_RUNS:
        raise _too_long(f"{count:,}")
    unroller, runs = _Unroller(geometry), []
    for statement in body:
        for run in unroller.visit(statement):
            runs.append(run)
            if len(runs) > 2 * MOST_RUNS:  # Nests whose order matters unroll further than was counted.
                raise _too_long(f"over {MOST_RUNS:,}")
    return runs


def _too_long(count: str) -> Refusal:
    return Refusal(
        f"the schedule unrolls to {count} tile operations, and the limit is {MOST_RUNS:,}. Use larger tiles, "
        "or split the work into several calls."
    )


def _perfect_nest(statement: Statement) -> tuple[tuple[Var, ...], Assign] | None:
    variables: list[Var] = []
    while isinstance(statement, ForLoop):
        if len(statement.body) > 1:
            return None
        variables.append(statement.var)
        statement = statement.body[0]
    return tuple(variables), statement


def _count_runs(statement: Statement) -> int:
    if isinstance(statement, Assign) or _perfect_nest(statement):
        return 1
    return statement.var.extent * sum(map(_count_runs, statement.body))


class _Unroller:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._values: dict[Var, int] = {}
        self._nests: dict[Statement, list[Nest]] = {}

    def visit(self, statement: Statement) -> Iterator[Run]:
        if statement not in self._nests:
            self._nests[statement] = self._prepare(statement)
        if nests := self._nests[statement]:
            try:
                runs = [self._run(nest) for nest in nests]
            except OrderMatters:
                pass
            else:
                yield from (run for run in runs if run.work.groups)
                return
        assert isinstance(statement, ForLoop), "a single step cannot depend on another"
        for value in range(statement.var.extent):
            self._values[statement.var] = value
            for child in statement.body:
                yield from self.visit(child)
        del self._values[statement.var]

    def _prepare(self, statement: Statement) -> list[Nest]:
        """The nest of a reduction's initial value, if any, and that of its update."""
        if (perfect := _perfect_nest(statement)) is None:
            return []
        variables, assign = perfect
        parts = [replace(assign, initial=None, starts=TRUE)]
        if assign.initial is not None:
            condition = ix.all_of([assign.condition, assign.starts])
            parts.insert(0, replace(parts[0], value=assign.initial, condition=condition))
        with assign.blamed():
            return [Nest(variables, part, self._geometry) for part in parts]

    def _run(self, nest: Nest) -> Run:
        with nest.assign.blamed():
            run = Run(nest, nest.work(self._values), nest.offsets(self._values))
            for slot in run.work.reaches:
                buffer, (low, high) = nest.buffers[slot], run.corners(slot)
                if min(low) < 0 or any(map(operator.ge, high, nest.shapes[slot])):
                    raise Refusal(
                        f"it reaches outside buffer {buffer.name} of shape {buffer.shape}. Guard the access "
                        "with T.if_then_else or T.where."
                    )
                aliases = slot != TARGET and buffer is nest.buffers[TARGET]
                if aliases and nest.variables and np.isin(run.entries(slot), run.entries(TARGET)).any():
                    raise OrderMatters
        return run
