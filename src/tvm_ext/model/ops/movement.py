"""Patterns for operators that only move values: reshapes, padding, concatenation and slices."""

import math
from dataclasses import replace

import numpy as np

from tvm_ext.errors import CompileError
from tvm_ext.ir import Call, Tensor
from tvm_ext.model.placement.residency import can_join_in_place
from tvm_ext.model.tracing.tracer import Pattern, Tracer
from tvm_ext.model.tracing.values import Addend, Operand, Sum, View, by_channel, move_grid
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics import Convolution, Dense, Grid, Window, WindowSum, spreading
from tvm_ext.runtime import Reshape, Transpose, pack

_CHANNELS_FIRST = Transpose((0, 3, 1, 2))


def reshape(tracer: Tracer, call: Call) -> Sum:
    value = tracer.sum(call.inputs[0])
    value = replace(value, view=value.view.then(Reshape(call.output.shape)))
    operand = value.operand
    if operand and operand.is_on_device and (found := _find_regrouping(operand)):
        grid = operand.grid if operand.grid.is_along(1) else tracer.eventual_grid(call.output)
        if grid and grid.is_along(1):
            regrouped = Sum(call.output.name, found[:1], found[1:], View(operand.shape))
            return Sum.of(tracer.layers.compute(regrouped, grid), call.output.name)
    return value


def permute(tracer: Tracer, call: Call) -> Sum:
    value, rank = tracer.sum(call.inputs[0]), len(call.output.shape)
    axes = call.integers("axes") or reversed(range(rank))
    return replace(value, view=value.view.then(Transpose(tuple(axis % rank for axis in axes))))


def pad(tracer: Tracer, call: Call) -> Sum:
    operand, widths = (
        tracer.moved_operand(call, call.inputs[0]),
        np.reshape(call.integers("pad_width"), (-1, 2)),
    )
    if (mode := call.settings["pad_mode"]) != "constant":
        raise CompileError(f"it pads in {mode} mode, and VTA pads with a constant")
    if len(widths) not in (3, 4) or widths[0].any() or widths.min() < 0:
        raise CompileError("it pads other axes than the channels, rows and columns of a picture")
    operand = operand.moved(Reshape(_as_pictures(operand.shape)))
    grid, shape = by_channel(operand.grid), _as_pictures(call.output.shape)
    channels, top, left = widths[1, 0], widths[2, 0] if len(widths) == 4 else 0, widths[-1, 0]
    # Padding counts as the zero point, so moving that to the fill value pads with it.
    filling = Grid(grid.scale, grid.nearest(call.real("pad_value")))
    if not np.allclose(grid.scale * (filling.zero_point - grid.zero_point), call.real("pad_value"), 1e-5, 0):
        raise CompileError("it pads with a value that its input's scale cannot hold")
    windows = (
        Window.sliding(operand.shape[2], shape[2], padding=int(top)),
        Window.sliding(operand.shape[3], shape[3], padding=int(left)),
    )
    addend = Addend(replace(operand, grid=filling), WindowSum(windows))
    if widths[1].any():
        selection = np.eye(shape[1], operand.shape[1], -channels, np.int16)[..., None, None]
        addend = replace(addend, product=Convolution(windows), weights=selection)
        nearest = (np.arange(shape[1]) - channels).clip(0, operand.shape[1] - 1)
        grid, filling = (it.rearranged(operand.shape, lambda x: x[:, nearest]) for it in (grid, filling))
    padded = tracer.layers.compute(Sum(call.output.name, ("pad",), (addend,), View(shape)), filling)
    if filling == grid and not widths[1].any():
        tracer.paddings[padded.source] = operand, (int(top), int(left))
    return Sum.of(replace(padded, grid=grid).moved(Reshape(call.output.shape)), call.output.name)


def concatenate(tracer: Tracer, call: Call) -> Sum:
    pieces = [_piece(tracer, call, number) for number in range(len(call.inputs))]
    axis = call.integers("axis")
    if not any(piece.is_on_device for piece in pieces):
        raise CompileError("all its inputs come from the host")
    outside = View(call.output.shape)
    if len(outside.base) == 4 and axis in ((3,), (-1,)):
        turned = [piece.moved(_CHANNELS_FIRST) for piece in pieces]
        if any(piece.is_on_device and not piece.view.moves for piece in turned):
            pieces, axis, outside = turned, (1,), View(outside.base, (_CHANNELS_FIRST,))
    pieces = [piece.moved(Reshape(_with_channels(piece.shape, axis))) for piece in pieces]
    shape, grid = _with_channels(outside.shape, axis), tracer.next_grid(call.output)
    view = View(shape).then(Reshape(outside.shape), *outside.inverse())
    sizes, grids = [piece.shape[1] for piece in pieces], [by_channel(piece.grid) for piece in pieces]
    starts = np.cumsum([0, *sizes])
    if grid is None and (any(it.axes for it in grids) or all(it == grids[0] for it in grids)):
        grid = move_grid(Grid.joined(grids, sizes, 1, len(shape)), shape, view.moves)
    if grid and can_join_in_place([piece.shape for piece in pieces], tracer.layers.hw):
        whole = by_channel(move_grid(grid, view.shape, view.inverse()))
        claimed = [
            tracer.writer.int8(_claim(tracer, piece, _cut(whole, shape, start, size), call.output.name))
            for piece, start, size in zip(pieces, starts, sizes, strict=False)
        ]
        joined = tracer.writer.call("concat", claimed, Tensor(call.output.name, shape, "int8"), axis=1)
        return Sum.of(Operand(joined, view, grid, is_on_device=True), call.output.name)
    addends = [
        _select(piece, np.eye(shape[1], piece.shape[1], -start, np.int16))
        for piece, start in zip(pieces, starts, strict=False)
    ]
    value = Sum(call.output.name, ("concat",), tuple(addends), view)
    return Sum.of(tracer.layers.compute(value, grid), call.output.name) if grid else value


