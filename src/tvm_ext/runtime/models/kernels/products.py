"""Matrix products, and convolutions as products with the windows of their data."""

import math
from collections.abc import Mapping

import numpy as np

from tvm_ext.runtime.models.host import HostOperation
from tvm_ext.runtime.models.kernels.elementwise import Translate
from tvm_ext.runtime.models.kernels.formulas import Value, cast, short_name
from tvm_ext.runtime.models.kernels.loops import StepWriter
from tvm_ext.runtime.models.kernels.views import View, size_of

_MOST_WINDOW_BYTES = 1 << 20  # Beyond this, a convolution takes one row of its result at a time.


def _type_of_sums(factors: str, result: str) -> str:
    """Integer sums wrap around, so their signs do not matter."""
    if np.dtype(result).kind == "f":
        return np.promote_types(result, "float32").name
    if np.dtype(factors).kind == "f":
        return "float64"
    return "uint64" if size_of(result) == 8 or result == "bool" else "uint32"


def multiply(writer: StepWriter, left: Value, right: Value, dtype: str) -> Value:
    work, batches = _type_of_sums(left.dtype, dtype), np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    factors = [writer.stored(cast(it, work)).broadcast((*batches, *it.shape[-2:])) for it in (left, right)]
    sums = View.fresh((*batches, rows, columns), work)
    writer.for_each(len(batches), f"matmul_{short_name(work)}", sums, factors, (rows, depth, columns))
    return cast(sums, dtype)


def _convolve(writer: StepWriter, operation: HostOperation, data: Value, weights: Value) -> Value:
    work = _type_of_sums(data.dtype, operation.dtype)
    (batch, outputs, height, width), (_, inputs, *taps) = operation.shape, weights.shape
    groups, depth = data.shape[1] // inputs, inputs * math.prod(taps)
    windows = writer.stored(cast(data, work))
    for axis in (2, 3):
        step, gap = operation.settings[axis - 2 :: 2]
        windows = windows.windows(axis, operation.shape[axis], step, taps[axis - 2], gap)
    windows = windows.split((batch, groups, inputs, height, width, *taps)).transposed((0, 1, 2, 5, 6, 3, 4))
    sums = View.fresh(operation.shape, work)
    target, loops = sums.split((batch, groups, outputs // groups, height, width)), 2
    filters = writer.contiguous(cast(weights, work)).split((groups, outputs // groups, depth))
    if depth * height * width * size_of(work) > _MOST_WINDOW_BYTES:
        windows, target, loops = windows.moved(5, 2), target.moved(3, 2), 3
        filters = filters.split((groups, 1, *filters.shape[1:]))
    filters = filters.broadcast((*target.shape[:loops], outputs // groups, depth))
    sizes = outputs // groups, depth, math.prod(target.shape[loops + 1 :])
    writer.for_each(loops, f"matmul_{short_name(work)}", target, [filters, windows], sizes)
    return cast(sums, operation.dtype)


TRANSLATIONS: Mapping[str, Translate] = {
    "matmul": lambda writer, it, left, right: multiply(writer, left, right, it.dtype),
    "conv2d": _convolve,
}
