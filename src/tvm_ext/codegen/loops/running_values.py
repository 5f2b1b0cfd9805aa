"""Keep a reduction's running value in ACC, where the schedule leaves it in DRAM.

    for k: for x: y[x] = max(y[x], a[x + k])

would load and store `y` at every step. It becomes

    for x: t[x] = y[x]
    for k: for x: t[x] = max(t[x], a[x + k])
    for x: y[x] = t[x]
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvm_ext.hw import Memory
from tvm_ext.ir import (
    Assign,
    Condition,
    ForLoop,
    Index,
    Read,
    Statement,
    Var,
    assignments,
    map_accesses,
    nest,
    with_loops,
)
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx


def keep_running_values(body: Sequence[Statement], most_scalars: int) -> tuple[Statement, ...]:
    """Each is kept around the outermost loop for which it takes no more than `most_scalars`."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, Assign):
            result.append(statement)
            continue
        before: list[Statement] = []
        after: list[Statement] = []
        for loops, assign in find_running_values([statement]):
            cells = [var for var in loops if var in assign.target.variables()]
            if math.prod(var.extent for var in cells) <= most_scalars and _is_private(
                assign, loops, statement
            ):
                load, statement, store = _staged(assign, loops, statement)
                before += [] if _starts_afresh(assign, set(loops) - set(cells)) else nest(cells, load)
                after += nest(cells, store)
        result += (*before, ForLoop(statement.var, keep_running_values(statement.body, most_scalars)), *after)
    return tuple(result)


def find_running_values(body: Sequence[Statement]) -> Iterator[tuple[tuple[Var, ...], Assign]]:
    """Each statement that updates a cell of DRAM over and over, with the loops around it."""
    for loops, it in with_loops(body):
        if it.target.buffer.memory is None and not it.target.variables().issuperset(loops):
            reads = vx.reads(it.value)
            # A GEMM's sum must be given its scope, and the refusal says so.
            if it.target in reads and all(read.buffer.memory != Memory.WGT for read in reads):
                yield loops, it


def _is_private(assign: Assign, loops: Sequence[Var], loop: ForLoop) -> bool:
    """Whether nothing else in the loop needs the buffer, and keeping it delays no other stage."""
    inside, target = list(assignments(loop.body)), assign.target
    users = [it for it in inside if any(access.buffer is target.buffer for access in it.accesses())]
    one_cell = all(access == target for access in assign.accesses() if access.buffer is target.buffer)
    return len(users) == 1 and one_cell and (len(inside) == 1 or loops[0] not in target.variables())


def _staged(assign: Assign, loops: Sequence[Var], loop: ForLoop) -> tuple[Assign, ForLoop, Assign]:
    target, steps = assign.target, set(loops) - assign.target.variables()
    tile = replace(target.buffer, name=f"{target.buffer.name}_running", memory=Memory.ACC, bounds=None)
    held = Read(tile, target.indices)
    parts = assign.condition.parts if isinstance(assign.condition, ix.AllOf) else (assign.condition,)
    exists = ix.all_of(
        [*(it for it in parts if not _depends_on(it, steps)), *map(ix.within, target.indices, tile.shape)]
    )
    body = map_accesses(loop.body, lambda it: held if it == target else it)
    return (
        Assign(f"{assign.block}_in", held, target, exists, origin=assign.origin),
        ForLoop(loop.var, body),
        Assign(f"{assign.block}_out", target, held, exists, origin=assign.origin),
    )


def _starts_afresh(assign: Assign, steps: set[Var]) -> bool:
    """Whether the first of these steps sets every cell, so that the old values are not needed."""
    if assign.initial is None or assign.target in vx.reads(assign.initial):
        return False
    first = ix.substitute_condition(assign.starts, dict.fromkeys(steps, Index()))
    return first == ix.TRUE and not _depends_on(assign.condition, steps)


def _depends_on(condition: Condition, variables: set[Var]) -> bool:
    return any(test.variables() & variables for test in ix.tests(condition))
