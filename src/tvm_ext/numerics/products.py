"""The ways in which a layer combines a tensor with weights: which input each output reads."""

from dataclasses import dataclass

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.numerics.windows import Window, Windows

_CROWDED = 0.75


@dataclass(frozen=True)
class Convolution:
    """Weights are [output channels, input channels of a group, height, width]."""

    windows: Windows
    groups: int = 1


@dataclass(frozen=True)
class Dense:
    """Weights are [outputs, inputs, 1, 1]."""


@dataclass(frozen=True)
class WindowSum:
    """A sum over a window of each channel. One weight serves every tap."""

    windows: Windows


@dataclass(frozen=True)
class Elementwise:
    """One weight serves every element."""


Product = Convolution | Dense | WindowSum | Elementwise


@dataclass(frozen=True)
class Borders:
    """The positions along one axis, sorted into classes whose members read the same taps.

    VTA pads only with zero, so each class needs its own bias to make up for the input's zero point.
    A 3-tap kernel over 8 padded inputs has three: position 0, positions 1 to 6, and position 7.
    In a transposed convolution the taps repeat with a `period`, and each run has a class for each phase.
    """

    run_starts: tuple[int, ...] = (0,)
    period: int = 1
    inner: int = 0
    """The run with the most positions."""

    @classmethod
    def of(cls, windows: list[Window]) -> "Borders":
        if not windows:
            return cls()
        period = int(np.lcm.reduce([window.upsample for window in windows]))
        taps = np.hstack([window.reads_picture() for window in windows])
        changed = np.flatnonzero((taps[period:] != taps[:-period]).any(axis=1)) + period
        run_starts = (0, *map(int, np.unique(changed // period * period)))
        # Each class costs instructions. Where nearly every position is one, a plain table is cheaper.
        if len(run_starts) > 3 and len(run_starts) * period >= _CROWDED * len(taps):
            return cls(period=len(taps))
        return cls(run_starts, period, int(np.diff([*run_starts, len(taps)]).argmax()))

    @property
    def count(self) -> int:
        return len(self.run_starts) * self.period

    def classes(self, positions: Array) -> Array:
        runs = np.searchsorted(self.run_starts, positions, side="right") - 1
        return np.asarray(runs * self.period + positions % self.period)

    def taps(self, window: Window) -> Array:
        """`Window.reads_picture` for each class."""
        members = np.add.outer(self.run_starts, np.arange(self.period)).ravel()
        return window.reads_picture(np.minimum(members, window.outputs - 1))


def windows_of(product: Product) -> tuple[Window, ...]:
    return product.windows if isinstance(product, Convolution | WindowSum) else ()


def find_borders(products: list[Product]) -> tuple[Borders, Borders]:
    """The classes of rows and of columns that suit all of `products`."""
    sliding = [windows for windows in map(windows_of, products) if windows]
    return Borders.of([rows for rows, _ in sliding]), Borders.of([columns for _, columns in sliding])


def by_input(values: Array, outputs: int, groups: int) -> Array:
    """One value for each input channel, in a shape that gives each weight that of the channel it reads."""
    grouped = values.reshape(groups, -1, 1, 1)
    return grouped.repeat(outputs // groups, 0) if groups > 1 else grouped


def sum_taps(weights: Array, product: Product, borders: tuple[Borders, Borders]) -> Array:
    """The sum of the weights that meet the picture, as [channel, row class, column class]."""
    kernels = weights.sum(axis=1, dtype=np.float64)
    windows = windows_of(product)
    if not windows:
        return np.asarray(kernels)
    rows, columns = (border.taps(window) for border, window in zip(borders, windows, strict=True))
    return np.asarray(rows @ kernels @ columns.T)
