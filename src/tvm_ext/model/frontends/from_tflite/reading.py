"""The flatbuffer of a TFLite file, as plain records."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tflite

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.cutting import Wiring, needed_nodes
from tvm_ext.ndarrays import Array


def _names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS, _OPTIONS = _names_of(tflite.BuiltinOperator), _names_of(tflite.BuiltinOptions)
_TYPES = _names_of(tflite.TensorType)
_PLAIN_TYPES = ("BOOL", "FLOAT16", "FLOAT32", "INT8", "INT16", "INT32", "INT64", "UINT8")
_DEFAULT_SIGNATURE = "serving_default"


class LiteTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    declared_shape: tuple[int | None, ...]
    """With None for each size that is left open."""
    dtype: str
    data: Array | None
    scale: Array
    """Empty unless the tensor is quantised."""
    zero_point: Array
    axis: int
    is_state: bool

    def check(self) -> None:
        if self.dtype not in map(str.lower, _PLAIN_TYPES):
            raise CompileError(
                f"the tensor {self.name!r} is sparse or has the unsupported type {self.dtype}. "
                "Convert the model to dense int8."
            )


class LiteOperator(NamedTuple):
    kind: str
    inputs: list[LiteTensor | None]
    outputs: list[LiteTensor]
    options: Any
    """A table of the schema, or a custom operator's bytes."""


class LiteGraph(NamedTuple):
    inputs: list[LiteTensor]
    outputs: list[tuple[str, LiteTensor]]
    """A tensor may be several outputs, under different names."""
    operators: list[LiteOperator]


def read(content: bytes, cut: Sequence[str] = ()) -> LiteGraph:
    """The subgraph of the default signature, with that signature's names for its inputs and outputs.

    If `cut` names tensors, they are the outputs, and only what they need is read.
    """
    model = tflite.Model.GetRootAs(content)
    signature = _default_signature(model, content)
    graph = model.Subgraphs(signature.SubgraphIndex() if signature else 0)
    inputs, outputs = (_ends(graph, signature, side, content) for side in ("Inputs", "Outputs"))
    public = {index: name for index, name in reversed([*inputs, *outputs]) if name}
    names: list[str] = []
    taken = {name for _, name in (*inputs, *outputs)}
    for index, tensor in enumerate(_items(graph, "Tensors", content)):
        # The converter joins the names of all the operators that it fused.
        name = (_text(tensor.Name()) or "tensor").split(";")[0]
        while not name or name in taken:
            name = f"{name}_{index}"
        taken.add(name)
        names.append(public.get(index, name))

    @cache
    def tensor_at(index: int) -> LiteTensor:
        name, tensor = names[index], graph.Tensors(index)
        return _tensor(name, tensor, _data(model.Buffers(tensor.Buffer()), content))

    tables = list(_items(graph, "Operators", content))
    ends = [(_vector(it.InputsAsNumpy()).tolist(), _vector(it.OutputsAsNumpy()).tolist()) for it in tables]
    kept: Sequence[int] = range(len(tables))
    if cut:
        kept = needed_nodes(
            [Wiring(*([names[it] for it in side if it >= 0] for side in pair)) for pair in ends], cut
        )
        inputs = [end for end in inputs if any(end[0] in ends[place][0] for place in kept)]
        outputs = [(names.index(name), name) for name in cut]
    operators = [
        LiteOperator(
            _kind(model.OperatorCodes(tables[place].OpcodeIndex())),
            [tensor_at(index) if index >= 0 else None for index in ends[place][0]],
            list(map(tensor_at, ends[place][1])),
            _options(tables[place]),
        )
        for place in kept
    ]
    named = [(name or names[index], tensor_at(index)) for index, name in outputs]
    return LiteGraph([tensor_at(index) for index, _ in inputs], named, operators)


def _default_signature(model: Any, content: bytes) -> Any:
    signatures = {_text(it.SignatureKey()): it for it in _items(model, "SignatureDefs", content)}
    if len(signatures) > 1 and _DEFAULT_SIGNATURE not in signatures:
        raise CompileError(
            f"the model has the signatures {sorted(signatures)}, and none is {_DEFAULT_SIGNATURE!r}. "
            "Convert it with only the one that you want, as in signature_keys=[...]."
        )
    return signatures.get(_DEFAULT_SIGNATURE) or next(iter(signatures.values()), None)


def _ends(graph: Any, signature: Any, side: str, content: bytes) -> list[tuple[int, str]]:
    """The inputs or outputs in the subgraph's order, each with any name that the signature gives it."""
    names: dict[int, list[str]] = {}
    for entry in _items(signature, side, content) if signature else ():
        name = _text(entry.Name())
        # Inputs and outputs are named apart in a signature, but not in ONNX.
        is_input = side == "Outputs" and any(
            _text(it.Name()) == name for it in _items(signature, "Inputs", content)
        )
        names.setdefault(entry.TensorIndex(), []).append(f"{name}_output" if is_input else name)
    indices = _vector(getattr(graph, f"{side}AsNumpy")()).tolist()
    ends = [(index, names[index].pop(0) if names.get(index) else "") for index in indices]
    return ends + [(index, name) for index, rest in names.items() for name in rest]


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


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


def _tensor(name: str, tensor: Any, data: bytes) -> LiteTensor:
    kind = _TYPES.get(tensor.Type(), "unknown")
    if kind not in _PLAIN_TYPES or tensor.Sparsity():
        nothing = np.zeros(0)
        return LiteTensor(
            name, (), (), "sparse" if tensor.Sparsity() else kind, None, nothing, nothing, 0, False
        )
    dtype, shape = kind.lower(), tuple(_vector(tensor.ShapeAsNumpy()).tolist())
    open_axes = np.flatnonzero(_vector(tensor.ShapeSignatureAsNumpy()) < 0)
    declared = tuple(None if axis in open_axes else size for axis, size in enumerate(shape))
    array = np.frombuffer(data, dtype).reshape(shape) if data else None
    parameters = tensor.Quantization() if "int" in dtype else None
    scale = _vector(parameters and parameters.ScaleAsNumpy())
    zero_point = np.resize(_vector(parameters and parameters.ZeroPointAsNumpy()), scale.size)
    # A bias may carry the axis of its weights.
    axis = min(parameters.QuantizedDimension(), len(shape) - 1) if parameters and scale.size > 1 else 0
    return LiteTensor(name, shape, declared, dtype, array, scale, zero_point, axis, bool(tensor.IsVariable()))


def _kind(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"custom {code.CustomCode().decode(errors='replace')}"
    return _OPERATORS.get(number, f"number {number}")


def _options(operator: Any) -> Any:
    table, kind = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return _vector(operator.CustomOptionsAsNumpy()).tobytes()
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    return options
