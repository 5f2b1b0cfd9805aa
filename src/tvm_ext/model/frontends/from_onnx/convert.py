"""From an ONNX graph with static inputs to a canonical Relax module."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

from tvm_ext.bridge import nodes
from tvm_ext.errors import CompileError, Error, InputError
from tvm_ext.model.frontends.canonical import canonical_graph
from tvm_ext.model.frontends.cutting import advise_cut
from tvm_ext.model.frontends.foreign import summary_of
from tvm_ext.model.frontends.from_onnx import loading, pieces
from tvm_ext.model.frontends.from_onnx.authoring import SOURCE_OPERATOR
from tvm_ext.model.frontends.from_onnx.dispatch import NIBBLES, convert_node, read_array
from tvm_ext.model.frontends.from_onnx.node import NoConverterError, NodeValue, OnnxNode, UnsupportedError
from tvm_ext.model.frontends.from_onnx.pieces import Pending
from tvm_ext.model.frontends.from_onnx.reference import SourceRunner
from tvm_ext.model.frontends.imported import ImportedModel, Origin
from tvm_ext.model.frontends.sizes import MAX_ELEMENTS
from tvm_ext.runtime.models.host import DTYPES

_READING_NIBBLES = ("Cast", "DequantizeLinear", "Shape", "Size")
_MOVING_NIBBLES = (
    "Concat",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def convert(model: onnx.ModelProto) -> ImportedModel:
    """Convert a model that `loading.prepared` has made static."""
    conversion = _Conversion(model)
    outputs = conversion.add_all(model.graph)
    conversion.check_outputs(model.graph)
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
        self._declared = loading.declared_shapes(model.graph)
        self._values: dict[str, NodeValue] = {}
        self._nibbles: set[str] = set()
        self._depth = 0
        self._outputs = {output.name for output in model.graph.output}
        for value in model.graph.input:
            tensor = value.type.tensor_type
            shape = tuple(size.dim_value for size in tensor.shape.dim)
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
            self._values[value.name] = self.graph.parameter(value.name, shape, dtype)

    def add_all(self, source: onnx.GraphProto) -> list[NodeValue]:
        """Add the main graph. It goes on past a refused node, to find the cut that avoids them all."""
        self._add_weights(source)
        wiring, lost = loading.wiring(source), set[str]()
        refused: dict[int, str] = {}
        for place, proto in enumerate(source.node):
            try:
                if lost.isdisjoint(wiring[place].reads):
                    self._add_node(proto)
                    continue
            except Error:
                raise
            except Exception as error:  # A malformed node can trip NumPy, TVM or onnxruntime anywhere.
                refused[place] = summary_of(error)
            lost.update(proto.output)
        # What is pending is of no use as an output, nor as the place of a cut.
        ends = self._outputs.union(*(it.reads for it in wiring if not lost.isdisjoint(it.writes)))
        stuck = {
            step for it in ends if isinstance(value := self._values.get(it), Pending) for step in value.steps
        }
        for place in (place for place, it in enumerate(wiring) if not stuck.isdisjoint(it.writes)):
            refused[place] = (
                "the shape of its result depends on the data, or it is no tensor of plain numbers"
            )
        outputs = [output.name for output in source.output]
        if refused:
            proto, reason = source.node[min(refused)], refused[min(refused)]
            advice = advise_cut(wiring, refused, (it.name for it in source.input), outputs)
            raise CompileError(
                f"cannot import the {proto.op_type!r} node {_label(proto)!r}: {reason}. "
                + (advice or "Export the model without it, or with that step in other operators.")
            )
        return self._read(outputs)

    def _add_weights(self, source: onnx.GraphProto) -> None:
        for tensor in source.initializer:
            self._values[tensor.name] = read_array(tensor)
            if tensor.data_type in NIBBLES:
                self._nibbles.add(tensor.name)

    def check_outputs(self, source: onnx.GraphProto) -> None:
        for output in source.output:
            value = self._values[output.name]
            dtype = value.dtype.name if isinstance(value, np.ndarray) else nodes.dtype_of(value)
            if output.name in self._nibbles or dtype not in DTYPES:
                raise CompileError(
                    f"the output {output.name!r} has a type that NumPy lacks, such as int4 or float8. "
                    "Export the model with a Cast to int8 or float32 at its end."
                )

    def types(self) -> dict[str, tuple[int, str]]:
        """The rank and element type of every tensor."""
        return {
            name: (x.ndim, x.dtype.name)
            if isinstance(x, np.ndarray)
            else (len(nodes.shape_of(x)), nodes.dtype_of(x))
            for name, x in self._values.items()
            if not isinstance(x, Pending)
        }

    def _read(self, names: Iterable[str]) -> list[NodeValue]:
        try:
            return [self._values[name] if name else None for name in names]
        except KeyError as error:
            raise InputError(
                f"the model reads the tensor {error}, which nothing makes. Export it again."
            ) from None

    def _add_node(self, proto: onnx.NodeProto) -> None:
        self.graph.scope = next(filter(None, proto.output))
        stated = (entry.value for entry in proto.metadata_props if entry.key == SOURCE_OPERATOR)
        operator = next(stated, proto.op_type)
        self._follow_nibbles(proto)
        results = self._results(OnnxNode(self.graph, proto, self._opsets, self._read(proto.input)))
        for name, result in zip(filter(None, proto.output), results, strict=False):
            if not isinstance(result, np.ndarray | Pending):
                result = self.graph.emit(result)
                if not nodes.is_static(result) or math.prod(nodes.shape_of(result)) >= MAX_ELEMENTS:
                    raise UnsupportedError(f"its result needs a fixed size below {MAX_ELEMENTS:,} elements")
                # onnxruntime cannot show the tensors inside a branch.
                if not self._depth:
                    self.graph.name(self.graph.realized(result) if name in self._outputs else result, name)
                    self.origins[name] = Origin(_label(proto), nodes.shape_of(result), operator=operator)
            self._values[name] = nodes.value_of(result) if nodes.is_constant(result) else result

    def _follow_nibbles(self, proto: onnx.NodeProto) -> None:
        if proto.op_type == "Constant" and proto.attribute[0].t.data_type in NIBBLES:
            self._nibbles.update(proto.output)
        elif self._nibbles.intersection(proto.input) and proto.op_type not in _READING_NIBBLES:
            if proto.op_type not in _MOVING_NIBBLES:
                raise UnsupportedError("it computes in 4 bits, and only stored weights may have so few")
            self._nibbles.update(proto.output)

    def _results(self, node: OnnxNode) -> list[NodeValue]:
        if node.proto.op_type == "If" and node.is_constant(0):
            return self._add_branch(node.attribute("then_branch" if node.array(0).item() else "else_branch"))
        pieces.check_repeatable(node.proto)
        names = pieces.names_read(node.proto)
        read = dict(zip(names, self._read(names), strict=True))
        has_graph = any(attribute.HasField("g") for attribute in node.proto.attribute)
        if not has_graph and not any(isinstance(value, Pending) for value in read.values()):
            with suppress(NoConverterError):
                return convert_node(node)
        if self._nibbles.intersection(names):
            raise UnsupportedError("it reads 4-bit weights with scales that are not constant float32")
        return pieces.keep(node, read, self._declared)

    def _add_branch(self, branch: onnx.GraphProto) -> list[NodeValue]:
        self._add_weights(branch)
        self._depth += 1
        try:
            for proto in branch.node:
                self._add_node(proto)
        finally:
            self._depth -= 1
        return self._read(output.name for output in branch.output)


def _label(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")
