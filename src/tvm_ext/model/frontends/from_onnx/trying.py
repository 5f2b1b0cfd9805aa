"""An ONNX model in the form in which `ports/batches.py` tries it out."""

from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tvm_ext.model.frontends.from_onnx.sessions import open_session
from tvm_ext.model.frontends.ports.batches import Runnable

# Any fixed scale will do, since only two runs of the same model are compared.
_SCALE, _ZERO_POINT = np.array(1 / 16, np.float32), np.array(128, np.uint8)


def as_runnable(model: onnx.ModelProto) -> Runnable:
    """The model must have static inputs."""
    session = cache(lambda: open_session(_with_fixed_scales(model)))
    shapes = {it.name: tuple(d.dim_value for d in it.type.tensor_type.shape.dim) for it in model.graph.input}
    return Runnable(shapes, lambda sample: session().run(None, sample))


def _with_fixed_scales(source: onnx.ModelProto) -> onnx.ModelProto:
    """Dynamic quantising takes one scale from all the rows, which ties together only their rounding."""
    if not any(node.op_type.startswith("DynamicQuantize") for node in source.graph.node):
        return source
    model, make = onnx.ModelProto(), helper.make_node
    model.CopyFrom(source)
    del model.graph.node[:]
    for node in source.graph.node:
        result = node.output[0]
        if node.op_type == "DynamicQuantizeLinear":
            model.graph.initializer.append(numpy_helper.from_array(_SCALE, node.output[1]))
            model.graph.initializer.append(numpy_helper.from_array(_ZERO_POINT, node.output[2]))
            model.graph.node.append(make("QuantizeLinear", [node.input[0], *node.output[1:]], [result]))
        elif node.op_type == "DynamicQuantizeMatMul":
            data, weights, scale = node.input[:3]
            model.graph.node.extend(
                [
                    make("Cast", [weights], [f"{result}#weights"], to=onnx.TensorProto.FLOAT),
                    make("MatMul", [data, f"{result}#weights"], [f"{result}#sums"]),
                    make("Mul", [f"{result}#sums", scale], [result]),
                ]
            )
        else:
            model.graph.node.append(node)
    return model
