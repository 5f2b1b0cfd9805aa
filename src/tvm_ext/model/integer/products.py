"""The ways in which a layer combines a tensor with weights: which input each output reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_ext.runtime.copying import Array

_CROWDED = 0.75


@dataclass(frozen=True)
class Slide:
    """How a kernel moves along one axis of a picture."""

    size: int
    output_size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0
    """Before the first element; `output_size` implies the padding after the last."""
    transposed: bool = False

    def locate(self, position: Any, tap: Any) -> tuple[Any, list[Any]]:
        """The input position that a tap reads, and the conditions for it to exist; for arrays or TIR."""
        conditions = []
        if self.transposed:
            spread = position + self.padding - tap * self.dilation
            source = spread // self.stride
            if self.stride > 1:
                conditions.append(spread % self.stride == 0)
        else:
            source = position * self.stride + tap * self.dilation - self.padding
        return source, [*conditions, source >= 0, source < self.size]

    def taps(self) -> Array:
        """For each output position and tap, whether it reads the picture and not its padding."""
        _, conditions = self.locate(np.arange(self.output_size)[:, None], np.arange(self.kernel))
        return np.asarray(np.all(conditions, axis=0))


@dataclass(frozen=True)
class Convolution:
    """Weights are [output channels, input channels of a group, height, width]."""

    slides: tuple[Slide, Slide]
    groups: int = 1


@dataclass(frozen=True)
class Dense:
    """Weights are [outputs, inputs, 1, 1]."""


@dataclass(frozen=True)
class Window:
    """A sum over a window of each channel. One weight serves every tap."""

    slides: tuple[Slide, Slide]


@dataclass(frozen=True)
class Elementwise:
    """One weight serves every element."""


Product = Convolution | Dense | Window | Elementwise


@dataclass(frozen=True)
class Borders:
    """The positions along one axis, sorted into classes whose members read the same taps.

    VTA pads only with zero, so each class needs its own bias to make up for the input's zero point.
    Positions form runs of whole periods; a class is one phase of one run.
    """

    run_starts: tuple[int, ...] = (0,)
    period: int = 1

    @classmethod
    def of(cls, slides: list[Slide]) -> "Borders":
        if not slides:
            return cls()
        period = int(np.lcm.reduce([slide.stride if slide.transposed else 1 for slide in slides]))
        taps = np.hstack([slide.taps() for slide in slides])
        changed = np.flatnonzero((taps[period:] != taps[:-period]).any(axis=1)) + period
        run_starts = (0, *map(int, np.unique(changed // period * period)))
        # Each class costs instructions. Where nearly every position is one, a plain table is cheaper.
        if len(run_starts) > 3 and len(run_starts) * period >= _CROWDED * len(taps):
            return cls(period=len(taps))
        return cls(run_starts, period)

    def taps(self, slide: Slide) -> Array:
        """`Slide.taps` for each class."""
        members = np.add.outer(self.run_starts, np.arange(self.period)).ravel()
        return np.asarray(slide.taps()[np.minimum(members, slide.output_size - 1)])


def slides_of(product: Product) -> tuple[Slide, ...]:
    return product.slides if isinstance(product, Convolution | Window) else ()


def find_borders(products: list[Product]) -> tuple[Borders, Borders]:
    """The classes of rows and of columns that suit all of `products`."""
    sliding = [slides for slides in map(slides_of, products) if slides]
    return Borders.of([rows for rows, _ in sliding]), Borders.of([columns for _, columns in sliding])


def sum_taps(weights: Array, product: Product, borders: tuple[Borders, Borders]) -> Array:
    """The sum of the weights that meet the picture, as [channel, row class, column class]."""
    kernels = weights.sum(axis=1, dtype=np.float64)
    slides = slides_of(product)
    if not slides:
        return np.asarray(kernels)
    rows, columns = (border.taps(slide) for border, slide in zip(borders, slides, strict=True))
    return np.asarray(rows @ kernels @ columns.T)
