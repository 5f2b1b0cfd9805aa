"""The operators that rearrange or select elements. Most only change a view."""

import math
from collections.abc import Mapping

from tvm_ext.ndarrays import Shape
from tvm_ext.runtime.models.host import HostOperation
from tvm_ext.runtime.models.kernels.elementwise import Translate, arithmetic
from tvm_ext.runtime.models.kernels.formulas import Value, cast, with_leaves
from tvm_ext.runtime.models.kernels.loops import StepWriter
from tvm_ext.runtime.models.kernels.views import View, size_of


def fill_borders(writer: StepWriter, padded: View, before: Shape, shape: Shape, fill: View) -> View:
    """Fill all of `padded` but the box of this shape, and return that box."""
    for axis, (first, size) in enumerate(zip(before, shape, strict=True)):
        end = first + size
        for border in (padded.cut(axis, 0, first), padded.cut(axis, end, padded.shape[axis] - end)):
            writer.store(border, fill.broadcast(border.shape))
        padded = padded.cut(axis, first, size)
    return padded


def _pad(writer: StepWriter, operation: HostOperation, data: Value, fill: Value) -> Value:
    padded = View.fresh(operation.shape, operation.dtype)
    writer.store(fill_borders(writer, padded, operation.settings, data.shape, writer.stored(fill)), data)
    return padded


def _slice(writer: StepWriter, operation: HostOperation, data: Value) -> Value:
    view, rank = writer.stored(data), len(operation.shape)
    for axis, count in enumerate(operation.shape):
        view = view.cut(
            axis, operation.settings[axis] if count else 0, count, operation.settings[rank + axis]
        )
    return view


def _concat(writer: StepWriter, operation: HostOperation, *pieces: Value) -> Value:
    joined, first, axis = View.fresh(operation.shape, operation.dtype), 0, operation.axis
    for piece in pieces:
        writer.store(joined.cut(axis, first, piece.shape[axis]), piece)
        first += piece.shape[axis]
    return joined


def _take(writer: StepWriter, operation: HostOperation, data: Value, indices: Value) -> Value:
    axis, result = operation.axis, View.fresh(operation.shape, operation.dtype)
    outer, entries = data.shape[:axis], data.shape[axis]
    if indices.dtype == "uint64":  # A huge index must not pass for a negative one.
        indices = arithmetic("minimum", indices, View.of(entries, "uint64"))
    places = writer.contiguous(cast(indices, "int64")).broadcast((*outer, *indices.shape))
    entry_bytes = math.prod(data.shape[axis + 1 :]) * size_of(data.dtype)
    writer.for_each(axis, "take", result, [data, places], (indices.size, entries, entry_bytes))
    return result


TRANSLATIONS: Mapping[str, Translate] = {
    "reshape": lambda writer, it, data: writer.reshaped(data, it.shape),
    "permute_dims": lambda _, it, data: with_leaves(data, lambda leaf: leaf.transposed(it.settings)),
    "broadcast_to": lambda writer, it, data: writer.stored(data).broadcast(it.shape),
    "strided_slice": _slice,
    "concat": _concat,
    "pad": _pad,
    "take": _take,
}
