"""Arrays whose bytes lie somewhere in the C program's memory. Moving their axes costs nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from tvm_ext.ndarrays import Array, Shape


class Space(IntEnum):
    """As in vta_program.h. Input n is TENSORS + n, and the outputs follow the inputs."""

    ARENA = 0
    SCRATCH = 1
    WEIGHTS = 2
    TENSORS = 3


@dataclass(eq=False)
class Storage:
    """A run of bytes. One in scratch memory or in the weights gets its offset once all steps are known."""

    space: int
    size_bytes: int
    offset: int = 0
    data: Array | None = None
    is_register: bool = False
    """Whether it holds nothing from one turn of its loop to the next."""


def size_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def row_major(shape: Shape, dtype: str) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) * size_of(dtype) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    """`strides` and `start` are in bytes."""

    storage: Storage
    shape: Shape
    dtype: str
    strides: Shape
    start: int = 0

    @staticmethod
    def at(space: int, offset: int, shape: Shape, dtype: str) -> "View":
        storage = Storage(space, math.prod(shape) * size_of(dtype), offset)
        return View(storage, shape, dtype, row_major(shape, dtype))

    @staticmethod
    def fresh(shape: Shape, dtype: str) -> "View":
        return View.at(Space.SCRATCH, 0, shape, dtype)

    @staticmethod
    def of(values: object, dtype: str | None = None) -> "View":
        """A constant."""
        array = np.asarray(values, dtype, order="C")
        view = View.at(Space.WEIGHTS, 0, array.shape, array.dtype.name)
        view.storage.data = array
        return view

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def values(self) -> Array | None:
        """What it holds, if it is a constant with any elements."""
        if self.storage.data is None or not self.size:
            return None
        return np.ndarray(self.shape, self.dtype, self.storage.data, self.start, self.strides)

    def is_contiguous(self, first_axis: int = 0) -> bool:
        axes = list(zip(self.shape, self.strides, row_major(self.shape, self.dtype), strict=True))[
            first_axis:
        ]
        return not self.size or all(size == 1 or stride == wanted for size, stride, wanted in axes)

    def transposed(self, axes: Sequence[int]) -> "View":
        shape, strides = (tuple(it[axis] for axis in axes) for it in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def moved(self, axis: int, place: int) -> "View":
        axes = [it for it in range(len(self.shape)) if it != axis]
        axes.insert(place, axis)
        return self.transposed(axes)

    def cut(self, axis: int, first: int, count: int, step: int = 1) -> "View":
        stride = self.strides[axis]
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], stride * step if count > 1 else 0, *self.strides[axis + 1 :])
        return View(self.storage, shape, self.dtype, strides, self.start + first * stride)

    def windows(self, axis: int, count: int, step: int, taps: int, gap: int) -> "View":
        """`count` windows along an axis. A new last axis runs over the taps of each."""
        firsts = self.cut(axis, 0, count, step)
        across = self.strides[axis] * gap if taps > 1 else 0
        return replace(firsts, shape=(*firsts.shape, taps), strides=(*firsts.strides, across))

    def broadcast(self, shape: Shape) -> "View":
        kept = (stride if size != 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(*[0] * (len(shape) - len(self.shape)), *kept))

    def reshaped(self, shape: Shape) -> "View | None":
        """None if that needs a copy."""
        if not self.size:
            return replace(self, shape=shape, strides=row_major(shape, self.dtype))
        runs = [(size, stride) for size, (stride,) in merged_axes(self.shape, [self.strides])]
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride if size > 1 else 0)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def split(self, shape: Shape) -> "View":
        """A reshape that is known to need no copy."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """The fewest axes that walk several arrays in the same order: each one's extent, and every stride."""
    axes: list[tuple[int, Shape]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        joins = axes and axes[-1][1] == tuple(size * step for step in steps)
        axes.append((size * axes.pop()[0] if joins else size, tuple(steps)))
    return axes
