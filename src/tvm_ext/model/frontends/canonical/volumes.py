"""A quantised three-dimensional convolution becomes a two-dimensional one.

Each output slice is a picture of the batch, whose channels are the input slices that its kernel covers.
"""

import numpy as np
from tvm.relax import op

from tvm_ext.bridge import Expr, ints, nodes, shape_of, taken
from tvm_ext.model.frontends.canonical.constants import quantized_constant
from tvm_ext.model.frontends.canonical.graph import Graph, Rule
from tvm_ext.model.frontends.canonical.qdq import per_tensor


def _convolution(graph: Graph, call: Expr) -> Expr | None:
    attrs, (data, weights) = call.attrs, call.args
    quantization = per_tensor(graph, data, "dequantize")
    if (attrs.data_layout, attrs.kernel_layout, attrs.out_layout) != ("NCDHW", "OIDHW", "NCDHW"):
        return None
    if quantization is None or not quantized_constant(graph, weights):
        return None
    batch, channels, _, height, width = shape_of(data)
    outputs, inputs, taps, *kernel = shape_of(weights)
    slices, *picture = shape_of(call)[2:]
    front, top, left, back, bottom, right = ints(attrs.padding)
    (stride, *strides), (gap, *dilation) = ints(attrs.strides), ints(attrs.dilation)

    integers = nodes.operands_of(graph.producer(data))[0]
    if front or back:
        widths = [0, 0, 0, 0, front, back, 0, 0, 0, 0]
        integers = op.nn.pad(integers, widths, pad_value=float(quantization.zero_point))
    covered = taken(integers, np.add.outer(np.arange(slices) * stride, np.arange(taps) * gap), axis=2)
    pictures = op.reshape(
        op.permute_dims(covered, [0, 2, 1, 3, 4, 5]), (batch * slices, channels * taps, height, width)
    )
    result = op.nn.conv2d(
        quantization.dequantize(pictures),
        op.reshape(weights, (outputs, inputs * taps, *kernel)),
        strides,
        (top, left, bottom, right),
        dilation,
        attrs.groups,
    )
    return op.permute_dims(op.reshape(result, (batch, slices, outputs, *picture)), [0, 2, 1, 3, 4])


RULES: dict[str, Rule] = {"nn.conv3d": _convolution}
