"""Frozen dataclasses as JSON and back, guided by their type hints. Reading checks every value's type."""

import dataclasses
import math
import types
import typing
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from tvm_ext.ndarrays import Array

_ALIGNMENT_BYTES = 64


class Writer:
    """Arrays are gathered in `chunks`, and the JSON says where each lies in their concatenation."""

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self._size_bytes = 0

    def write(self, value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            fields = {
                field.name: self.write(getattr(value, field.name)) for field in dataclasses.fields(value)
            }
            return {"type": stored_name(type(value)), **fields}
        if isinstance(value, np.ndarray):
            return self._write_array(value)
        if isinstance(value, tuple | list):
            return [self.write(item) for item in value]
        if isinstance(value, np.generic):
            return value.item()
        return value.value if isinstance(value, Enum) else value

    def _write_array(self, array: Array) -> dict[str, Any]:
        place = {"dtype": array.dtype.name, "shape": list(array.shape), "offset": self._size_bytes}
        self.chunks += [array.tobytes(), bytes(-array.nbytes % _ALIGNMENT_BYTES)]
        self._size_bytes += array.nbytes + len(self.chunks[-1])
        return place


def stored_name(record: type) -> str:
    """The name of a dataclass in a file, which the format fixes."""
    return {"ProgramTensor": "Tensor"}.get(record.__name__, record.__name__)


def read(hint: Any, value: Any, data: bytes = b"") -> Any:
    """The object of type `hint` that `value` describes; a ValueError, TypeError or LookupError if none."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return read(_choose(arguments, value), value, data)
    if origin is tuple:
        items = _expect(list, value)
        hints = arguments[:1] * len(items) if arguments[-1] is ... else arguments
        return tuple(read(*pair, data) for pair in zip(hints, items, strict=True))
    if origin is np.ndarray or "NDArray" in str(origin):
        # A migration may have put an array of its own into the JSON.
        return value if isinstance(value, np.ndarray) else _read_array(_expect(dict, value), data)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = _expect(dict, value)
        return hint(**{name: read(kind, fields[name], data) for name, kind in _field_hints(hint).items()})
    if isinstance(hint, type) and issubclass(hint, Enum):
        return hint(value)
    return float(value) if hint is float and type(value) is int else _expect(hint, value)


def _choose(hints: tuple[Any, ...], value: Any) -> Any:
    """The member of a union that `value` belongs to. At most one is neither None nor a dataclass."""
    if value is None and type(None) in hints:
        return type(None)
    for hint in hints:
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            if _expect(dict, value)["type"] == stored_name(hint):
                return hint
        elif hint is not type(None):
            return hint
    raise ValueError(f"unknown kind of record {value['type']!r:.40}")


def _read_array(place: dict[str, Any], data: bytes) -> Array:
    dtype = np.dtype(_expect(str, place["dtype"]))
    if dtype.kind not in "biuf":
        raise ValueError(f"an array has the type {dtype}")
    shape, offset = read(tuple[int, ...], place["shape"]), _expect(int, place["offset"])
    # NumPy's own check lets through an offset that is negative, or so large that the end overflows.
    if min((offset, *shape)) < 0 or offset + math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError("an array lies outside the file's data")
    return np.ndarray(shape, dtype, data, offset)


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {value!r:.40}")
    return value


@cache
def _field_hints(record: type) -> dict[str, Any]:
    hints = typing.get_type_hints(record)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}
