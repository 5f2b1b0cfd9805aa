"""Layouts, applied and undone as arrays/layout.py does."""

from dataclasses import replace

import numpy as np

from tvm_ext.ndarrays import Shape
from tvm_ext.runtime.arrays import layout
from tvm_ext.runtime.models.kernels.formulas import Formula, Value, bitwise, cast, each, with_leaves
from tvm_ext.runtime.models.kernels.loops import StepWriter
from tvm_ext.runtime.models.kernels.movement import fill_borders
from tvm_ext.runtime.models.kernels.products import multiply
from tvm_ext.runtime.models.kernels.views import View, size_of


def pack(writer: StepWriter, target: View, value: Value, steps: layout.Layout) -> None:
    """Write a value to `target`, which has the layout's last form."""
    forms = layout.forms(steps, value.shape, value.dtype)
    for step, (shape, _), (after, _) in zip(steps, forms, forms[1:], strict=False):
        # `value` may lag behind `shape`: a reshape waits, since the next copy can often do it too.
        if isinstance(step, layout.Pad) and not step.is_empty:
            padded, fill = View.fresh(after, value.dtype), View.of(step.value, value.dtype)
            _store_reshaped(writer, fill_borders(writer, padded, step.before, shape, fill), value)
            value = padded
        elif not isinstance(step, layout.Reshape | layout.Pad):
            value = _apply(writer, step, writer.reshaped(value, shape))
    _store_reshaped(writer, target, value)


def _store_reshaped(writer: StepWriter, target: View, value: Value) -> None:
    if like := target.reshaped(value.shape):
        writer.store(like, value)
    else:
        writer.store(target, writer.reshaped(value, target.shape))


def _apply(writer: StepWriter, step: layout.LayoutStep, value: Value) -> Value:
    match step:
        case layout.Transpose():
            return with_leaves(value, lambda it: it.transposed(step.axes))
        case layout.Rebias():
            return _flipped(value, "int8")
        case layout.Gather():
            flat, size = writer.contiguous(value), size_of(value.dtype)
            strides = tuple(
                size * it * (count > 1) for it, count in zip(step.strides, step.shape, strict=True)
            )
            return View(flat.storage, step.shape, flat.dtype, strides, flat.start + size * step.offset)
        case layout.Spread():
            spread = View.fresh((*value.shape, step.count), "int8")
            writer.for_each(0, "spread", spread, [writer.contiguous(value)], (value.size, step.count))
            return spread
    assert isinstance(step, layout.BytePlanes)
    return _planes(writer.stored(value))


def unpack(writer: StepWriter, packed: View, steps: layout.Layout, shape: Shape, dtype: str) -> Value:
    """The host's view of a tensor of this shape and type."""
    value: Value = packed
    for step, (form, kind) in reversed(list(zip(steps, layout.forms(steps, shape, dtype), strict=False))):
        value = _undo(writer, step, value, form, kind.name)
    return value


def _undo(writer: StepWriter, step: layout.LayoutStep, value: Value, shape: Shape, dtype: str) -> Value:
    match step:
        case layout.Reshape():
            return writer.reshaped(value, shape)
        case layout.Transpose():
            return with_leaves(value, lambda it: it.transposed(np.argsort(step.axes).tolist()))
        case layout.Rebias():
            return _flipped(value, "uint8")
        case layout.Pad():
            for axis, (first, count) in enumerate(zip(step.before, shape, strict=True)):
                value = _cut(value, axis, first, count)
            return value
        case layout.Spread():
            rows = writer.reshaped(value, (value.size // step.count, step.count))
            return writer.reshaped(multiply(writer, rows, View.of(step.places[:, None]), dtype), shape)
    assert isinstance(step, layout.BytePlanes)
    if size_of(dtype) == 4:
        planes = writer.stored(value)
        return each("join_planes", dtype, *(planes.cut(0, it, 1).split(shape) for it in range(4)))
    writer.store(_planes(joined := View.fresh(shape, dtype)), value)
    return joined


def _cut(value: Value, axis: int, first: int, count: int) -> Value:
    return with_leaves(value, lambda it: it.cut(axis, first, count))


def _flipped(value: Value, dtype: str) -> Formula:
    return replace(bitwise("bitwise_xor", cast(value, "uint8"), View.of(128, "uint8")), dtype=dtype)


def _planes(view: View) -> View:
    return View(view.storage, (size_of(view.dtype), *view.shape), "int8", (1, *view.strides), view.start)
