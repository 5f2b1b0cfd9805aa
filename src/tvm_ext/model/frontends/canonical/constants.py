"""Arithmetic on constants, done now: rearranged weights, and batch norm folded into float layers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax

from tvm_ext.bridge import Expr, constant, is_constant, nodes, shape_of, value_of
from tvm_ext.model.frontends.canonical.graph import Graph, Rule
from tvm_ext.model.frontends.canonical.qdq import Quantization, quantization_of
from tvm_ext.ndarrays import Array, Shape

_FLOAT_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negative": np.negative,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
}


def quantized_constant(graph: Graph, value: Expr) -> tuple[Array, Quantization] | None:
    """The integers and their scale, if the value is a dequantised constant."""
    call = graph.producer(value, "dequantize")
    if call is None or not is_constant(call.args[0]) or not (quantization := quantization_of(call)):
        return None
    return value_of(call.args[0]), quantization


def is_fixed(graph: Graph, value: Expr) -> bool:
    """Whether the value is a constant, plain or dequantised."""
    call = graph.producer(value, "dequantize")
    return all(map(is_constant, [value] if call is None else call.args))


def permutation_of(call: Expr) -> Shape:
    rank = len(shape_of(call))
    axes = reversed(range(rank)) if call.attrs.axes is None else nodes.ints(call.attrs.axes)
    return tuple(axis % rank for axis in axes)


def _permute(graph: Graph, call: Expr) -> Expr | None:
    axes = permutation_of(call)
    if is_constant(call.args[0]):
        return constant(value_of(call.args[0]).transpose(axes))
    if weights := quantized_constant(graph, call.args[0]):
        values, quantization = weights
        return quantization._replace(axis=axes.index(quantization.axis)).dequantize(
            constant(values.transpose(axes))
        )
    return None


def _reshape(graph: Graph, call: Expr) -> Expr | None:
    if not nodes.is_static(call):
        return None
    shape = shape_of(call)
    if is_constant(call.args[0]):
        return constant(value_of(call.args[0]).reshape(shape))
    if not (weights := quantized_constant(graph, call.args[0])):
        return None
    values, quantization = weights
    if quantization.scale.ndim:
        # The scales survive if their axis does: the same size, with as many elements before it.
        place = (math.prod(values.shape[: quantization.axis]), quantization.scale.size)
        axes = [axis for axis, size in enumerate(shape) if (math.prod(shape[:axis]), size) == place]
        if not axes:
            return None
        quantization = quantization._replace(axis=axes[0])
    return quantization.dequantize(constant(values.reshape(shape)))


def _astype(graph: Graph, call: Expr) -> Expr | None:
    data = call.args[0]
    if nodes.dtype_of(data) == nodes.dtype_of(call):
        return data
    return constant(value_of(data).astype(nodes.dtype_of(call))) if is_constant(data) else None


def _arithmetic(graph: Graph, call: Expr) -> Expr | None:
    operator = nodes.operator_of(call)
    if not nodes.dtype_of(call).startswith("float"):
        return None
    if all(map(is_constant, call.args)):
        with np.errstate(all="ignore"):
            return constant(_FLOAT_ARITHMETIC[operator](*map(value_of, call.args)), nodes.dtype_of(call))
    if len(call.args) == 1 or not nodes.is_static(call):
        return None
    data, other = call.args
    if operator in ("add", "multiply") and is_fixed(graph, data) and not is_fixed(graph, other):
        return relax.Call(call.op, [other, data])
    if len(shape_of(call)) == 4 and 0 < len(shape_of(other)) < 4 and is_fixed(graph, other):
        return relax.Call(call.op, [data, relax.op.reshape(other, (1, 1, 1, *shape_of(other))[-4:])])
    if is_constant(other) and shape_of(data) == shape_of(call):
        return _into_layer(graph, operator, data, value_of(other))
    return None


def _into_layer(graph: Graph, operator: str, data: Expr, operand: Array) -> Expr | None:
    """Fold a shift or scale of each channel into the float convolution before it."""
    biased = graph.producer(data, "add")
    has_bias = biased is not None and is_constant(biased.args[1])
    product, bias = biased.args if biased is not None and has_bias else (data, None)
    conv = graph.producer(product, "nn.conv2d")
    if conv is None or not is_constant(conv.args[1]):
        return None
    if operand.shape not in ((), (1, shape_of(product)[1], 1, 1)):
        return None
    if operator == "subtract":
        return relax.op.add(data, constant(-operand))
    if operator == "add":
        return relax.op.add(product, constant(value_of(bias) + operand)) if has_bias else None
    factor = operand if operator == "multiply" else np.reciprocal(operand)
    weights = constant(value_of(conv.args[1]) * factor.reshape(-1, 1, 1, 1))
    scaled = relax.Call(conv.op, [conv.args[0], weights], conv.attrs)
    return relax.op.add(scaled, constant(value_of(bias) * factor)) if has_bias else scaled


def _real_constant(graph: Graph, value: Expr) -> Array | None:
    if quantized := quantized_constant(graph, value):
        return quantized[1].real(quantized[0])
    return value_of(value) if is_constant(value) else None


def _batch_norm(graph: Graph, call: Expr) -> Expr | None:
    data, *statistics = call.args
    values = [_real_constant(graph, statistic) for statistic in statistics]
    known = [value for value in values if value is not None]
    if call.attrs.training or len(known) < len(values):
        return None
    gamma, beta, mean, variance = known
    factor = (gamma if call.attrs.scale else 1) / np.sqrt(variance + call.attrs.epsilon)
    shift = (beta if call.attrs.center else 0) - mean * factor
    shape = [1] * len(shape_of(data))
    shape[call.attrs.axis] = -1
    factor, shift = (constant(array.reshape(shape), nodes.dtype_of(data)) for array in (factor, shift))
    return relax.Tuple([relax.op.add(relax.op.multiply(data, factor), shift), *statistics[2:]])


RULES: dict[str, Rule] = {
    "permute_dims": _permute,
    "reshape": _reshape,
    "astype": _astype,
    "nn.batch_norm": _batch_norm,
    **dict.fromkeys(_FLOAT_ARITHMETIC, _arithmetic),
}
