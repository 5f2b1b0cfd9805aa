"""The flatbuffer of a TFLite file, as plain records."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tflite

from tvm_ext.errors import CompileError
from tvm_ext.runtime.copying import Array


def _names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS = _names_of(tflite.BuiltinOperator), _names_of(tflite.BuiltinOptions)
_TYPES = _names_of(tflite.TensorType)
_PLAIN_TYPES = ("BOOL", "FLOAT16", "FLOAT32", "INT8", "INT16", "INT32", "INT64", "UINT8")


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    open_axes: tuple[int, ...]
    dtype: str
    data: Array | None
    scale: Array
    """Empty unless the tensor is quantised."""
    zero_point: Array
    axis: int


class Operator(NamedTuple):
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Any


class Network(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


def read(content: bytes) -> Network:
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    tensors: list[Tensor] = []
    taken: set[str] = set()
    for index, tensor in enumerate(_items(graph, "Tensors", content)):
        # The converter joins the names of all the operators that it fused.
        name = (tensor.Name() or b"tensor").decode(errors="replace").split(";")[0]
        while not name or name in taken:
            name = f"{name}_{index}"
        taken.add(name)
        tensors.append(_tensor(name, tensor, _data(model.Buffers(tensor.Buffer()), content)))
    operators = [
        Operator(
            _kind(model.OperatorCodes(operator.OpcodeIndex())),
            [tensors[index] if index >= 0 else None for index in _vector(operator.InputsAsNumpy())],
            [tensors[index] for index in _vector(operator.OutputsAsNumpy())],
            _options(operator),
        )
        for operator in _items(graph, "Operators", content)
    ]
    inputs, outputs = ([tensors[i] for i in ends] for ends in (graph.InputsAsNumpy(), graph.OutputsAsNumpy()))
    return Network(inputs, outputs, operators)


def _items(table: Any, field: str, content: bytes) -> Iterator[Any]:
    count = getattr(table, f"{field}Length")()
    if count * 4 > len(content):
        raise ValueError(f"{count} {field} cannot fit the file")
    return map(getattr(table, field), range(count))


def _vector(values: Any) -> Array:
    """A vector field, for which the generated reader gives 0 when it is absent."""
    return values if isinstance(values, np.ndarray) else np.zeros(0, np.int32)


def _data(buffer: Any, content: bytes) -> bytes:
    if buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
        if buffer.Offset() + buffer.Size() > len(content):
            raise ValueError("a buffer lies past the end of the file")
        return content[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return _vector(buffer.DataAsNumpy()).tobytes()


def _tensor(name: str, tensor: Any, data: bytes) -> Tensor:
    kind = _TYPES.get(tensor.Type(), "unknown")
    if kind not in _PLAIN_TYPES or tensor.Sparsity() or tensor.IsVariable():
        raise CompileError(
            f"the tensor {name!r} is sparse, keeps state or has the unsupported type {kind}. "
            "Convert the model to dense, stateless int8."
        )
    dtype, shape = kind.lower(), tuple(_vector(tensor.ShapeAsNumpy()).tolist())
    open_axes = tuple(np.flatnonzero(_vector(tensor.ShapeSignatureAsNumpy()) < 0).tolist())
    array = np.frombuffer(data, dtype).reshape(shape) if data else None
    parameters = tensor.Quantization() if "int" in dtype else None
    scale = _vector(parameters and parameters.ScaleAsNumpy())
    zero_point = np.resize(_vector(parameters and parameters.ZeroPointAsNumpy()), scale.size)
    # A bias may carry the axis of its weights.
    axis = min(parameters.QuantizedDimension(), len(shape) - 1) if parameters and scale.size > 1 else 0
    return Tensor(name, shape, open_axes, dtype, array, scale, zero_point, axis)


def _kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"custom {code.CustomCode().decode(errors='replace')}"
    return _OPERATORS.get(number, f"number {number}")


def _options(operator: Any) -> Any:
    table, kind = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return None
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    return options
