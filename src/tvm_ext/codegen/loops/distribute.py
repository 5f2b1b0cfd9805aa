"""Give each statement its own loops over lanes, since an instruction handles a whole element at once.

for j in range(16):           for j in range(16): a[i, j] = x[i, j]
  a[i, j] = x[i, j]     ->    for j in range(16): y[i, j] = a[i, j] >> 2
  y[i, j] = a[i, j] >> 2
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from tvm_ext.codegen.loops.elements import lane_variables
from tvm_ext.codegen.loops.misplaced_factors import explaining_products, refuse_depthwise_weights
from tvm_ext.hw import Geometry, Memory
from tvm_ext.ir import (
    Assign,
    Buffer,
    ForLoop,
    Index,
    Read,
    Refusal,
    Statement,
    Var,
    assignments,
    map_assignments,
    with_loops,
)
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx


def distribute_lane_loops(body: tuple[Statement, ...], geometry: Geometry) -> tuple[Statement, ...]:
    """Other loops are distributed too where that costs no SRAM, since a larger nest is fewer instructions."""
    refuse_depthwise_weights(body)
    lanes: set[Var] = set()
    for assign in assignments(body):
        with assign.blamed(), explaining_products(assign):
            lanes |= lane_variables(assign, geometry)
    writers = Counter(assign.target.buffer for assign in assignments(body))

    def visit(statement: Statement, within_lanes: bool) -> Iterator[Statement]:
        if isinstance(statement, Assign):
            yield statement
            return
        var, within_lanes = statement.var, within_lanes or statement.var in lanes
        children = [part for child in statement.body for part in visit(child, within_lanes)]
        while len(children) > 1 and _only_starts(children[0], var):
            yield from map_assignments([children.pop(0)], lambda it: it.substitute({var: 0}))
        loop = ForLoop(var, tuple(children))
        if len(children) > 1 and (within_lanes or _fills_one_buffer(loop)):
            conflict = next(_conflicts(loop, writers), None)
            if conflict is None:
                yield from (ForLoop(var, (child,)) for child in children)
                return
            if within_lanes:
                raise _inseparable(*conflict, var)
        yield loop

    return tuple(part for statement in body for part in visit(statement, False))


def _only_starts(statement: Statement, var: Var) -> bool:
    """Whether it sets constants in the loop's first iteration alone, as a reduction's lowered `init` does."""
    later = {var: Index.of(Var(var.name, var.extent - 1)) + 1}
    return all(
        isinstance(assign.value, vx.Constant) and ix.substitute_condition(assign.condition, later) == ix.FALSE
        for assign in assignments([statement])
    )


def _fills_one_buffer(loop: ForLoop) -> bool:
    """Whether the loop only resets, loads or sums products into one SRAM buffer, and so needs no scratch."""
    statements = list(assignments(loop.body))
    buffer = statements[0].target.buffer
    return buffer.memory is not None and all(
        assign.target.buffer is buffer
        and (
            buffer.memory != Memory.ACC
            or isinstance(assign.value, vx.Constant)
            or any(read.buffer.memory == Memory.WGT for read in vx.reads(assign.value))
        )
        for assign in statements
    )


def _conflicts(loop: ForLoop, writers: Counter[Buffer]) -> Iterator[tuple[Assign, Assign]]:
    """Each writer with a statement elsewhere in the loop that may touch its cells in another iteration."""
    inner = {var for loops, _ in with_loops([loop]) for var in loops}
    parts = [(number, assign) for number, child in enumerate(loop.body) for assign in assignments([child])]
    for (home, writer), (elsewhere, other) in itertools.permutations(parts, 2):
        buffer = writer.target.buffer
        feeds_as_cache = (
            home < elsewhere
            and buffer.memory is not None
            and writer.functional
            and writers[buffer] == 1
            and all(read.buffer is not buffer for read in vx.reads(writer.value))
        )
        if home != elsewhere and not feeds_as_cache:
            accesses = (access for access in other.accesses() if access.buffer is buffer)
            if not all(_stay_apart(writer.target, access, loop.var, inner) for access in accesses):
                yield writer, other


def _inseparable(writer: Assign, other: Assign, var: Var) -> Refusal:
    return Refusal(
        f"blocks {writer.block} and {other.block} pass {writer.target.buffer.name} between them inside loop "
        f"{var.name}, where only some lanes of an element are at hand. Attach them at a loop outside all "
        "loops over lanes (cache_buffer takes one too), or move those loops inwards.",
        writer.origin,
    )


def _stay_apart(first: Read, second: Read, var: Var, inner: set[Var]) -> bool:
    """Whether the accesses never meet at different values of `var`. `inner` has it and the loops inside."""
    for dimension in zip(first.indices, second.indices, strict=True):
        outer = [ix.part_without(index, inner) for index in dimension]
        if outer[0] != outer[1]:
            continue
        one, two = (index - outer[0] for index in dimension)
        if one.high < two.low or two.high < one.low:
            return True
        step = one.terms.get(var, 0)
        if step == two.terms.get(var, 0):
            one, two = (index - Index.of(var) * step for index in (one, two))
            if abs(step) > max(one.high - two.low, two.high - one.low):
                return True
    return False
