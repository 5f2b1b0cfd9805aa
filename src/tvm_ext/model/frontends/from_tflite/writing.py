"""The ONNX graph that a TFLite network turns into."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tflite

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.from_onnx.authoring import Author
from tvm_ext.model.frontends.from_tflite.reading import Network, Operator, Tensor
from tvm_ext.model.frontends.sizes import resolve_sizes
from tvm_ext.runtime.copying import Array

_ACTIVATION = tflite.ActivationFunctionType
_CLIPS = {_ACTIVATION.RELU6: (0, 6), _ACTIVATION.RELU_N1_TO_1: (-1, 1)}


class Writer(Author):
    def __init__(self, network: Network, sizes: Mapping[str, int]) -> None:
        super().__init__(opset=21)
        self._network = network
        self._real: dict[str, str] = {}
        shapes = resolve_sizes(
            {
                t.name: [None if a in t.open_axes else s for a, s in enumerate(t.shape)]
                for t in network.inputs
            },
            sizes,
        )
        self._is_resized = any(shapes[tensor.name] != tensor.shape for tensor in network.inputs)
        for tensor in network.inputs:
            self.input(tensor.name, tensor.dtype, shapes[tensor.name])
        for tensor in network.outputs:
            if tensor.data is not None:
                self.constant(tensor.data, name=tensor.name)
            self.output(tensor.name, tensor.dtype)

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        """The file's own shapes hold only for the input sizes that it was saved with."""
        return self.inferred_shape(tensor.name) if self._is_resized and tensor.data is None else tensor.shape

    def real(self, tensor: Tensor) -> str:
        """The tensor's values, dequantised if it is quantised."""
        if tensor.name not in self._real:
            name = tensor.name if tensor.data is None else self.constant(tensor.data)
            if tensor.scale.size and tensor.data is not None and tensor.dtype == "int64":
                name = self.constant(tensor.data * tensor.scale, np.float32)
            elif tensor.scale.size:
                name = self.node("DequantizeLinear", name, *self._parameters(tensor), axis=tensor.axis)
            self._real[tensor.name] = name
        return self._real[tensor.name]

    def assign(self, tensor: Tensor, real: str) -> None:
        if tensor.scale.size and tensor.dtype in ("int8", "uint8", "int16"):
            self.node("QuantizeLinear", real, *self._parameters(tensor), axis=tensor.axis, name=tensor.name)
        else:
            self.node("Identity", real, name=tensor.name)
            self._real[tensor.name] = tensor.name

    def _parameters(self, tensor: Tensor) -> tuple[str, str]:
        return self.constant(tensor.scale.squeeze()), self.constant(tensor.zero_point.squeeze(), tensor.dtype)


class Step:
    """One operator, as its translator sees it."""

    def __init__(self, writer: Writer, operator: Operator) -> None:
        self._writer, self.operator = writer, operator
        self.node, self.constant = writer.node, writer.constant
        writer.scope = operator.outputs[0].name

    def __getitem__(self, index: int) -> str:
        return self._writer.real(self.tensor(index))

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> Tensor:
        if (tensor := self.operator.inputs[index]) is None:
            raise ValueError(f"input {index} is missing")
        return tensor

    def shape(self, index: int = 0) -> tuple[int, ...]:
        return self._writer.shape(self.tensor(index))

    def array(self, index: int) -> Array:
        if (data := self.tensor(index).data) is None:
            raise self.refusal(f"its input {index} is not a constant")
        return data

    def integers(self, index: int) -> str:
        """An input as the int64 vector that ONNX wants for shapes and axes."""
        return self.node("Reshape", self.cast(self[index], "int64"), self.constant([-1]))

    def cast(self, value: str, dtype: str) -> str:
        return self._writer.cast(value, dtype)

    def option(self, name: str, default: Any = 0) -> Any:
        getter = getattr(self.operator.options, name, None)
        return getter() if getter else default

    def bias(self, index: int, data: int, weights: int) -> list[str]:
        """The bias, if any. TFLite's kernels add it to the accumulator whatever scale it claims."""
        if not self.has(index):
            return []
        bias, scale = self.tensor(index), self.tensor(data).scale
        if scale.size and "int" in bias.dtype:
            scale = scale * self.tensor(weights).scale
            name = f"{bias.name}@{self._writer.scope}"
            bias = bias._replace(name=name, scale=scale, zero_point=np.zeros(scale.size), axis=0)
        return [self._writer.real(bias)]

    def activated(self, value: str) -> str:
        function = self.option("FusedActivationFunction")
        if function in _CLIPS:
            return self.clip(value, *_CLIPS[function])
        if function not in (_ACTIVATION.NONE, _ACTIVATION.RELU):
            raise self.refusal("its fused activation function is not a ReLU")
        return self.node("Relu", value) if function == _ACTIVATION.RELU else value

    def clip(self, value: str, low: float, high: float) -> str:
        return self.node("Clip", value, self.constant(low, np.float32), self.constant(high, np.float32))

    def finish(self, results: str | list[str]) -> None:
        values = [results] if isinstance(results, str) else results
        for tensor, value in zip(self.operator.outputs, values, strict=True):
            self._writer.assign(tensor, value)

    def refusal(self, reason: str) -> CompileError:
        return CompileError(
            f"cannot import the {self.operator.kind} operator {self._writer.scope!r}: {reason}. "
            "Convert the model with that step in other operators."
        )


Translator = Callable[[Step], str | list[str]]
