"""NumPy keeps what C would round differently, and works on the same memory between native routines."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.runtime.models.host import HostOperation, compute
from tvm_ext.runtime.models.kernels.elementwise import Translate, arithmetic
from tvm_ext.runtime.models.kernels.formulas import Value
from tvm_ext.runtime.models.kernels.loops import KernelUse, StepWriter
from tvm_ext.runtime.models.kernels.views import View
from tvm_ext.runtime.models.native.routine import Routine, place_of


class MixedWriter(StepWriter):
    def __init__(self) -> None:
        super().__init__()
        self.in_numpy: list[Routine] = []
        """One for each NUMPY step."""

    def call_numpy(self, function: Callable[..., object], *views: View) -> None:
        """`function` gets the contiguous views as arrays."""

        def routine(arrays: list[Array]) -> bool:
            with np.errstate(all="ignore"):
                function(*(_array(it, arrays) for it in views))
            return True

        self.add("NUMPY").calls.append(KernelUse("", views, ()))
        self.in_numpy.append(routine)


def _array(view: View, arrays: list[Array]) -> Array:
    storage = view.storage
    memory = arrays[place_of(storage)] if storage.data is None else storage.data
    return np.ndarray(view.shape, view.dtype, memory, storage.offset + view.start)


def _exp(writer: MixedWriter, operation: HostOperation, data: Value) -> Value:
    writer.store(powers := View.fresh(operation.shape, operation.dtype), data)
    writer.call_numpy(lambda it: np.exp(it, out=it), powers)
    return powers


def _layer_norm(writer: MixedWriter, operation: HostOperation, data: Value, epsilon: Value) -> Value:
    """The steps of host/reductions.py. Only its two sums need NumPy."""
    axis, shape, dtype = operation.axis, operation.shape, operation.dtype
    adding = replace(operation, operator="sum", shape=(*shape[:axis], 1, *shape[axis + 1 :]))

    def mean(value: Value) -> View:
        terms, total = writer.contiguous(value), View.fresh(adding.shape, dtype)
        writer.call_numpy(lambda to, of: np.copyto(to, compute(adding, [of])), total, terms)
        return writer.stored(arithmetic("divide", total, View.of(shape[axis], dtype)))

    data = writer.contiguous(data)
    centred = writer.stored(arithmetic("subtract", data, mean(data)))
    spread = arithmetic("sqrt", arithmetic("add", mean(arithmetic("multiply", centred, centred)), epsilon))
    return arithmetic("multiply", centred, writer.stored(arithmetic("divide", View.of(1, dtype), spread)))


IN_PARTS: Mapping[str, Translate] = {"exp": _exp, "layer_norm": _layer_norm}
"""Transformers spend most on these. NumPy's own large temporaries would take fresh pages in each call."""
