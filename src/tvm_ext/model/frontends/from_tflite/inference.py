"""The shapes of an ONNX graph's tensors, and the values of its small constants, as the graph is written."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from tvm_ext.model.frontends.from_onnx.sessions import describe, evaluate
from tvm_ext.ndarrays import Array

_LARGEST_SETTING = 1024
_WITHOUT_SETTINGS = {"Conv", "Gemm", "DequantizeLinear", "QuantizeLinear", "Clip"}
"""Their shapes follow from shapes alone, so a network's many biases need not be evaluated."""


class Inference:
    """What cannot be inferred stays unknown; converting the graph then says what is wrong with it."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._types: dict[str, onnx.TypeProto] = {}
        self._values: dict[str, Callable[[], Array | None]] = {}

    def add_input(self, name: str, dtype: object, shape: Sequence[int]) -> None:
        self._types[name] = describe(name, dtype, shape).type

    def add_constant(self, name: str, value: Array) -> None:
        self.add_input(name, value.dtype, value.shape)
        if value.size <= _LARGEST_SETTING:
            self._values[name] = lambda: value

    def add_node(self, node: onnx.NodeProto) -> None:
        inputs, name = list(filter(None, node.input)), node.output[0]
        schema = defs.get_schema(node.op_type, self._opsets[""])
        imports = [helper.make_opsetid(*entry) for entry in self._opsets.items()]
        settings = {it: self.value(it) for it in inputs if node.op_type not in _WITHOUT_SETTINGS}
        known = {it: numpy_helper.from_array(value) for it, value in settings.items() if value is not None}
        with contextlib.suppress(Exception):  # onnx's exceptions share no narrower base.
            types = {it: self._types[it] for it in inputs}
            self._types |= shape_inference.infer_node_outputs(schema, node, types, known, None, imports)
        shape = self.shape(name)
        if self._values.keys() >= set(inputs) and shape is not None and math.prod(shape) <= _LARGEST_SETTING:
            self._values[name] = cache(partial(self._evaluate, node))

    def value(self, name: str) -> Array | None:
        return self._values[name]() if name in self._values else None

    def _evaluate(self, node: onnx.NodeProto) -> Array | None:
        with contextlib.suppress(Exception):  # Nor do onnxruntime's.
            return evaluate(node, self._opsets, [self.value(it) for it in node.input])[0]
        return None

    def shape(self, name: str) -> tuple[int, ...] | None:
        tensor = self._types.get(name, onnx.TypeProto()).tensor_type
        if not tensor.HasField("shape") or not all(size.HasField("dim_value") for size in tensor.shape.dim):
            return None
        return tuple(size.dim_value for size in tensor.shape.dim)
