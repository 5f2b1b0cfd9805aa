"""TIR expressions to indices, conditions and values."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from tvm import ir, tirx

from tvm_ext.bridge.tir.queries import is_call, static_shape, viewed_buffer
from tvm_ext.ir import (
    SCOPES,
    TRUE,
    Buffer,
    Condition,
    Index,
    IntType,
    Operator,
    Read,
    Refusal,
    Value,
    as_extreme,
)
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx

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
ON_HOST = "Compute it in a stage of its own outside the SRAM scopes, which runs on the host."


class NotAnIndex(Exception):
    """The expression depends on more than loop variables."""


class Expressions:
    """Reads one function's expressions, seeing through the names and views that it has been told of."""

    def __init__(self, bounds: Mapping[Any, tuple[int, int]]) -> None:
        self.buffers: dict[Any, Buffer] = {}
        self.names: dict[Any, Index | Value] = {}
        self._bounds = bounds
        self._views: dict[Any, tuple[Any, Callable[[list[Index]], list[Index]]]] = {}

    def buffer(self, node: Any) -> Buffer:
        if node not in self.buffers:
            if len(node.strides):
                raise Refusal(f"buffer {node.name} has explicit strides. Declare it as a compact array.")
            dtype = _int_type(node.dtype, f"buffer {node.name}")
            memory = SCOPES.get(scope := node.scope())
            if memory is None and scope.startswith("local."):
                raise Refusal(f"buffer {node.name} is in {scope}, which VTA lacks. Use {', '.join(SCOPES)}.")
            self.buffers[node] = Buffer(node.name, static_shape(node), dtype, memory, self._bounds.get(node))
        return self.buffers[node]

    def bind(self, name: Any, value: Any) -> None:
        try:
            self.names[name] = self.index(value)
        except NotAnIndex:
            self.names[name] = self.value(value)

    def match(self, match: Any) -> None:
        """Take note of a `match_buffer`, which is a window on its source."""
        starts = [self.index(span.min) for span in match.source.region]

        def translate(indices: list[Index]) -> list[Index]:
            padded = [Index()] * (len(starts) - len(indices)) + indices
            return [start + index for start, index in zip(starts, padded, strict=True)]

        self._views[match.buffer] = match.source.source, translate

    def declare(self, declaration: Any) -> None:
        """Take note of a `decl_buffer`, which gives its source's memory another shape."""
        view, source = declaration.buffer, viewed_buffer(declaration)
        if source is None or source.dtype != view.dtype or len(view.strides) + len(source.strides):
            raise Refusal(
                f"buffer {view.name} is not a plain reshape of another buffer. Use that buffer itself, or a "
                "compact view of the same type."
            )
        offset = self.index(view.elem_offset)
        if isinstance(source.elem_offset, tirx.IntImm):
            offset -= int(source.elem_offset)

        def translate(indices: list[Index]) -> list[Index]:
            return ix.unflatten(ix.flatten(indices, static_shape(view)) + offset, static_shape(source))

        self._views[view] = source, translate

    def read(self, buffer: Any, nodes: Any) -> Read:
        indices = [self.index(node) for node in nodes]
        while buffer in self._views:
            buffer, translate = self._views[buffer]
            indices = translate(indices)
        return Read(self.buffer(buffer), tuple(indices))

    def value(self, node: Any) -> Value:
        dtype = _int_type(node.ty.dtype, node)
        if isinstance(node, tirx.IntImm):
            return vx.Constant(int(node.value), dtype)
        if isinstance(node, ir.TensorLoad):
            return self.read(node.source, node.indices)
        try:
            return vx.position(self.index(node), dtype)
        except NotAnIndex:
            return self._arithmetic(node, dtype)

    def _arithmetic(self, node: Any, dtype: IntType) -> Value:
        if type(node) in OPERATORS:
            return vx.binary(OPERATORS[type(node)], self.value(node.a), self.value(node.b))
        if type(node) in _REMAINDERS:
            return _remainder(_REMAINDERS[type(node)], self.value(node.a), self.value(node.b))
        if branches := _branches(node):
            return self._select(*branches)
        match node:
            case tirx.Cast():
                return vx.cast(self.value(node.value), dtype)
            case tirx.Let():
                self.bind(node.var, node.value)
                return self.value(node.body)
            case ir.Var():
                bound = self.names.get(node)
                if isinstance(bound, Index | None):
                    raise Refusal(
                        f"`{node.name}` is undefined here, or was overwritten. Keep it in a buffer."
                    )
                return bound
            case tirx.BitwiseNot():
                return vx.binary(Operator.SUBTRACT, vx.Constant(dtype.wrap(-1), dtype), self.value(node.a))
            case tirx.BitwiseAnd(b=tirx.IntImm(value=mask)) if 0 <= mask < dtype.highest and not mask & (
                mask + 1
            ):
                return _remainder(Operator.FLOOR_DIVIDE, self.value(node.a), vx.Constant(mask + 1, dtype))
        raise Refusal(f"VTA's ALU cannot compute `{node}`. {ON_HOST}")

    def _select(self, test: Any, then: Any, otherwise: Any) -> Value:
        try:
            return vx.where(self.condition(test), self.value(then), self.value(otherwise))
        except NotAnIndex:
            if not isinstance(test, tirx.GE | tirx.GT | tirx.LE | tirx.LT):
                raise Refusal(f"VTA's ALU cannot branch on `{test}`. {ON_HOST}") from None
        larger, smaller = (test.a, test.b) if isinstance(test, tirx.GE | tirx.GT) else (test.b, test.a)
        compared = self.value(larger), self.value(smaller)
        chosen = self.value(then), self.value(otherwise)
        if extreme := as_extreme(*compared, isinstance(test, tirx.GT | tirx.LT), *chosen):
            return extreme
        raise Refusal(f"VTA's ALU cannot branch on `{test}`. Write the choice with T.min and T.max.")

    def index(self, node: Any) -> Index:
        kind = type(node)
        if kind is tirx.IntImm:
            return Index(int(node.value))
        if kind is ir.Var and isinstance(bound := self.names.get(node), Index):
            return bound
        if str(node.ty.dtype) not in ("int32", "int64"):
            raise NotAnIndex(node)  # Narrower arithmetic wraps, and indices do not.
        if branches := _branches(node):
            return ix.choose(self.condition(branches[0]), self.index(branches[1]), self.index(branches[2]))
        if kind is tirx.Cast:
            return self.index(node.value)
        if kind in _REMAINDERS:
            dividend, divisor = self.index(node.a), self.integer(node.b)
            return dividend - _divide(_REMAINDERS[kind], dividend, divisor) * divisor
        match OPERATORS.get(kind):
            case Operator.ADD:
                return self.index(node.a) + self.index(node.b)
            case Operator.SUBTRACT:
                return self.index(node.a) - self.index(node.b)
            case Operator.MULTIPLY:
                return self.index(node.a) * self.index(node.b)
            case Operator.MIN:
                return ix.minimum(self.index(node.a), self.index(node.b))
            case Operator.MAX:
                return ix.maximum(self.index(node.a), self.index(node.b))
            case Operator.SHIFT_RIGHT:
                return self.index(node.a) // (1 << self.integer(node.b, least=0))
            case Operator.SHIFT_LEFT:
                return self.index(node.a) * (1 << self.integer(node.b, least=0))
            case Operator.FLOOR_DIVIDE | Operator.TRUNCATE_DIVIDE as division:
                return _divide(division, self.index(node.a), self.integer(node.b))
        raise NotAnIndex(node)

    def integer(self, node: Any, least: int = 1) -> int:
        index = self.index(node)
        if index.terms or index.constant < least:
            raise NotAnIndex(node)
        return index.constant

    def condition(self, node: Any) -> Condition:
        match node:
            case tirx.IntImm():
                return TRUE if node.value else ix.FALSE
            case tirx.And():
                return ix.all_of([self.condition(node.a), self.condition(node.b)])
            case tirx.Or():
                return ix.any_of([self.condition(node.a), self.condition(node.b)])
            case tirx.Not():
                return ix.negate(self.condition(node.a))
        if is_call(node, "prim.likely"):
            return self.condition(node.args[0])
        if type(node) in _COMPARISONS:
            return _COMPARISONS[type(node)](self.index(node.a), self.index(node.b))
        raise NotAnIndex(node)


def _int_type(dtype: Any, subject: Any) -> IntType:
    match = re.fullmatch(r"(u?)int(8|16|32|64)", str(dtype))
    if match is None:
        subject = subject if isinstance(subject, str) else f"`{subject}`"
        raise Refusal(f"{subject} is {dtype}, but VTA computes only on integers. {ON_HOST}")
    return IntType(int(match[2]), signed=not match[1])


def _branches(node: Any) -> tuple[Any, Any, Any] | None:
    if isinstance(node, tirx.Select):
        return node.condition, node.true_value, node.false_value
    return (node.args[0], node.args[1], node.args[2]) if is_call(node, "prim.if_then_else") else None


def _divide(kind: Operator, dividend: Index, divisor: int) -> Index:
    if kind is Operator.FLOOR_DIVIDE:
        return dividend // divisor
    return ix.choose(ix.at_least(dividend), dividend // divisor, -(-dividend // divisor))


def _remainder(division: Operator, dividend: Value, divisor: Value) -> Value:
    whole = vx.binary(Operator.MULTIPLY, vx.binary(division, dividend, divisor), divisor)
    return vx.binary(Operator.SUBTRACT, dividend, whole)
