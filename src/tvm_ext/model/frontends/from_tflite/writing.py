"""The ONNX graph that a TFLite network turns into."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import tflite

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.from_onnx.authoring import Author
from tvm_ext.model.frontends.from_tflite.inference import Inference
from tvm_ext.model.frontends.from_tflite.reading import LiteGraph, LiteOperator, LiteTensor
from tvm_ext.ndarrays import Array, Shape

_ACTIVATION = tflite.ActivationFunctionType
_CLIPS = {_ACTIVATION.RELU6: (0, 6), _ACTIVATION.RELU_N1_TO_1: (-1, 1)}
_OPSET = 21
# LiteRT runs these on the integers as they are, even if the result claims another scale.
_UNSCALED = {
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "MAXIMUM", "MINIMUM"),
    *("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE", "MIRROR_PAD", "PAD", "PADV2", "GATHER", "GATHER_ND"),
    *("SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "UNPACK"),
    *("BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH"),
}


class LiteWriter(Author):
    def __init__(self, network: LiteGraph, shapes: Mapping[str, Shape]) -> None:
        super().__init__(opset=_OPSET)
        self._inference = Inference({"": _OPSET})
        self._network = network
        self._real: dict[str, str] = {}
        for tensor in network.inputs:
            tensor.check()
            self.input(tensor.name, tensor.dtype, shapes[tensor.name])

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> str:
        self._inference.add_input(name, dtype, shape)
        return super().input(name, dtype, shape)

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> str:
        name = super().constant(value, dtype, name)
        self._inference.add_constant(name, np.asarray(value, dtype))
        return name

    def node(self, operator: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        name = super().node(operator, *inputs, name=name, **attributes)
        self._inference.add_node(self.model.graph.node[-1])
        return name

    def finish(self) -> onnx.ModelProto:
        for name, tensor in dict(self._network.outputs).items():
            tensor.check()
            if tensor.data is not None:
                self.constant(tensor.data, name=name)
            elif name != tensor.name:
                self.node("Identity", tensor.name, name=name)
        for name, tensor in self._network.outputs:
            self.output(name, tensor.dtype)
        return self.model

    def shape(self, tensor: LiteTensor) -> tuple[int, ...]:
        """The shapes that a file stores for computed tensors may be stale, and LiteRT ignores them too."""
        shape = self._inference.shape(tensor.name) if tensor.data is None else tensor.shape
        if shape is None:
            raise CompileError(
                f"the shape of {tensor.name!r} depends on the data, or its operands do not fit each other. "
                "Check any sizes that you gave, or convert the model with fixed ones."
            )
        return shape

    def value(self, tensor: LiteTensor) -> Array | None:
        """What the tensor holds, if it is stored or follows from shapes and constants."""
        return self._inference.value(tensor.name) if tensor.data is None else tensor.data

    def reinterpreted(self, tensor: LiteTensor, like: LiteTensor) -> str:
        """What the tensor's integers would stand for with another's scale and zero point."""
        # By arithmetic, so that each tensor has one scale: a model reports those of its inputs and outputs.
        offset = self.constant(((tensor.zero_point - like.zero_point) * like.scale).item(), np.float32)
        scaled = self.node(
            "Mul", self.real(tensor), self.constant((like.scale / tensor.scale).item(), np.float32)
        )
        return self.rounded(self.node("Add", scaled, offset), like)

    def rounded(self, real: str, like: LiteTensor) -> str:
        """The nearest values that a tensor can hold."""
        if not like.scale.size:
            return real
        integers = self.node("QuantizeLinear", real, *self._parameters(like))
        return self.node("DequantizeLinear", integers, *self._parameters(like))

    def real(self, tensor: LiteTensor) -> str:
        """The tensor's values, dequantised if it is quantised."""
        if tensor.is_state:
            raise CompileError(
                f"the tensor {tensor.name!r} keeps state between runs. "
                "Convert the model with that state as an input and an output."
            )
        if tensor.name not in self._real:
            name = tensor.name if tensor.data is None else self.constant(tensor.data)
            if tensor.scale.size and tensor.data is not None and tensor.dtype == "int64":
                name = self.constant(tensor.data * tensor.scale, np.float32)
            elif tensor.scale.size:
                name = self.node("DequantizeLinear", name, *self._parameters(tensor), axis=tensor.axis)
            self._real[tensor.name] = name
        return self._real[tensor.name]

    def assign(self, tensor: LiteTensor, real: str) -> None:
        if tensor.scale.size and tensor.dtype in ("int8", "uint8", "int16"):
            self.node("QuantizeLinear", real, *self._parameters(tensor), axis=tensor.axis, name=tensor.name)
        else:
            self.node("Identity", real, name=tensor.name)
            self._real[tensor.name] = tensor.name

    def _parameters(self, tensor: LiteTensor) -> tuple[str, str]:
        return self.constant(tensor.scale.squeeze()), self.constant(tensor.zero_point.squeeze(), tensor.dtype)


class Step:
    """One operator, as its translator sees it."""

    def __init__(self, writer: LiteWriter, operator: LiteOperator) -> None:
        self._writer, self.operator = writer, operator
        self.node, self.constant, self.cast = writer.node, writer.constant, writer.cast
        writer.scope, writer.source_operator = operator.outputs[0].name, operator.kind.removeprefix("custom ")
        for tensor in filter(None, (*operator.inputs, *operator.outputs)):
            tensor.check()

    def __getitem__(self, index: int) -> str:
        tensor, result = self.tensor(index), self.operator.outputs[0]
        grids = {(it.scale.tobytes(), it.zero_point.tobytes()) for it in (tensor, result)}
        if self.operator.kind in _UNSCALED and tensor.scale.size == result.scale.size == 1 < len(grids):
            return self._writer.reinterpreted(tensor, result)
        return self._writer.real(tensor)

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> LiteTensor:
        if (tensor := self.operator.inputs[index]) is None:
            raise ValueError(f"input {index} is missing")
        return tensor

    def shape(self, index: int = 0) -> tuple[int, ...]:
        return self._writer.shape(self.tensor(index))

    def array(self, index: int) -> Array:
        if (data := self._writer.value(self.tensor(index))) is None:
            raise self.refusal(f"its input {index} is not a constant")
        return data

    def integers(self, index: int) -> str:
        """An input as the int64 vector that ONNX wants for shapes and axes."""
        return self.node("Reshape", self.cast(self[index], "int64"), self.constant([-1]))

    def rounded(self, real: str, index: int) -> str:
        return self._writer.rounded(real, self.tensor(index))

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
            # Pieces keep their integers too, and `self[n]` gave them the first one's scale.
            grid = self.operator.outputs[0] if self.operator.kind in _UNSCALED else tensor
            self._writer.assign(grid._replace(name=tensor.name), value)

    def refusal(self, reason: str) -> CompileError:
        return CompileError(
            f"cannot import the {self.operator.kind} operator {self._writer.scope!r}: {reason}. "
            "Convert the model with that step in other operators."
        )


Translator = Callable[[Step], str | list[str]]
