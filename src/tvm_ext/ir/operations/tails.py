"""An operation's tail: the biases, shifts, clips and residuals that follow its reductions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tvm_ext.ir.loops import values as vx
from tvm_ext.ir.loops.indices import Index, Var
from tvm_ext.ir.loops.statements import Function
from tvm_ext.ir.loops.values import INT32, Operator, Read, Value
from tvm_ext.ir.operations.operation import Operation, Roles, TailOperand, Term
from tvm_ext.ir.operations.views import Declined, free_dimension, view


def join_terms_and_tail(
    definition: Function, roles: Roles, target: Read, terms: Sequence[Term], tail: Value
) -> Operation:
    """The operation that stores `tail` at `target`. A read of a term's result stands for the term."""
    if len({term.groups for term in terms}) > 1:
        raise Declined("its reductions group their channels differently")
    results = {term.result for term in terms}
    tail, terms = _chain(tail, list(terms))
    values = [tail, *(term.initial for term in terms)]
    reads = [read for value in values for read in vx.reads(value) if read.buffer not in results]
    _require_no_overwrite(target, terms, reads)
    operands = {read: _operand(read, roles) for read in dict.fromkeys(reads)}
    return Operation(definition, roles, view(target, roles), tuple(terms), tail, operands)


def _require_no_overwrite(target: Read, terms: Sequence[Term], operands: Iterable[Read]) -> None:
    """Stages are fused, so each tile of the output is stored before the later tiles read their inputs."""
    reduced = [source.buffer for term in terms for source in (term.data, term.weights) if source]
    if target.buffer in [*reduced, *(read.buffer for read in operands if read != target)]:
        raise Declined(
            f"it overwrites {target.buffer.name} while other outputs still need it; "
            "write the result to another parameter"
        )


def _operand(read: Read, roles: Roles) -> TailOperand:
    """A dimension indexed by the row alone, or the column, keeps that index; the host arranges the others."""
    image: list[tuple[Var, ...]] = []
    indices = []
    for axis in (roles.row, roles.column):
        users = [d for d, index in enumerate(read.indices) if index.variables() & set(axis)]
        if len(users) == 1 and read.indices[users[0]].variables() <= set(axis):
            indices.append(read.indices[users[0]])
            read, variables = free_dimension(read, users[0])
        else:
            variables = axis if users else ()
            indices.append(Index.of(variables[0]) if variables else Index())
        image.append(variables)
    used = read.variables()
    leading = [role if used & set(role) else () for role in (roles.stack, roles.batch, roles.channel)]
    return TailOperand(view(read, [*leading, *image]), *indices)


def _chain(tail: Value, terms: list[Term]) -> tuple[Value, list[Term]]:
    """In `f(first) + second`, let the second sum start from `f(first)`: that saves a tile and an addition."""
    by_result = {term.result: term for term in terms}
    roots = [tail, *(term.initial for term in terms)]
    nodes = dict.fromkeys(node for root in roots for node in vx.walk(root))
    uses = Counter([*roots, *(child for node in nodes for child in vx.children(node))])
    chained: dict[Value, Value] = {}

    def reduces(value: Value) -> bool:
        return any(read.buffer in by_result for read in vx.reads(value))

    def can_start_late(read: Read) -> bool:
        term = by_result.get(read.buffer)
        is_plain_sum = term and term.operator is Operator.ADD and isinstance(term.initial, vx.Constant)
        return bool(is_plain_sum) and read.dtype == INT32 and uses[read] == 1

    def absorb(value: Value) -> Value:
        """The later sum alone, if it can start from the other side of an addition."""
        if isinstance(value, vx.Binary) and value.operator is Operator.ADD:
            for last, earlier in ((value.right, value.left), (value.left, value.right)):
                if isinstance(last, Read) and can_start_late(last) and reduces(earlier) and earlier != last:
                    term = by_result[last.buffer]
                    start = vx.binary(Operator.ADD, earlier, term.initial)
                    by_result[last.buffer] = replace(term, initial=start)
                    return last
        return value

    def visit(value: Value) -> Value:
        if value not in chained:
            chained[value] = value if isinstance(value, vx.Where) else absorb(vx.rebuild(value, visit))
        return chained[value]

    tail = visit(tail)
    return tail, list(dict.fromkeys(_in_order(tail, by_result)))


def _in_order(value: Value, by_result: dict[vx.Buffer, Term]) -> Iterator[Term]:
    for buffer in dict.fromkeys(read.buffer for read in vx.reads(value)):
        if buffer in by_result:
            yield from _in_order(by_result[buffer].initial, by_result)
            yield by_result[buffer]
