"""Handing loops of kernels to the native module, once they are proved to stay inside their arrays."""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType

from tvm_ext.ndarrays import Array
from tvm_ext.runtime.models.kernels.loops import CStep
from tvm_ext.runtime.models.kernels.views import Space, Storage, View, size_of
from tvm_ext.runtime.models.native.bounds import Reach, reaches, swept

Routine = Callable[[list[Array]], bool]
"""From scratch memory and then the tensors. False if it could not finish."""

_LIMIT_BYTES = (1 << 31) - 1  # Offsets are 32-bit integers.


def _find_module() -> ModuleType | None:
    try:
        return importlib.import_module("tvm_ext.runtime._kernels")
    except ImportError:
        return None  # A board may have only the Python sources.


MODULE = _find_module()


def place_of(storage: Storage) -> int:
    """Among a routine's arrays."""
    return 0 if storage.space == Space.SCRATCH else 1 + storage.space - Space.TENSORS


def build_routine(steps: Sequence[CStep], array_count: int, first_written: int) -> Routine:
    """Raises ValueError unless the steps are safe. They may write scratch, and from `first_written` on."""
    assert MODULE is not None
    storages = (view.storage for step in steps for call in step.calls for view in call.operands)
    constants = {it: n for n, it in enumerate(dict.fromkeys(it for it in storages if it.data is not None))}
    first = len(constants)
    writable = {first, *range(first + first_written, first + array_count)}
    needs = [(0, 1, space in writable) for space in range(first + array_count)]

    def operand(view: View, reach: Reach, extents: Sequence[int], is_result: bool) -> object:
        storage, strides, size = view.storage, view.strides[: len(extents)], size_of(view.dtype)
        space = constants[storage] if storage in constants else first + place_of(storage)
        low, high = swept((view.start + reach[0], view.start + reach[1]), extents, strides)
        end = storage.offset + storage.size_bytes
        if min(low, storage.offset) < 0 or high > storage.size_bytes or end > _LIMIT_BYTES:
            raise ValueError("a kernel would leave its array")
        if is_result and space not in writable:
            raise ValueError("a kernel would write to an input")
        needs[space] = max(needs[space][0], end), max(needs[space][1], size), space in writable
        return space, storage.offset + view.start, strides

    described = []
    for step in steps:
        calls = []
        for kernel, views, settings in step.calls:
            pairs = enumerate(zip(views, reaches(kernel, settings), strict=True))
            calls.append((kernel, [operand(*it, step.numbers, n == 0) for n, it in pairs], settings))
        described.append(((len(step.numbers), *step.numbers), calls))
    try:
        routine: Routine = MODULE.Routine(described, needs, [it.data for it in constants]).run
    except TypeError:
        raise ValueError("a number does not fit in 32 bits") from None
    return routine
