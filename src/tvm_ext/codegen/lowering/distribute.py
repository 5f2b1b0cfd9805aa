"""Give each statement its own loops over lanes, since an instruction handles a whole element at once."""

from collections import Counter
from collections.abc import Iterator

from tvm_ext.codegen.ir.indices import Index, Var
from tvm_ext.codegen.ir.statements import Assign, Loop, Refusal, Statement, assignments
from tvm_ext.codegen.ir.values import Buffer, reads
from tvm_ext.codegen.lowering.elements import lane_variables
from tvm_ext.hw import Geometry


def distribute_lane_loops(body: tuple[Statement, ...], geometry: Geometry) -> tuple[Statement, ...]:
    lanes: set[Var] = set()
    for assign in assignments(body):
        with assign.blamed():
            lanes |= lane_variables(assign, geometry)
    writers = Counter(assign.target.buffer for assign in assignments(body))

    def visit(statement: Statement, within_lanes: bool) -> Iterator[Statement]:
        if isinstance(statement, Assign):
            yield statement
            return
        within_lanes = within_lanes or statement.var in lanes
        children = tuple(part for child in statement.body for part in visit(child, within_lanes))
        if within_lanes and len(children) > 1:
            _require_separable(Loop(statement.var, children), writers)
            yield from (Loop(statement.var, (child,)) for child in children)
        else:
            yield Loop(statement.var, children)

    return tuple(part for statement in body for part in visit(statement, False))


def _require_separable(loop: Loop, writers: Counter[Buffer]) -> None:
    statements = list(assignments(loop.body))
    inner = set(_loop_variables(loop))
    for writer in statements:
        buffer = writer.target.buffer
        users = [assign for assign in statements if any(a.buffer is buffer for a in assign.accesses())]
        is_cache = (
            buffer.memory is not None
            and writer.functional
            and writers[buffer] == 1
            and users[0] is writer
            and all(read.buffer is not buffer for read in reads(writer.value))
        )
        indices = [a.indices for assign in users for a in assign.accesses() if a.buffer is buffer]
        if (
            len(users) > 1
            and not is_cache
            and not any(_separates(d, loop.var, inner) for d in zip(*indices, strict=True))
        ):
            raise Refusal(
                f"blocks {users[0].block} and {users[-1].block} pass {buffer.name} between them inside loop "
                f"{loop.var.name}, where only some lanes of an element are at hand. Attach them at a loop "
                "outside all loops over lanes, or move those loops inwards.",
                writer.origin,
            )


def _separates(dimension: tuple[Index, ...], var: Var, inner: set[Var]) -> bool:
    """Whether different values of `var` give different values to all these indices of one dimension."""
    fixed = [
        Index(0, {a: w for a, w in index.terms.items() if a not in inner or a is var}) for index in dimension
    ]
    if any(part != fixed[0] for part in fixed) or any(
        not isinstance(atom, Var) and Index(0, {atom: 1}).variables() & inner for atom in fixed[0].terms
    ):
        return False
    rests = [index - fixed[0] for index in dimension]
    return abs(fixed[0].terms.get(var, 0)) > max(rest.high for rest in rests) - min(
        rest.low for rest in rests
    )


def _loop_variables(statement: Statement) -> Iterator[Var]:
    if isinstance(statement, Loop):
        yield statement.var
        for child in statement.body:
            yield from _loop_variables(child)
