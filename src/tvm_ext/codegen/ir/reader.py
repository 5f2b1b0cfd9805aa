"""TIR to the loop language."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tvm import ir, s_tir, tirx

from tvm_ext.codegen.ir import indices as ix
from tvm_ext.codegen.ir import values as vx
from tvm_ext.codegen.ir.indices import TRUE, Condition, Index, Var
from tvm_ext.codegen.ir.queries import buffer_parameters, find, function_name, is_functional, static_shape
from tvm_ext.codegen.ir.statements import Assign, Function, Refusal, Statement, nest
from tvm_ext.codegen.ir.values import SCOPES, Buffer, Constant, IntType, Operator, Read, Value

BOUNDS_ATTRIBUTE = "tvm_ext.bounds"
DEPTH_ATTRIBUTE = "tvm_ext.buffer_depth"

OPERATORS = {
    tirx.Add: Operator.ADD,
    tirx.Sub: Operator.SUBTRACT,
    tirx.Mul: Operator.MULTIPLY,
    tirx.Min: Operator.MIN,
    tirx.Max: Operator.MAX,
    tirx.RShift: Operator.SHIFT_RIGHT,
    tirx.LShift: Operator.SHIFT_LEFT,
    tirx.FloorDiv: Operator.FLOOR_DIVIDE,
    tirx.Div: Operator.TRUNCATE_DIVIDE,
}
_REMAINDERS = {tirx.FloorMod: Operator.FLOOR_DIVIDE, tirx.Mod: Operator.TRUNCATE_DIVIDE}
_COMPARISONS: dict[type, Callable[[Index, Index], Condition]] = {
    tirx.GE: ix.at_least,
    tirx.LE: lambda a, b: ix.at_least(b, a),
    tirx.LT: ix.below,
    tirx.GT: lambda a, b: ix.below(b, a),
    tirx.EQ: ix.equal,
    tirx.NE: lambda a, b: ix.negate(ix.equal(a, b)),
}
_ON_HOST = "Compute it in a stage of its own outside the SRAM scopes, which runs on the host."


class _NotAnIndex(Exception):
    """The expression depends on more than loop variables."""


def read_function(func: Any) -> Function:
    """Read a whole function, whatever its scopes."""
    reader = Reader(func)
    parameters = tuple(map(reader.buffer, buffer_parameters(func)))
    return Function(function_name(func), parameters, reader.statements(func.body), reader.buffer_depth)


class Reader:
    """Reads the statements of one function, substituting block variables and bound names as it goes."""

    def __init__(self, func: Any) -> None:
        depth = func.attrs.get(DEPTH_ATTRIBUTE)
        self.buffer_depth = None if depth is None else int(depth)
        self.buffers: dict[Any, Buffer] = {}
        self.skipped: set[Any] = set()
        """Stores that someone else takes care of."""
        promised = func.attrs.get(BOUNDS_ATTRIBUTE, {})
        self._bounds = {
            parameter: (int(promised[parameter.name][0]), int(promised[parameter.name][1]))
            for parameter in func.params
            if parameter.name in promised
        }
        self._names: dict[Any, Index | Value] = {}
        self._views: dict[Any, tuple[Any, list[Index]]] = {}
        self._captured: dict[Any, int] = {}  # Names bound to loaded values, with their loop depth.
        self._depth = 0

    def buffer(self, node: Any) -> Buffer:
        if node not in self.buffers:
            if len(node.strides):
                raise Refusal(f"buffer {node.name} has explicit strides. Declare it as a compact array.")
            dtype = _int_type(node.dtype, f"buffer {node.name}")
            memory = SCOPES.get(node.scope())
            self.buffers[node] = Buffer(node.name, static_shape(node), dtype, memory, self._bounds.get(node))
        return self.buffers[node]

    def statements(self, node: Any, condition: Condition = TRUE, block: Any = None) -> tuple[Statement, ...]:
        try:
            return tuple(self._statements(node, condition, block))
        except _NotAnIndex as error:
            raise Refusal(
                f"`{error.args[0]}` decides an address, a loop or a branch, but does not follow from the "
                f"loop variables alone, and a VTA stream is built ahead of time. {_ON_HOST}",
                node,
            ) from None
        except Refusal as refusal:
            refusal.origin = node if refusal.origin is None else refusal.origin
            raise

    def _statements(self, node: Any, condition: Condition, block: Any) -> Iterator[Statement]:
        match node:
            case tirx.SeqStmt():
                outer = dict(self._captured)
                for child in node.seq:
                    yield from self.statements(child, condition, block)
                self._captured = {name: depth for name, depth in self._captured.items() if name in outer}
            case tirx.For():
                yield from self._loop(node, condition, block)
            case s_tir.SBlockRealize():
                yield from self._block(node, condition)
            case tirx.IfThenElse():
                test = self._condition(node.condition)
                yield from self.statements(node.then_case, ix.all_of([condition, test]), block)
                if node.else_case is not None:
                    yield from self.statements(node.else_case, ix.all_of([condition, ix.negate(test)]), block)
            case tirx.BufferStore():
                if node not in self.skipped:
                    yield self._assign(node, condition, block)
            case tirx.Bind():
                self._bind(node.var, node.value)
            case tirx.AttrStmt():
                yield from self.statements(node.body, condition, block)
            case tirx.AllocBuffer():
                pass
            case tirx.Evaluate() if isinstance(node.value, tirx.IntImm):
                pass
            case _:
                raise Refusal(f"VTA has nothing like a {type(node).__name__} statement. {_ON_HOST}")

    def _loop(self, node: Any, condition: Condition, block: Any) -> Iterator[Statement]:
        step = 1 if node.step is None else self._integer(node.step)
        extent = (self._index(node.extent) + (step - 1)) // step
        if extent.high > 0:
            var = Var(node.loop_var.name, extent.high)
            self._names[node.loop_var] = self._index(node.min) + Index.of(var) * step
            self._depth += 1
            body = self.statements(node.body, ix.all_of([condition, ix.below(Index.of(var), extent)]), block)
            self._depth -= 1
            yield from nest([var], *body) if body else ()

    def _block(self, node: Any, condition: Condition) -> Iterator[Statement]:
        block = node.block
        if self.skipped and self.skipped.issuperset(find(block, tirx.BufferStore)):
            return
        condition = ix.all_of([condition, self._condition(node.predicate)])
        firsts = []
        for axis, value in zip(block.iter_vars, node.iter_values, strict=True):
            self._names[axis.var] = index = self._index(value)
            if axis.iter_type == tirx.IterVar.CommReduce:
                firsts.append(ix.equal(index, self._index(axis.dom.min)))
        for match in block.match_buffers:
            starts = [self._index(span.min) for span in match.source.region]
            self._views[match.buffer] = match.source.source, starts
        starting = ix.all_of(firsts)
        init = (
            () if block.init is None else self.statements(block.init, ix.all_of([condition, starting]), block)
        )
        body = self.statements(block.body, condition, block)
        match (*init, *body):
            case (Assign() as first, Assign() as update) if (
                isinstance(block.init, tirx.BufferStore)
                and isinstance(block.body, tirx.BufferStore)
                and first.target == update.target
            ):
                yield replace(update, initial=first.value, starts=starting)
            case statements:
                yield from statements

    def _assign(self, node: Any, condition: Condition, block: Any) -> Assign:
        target, value = self._read(node.buffer, node.indices), self._value(node.value)
        for name, depth in list(self._captured.items()):
            bound = self._names.get(name)
            if not isinstance(bound, Index | None) and any(
                r.buffer is target.buffer for r in vx.reads(bound)
            ):
                if depth < self._depth:
                    raise Refusal(
                        f"`{name.name}` holds a value that this loop overwrites. Keep it in a buffer."
                    )
                del self._names[name]
        name = target.buffer.name if block is None or block.name_hint == "root" else block.name_hint
        return Assign(name, target, value, condition, functional=is_functional(node, block), origin=node)

    def _bind(self, name: Any, value: Any) -> None:
        try:
            self._names[name] = self._index(value)
        except _NotAnIndex:
            self._names[name] = self._value(value)
            self._captured[name] = self._depth

    def _read(self, buffer: Any, nodes: Any) -> Read:
        indices = [self._index(node) for node in nodes]
        while buffer in self._views:
            buffer, starts = self._views[buffer]
            padded = [Index()] * (len(starts) - len(indices)) + indices
            indices = [start + index for start, index in zip(starts, padded, strict=True)]
        return Read(self.buffer(buffer), tuple(indices))

    def _value(self, node: Any) -> Value:
        dtype = _int_type(node.ty.dtype, node)
        if isinstance(node, tirx.IntImm):
            return Constant(int(node.value), dtype)
        if isinstance(node, ir.TensorLoad):
            return self._read(node.source, node.indices)
        try:
            return vx.position(self._index(node), dtype)
        except _NotAnIndex:
            return self._arithmetic(node, dtype)

    def _arithmetic(self, node: Any, dtype: IntType) -> Value:
        if type(node) in OPERATORS:
            return vx.binary(OPERATORS[type(node)], self._value(node.a), self._value(node.b))
        if type(node) in _REMAINDERS:
            return _remainder(_REMAINDERS[type(node)], self._value(node.a), self._value(node.b))
        if branches := _branches(node):
            return self._select(*branches)
        match node:
            case tirx.Cast():
                return vx.cast(self._value(node.value), dtype)
            case tirx.Let():
                self._bind(node.var, node.value)
                return self._value(node.body)
            case ir.Var():
                bound = self._names.get(node)
                if isinstance(bound, Index | None):
                    raise Refusal(
                        f"`{node.name}` is undefined here, or was overwritten. Keep it in a buffer."
                    )
                return bound
            case tirx.BitwiseNot():
                return vx.binary(Operator.SUBTRACT, Constant(dtype.wrap(-1), dtype), self._value(node.a))
            case tirx.BitwiseAnd(b=tirx.IntImm(value=mask)) if 0 <= mask < dtype.highest and not mask & (
                mask + 1
            ):
                return _remainder(Operator.FLOOR_DIVIDE, self._value(node.a), Constant(mask + 1, dtype))
        raise Refusal(f"VTA's ALU cannot compute `{node}`. {_ON_HOST}")

    def _select(self, test: Any, then: Any, otherwise: Any) -> Value:
        try:
            return vx.where(self._condition(test), self._value(then), self._value(otherwise))
        except _NotAnIndex:
            if not isinstance(test, tirx.GE | tirx.GT | tirx.LE | tirx.LT):
                raise Refusal(f"VTA's ALU cannot branch on `{test}`. {_ON_HOST}") from None
        larger, smaller = (test.a, test.b) if isinstance(test, tirx.GE | tirx.GT) else (test.b, test.a)
        compared = self._value(larger), self._value(smaller)
        chosen = self._value(then), self._value(otherwise)
        if chosen in (compared, compared[::-1]):
            return vx.binary(Operator.MAX if chosen == compared else Operator.MIN, *chosen)
        zero = Constant(0, chosen[0].dtype)
        for operand, (kept, negated) in (((chosen[0], zero), chosen), ((zero, chosen[1]), chosen[::-1])):
            negations = vx.binary(Operator.SUBTRACT, zero, kept), vx.binary(Operator.MULTIPLY, kept, -1)
            if compared == operand and negated in negations and zero.dtype.signed:
                return vx.binary(Operator.MAX, kept, negated)
        raise Refusal(f"VTA's ALU cannot branch on `{test}`. Write the choice with T.min and T.max.")

    def _index(self, node: Any) -> Index:
        kind = type(node)
        if kind is tirx.IntImm:
            return Index(int(node.value))
        if kind is ir.Var and isinstance(bound := self._names.get(node), Index):
            return bound
        if str(node.ty.dtype) not in ("int32", "int64"):
            raise _NotAnIndex(node)  # Narrower arithmetic wraps, and indices do not.
        if branches := _branches(node):
            return ix.choose(self._condition(branches[0]), self._index(branches[1]), self._index(branches[2]))
        if kind is tirx.Cast:
            return self._index(node.value)
        if kind in _REMAINDERS:
            dividend, divisor = self._index(node.a), self._integer(node.b)
            return dividend - _divide(_REMAINDERS[kind], dividend, divisor) * divisor
        match OPERATORS.get(kind):
            case Operator.ADD:
                return self._index(node.a) + self._index(node.b)
            case Operator.SUBTRACT:
                return self._index(node.a) - self._index(node.b)
            case Operator.MULTIPLY:
                return self._index(node.a) * self._index(node.b)
            case Operator.MIN:
                return ix.minimum(self._index(node.a), self._index(node.b))
            case Operator.MAX:
                return ix.maximum(self._index(node.a), self._index(node.b))
            case Operator.SHIFT_RIGHT:
                return self._index(node.a) // (1 << self._integer(node.b, least=0))
            case Operator.SHIFT_LEFT:
                return self._index(node.a) * (1 << self._integer(node.b, least=0))
            case Operator.FLOOR_DIVIDE | Operator.TRUNCATE_DIVIDE as division:
                return _divide(division, self._index(node.a), self._integer(node.b))
        raise _NotAnIndex(node)

    def _integer(self, node: Any, least: int = 1) -> int:
        index = self._index(node)
        if index.terms or index.constant < least:
            raise _NotAnIndex(node)
        return index.constant

    def _condition(self, node: Any) -> Condition:
        match node:
            case tirx.IntImm():
                return TRUE if node.value else ix.FALSE
            case tirx.And():
                return ix.all_of([self._condition(node.a), self._condition(node.b)])
            case tirx.Or():
                return ix.any_of([self._condition(node.a), self._condition(node.b)])
            case tirx.Not():
                return ix.negate(self._condition(node.a))
        if _calls(node, "likely"):
            return self._condition(node.args[0])
        if type(node) in _COMPARISONS:
            return _COMPARISONS[type(node)](self._index(node.a), self._index(node.b))
        raise _NotAnIndex(node)


def _int_type(dtype: Any, subject: Any) -> IntType:
    match = re.fullmatch(r"(u?)int(8|16|32|64)", str(dtype))
    if match is None:
        raise Refusal(f"`{subject}` is {dtype}, but VTA computes only on integers. {_ON_HOST}")
    return IntType(int(match[2]), signed=not match[1])


def _calls(node: Any, name: str) -> bool:
    return isinstance(node, ir.Call) and getattr(node.op, "name", "").endswith(f".{name}")


def _branches(node: Any) -> tuple[Any, Any, Any] | None:
    if isinstance(node, tirx.Select):
        return node.condition, node.true_value, node.false_value
    return (node.args[0], node.args[1], node.args[2]) if _calls(node, "if_then_else") else None


def _divide(kind: Operator, dividend: Index, divisor: int) -> Index:
    if kind is Operator.FLOOR_DIVIDE:
        return dividend // divisor
    return ix.choose(ix.at_least(dividend), dividend // divisor, -(-dividend // divisor))


def _remainder(division: Operator, dividend: Value, divisor: Value) -> Value:
    whole = vx.binary(Operator.MULTIPLY, vx.binary(division, dividend, divisor), divisor)
    return vx.binary(Operator.SUBTRACT, dividend, whole)
