"""Patterns for operators that only move values: reshapes, padding, upsampling, concatenation and slices."""

import math
from dataclasses import replace

import numpy as np
from tvm import ir

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import dtype_of, shape_of
from tvm_ext.model.integer.products import Convolution, Dense, Slide, Window
from tvm_ext.model.integer.tracer import Pattern, Tracer, read_grid
from tvm_ext.model.integer.values import Addend, Grid, Joined, Operand, Sum, View
from tvm_ext.model.layer import can_join_in_place
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.layout import Reshape, Shape, Transpose


def reshape(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    value = tracer.sum(call.args[0])
    value = replace(value, view=value.view.then(Reshape(shape_of(var))))
    operand = value.operand
    if operand and operand.is_on_device and (order := _find_shuffle(operand.view)) is not None:
        addend = _select(
            replace(operand, view=View(operand.shape)), np.eye(len(order), dtype=np.int16)[order]
        )
        shuffled = Sum(var.name, ("shuffle",), (addend,), View(operand.shape))
        return Sum.of(tracer.lowering.compute(shuffled, operand.grid), var.name)
    return value


def permute(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    value, rank = tracer.sum(call.args[0]), len(shape_of(var))
    axes = reversed(range(rank)) if call.attrs.axes is None else call.attrs.axes
    return replace(value, view=value.view.then(Transpose(tuple(int(axis) % rank for axis in axes))))


def pad(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    operand, widths = tracer.operand(call.args[0]), np.reshape(list(call.attrs.pad_width), (-1, 2))
    if call.attrs.pad_mode != "constant":
        raise CompileError(f"it pads in {call.attrs.pad_mode} mode, and VTA pads with a constant")
    if len(widths) not in (3, 4) or widths[0].any() or widths.min() < 0:
        raise CompileError("it pads other axes than the channels, rows and columns of a picture")
    grid, shape = operand.grid, _as_pictures(shape_of(var))
    channels, top, left = widths[1, 0], widths[2, 0] if len(widths) == 4 else 0, widths[-1, 0]
    # Padding counts as the zero point, so moving that to the fill value pads with it.
    filling = Grid(grid.scale, grid.nearest(call.attrs.pad_value))
    if not math.isclose(
        call.attrs.pad_value, grid.scale * (filling.zero_point - grid.zero_point), rel_tol=1e-5
    ):
        raise CompileError("it pads with a value that its input's scale cannot hold")
    operand = operand.moved(Reshape(_as_pictures(operand.shape)))
    slides = (
        Slide(operand.shape[2], shape[2], padding=int(top)),
        Slide(operand.shape[3], shape[3], padding=int(left)),
    )
    addend = Addend(replace(operand, grid=filling), Window(slides))
    if widths[1].any():
        selection = np.eye(shape[1], operand.shape[1], -channels, np.int16)[..., None, None]
        addend = replace(addend, product=Convolution(slides), weights=selection)
    padded = tracer.lowering.compute(Sum(var.name, ("pad",), (addend,), View(shape)), filling)
    if filling == grid and not widths[1].any():
        tracer.paddings[padded.source] = operand, (int(top), int(left))
    return Sum.of(replace(padded, grid=grid).moved(Reshape(shape_of(var))), var.name)


def upsample(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    """Repeating pixels is a transposed depthwise convolution with a kernel of ones."""
    operand, shape = tracer.operand(call.args[0]), shape_of(var)
    sizes = list(zip(operand.shape[2:], shape[2:], strict=True))
    if call.attrs.layout != "NCHW" or not all(_repeats(call.attrs, *pair) for pair in sizes):
        raise CompileError("VTA resizes only by repeating each pixel a whole number of times")
    rows, columns = (Slide(old, new, new // old, new // old, transposed=True) for old, new in sizes)
    ones = np.ones((shape[1], 1, rows.kernel, columns.kernel), np.int16)
    addend = Addend(operand, Convolution((rows, columns), shape[1]), ones)
    value = Sum(var.name, ("upsample",), (addend,), View(shape))
    return Sum.of(tracer.lowering.compute(value, _next_grid(tracer, var) or operand.grid), var.name)


def concatenate(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    pieces = [tracer.operand(piece) for piece in tracer.graph.values.get(call.args[0], call.args[0]).fields]
    if not any(piece.is_on_device for piece in pieces):
        raise CompileError("all its inputs come from the host")
    pieces = [piece.moved(Reshape(_with_channels(piece.shape, call.attrs.axis))) for piece in pieces]
    shape, grid = _with_channels(shape_of(var), call.attrs.axis), _next_grid(tracer, var)
    view = View(shape).then(Reshape(shape_of(var)))
    if grid is None and all(piece.grid == pieces[0].grid for piece in pieces):
        grid = pieces[0].grid
    if grid and can_join_in_place([piece.shape for piece in pieces], tracer.lowering.hw):
        joined = Joined(var.name, tuple(_claim(tracer, piece, grid, var.name) for piece in pieces))
        return Sum.of(Operand(joined, view, grid), var.name)
    starts = np.cumsum([0, *(piece.shape[1] for piece in pieces)])
    addends = [
        _select(piece, np.eye(shape[1], piece.shape[1], -start, np.int16))
        for piece, start in zip(pieces, starts, strict=False)
    ]
    value = Sum(var.name, ("concat",), tuple(addends), view)
    return Sum.of(tracer.lowering.compute(value, grid), var.name) if grid else value


def slice_channels(tracer: Tracer, var: ir.Var, call: ir.Call) -> Sum:
    axes, starts, _, *steps = ([int(number) for number in numbers.fields] for numbers in call.args[1:])
    if len(axes) != 1 or steps not in ([], [[1]]):
        raise CompileError("VTA slices only a run of channels")
    size = shape_of(call.args[0])[axes[0]]
    return take_channels(tracer, var, call.args[0], axes[0], slice(starts[0], None).indices(size)[0])


def split_channels(tracer: Tracer, var: ir.Var, item: ir.TupleGetItem) -> Sum:
    call = tracer.graph.values[item.tuple_value]
    earlier = list(item.tuple_value.ty.fields)[: item.index]
    start = sum(int(piece.shape.values[call.attrs.axis]) for piece in earlier)
    return take_channels(tracer, var, call.args[0], call.attrs.axis, start)


def take_channels(tracer: Tracer, var: ir.Var, data: ir.Expr, axis: int, start: int) -> Sum:
    operand, shape = tracer.operand(data), _with_channels(shape_of(var), axis)
    operand = operand.moved(Reshape(_with_channels(operand.shape, axis)))
    if not operand.is_on_device or operand.view.moves:
        raise CompileError("its input is on the host")
    addend = _select(operand, np.eye(shape[1], operand.shape[1], start, np.int16))
    value = Sum(var.name, ("slice",), (addend,), View(shape).then(Reshape(shape_of(var))))
    return Sum.of(tracer.lowering.compute(value, _next_grid(tracer, var) or operand.grid), var.name)


def _find_shuffle(view: View) -> Array | None:
    """Which channel each channel comes from, if the view reorders those and nothing else."""
    if not view.moves or view.shape != view.base or len(view.base) != 4:
        return None
    positions = view.positions()
    order = positions[0, :, 0, 0] // math.prod(view.base[2:])
    if order.max() < len(order) and np.array_equal(positions, View(view.base).positions()[:, order]):
        return np.asarray(order)
    return None


def _claim(tracer: Tracer, piece: Operand, grid: Grid, name: str) -> Operand:
    """The piece on `grid`, as a result that nothing else has placed: itself if possible, else a copy."""
    if piece.grid != grid or not piece.is_on_device or piece.view.moves or piece.source in tracer.claimed:
        piece = tracer.lowering.compute(Sum(name, ("concat",), (Addend(piece),), View(piece.shape)), grid)
    tracer.claimed.add(piece.source)
    return piece


def _select(operand: Operand, selection: Array) -> Addend:
    slides = [Slide(size, size) for size in operand.shape[2:]]
    product = Convolution((slides[0], slides[1])) if slides else Dense()
    return Addend(operand, product, selection[..., None, None])


def _next_grid(tracer: Tracer, var: ir.Var) -> Grid | None:
    """The grid that `var` is about to be quantised to, if nothing else reads it."""
    reader = tracer.graph.sole_reader(var)
    if tracer.graph.operator(reader) != "quantize":
        return None
    return read_grid(tracer.graph.values[reader], dtype_of(reader))


def _as_pictures(shape: Shape) -> Shape:
    return (*shape[:2], math.prod(shape[2:-1]), shape[-1])


def _with_channels(shape: Shape, axis: int | None) -> Shape:
    """The shape as pictures or as a matrix, such that `axis` becomes axis 1."""
    if axis is not None and axis % len(shape) == 1 and len(shape) > 2:
        return _as_pictures(shape)
    if axis is not None and axis % len(shape) == len(shape) - 1 and len(shape) < 4:
        return math.prod(shape[:-1]), shape[-1]
    raise CompileError("it works along another axis than the channels")


def _repeats(attrs: ir.Attrs, old: int, new: int) -> bool:
    """Whether a resize takes output pixel i from input pixel i // factor."""
    if attrs.method != "nearest_neighbor" or new % old:
        return False
    if attrs.coordinate_transformation_mode in ("half_pixel", "pytorch_half_pixel"):
        return new == old or str(attrs.rounding_method).startswith("round")
    if attrs.coordinate_transformation_mode == "tf_half_pixel_for_nn":
        return bool(attrs.rounding_method == "floor")
    rounds_down = attrs.rounding_method in ("floor", "") or new == old
    halves_down = attrs.rounding_method == "round_prefer_floor" and new == 2 * old
    return attrs.coordinate_transformation_mode == "asymmetric" and (rounds_down or halves_down)


PATTERNS: dict[str, Pattern] = {
    "reshape": reshape,
    "permute_dims": permute,
    "nn.pad": pad,
    "image.resize2d": upsample,
    "concat": concatenate,
    "strided_slice": slice_channels,
    "split": split_channels,
}
