"""Operators that work along one axis, which is their setting. A reduced axis stays, with size 1."""

import numpy as np

from tvm_ext.ndarrays import Array, Shape
from tvm_ext.runtime.models.host.operator import HostOperation, HostOperator


def _total(data: Array, axis: int) -> Array:
    if data.dtype == np.float32 and axis == data.ndim - 1 and data.shape[axis] <= 4096:
        # BLAS is several times quicker over short rows. Long ones need NumPy's pairwise order.
        return np.asarray(data @ np.ones((data.shape[axis], 1), np.float32))
    return np.asarray(data.sum(axis, data.dtype if data.dtype.kind != "f" else None, keepdims=True))


def _softmax(operation: HostOperation, data: Array) -> Array:
    powers: Array = data - data.max(operation.axis, keepdims=True)
    np.exp(powers, out=powers)
    powers /= _total(powers, operation.axis)
    return powers


def _layer_norm(operation: HostOperation, data: Array, epsilon: Array) -> Array:
    """Without the scale and the shift."""
    axis, count = operation.axis, data.shape[operation.axis]
    centred: Array = data - _total(data, axis) / count
    centred *= 1 / np.sqrt(_total(np.square(centred), axis) / count + epsilon)
    return centred


def _argmax(operation: HostOperation, data: Array) -> Array:
    axis, count = operation.axis, data.shape[operation.axis]
    if data.itemsize > 1 or count > 255 or axis == data.ndim - 1:
        return np.asarray(data.argmax(axis)).reshape(operation.shape)
    # NumPy would transpose the data and search each short row alone. The first maximum has the highest mark.
    marks = np.arange(count, 0, -1, dtype=np.uint8).reshape(-1, *[1] * (data.ndim - 1 - axis))
    is_maximum = data == data.max(axis, keepdims=True)
    return np.asarray(np.uint8(count) - (is_maximum * marks).max(axis, keepdims=True))


def _reduces(operation: HostOperation, data: Shape) -> bool:
    axis = operation.axis
    return 0 <= axis < len(data) and operation.shape == (*data[:axis], 1, *data[axis + 1 :])


def _chooses(operation: HostOperation, data: Shape) -> bool:
    return _reduces(operation, data) and data[operation.axis] > 0


def _keeps(operation: HostOperation, data: Shape, scalar: Shape = ()) -> bool:
    return operation.axis >= 0 and data[operation.axis] > 0 and operation.shape == data and not scalar


OPERATORS = {
    "sum": HostOperator("T>T", lambda it, data: _total(data, it.axis), _reduces),
    "max": HostOperator("T>T", lambda it, data: data.max(it.axis, keepdims=True), _chooses),
    "argmax": HostOperator("T>i", _argmax, _chooses),
    "cumsum": HostOperator("T>T", lambda it, data: data.cumsum(it.axis, data.dtype), _keeps),
    "softmax": HostOperator("F>F", _softmax, _keeps),
    "layer_norm": HostOperator("FF>F", _layer_norm, _keeps),
}
