"""From an ONNX graph with static inputs to a canonical Relax module."""

import math
from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_ext.errors import CompileError, Error, InputError
from tvm_ext.model.frontends import nodes
from tvm_ext.model.frontends.canonical import canonical_graph
from tvm_ext.model.frontends.foreign import summary_of
from tvm_ext.model.frontends.from_onnx import arithmetic, integer, quantized, resize, shapes, windows
from tvm_ext.model.frontends.from_onnx.borrowed import Borrower
from tvm_ext.model.frontends.from_onnx.node import Converter, Node, UnsupportedError, Value
from tvm_ext.model.frontends.from_onnx.reference import SourceRunner
from tvm_ext.model.frontends.from_onnx.sessions import evaluate
from tvm_ext.model.frontends.imported import ImportedModel, Origin
from tvm_ext.model.frontends.sizes import MAX_ELEMENTS
from tvm_ext.runtime.copying import Array

_CONVERTERS: dict[str, Converter] = {
    name: converter
    for family in (arithmetic, integer, quantized, resize, shapes, windows)
    for name, converter in family.CONVERTERS.items()
}
# Operators whose small constant operand can ask for any amount of memory.
_EXPANDING = {"ConstantOfShape": 0, "Expand": 1, "Tile": 1}


def convert(model: onnx.ModelProto) -> ImportedModel:
    """Convert a model that `loading.prepared` has made static."""
    conversion = _Conversion(model)
    outputs = conversion.add(model.graph)
    module = conversion.graph.finish([nodes.constant(x) if isinstance(x, np.ndarray) else x for x in outputs])
    axes = conversion.graph.source_axes
    origins = {name: origin._replace(axes=axes.get(name)) for name, origin in conversion.origins.items()}
    names = tuple(output.name for output in model.graph.output)
    return ImportedModel(module, names, origins, SourceRunner(model, conversion.types()))


class _Conversion:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = canonical_graph()
        self.origins: dict[str, Origin] = {}
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._borrow = Borrower()
        self._values: dict[str, Value] = {}
        self._depth = 0
        self._outputs = {output.name for output in model.graph.output}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            shape = tuple(size.dim_value for size in tensor.shape.dim)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
            self._values[value.name] = self.graph.parameter(value.name, shape, dtype)

    def add(self, source: onnx.GraphProto) -> list[Value]:
        """Add a graph's nodes and return its outputs."""
        for tensor in source.initializer:
            self._values[tensor.name] = _array(tensor)
        for proto in source.node:
            label = proto.name or next(iter(proto.output), "")
            try:
                self._add_node(proto, label)
            except Error:
                raise
            except Exception as error:  # A malformed node can trip NumPy, TVM or onnxruntime anywhere.
                raise CompileError(
                    f"cannot import the {proto.op_type!r} node {label!r}: {summary_of(error)}. "
                    "Export the model without it, or with that step in other operators."
                ) from error
        return self._read(output.name for output in source.output)

    def types(self) -> dict[str, tuple[int, str]]:
        """The rank and element type of every tensor."""
        return {
            name: (x.ndim, x.dtype.name)
            if isinstance(x, np.ndarray)
            else (len(nodes.shape_of(x)), nodes.dtype_of(x))
            for name, x in self._values.items()
        }

    def _read(self, names: Iterable[str]) -> list[Value]:
        try:
            return [self._values[name] if name else None for name in names]
        except KeyError as error:
            raise InputError(
                f"the model reads the tensor {error}, which nothing makes. Export it again."
            ) from None

    def _add_node(self, proto: onnx.NodeProto, label: str) -> None:
        self.graph.scope = proto.output[0]
        results = self._results(Node(self.graph, proto, self._opsets, self._read(proto.input)))
        for name, result in zip(filter(None, proto.output), results, strict=False):
            if not isinstance(result, np.ndarray):
                result = self.graph.emit(result)
                if not nodes.is_static(result) or math.prod(nodes.shape_of(result)) >= MAX_ELEMENTS:
                    raise UnsupportedError(f"its result needs a fixed size below {MAX_ELEMENTS:,} elements")
                # onnxruntime cannot show the tensors inside a branch.
                if not self._depth:
                    self.graph.name(self.graph.realized(result) if name in self._outputs else result, name)
                    self.origins[name] = Origin(label, nodes.shape_of(result))
            self._values[name] = nodes.value_of(result) if nodes.is_constant(result) else result

    def _results(self, node: Node) -> list[Value]:
        operator = ".".join(filter(None, (node.proto.domain, node.proto.op_type)))
        if operator == "If":
            self._depth += 1
            outputs = self.add(node.attribute("then_branch" if node.array(0).item() else "else_branch"))
            self._depth -= 1
            return outputs
        if any(attribute.HasField("g") for attribute in node.proto.attribute):
            raise UnsupportedError("loops are not supported")
        if (known := _known_now(node, operator)) is not None:
            return known
        if node.proto.domain and operator not in _CONVERTERS and node.proto.domain != "com.microsoft":
            raise UnsupportedError(f"operators of the domain {node.proto.domain!r} are not supported")
        result = _CONVERTERS[operator](node) if operator in _CONVERTERS else None
        if result is None:
            return self._borrow(node)
        return result if isinstance(result, list) else [result]


def _known_now(node: Node, operator: str) -> list[Value] | None:
    """The results of a node that needs no computing when the model runs."""
    if operator == "Identity":
        return list(node.inputs)
    if operator == "Constant" and node.proto.attribute[0].name == "value":
        return [_array(node.proto.attribute[0].t)]
    if operator == "Shape":
        return [np.array(node.shape()[node.attribute("start") : node.attribute("end")], np.int64)]
    if operator == "Size":
        return [np.array(math.prod(node.shape()), np.int64)]
    if not all(value is None or isinstance(value, np.ndarray) for value in node.inputs):
        return None
    if operator.startswith("Random"):
        raise UnsupportedError("its result is random")
    # Weights stay integers, unless they have a scale for each block.
    if node.proto.op_type == "DequantizeLinear" and not node.attribute("block_size"):
        return None
    if operator in _EXPANDING and math.prod(node.array(_EXPANDING[operator]).tolist()) >= MAX_ELEMENTS:
        raise UnsupportedError(f"its result has {MAX_ELEMENTS:,} elements or more")
    results = evaluate(node.proto, node.opsets, node.inputs)
    if not all(isinstance(result, np.ndarray) for result in results):
        raise UnsupportedError("its result is not a tensor")
    return list(results)


def _array(tensor: onnx.TensorProto) -> Array:
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"the weights {tensor.name!r} are damaged ({summary_of(error)}). Export the model again."
        ) from None
    narrow = {"int4": np.int8, "uint4": np.uint8}
    return array.astype(narrow.get(array.dtype.name, array.dtype), copy=False)
