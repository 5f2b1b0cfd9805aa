"""Sessions of onnxruntime, which defines what a node means."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tvm_ext.ndarrays import Array

IR_VERSION = 10


def open_session(model: onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    # Its fused integer kernels saturate or wrap on some processors; the nodes as written do not.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def describe(name: str, dtype: Any, shape: Sequence[int] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def evaluate(node: onnx.NodeProto, opsets: Mapping[str, int], inputs: Sequence[Array | None]) -> list[Array]:
    """The outputs of one node."""
    constants = {name: array for name, array in zip(node.input, inputs, strict=False) if array is not None}
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", [], outputs, weights)
    imports = [helper.make_opsetid(domain, opsets[domain]) for domain in {"", node.domain} & set(opsets)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
    return list(open_session(model).run(None, {}))
