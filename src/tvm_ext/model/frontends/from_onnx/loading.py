"""Reading an ONNX file, and bringing a model to static inputs and sorted, plain nodes."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import networkx
import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from onnx import external_data_helper, helper, inliner, version_converter

from tvm_ext.errors import InputError
from tvm_ext.model.frontends.cutting import Wiring, needed_nodes
from tvm_ext.model.frontends.foreign import summary_of
from tvm_ext.model.frontends.from_onnx.pieces import names_read
from tvm_ext.model.frontends.sizes import MAX_FILE_BYTES, Size, resolve_sizes
from tvm_ext.ndarrays import Shape

_OLDEST_OPSET = 7
_DECLARED = "#declared"
_COMMENTS = ("doc_string", "metadata_props", "producer_name", "producer_version")


def load(path: Path, content: bytes) -> onnx.ModelProto:
    """Parse a file, and read the weights that it keeps beside it."""
    try:
        model = onnx.load_model_from_string(content)
    except (DecodeError, RecursionError):
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import and _names_are_text(model)):
        raise InputError(
            f"{path} is not an ONNX, TFLite or torch.export model, or is truncated or damaged. "
            "Export or download it again."
        )
    try:
        _load_external_weights(model, path)
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(
            f"cannot read the weights that {path} keeps in another file: {summary_of(error)}. "
            "Copy that file, whole, into the model's folder."
        ) from None
    return model


def _names_are_text(message: Message) -> bool:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    for field in message.DESCRIPTOR.fields:
        if field.name in _COMMENTS or field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE):
            continue
        content = getattr(message, field.name)
        if isinstance(content, Message) and not message.HasField(field.name):
            continue
        for item in [content] if isinstance(content, str | bytes | Message) else content:
            if isinstance(item, bytes) or (isinstance(item, Message) and not _names_are_text(item)):
                return False
    return True


def _load_external_weights(model: onnx.ModelProto, path: Path) -> None:
    budget_bytes = MAX_FILE_BYTES
    for tensor in filter(external_data_helper.uses_external_data, model.graph.initializer):
        location = next((entry for entry in tensor.external_data if entry.key == "location"), None)
        file = (path.parent / (location.value if location else "")).resolve()
        # A download cache links both files into another folder, and onnx follows no links.
        if not location or not any(map(file.is_relative_to, (path.parent.resolve(), path.resolve().parent))):
            raise ValueError(f"{file} is outside the model's folder")
        budget_bytes -= external_data_helper.ExternalDataInfo(tensor).length or file.stat().st_size
        if budget_bytes < 0:
            raise InputError(
                f"the weights of {path} are over the limit of {MAX_FILE_BYTES:,} bytes for a model."
            )
        location.value = file.name
        external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    external_data_helper.load_external_data_for_model(model, str(path.parent))  # Any inside nodes.


def prepared(
    source: onnx.ModelProto, sizes: Mapping[str, int], outputs: Sequence[str] = ()
) -> onnx.ModelProto:
    """A copy whose inputs have static shapes and whose nodes are in order, cut at any `outputs`."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    graph = model.graph
    if not graph.output:
        raise InputError("the ONNX model has no outputs. Export it again.")
    if any(map(external_data_helper.uses_external_data, graph.initializer)):
        raise InputError("the ONNX model was loaded without its external weights. Give its path instead.")
    for entry in [*model.opset_import, *graph.node]:
        if entry.domain == "ai.onnx":
            entry.domain = ""
    _sort_nodes(graph)
    if outputs:
        _cut(graph, outputs)
    _fix_inputs(graph, sizes)
    _name_outputs_apart(graph)
    model.ir_version = min(max(model.ir_version, 4), 10)
    if model.functions:
        model = inliner.inline_local_functions(model)
    return _upgraded(model)