def slice_channels(tracer: Tracer, call: Call) -> Sum:
    if call.integers("steps") != (1,):
        raise CompileError("VTA slices only a run of channels")
    axis, (start,) = call.integers("axes"), call.integers("starts")
    operand, shape = tracer.moved_operand(call, call.inputs[0]), _with_channels(call.output.shape, axis)
    operand = operand.moved(Reshape(_with_channels(operand.shape, axis)))
    if not operand.is_on_device or operand.view.moves:
        raise CompileError("its input is on the host")
    addend = _select(operand, np.eye(shape[1], operand.shape[1], start, np.int16))
    value = Sum(call.output.name, ("slice",), (addend,), View(shape).then(Reshape(call.output.shape)))
    own = move_grid(_cut(operand.grid, operand.shape, start, shape[1]), shape, value.view.moves)
    return Sum.of(tracer.layers.compute(value, tracer.next_grid(call.output) or own), call.output.name)


def _piece(tracer: Tracer, concat: Call, number: int) -> Operand:
    def part(values: Array) -> Array:
        ends = np.cumsum([it.shape[concat.integer("axis")] for it in concat.inputs])
        return np.split(values, ends, concat.integer("axis"))[number]

    return tracer.moved_operand(concat, concat.inputs[number], part)


def _cut(grid: Grid, shape: Shape, start: int, count: int) -> Grid:
    return grid.rearranged(shape, lambda values: values[:, start : start + count])


def _find_regrouping(operand: Operand) -> tuple[str, Addend] | None:
    """A convolution for a view that only shuffles channels, or trades them for blocks of pixels."""
    view = operand.view
    if len(view.base) != 4 or len(view.shape) != 4 or view.base[0] != view.shape[0]:
        return None
    if all(isinstance(move, Reshape) for move in view.moves) or not operand.unmoved.grid.is_along(1):
        return None
    sizes = list(zip(view.base[2:], view.shape[2:], strict=True))
    grows = view.shape[1] < view.base[1]
    if any(new % old if grows else old % new for old, new in sizes):
        return None
    down, across = sides = [max(pair) // min(pair) for pair in sizes]
    # Number the elements of the deep side by where they lie on the wide side.
    deep, wide = (view.base, view.shape) if grows else (view.shape, view.base)
    places = pack(View(wide).positions(), view.inverse()) if grows else view.positions()
    image, channel, row, column = np.unravel_index(places[0, :, 0, 0], wide)
    if image.any() or row.max() >= down or column.max() >= across:
        return None
    blocks = View(wide).positions().reshape(*wide[:2], deep[2], down, deep[3], across)
    if not np.array_equal(places, blocks[:, channel, :, row, :, column].swapaxes(0, 1)):
        return None
    weights = np.zeros((deep[1], wide[1], down, across), np.int16)
    weights[np.arange(deep[1]), channel, row, column] = 1
    sliding = Window.transposed if grows else Window.sliding
    rows, columns = (sliding(*pair, side, side) for pair, side in zip(sizes, sides, strict=True))
    operator = "depth_to_space" if grows else "shuffle" if deep == wide else "space_to_depth"
    weights = weights.swapaxes(0, 1) if grows else weights
    return operator, Addend(operand.unmoved, Convolution((rows, columns)), weights)


def _claim(tracer: Tracer, piece: Operand, grid: Grid, name: str) -> Operand:
    """The piece on `grid`, as a result that nothing else has placed: itself if possible, else a copy."""
    if piece.grid != grid or not piece.is_on_device or piece.view.moves or piece.source in tracer.claimed:
        piece = tracer.layers.compute(Sum(name, ("concat",), (Addend(piece),), View(piece.shape)), grid)
    tracer.claimed.add(piece.source)
    return piece


def _select(operand: Operand, selection: Array) -> Addend:
    picture = operand.shape[2:]
    product = Convolution(spreading(picture, picture)) if picture else Dense()
    return Addend(operand, product, selection[..., None, None])


def _as_pictures(shape: Shape) -> Shape:
    return (*shape[:2], math.prod(shape[2:-1]), shape[-1])


def _with_channels(shape: Shape, axes: Shape) -> Shape:
    """The shape as pictures or as a matrix, such that the only one of `axes` becomes axis 1."""
    axis = axes[0] % len(shape) if axes else None
    if axis == 1 and len(shape) > 2:
        return _as_pictures(shape)
    if axis == len(shape) - 1 and len(shape) < 4:
        return math.prod(shape[:-1]), shape[-1]
    raise CompileError("it works along another axis than the channels")


PATTERNS: dict[str, Pattern] = {
    "reshape": reshape,
    "permute_dims": permute,
    "nn.pad": pad,
    "concat": concatenate,
    "strided_slice": slice_channels,
}
