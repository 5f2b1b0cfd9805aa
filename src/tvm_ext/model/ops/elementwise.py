"""Patterns for element-wise operators, which join the layer before them."""

import math
from dataclasses import replace

import numpy as np

from tvm_ext.errors import CompileError
from tvm_ext.ir import Call, Tensor
from tvm_ext.model.tracing.tracer import Pattern, Tracer
from tvm_ext.model.tracing.values import Addend, Operand, Sum, View
from tvm_ext.ndarrays import Array
from tvm_ext.runtime import Reshape, Transpose, pack

_MOST_ADDENDS = 8


def multiply(tracer: Tracer, call: Call) -> Sum:
    data, factor = _constant_last(tracer, call)
    value = _unclipped(tracer, call, data)
    return _scale(value, _require_channels(value, tracer.constant(factor))).after(
        "multiply", call.output.name
    )


def divide(tracer: Tracer, call: Call) -> Sum:
    value = _unclipped(tracer, call, call.inputs[0])
    divisors = _require_channels(value, tracer.constant(call.inputs[1]))
    if not divisors.all():
        raise CompileError("it divides by zero")
    return _scale(value, 1 / divisors).after("divide", call.output.name)


def relu(tracer: Tracer, call: Call) -> Sum:
    return _clip(tracer.sum(call.inputs[0]), 0, math.inf).after("relu", call.output.name)


def clip(tracer: Tracer, call: Call) -> Sum:
    low, high = call.real("low"), call.real("high")
    if not low <= high:
        raise CompileError("its lower bound is above its upper bound")
    return _clip(tracer.sum(call.inputs[0]), low, high).after("clip", call.output.name)


def extreme(tracer: Tracer, call: Call) -> Sum:
    """A `maximum` or `minimum` with a constant."""
    data, other = _constant_last(tracer, call)
    value, bounds = tracer.sum(data), tracer.constant(other)
    if bounds is None or bounds.size != 1 or np.isnan(bounds).any() or data.shape != call.output.shape:
        raise CompileError("its other operand is not one constant number")
    bound = float(bounds.flat[0])
    limits = (bound, math.inf) if call.operator == "maximum" else (-math.inf, bound)
    return _clip(value, *limits).after("clip", call.output.name)


def _constant_last(tracer: Tracer, call: Call) -> tuple[Tensor, Tensor]:
    first, second = call.inputs
    return (first, second) if tracer.constant(first) is None else (second, first)


def _clip(value: Sum, low: float, high: float) -> Sum:
    return replace(value, low=min(max(value.low, low), high), high=min(max(value.high, low), high))


def add_or_subtract(tracer: Tracer, call: Call) -> Sum:
    sides = list(zip(call.inputs, (1, 1 if call.operator == "add" else -1), strict=True))
    (first, first_sign), (second, second_sign) = (
        sides if tracer.constant(sides[0][0]) is None else sides[::-1]
    )
    if first.shape != call.output.shape and tracer.constant(second) is None:
        (first, first_sign), (second, second_sign) = sides[::-1]
    value = _scale(_unclipped(tracer, call, first), np.array([first_sign]))
    bias = _by_channel(value, tracer.constant(second))
    if bias is not None:
        value = replace(value, bias=value.bias + second_sign * bias)
        return value if value.operators else value.after(call.operator, call.output.name)
    value = _unclipped(tracer, call, first)
    if second.shape == first.shape:
        value, other = align(value, _unclipped(tracer, call, second))
    else:
        other = Sum.of(on_base_of(tracer.operand(second), value.view), second.name).spread(value.view.base)
        other = replace(other, view=value.view)
    value, other = _scale(value, np.array([first_sign])), _scale(other, np.array([second_sign]))
    if len(value.addends) + len(other.addends) > _MOST_ADDENDS:
        raise CompileError(f"it sums more than {_MOST_ADDENDS} tensors without quantising")
    named = value if value.operators else other
    operators = (*value.operators, *other.operators)
    total = Sum(named.name, operators, (*value.addends, *other.addends), value.view, value.bias + other.bias)
    return total.after(call.operator, call.output.name)


def on_base_of(operand: Operand, view: View) -> Operand:
    """An operand that broadcasts against the view, as one that broadcasts against its base."""
    operand = operand.moved(Reshape((1,) * (len(view.shape) - len(operand.shape)) + operand.shape))
    if not all(isinstance(move, Transpose) for move in view.moves):
        raise CompileError("it broadcasts a tensor against one that has been reshaped")
    return operand.moved(*view.inverse())


def align(first: Sum, second: Sum) -> tuple[Sum, Sum]:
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


def _unclipped(tracer: Tracer, call: Call, tensor: Tensor) -> Sum:
    value = tracer.sum(tensor)
    if tensor.shape != call.output.shape:
        raise CompileError("it broadcasts a tensor")
    return Sum.of(tracer.operand(tensor), value.name) if value.is_clipped else value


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
        raise CompileError("its other operand is not a constant, or its result is not quantised")
    factors = _by_channel(value, constant)
    if factors is None:
        raise CompileError("its constant varies along other axes than the channels")
    return factors if np.ptp(factors) else factors[:1]


def _scale(value: Sum, factors: Array) -> Sum:
    if np.all(factors == 1):
        return value
    signs = np.sign(factors).astype(np.int16).reshape(-1, 1, 1, 1)
    sizes = np.where(factors == 0, 1, np.abs(factors))
    addends = [addend.with_channels() if len(factors) > 1 else addend for addend in value.addends]
    scaled = [replace(it, weights=it.weights * signs, scale=it.scale * sizes) for it in addends]
    return replace(value, addends=tuple(scaled), bias=value.bias * factors)


PATTERNS: dict[str, Pattern] = {
    "add": add_or_subtract,
    "subtract": add_or_subtract,
    "multiply": multiply,
    "divide": divide,
    "nn.relu": relu,
    "clip": clip,
    "maximum": extreme,
    "minimum": extreme,
}