def _upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    version = next((opset.version for opset in model.opset_import if not opset.domain), None)
    if version is None:
        model.opset_import.append(helper.make_opsetid("", _OLDEST_OPSET))
    elif version < _OLDEST_OPSET:
        try:
            return version_converter.convert_version(model, _OLDEST_OPSET)
        except Exception as error:  # Its C++ core raises several unrelated types.
            raise InputError(
                f"cannot upgrade the model from opset {version} to {_OLDEST_OPSET}: {summary_of(error)}. "
                f"Export it with opset {_OLDEST_OPSET} or later."
            ) from None
    return model


def wiring(graph: onnx.GraphProto) -> list[Wiring]:
    return [Wiring(names_read(node), node.output) for node in graph.node]


def declared_shapes(graph: onnx.GraphProto) -> dict[str, Shape]:
    """The fixed shapes that the source of a prepared graph gave for its outputs."""
    return {
        value.name.removesuffix(_DECLARED): tuple(it.dim_value for it in value.type.tensor_type.shape.dim)
        for value in graph.value_info
        if value.name.endswith(_DECLARED)
    }


def _cut(graph: onnx.GraphProto, outputs: Sequence[str]) -> None:
    kept = [graph.node[place] for place in needed_nodes(wiring(graph), outputs)]
    read = {name for node in kept for name in names_read(node)}
    inputs, weights = ([it for it in field if it.name in read] for field in (graph.input, graph.initializer))
    typed = {value.name: value for value in (*graph.value_info, *graph.output)}
    results = [typed.get(name, onnx.ValueInfoProto(name=name)) for name in outputs]
    graph.CopyFrom(helper.make_graph(kept, graph.name, inputs, results, weights))


def _fix_inputs(graph: onnx.GraphProto, sizes: Mapping[str, int]) -> None:
    # Old exporters list the weights among the inputs.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    shapes = resolve_sizes({value.name: _declared_shape(value) for value in inputs}, sizes)
    fixed = [
        helper.make_tensor_value_info(v.name, v.type.tensor_type.elem_type, shapes[v.name]) for v in inputs
    ]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(fixed)
    for output in graph.output:
        if (tensor := output.type.tensor_type).HasField("shape"):
            # It may be stale, so it is set aside for a shape that nothing else tells.
            if all(size.HasField("dim_value") and size.dim_value >= 0 for size in tensor.shape.dim):
                graph.value_info.add(name=output.name + _DECLARED, type=output.type)
            tensor.ClearField("shape")


def _declared_shape(value: onnx.ValueInfoProto) -> list[Size]:
    tensor = value.type.tensor_type
    is_known = tensor.elem_type in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if is_known else None
    if dtype is None or dtype.isbuiltin != 1 or dtype.kind not in "biuf" or not tensor.HasField("shape"):
        raise InputError(
            f"the input {value.name!r} is not a numeric tensor of known rank. Export the model with one."
        )
    return [
        size.dim_value if size.dim_value > 0 else size.dim_param.strip("?") or None
        for size in tensor.shape.dim
    ]


def _name_outputs_apart(graph: onnx.GraphProto) -> None:
    """A tensor `y` that is listed twice becomes `y` and `y_1`."""
    taken = {value.name for value in (*graph.input, *graph.initializer)}
    taken.update(name for node in graph.node for name in node.output)
    listed: set[str] = set()
    for output in graph.output:
        if output.name in listed:
            name = next(it for n in itertools.count(1) if (it := f"{output.name}_{n}") not in taken)
            graph.node.append(helper.make_node("Identity", [output.name], [name]))
            output.name = name
            taken.add(name)
        listed.add(output.name)


def _sort_nodes(graph: onnx.GraphProto) -> None:
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    edges = [
        (makers[name], i) for i, node in enumerate(graph.node) for name in names_read(node) if name in makers
    ]
    if all(maker < reader for maker, reader in edges):
        return
    order: networkx.DiGraph[int] = networkx.DiGraph(edges)
    order.add_nodes_from(range(len(graph.node)))
    if not networkx.is_directed_acyclic_graph(order):
        raise InputError("the model's nodes form a cycle. Export it again.")
    ordered = [graph.node[index] for index in networkx.lexicographical_topological_sort(order)]
    del graph.node[:]
    graph.node.extend(ordered)
