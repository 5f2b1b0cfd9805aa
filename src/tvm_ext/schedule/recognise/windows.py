"""Finding the stride, dilation and padding with which a reduction slides over its data."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from tvm_ext.ir import TRUE, Condition, Declined, Index, Read, Roles, Var, free_dimension
from tvm_ext.ir import indices as ix
from tvm_ext.numerics import Window
from tvm_ext.schedule.recognise.formula import bare_variable


class Sliding(NamedTuple):
    """Both windows, their taps, and the data with its image dimensions indexed by `image` instead."""

    windows: tuple[Window, Window]
    taps: tuple[tuple[Var, ...], tuple[Var, ...]]
    data: Read
    image: tuple[tuple[Var, ...], tuple[Var, ...]]


def is_plain(read: Read, dimension: int) -> bool:
    """Whether one variable, or a constant, indexes the dimension and stays inside it."""
    index = read.indices[dimension]
    return (
        not (index.terms and bare_variable(index) is None)
        and 0 <= index.low <= index.high < read.buffer.shape[dimension]
    )


def slide(
    data: Read, inside: Condition, roles: Roles, reduced: Collection[Var], dimensions: Sequence[int]
) -> Sliding:
    """`dimensions` are those of the data that slide; `inside` says where it is read rather than padded."""
    by_axis = _assign_dimensions(data, roles, dimensions)
    parts = list(inside.parts if isinstance(inside, ix.AllOf) else [inside])
    windows, taps, image = [], [], []
    for outputs, dimension in zip((roles.row, roles.column), by_axis, strict=True):
        index = Index() if dimension is None else data.indices[dimension]
        own_taps = tuple(var for var in reduced if var in index.variables())
        own = {*outputs, *own_taps}
        if len(own_taps) > 1 or not index.variables() <= own:
            raise Declined(f"{data.buffer.name} is indexed by {index}, which is not a sliding window")
        tests = [part for part in parts if all(test.variables() <= own for test in ix.tests(part))]
        parts = [part for part in parts if part not in tests]
        size = 1 if dimension is None else data.buffer.shape[dimension]
        output, tap = (next(iter(group), Var("unit", 1)) for group in (outputs, own_taps))
        windows.append(_fit(data.buffer.name, index, ix.all_of(tests), output, tap, size))
        data, positions = free_dimension(data, dimension)
        taps.append(own_taps)
        image.append(positions)
    if ix.all_of(parts) != TRUE:
        raise Declined(
            f"{data.buffer.name} is padded along something other than the rows and columns of an image"
        )
    return Sliding((windows[0], windows[1]), (taps[0], taps[1]), data, (image[0], image[1]))


def _assign_dimensions(data: Read, roles: Roles, dimensions: Sequence[int]) -> list[int | None]:
    """The data's dimension for rows, and that for columns. One that no output indexes takes a free place."""
    axes = (roles.row, roles.column)
    moving = [
        next((d for d, index in enumerate(data.indices) if index.variables() & set(axis)), None)
        for axis in axes
    ]
    waiting = [dimension for dimension in dimensions if dimension not in moving]
    assigned = [
        waiting.pop() if dimension is None and waiting else dimension for dimension in reversed(moving)
    ]
    if waiting:
        raise Declined(f"its window over {data.buffer.name} has more than two dimensions")
    return assigned[::-1]


def _fit(name: str, index: Index, inside: Condition, output: Var, tap: Var, size: int) -> Window:
    """Read the window off the index, then confirm it at every output and tap."""
    scaled, upsample = _undivided(index)
    stride, dilation = scaled.terms.get(output, int(output.extent == 1)), scaled.terms.get(tap, 1)
    values = {output: np.arange(output.extent)[:, None], tap: np.arange(tap.extent)}
    positions = values[output] * stride + values[tap] * dilation + scaled.constant
    real = (positions >= 0) & (positions < size * upsample) & (positions % upsample == 0)
    same = index.evaluate(values) * upsample == positions
    if stride < 0 or not np.all(ix.holds(inside, values) == real) or not (same | ~real).all():
        raise Declined(f"{name} is indexed by {index}, and not padded exactly where that leaves the image")
    return Window(output.extent, tap.extent, size, stride, dilation, scaled.constant, upsample)


def _undivided(index: Index) -> tuple[Index, int]:
    """The index times a divisor, and that divisor, supposing that every division in it is exact."""
    parts = []
    for atom, weight in index.terms.items():
        if isinstance(atom, ix.Quotient):
            part, divisor = _undivided(atom.numerator)
            parts.append((part * weight, divisor * atom.divisor))
        elif isinstance(atom, ix.Choice):  # A truncating division, of a position that is not negative.
            part, divisor = _undivided(atom.then)
            parts.append((part * weight, divisor))
        else:
            parts.append((Index(0, {atom: weight}), 1))
    common = math.lcm(*(divisor for _, divisor in parts))
    weighted = ((part, common // divisor) for part, divisor in parts)
    return ix.weighted_sum(weighted, index.constant * common), common
