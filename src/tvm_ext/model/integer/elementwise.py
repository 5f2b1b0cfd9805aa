"""Patterns for element-wise operators, which join the layer before them."""

import math
from dataclasses import replace

import numpy as np
from tvm import ir

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import shape_of
from tvm_ext.model.integer.products import Convolution, Dense, Slide, slides_of
from tvm_ext.model.integer.tracer import Pattern, Tracer
from tvm_ext.model.integer.values import Addend, Sum, View
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.layout import pack

_MOST_ADDENDS = 8


def add(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    return _combine(tracer, var, call, "add", 1)


def subtract(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    return _combine(tracer, var, call, "subtract", -1)


def multiply(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    data, factor = _constant_last(tracer, call)
    value = _unclipped(tracer, var, data)
    return _scale(value, _require_channels(value, tracer.constant(factor))).after("multiply", var.name)


def divide(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    value = _unclipped(tracer, var, call.args[0])
    divisors = _require_channels(value, tracer.constant(call.args[1]))
    if not divisors.all():
        raise CompileError("it divides by zero")
    return _scale(value, 1 / divisors).after("divide", var.name)


def relu(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    return _clip(tracer.sum(call.args[0]), 0, math.inf).after("relu", var.name)


def clip(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    low, high = (float(bound.value) for bound in call.args[1:])
    if not low <= high:
        raise CompileError("its lower bound is above its upper bound")
    return _clip(tracer.sum(call.args[0]), low, high).after("clip", var.name)


def maximum(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    value, bound = _with_bound(tracer, var, call)
    return _clip(value, bound, math.inf).after("clip", var.name)


def minimum(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    value, bound = _with_bound(tracer, var, call)
    return _clip(value, -math.inf, bound).after("clip", var.name)


def leaky_relu(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    """`alpha * x + (1 - alpha) * relu(x)`, where the ReLU is a layer of its own."""
    alpha, operand = float(call.attrs.alpha), tracer.operand(call.args[0])
    value = Sum.of(operand, var.name)
    positive = tracer.lowering.compute(_clip(value, 0, math.inf).after("relu", var.name), operand.grid)
    parts = _scale(value, np.array([alpha])), _scale(Sum.of(positive, var.name), np.array([1 - alpha]))
    return replace(value, addends=(*parts[0].addends, *parts[1].addends)).after("leakyrelu", var.name)


def _with_bound(tracer: Tracer, var: ir.Var, call: ir.Call) -> tuple[Sum, float]:
    data, bound = _constant_last(tracer, call)
    value, bounds = tracer.sum(data), tracer.constant(bound)
    if bounds is None or bounds.size != 1 or np.isnan(bounds).any() or shape_of(data) != shape_of(var):
        raise CompileError("its other operand is not one constant number")
    return value, float(bounds.flat[0])


def _constant_last(tracer: Tracer, call: ir.Call) -> tuple[ir.Expr, ir.Expr]:
    first, second = call.args
    return (first, second) if tracer.constant(first) is None else (second, first)


def _clip(value: Sum, low: float, high: float) -> Sum:
    return replace(value, low=min(max(value.low, low), high), high=min(max(value.high, low), high))


def _combine(tracer: Tracer, var: ir.Var, call: ir.Call, operator: str, sign: int) -> Sum:
    sides = list(zip(call.args, (1, sign), strict=True))
    (first, first_sign), (second, second_sign) = (
        sides if tracer.constant(sides[0][0]) is None else sides[::-1]
    )
    value = _scale(_unclipped(tracer, var, first), np.array([first_sign]))
    bias = _by_channel(value, tracer.constant(second))
    if bias is not None:
        value = replace(value, bias=value.bias + second_sign * bias)
        return value if value.operators else value.after(operator, var.name)
    value, other = _align(tracer.sum(first), _unclipped(tracer, var, second))
    value, other = _scale(value, np.array([first_sign])), _scale(other, np.array([second_sign]))
    if len(value.addends) + len(other.addends) > _MOST_ADDENDS:
        raise CompileError(f"it sums more than {_MOST_ADDENDS} tensors without quantising")
    named = value if value.operators else other
    operators = (*value.operators, *other.operators)
    total = Sum(named.name, operators, (*value.addends, *other.addends), value.view, value.bias + other.bias)
    return total.after(operator, var.name)


def _align(first: Sum, second: Sum) -> tuple[Sum, Sum]:
    """The same two tensors over one base."""
    difference = first.view.then(*second.view.inverse())
    if difference == View(second.view.base):
        return first, second
    if second.operand and not (first.operand and second.operand.is_on_device):
        return first, _rebase(second, first.view)
    if first.operand:
        return _rebase(first, second.view), second
    raise CompileError("it adds unquantised results that are arranged differently")


def _rebase(value: Sum, view: View) -> Sum:
    assert value.operand
    return Sum(value.name, (), (Addend(value.operand.moved(*view.inverse())),), view)


def _unclipped(tracer: Tracer, var: ir.Var, expr: ir.Expr) -> Sum:
    value = tracer.sum(expr)
    if shape_of(expr) != shape_of(var):
        raise CompileError("it broadcasts a tensor")
    return Sum.of(tracer.operand(expr), value.name) if value.is_clipped else value


def _by_channel(value: Sum, constant: Array | None) -> Array | None:
    """A constant that meets `value`, as one number for each channel or for all, if it is that simple."""
    if constant is None:
        return None
    if constant.size == 1:
        return constant.reshape(1).astype(float)
    spread = pack(np.broadcast_to(constant, value.view.shape), value.view.inverse())
    channels = np.moveaxis(spread, 1, -1)
    first = channels[(0,) * (spread.ndim - 1)]
    return first.astype(float) if np.all(channels == first) else None


def _require_channels(value: Sum, constant: Array | None) -> Array:
    if constant is None:
        raise CompileError("its other operand is not a constant")
    factors = _by_channel(value, constant)
    if factors is None:
        raise CompileError("its constant varies along other axes than the channels")
    return factors if np.ptp(factors) else factors[:1]


def _scale(value: Sum, factors: Array) -> Sum:
    if np.all(factors == 1):
        return value
    signs = np.sign(factors).astype(np.int16).reshape(-1, 1, 1, 1)
    sizes = np.where(factors == 0, 1, np.abs(factors))
    addends = [_give_channels(addend, value) if len(factors) > 1 else addend for addend in value.addends]
    scaled = [replace(it, weights=it.weights * signs, scale=it.scale * sizes) for it in addends]
    return replace(value, addends=tuple(scaled), bias=value.bias * factors)


def _give_channels(addend: Addend, value: Sum) -> Addend:
    """Turn one shared weight into a depthwise kernel, so that channels can differ."""
    if isinstance(addend.product, Convolution | Dense):
        return addend
    _, channels, *picture = value.view.base
    if not picture:
        raise CompileError("it scales each column of a matrix differently")
    rows, columns = slides_of(addend.product) or (Slide(size, size) for size in picture)
    return replace(
        addend, product=Convolution((rows, columns), channels), weights=addend.weights.repeat(channels, 0)
    )


PATTERNS: dict[str, Pattern] = {
    "add": add,
    "subtract": subtract,
    "multiply": multiply,
    "divide": divide,
    "nn.relu": relu,
    "nn.leakyrelu": leaky_relu,
    "clip": clip,
    "maximum": maximum,
    "minimum": minimum,
}
