"""Turn a host function into NumPy code where that will do, so that no TVM is needed to run it."""

from typing import NamedTuple

import numpy as np
from tvm import ir, relax

from tvm_ext.model.frontends.nodes import constant, dtype_of, is_static, operator_of, shape_of
from tvm_ext.model.graph import Graph, constant_of
from tvm_ext.runtime.models.host_code import OPERATORS, NumpyCode, Operation

_NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_FLOATS_ONLY = ("divide", "power", "clip", "nn.leakyrelu")


class _Step(NamedTuple):
    operator: str
    arguments: list[ir.Expr]
    axes: tuple[int, ...] = ()


def translate_to_numpy(graph: Graph) -> NumpyCode | None:
    """The function as NumPy code, or None if it does more than the runtime knows."""
    steps: dict[ir.Var, _Step] = {}
    for var, value in graph.values.items():
        if operator_of(value) == "split":  # Each piece becomes a slice.
            continue
        if not is_static(var) or (step := _translate(graph, var, value)) is None:
            return None
        steps[var] = step
    read = [*(argument for step in steps.values() for argument in step.arguments), *graph.outputs]
    if not all(is_static(it) and dtype_of(it) in _NUMPY_TYPES for it in (*read, *steps)):
        return None
    constants = {it: array for it in read if (array := constant_of(it)) is not None}
    numbers = {it: number for number, it in enumerate([*graph.function.params, *constants, *steps])}
    operations = tuple(
        Operation(operator, tuple(numbers[it] for it in arguments), axes, shape_of(var), dtype_of(var))
        for var, (operator, arguments, axes) in steps.items()
    )
    return NumpyCode(tuple(constants.values()), operations, tuple(numbers[it] for it in graph.outputs))


def _translate(graph: Graph, var: ir.Var, value: ir.Expr) -> _Step | None:
    if isinstance(value, ir.TupleGetItem) and graph.operator(value.tuple_value) == "split":
        split, earlier = graph.values[value.tuple_value], list(value.tuple_value.ty.fields)[: value.index]
        axis = int(split.attrs.axis) % len(shape_of(var))
        start = sum(int(piece.shape.values[axis]) for piece in earlier)
        return _Step("strided_slice", [split.args[0]], (axis, start, 1))
    operator = operator_of(value)
    if operator not in OPERATORS or (operator in _FLOATS_ONLY and not dtype_of(var).startswith("float")):
        return None
    data = value.args[0]
    match operator:
        case "strided_slice":
            return _slice(var, value)
        case "take":
            return _take(value)
        case "clip":
            return _Step(operator, [data, *(constant(it.value, dtype_of(var)) for it in value.args[1:])])
        case "nn.leakyrelu":
            return _Step(operator, [data, constant(float(value.attrs.alpha), dtype_of(var))])
    arguments = data.fields if isinstance(data, ir.Tuple) else value.args
    return _Step(operator, [it for it in arguments if not isinstance(it, relax.ShapeExpr)], _axes(value))


def _slice(var: ir.Var, call: ir.Call) -> _Step | None:
    if not is_static(call.args[0]):
        return None
    axes, starts, stops, *given = ([int(number) for number in numbers.fields] for numbers in call.args[1:])
    sizes, settings = shape_of(call.args[0]), list[int]()
    for axis, start, stop, step in zip(
        axes, starts, stops, given[0] if given else [1] * len(axes), strict=True
    ):
        picked = range(sizes[axis])[start:stop:step]
        if not picked or len(picked) != shape_of(var)[axis]:
            return None
        settings += axis % len(sizes), picked.start, step
    return _Step("strided_slice", [call.args[0]], tuple(settings))


def _take(call: ir.Call) -> _Step | None:
    """Only for constant indices inside the tensor, on which all of TVM's modes agree."""
    data, indices = call.args[0], constant_of(call.args[1])
    if indices is None or call.attrs.axis is None or not is_static(data):
        return None
    axis = int(call.attrs.axis) % len(shape_of(data))
    inside = np.all((indices >= 0) & (indices < shape_of(data)[axis]))
    return _Step("take", list(call.args), (axis,)) if inside else None


def _axes(call: ir.Call) -> tuple[int, ...]:
    axis = getattr(call.attrs, "axis", None)
    return tuple(map(int, getattr(call.attrs, "axes", None) or ())) if axis is None else (int(axis),)
