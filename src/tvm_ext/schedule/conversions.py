"""Give tiled loops their operation's own signature, by writing each argument's layout as a stage.

For `x` of 4 x 20 in blocks of 16, the stage is `x_packed[i, j, lane] = x[i, 16 * j + lane]`, or 0 past 20.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from tvm_ext.ir import (
    INT8,
    INT32,
    Assign,
    Buffer,
    Function,
    Index,
    Operator,
    Read,
    Statement,
    Value,
    assignments,
    map_assignments,
    nest,
)
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx
from tvm_ext.ndarrays import Shape
from tvm_ext.runtime import BytePlanes, Gather, Layout, Pad, Rebias, Reshape, Transpose, forms

_MOST_INDICES = 48


def with_conversions(loops: Function, parameters: Sequence[Buffer], layouts: Sequence[Layout]) -> Function:
    """`layouts` turn `parameters` into those of `loops`."""
    packed = {it: replace(it, name=f"{it.name}_packed") for it in loops.parameters}
    body = loops.replace_buffers(packed).body
    read = {access.buffer for assign in assignments(body) for access in assign.accesses()[1:]}
    written = {assign.target.buffer for assign in assignments(body)}
    before: list[Statement] = []
    after: list[Statement] = []
    for plain, blocked, whole in zip(parameters, packed.values(), layouts, strict=True):
        layout = tuple(step for step in whole if not isinstance(step, BytePlanes))  # Lowering adds those.
        if blocked in read:
            before += _pack(plain, layout, blocked)
        if blocked in written:
            variables, point = ix.everywhere(plain.shape)
            value = plain_element(Read(plain, point), layout, blocked)
            after += nest(variables, Assign(f"{plain.name}_unpack", Read(plain, point), value))
    return replace(loops, parameters=tuple(parameters), body=_as_blocks((*before, *body, *after)))


def _pack(plain: Buffer, layout: Layout, target: Buffer) -> tuple[Statement, ...]:
    """One stage, or several where its indices would be too involved to read, or for TVM to simplify."""
    variables, point = ix.everywhere(target.shape)
    for start, (shape, _) in enumerate(forms(layout, plain.shape, str(plain.dtype))):
        source = Buffer(f"{plain.name}_step{start}", shape, target.dtype) if start else plain
        value = _packed_element(source, layout[start:], ix.flatten(point, target.shape))
        stage = Assign(f"{plain.name}_pack", Read(target, point), value)
        parts = (part for index in stage.indices() for part in index.walk())
        if start >= len(layout) - 1 or len(list(islice(parts, _MOST_INDICES + 1))) <= _MOST_INDICES:
            break
    return (*(_pack(plain, layout[:start], source) if start else ()), *nest(variables, stage))


def _packed_element(plain: Buffer, layout: Layout, flat: Index) -> Value:
    """What `layout` puts at a flat position of its result."""
    if not layout:
        return Read(plain, tuple(ix.unflatten(flat, plain.shape)))
    *_, (source, _), (shape, _) = forms(layout, plain.shape, str(plain.dtype))
    point = ix.unflatten(flat, shape)

    def earlier(indices: Sequence[Index]) -> Value:
        return _packed_element(plain, layout[:-1], ix.flatten(indices, source))

    match step := layout[-1]:
        case Transpose():
            return earlier([point[step.axes.index(axis)] for axis in range(len(shape))])
        case Pad():
            point = [index - margin for index, margin in zip(point, step.before, strict=True)]
            value = earlier(point)
            axes = zip(point, source, shape, strict=True)
            inside = ix.all_of(ix.within(index, size) for index, size, padded in axes if size < padded)
            return vx.where(inside, value, vx.Constant(step.value, value.dtype))
        case Gather():
            flat = ix.weighted_sum(zip(point, step.strides, strict=True), step.offset)
    value = _packed_element(plain, layout[:-1], flat)
    return _shifted(value, INT8.lowest, INT8) if isinstance(step, Rebias) else value


def plain_element(element: Read, layout: Layout, packed: Buffer) -> Value:
    """An element of a plain buffer, read from where `layout` puts it."""
    plain, point = element.buffer, list(element.indices)
    shapes = [shape for shape, _ in forms(layout, plain.shape, str(plain.dtype))]
    for step, shape in zip(layout, shapes, strict=False):
        match step:
            case Reshape():
                point = _reshaped(point, shape, step.shape)
            case Transpose():
                point = [point[axis] for axis in step.axes]
            case Pad():
                point = [index + margin for index, margin in zip(point, step.before, strict=True)]
            case _:
                assert isinstance(step, Rebias), f"{step} cannot be undone"
    read = Read(packed, tuple(_reshaped(point, shapes[-1], packed.shape)))
    return _shifted(read, -INT8.lowest, plain.dtype) if Rebias() in layout else read


def _reshaped(point: list[Index], old: Shape, new: Shape) -> list[Index]:
    return point if old == new else ix.unflatten(ix.flatten(point, old), new)


def _shifted(value: Value, amount: int, dtype: vx.IntType) -> Value:
    return vx.cast(vx.binary(Operator.ADD, vx.cast(value, INT32), amount), dtype)


def _as_blocks(body: Sequence[Statement]) -> tuple[Statement, ...]:
    """Ask for all the loops around each assignment as its block's axes.

    A loop that the target does not depend on is then a reduction. That stops TVM from allocating a buffer
    inside it, which would lose a tile that is loaded in the first iteration and kept for the others.
    """
    return map_assignments(body, lambda assign: replace(assign, functional=True))
