"""Fuse a maximum pool with the operation before it, so that the larger picture never leaves the chip.

`max(int8(clip(sum >> 8)))` is `int8(clip(max(sum) >> 8))`, since shifting and clipping keep the order of
values. The tail then runs on a quarter of the points.
"""

from dataclasses import replace

import numpy as np

from tvm_ext.ir.loops import values as vx
from tvm_ext.ir.loops.indices import Index
from tvm_ext.ir.loops.statements import Function
from tvm_ext.ir.loops.values import INT32, Buffer, Constant, Operator, Read, Value
from tvm_ext.ir.operations.operation import Operation, Pooling
from tvm_ext.ir.operations.views import Declined
from tvm_ext.numerics import Window


def fuse_pooling(first: Operation, pool: Operation, keeps_order: bool = False) -> Operation:
    """`pool` reads the output of `first`. With `keeps_order`, no step of that one's tail wraps or negates."""
    term = pool.terms[0]
    _require_fusable(first, pool)
    sums = {read for read in vx.reads(first.tail) if read not in first.operands}
    if len(sums) == 1 and _is_uniform(first.tail, first) and (keeps_order or _keeps_order(first.tail, first)):
        value: Value = sums.pop()
        largest = Read(Buffer("largest", (), value.dtype), ())
        pooled = vx.replace_reads(first.tail, lambda read: largest if read == value else read)
    else:
        value = first.tail
        pooled = largest = Read(Buffer("largest", (), value.dtype), ())
    assert term.scalar is not None
    pooled = vx.replace_reads(term.scalar, lambda _: pooled)
    if term.initial != Constant(term.initial.dtype.lowest, term.initial.dtype):
        pooled = vx.binary(Operator.MAX, pooled, term.initial)
    tail = vx.replace_reads(pool.tail, lambda read: pooled if read.buffer is term.result else read)
    passed = first.output.buffer, term.data.buffer
    parameters = tuple(dict.fromkeys(it for it in (*first.parameters, *pool.parameters) if it not in passed))
    second = pool.definition.replace_buffers({term.data.buffer: first.output.buffer})
    return replace(
        first,
        definition=Function(first.name, parameters, (*first.definition.body, *second.body)),
        output=pool.output,
        tail=tail,
        operands={**first.operands, **pool.operands},
        pooling=Pooling((term.rows, term.columns), value, largest.buffer),
    )


def anchor_tap(window: Window) -> int | None:
    """A tap at which each window can gather its maximum in place: never padding, and in no other window."""
    inside = np.asarray(window.reads_picture().all(axis=0))
    reaches = [tap * window.dilation for tap in range(window.taps)]
    for tap, own in enumerate(reaches):
        if inside[tap] and (
            window.outputs == 1 or sum((it - own) % window.stride == 0 for it in reaches) == 1
        ):
            return tap
    return None


def _require_fusable(first: Operation, pool: Operation) -> None:
    term, *others = pool.terms
    scalar = (
        term.scalar.value if isinstance(term.scalar, vx.Cast) and term.scalar.dtype == INT32 else term.scalar
    )
    if (
        others
        or term.operator is not Operator.MAX
        or not isinstance(scalar, Read)
        or term.padding is not None
    ):
        raise Declined("what follows its sums is not a plain maximum pool")
    windows = [window for it in first.terms for window in (it.rows, it.columns)]
    if first.pooling or not first.terms or any(it.upsample > 1 for it in (*windows, term.rows, term.columns)):
        raise Declined("it pools something other than a convolution")
    if first.output[1:] != term.data[1:] or first.output.shape[:3] != pool.output.shape[:3]:
        raise Declined("it pools along other axes than the rows and columns of its convolution")
    if anchor_tap(term.rows) is None or anchor_tap(term.columns) is None:
        raise Declined("its pool's windows overlap too much to be found in place")
    if not (_is_uniform(pool.tail, pool) and _is_uniform(term.initial, pool)):
        raise Declined("what follows its pool depends on the position")


def _is_uniform(value: Value, operation: Operation) -> bool:
    """Whether it is the same function of the sums all over the picture."""
    operands = (operation.operands.get(read) for read in vx.reads(value))
    return not operation.is_placed(value) and all(it.row == it.column == Index() for it in operands if it)


def _keeps_order(value: Value, operation: Operation) -> bool:
    """Whether larger sums never give a smaller value. int32 arithmetic does not wrap in TIR."""

    def varies(part: Value) -> bool:
        return any(read not in operation.operands for read in vx.reads(part))

    if isinstance(value, Read) or not varies(value):
        return True
    if isinstance(value, vx.Cast):
        low, high = _clipped_range(value.value)
        return (
            value.dtype.lowest <= low and high <= value.dtype.highest and _keeps_order(value.value, operation)
        )
    if not isinstance(value, vx.Binary) or value.dtype != INT32:
        return False
    is_positive = isinstance(value.right, Constant) and value.right.value >= 0
    is_safe = (
        value.operator in (Operator.ADD, Operator.MIN, Operator.MAX)
        or (value.operator in (Operator.SUBTRACT, Operator.SHIFT_RIGHT) and not varies(value.right))
        or is_positive
    )
    return is_safe and all(_keeps_order(part, operation) for part in vx.children(value))


def _clipped_range(value: Value) -> tuple[int, int]:
    if (
        isinstance(value, vx.Binary)
        and isinstance(value.right, Constant)
        and value.operator in (Operator.MIN, Operator.MAX)
    ):
        pick, (low, high) = min if value.operator is Operator.MIN else max, _clipped_range(value.left)
        return pick(low, value.right.value), pick(high, value.right.value)
    return value.dtype.lowest, value.dtype.highest
