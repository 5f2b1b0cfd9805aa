"""Patterns for convolutions, dense layers and pooling."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import ir

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import shape_of
from tvm_ext.model.integer.compute import write_max_pool
from tvm_ext.model.integer.products import Convolution, Dense, Slide, Window
from tvm_ext.model.integer.tracer import Pattern, Tracer
from tvm_ext.model.integer.values import Addend, Layer, Operand, Sum, View
from tvm_ext.model.layer import Note
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.layout import Reshape, Shape


def convolution(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    attrs, operand = call.attrs, tracer.operand(call.args[0])
    _require_layouts((attrs.data_layout, attrs.kernel_layout, attrs.out_layout), ("NCHW", "OIHW", "NCHW"))
    weights, scale = _read_weights(tracer, call.args[1], channel_axis=0)
    padding = list(attrs.padding)[:2]
    if operand.source in tracer.paddings and not operand.view.moves:
        unpadded, before = tracer.paddings[operand.source]
        if unpadded.grid == operand.grid:
            operand, padding = unpadded, np.add(padding, before).tolist()
    slides = _read_slides(operand.shape, shape_of(var), weights.shape[2:], attrs, padding)
    addend = Addend(operand, Convolution(slides, int(attrs.groups)), weights, scale)
    return Sum(var.name, ("conv2d",), (addend,), View(shape_of(var)))


def transposed_convolution(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    attrs, operand, groups = call.attrs, tracer.operand(call.args[0]), int(call.attrs.groups)
    _require_layouts((attrs.data_layout, attrs.kernel_layout, attrs.out_layout), ("NCHW", "IOHW", "NCHW"))
    # With one output to a group, a scale for each input is one for each output too.
    depthwise = shape_of(call.args[1])[:2] == (groups, 1)
    weights, scale = _read_weights(tracer, call.args[1], channel_axis=0 if depthwise else 1)
    inputs, outputs, *kernel = weights.shape
    weights = (
        weights.reshape(groups, -1, outputs, *kernel).swapaxes(1, 2).reshape(-1, inputs // groups, *kernel)
    )
    rows, columns = _read_slides(operand.shape, shape_of(var), kernel, attrs, attrs.padding)
    product = Convolution((replace(rows, transposed=True), replace(columns, transposed=True)), groups)
    addend = Addend(operand, product, weights, np.resize(scale, len(weights)))
    return Sum(var.name, ("conv2d_transpose",), (addend,), View(shape_of(var)))


def dense(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    operand = tracer.operand(call.args[0])
    if len(shape_of(call.args[1])) != 2:
        raise CompileError("its weights are not a matrix")
    weights, scale = _read_weights(tracer, call.args[1], channel_axis=1)
    inputs, outputs = weights.shape
    operand = operand.moved(Reshape((math.prod(operand.shape[:-1]), inputs)))
    addend = _convolve_flattened(operand, weights.T) or Addend(operand, Dense(), weights.T[..., None, None])
    shape = (operand.shape[0], outputs, 1, 1)[: len(addend.operand.shape)]
    view = View(shape).then(Reshape(shape_of(var)))
    return Sum(var.name, ("dense",), (replace(addend, scale=scale),), view)


def average_pool(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    operand, slides = _read_pool(tracer, var, call)
    ones = np.ones((1, 1, slides[0].kernel, slides[1].kernel), np.int16)
    addend = Addend(operand, Window(slides), ones, is_mean=True)
    if call.attrs.count_include_pad or all(slide.taps().all() for slide in slides):
        addend = replace(addend, scale=np.array([1 / ones.size]), is_mean=False)
    return Sum(var.name, ("avg_pool2d",), (addend,), View(shape_of(var)))


def max_pool(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    (operand, slides), shape = _read_pool(tracer, var, call), shape_of(var)
    function = write_max_pool(operand.shape, slides, shape)
    layer = Layer(function, (operand,), shape, "int8", Note(var.name, "max_pool2d", ""))
    return Sum.of(Operand(layer, View(shape), operand.grid), var.name)


def _convolve_flattened(operand: Operand, weights: Array) -> Addend | None:
    """Where each row is one whole picture, in any order, a kernel that covers it saves the flattening."""
    picture = operand.view.base
    if not operand.is_on_device or len(picture) != 4 or picture[0] != operand.shape[0]:
        return None
    if math.prod(picture[2:]) == 1 and all(isinstance(move, Reshape) for move in operand.view.moves):
        return None
    positions = operand.view.positions()
    if np.any(positions != positions[0] + positions.shape[1] * np.arange(picture[0])[:, None]):
        return None
    kernels = weights[:, np.argsort(positions[0])].reshape(-1, *picture[1:])
    slides = Slide(picture[2], 1, picture[2]), Slide(picture[3], 1, picture[3])
    return Addend(replace(operand, view=View(picture)), Convolution(slides), kernels)


def _read_weights(tracer: Tracer, expr: ir.Expr, channel_axis: int) -> tuple[Array, Array]:
    found = tracer.weights(expr)
    if found is None or found[0].dtype != np.int16:
        raise CompileError("its weights are not 8-bit constants")
    weights, scale = found
    if scale.size not in (1, scale.shape[channel_axis]) and np.ptp(scale):
        raise CompileError("the scale of its weights varies along an axis that is summed")
    if np.any(scale <= 0):
        weights, scale = weights * np.sign(scale).astype(np.int16), np.where(scale == 0, 1, np.abs(scale))
    return weights, scale.ravel() if np.ptp(scale) else scale.ravel()[:1]


def _read_pool(tracer: Tracer, var: ir.Var, call: ir.Call) -> tuple[Operand, tuple[Slide, Slide]]:
    attrs, operand = call.attrs, tracer.operand(call.args[0])
    _require_layouts((attrs.layout, attrs.out_layout), ("NCHW", "NCHW"))
    if attrs.ceil_mode:
        raise CompileError("it rounds its output size up")
    return operand, _read_slides(operand.shape, shape_of(var), attrs.pool_size, attrs, attrs.padding)


def _read_slides(source: Shape, result: Shape, kernel: Any, attrs: Any, padding: Any) -> tuple[Slide, Slide]:
    def along(axis: int) -> Slide:
        taps, stride, dilation, before = (
            int(it[axis]) for it in (kernel, attrs.strides, attrs.dilation, padding)
        )
        return Slide(source[2 + axis], result[2 + axis], taps, stride, dilation, before)

    return along(0), along(1)


def _require_layouts(found: tuple[str, ...], wanted: tuple[str, ...]) -> None:
    for layout, expected in zip(found, wanted, strict=True):
        if layout != expected:
            raise CompileError(f"its layout is {layout}, not {expected}")


PATTERNS: dict[str, Pattern] = {
    "nn.conv2d": convolution,
    "nn.conv2d_transpose": transposed_convolution,
    "matmul": dense,
    "nn.avg_pool2d": average_pool,
    "nn.max_pool2d": max_pool,
}
