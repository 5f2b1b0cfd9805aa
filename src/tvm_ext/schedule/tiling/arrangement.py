"""Building a runtime layout by naming dimensions."""

import math
from collections.abc import Mapping, Sequence

from tvm_ext.ir import Source
from tvm_ext.ir import indices as ix
from tvm_ext.runtime import Gather, Layout, LayoutStep, Pad, Rebias, Reshape, Spread, Transpose

IMAGE = ("stack", "batch", "channel", "row", "column")
KERNEL = ("stack", "group", "channel", "input", "kernel_row", "kernel_column")


class Arrangement:
    """An array on its way to the device. Each method adds the steps that it needs, and no others."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._buffer = source.buffer
        self._steps = list(source.layout)
        self.sizes = dict(zip(names, source.shape, strict=True))

    @property
    def layout(self) -> Layout:
        return tuple(self._steps)

    @property
    def source(self) -> Source:
        return Source(self._buffer, self.layout, tuple(self.sizes.values()))

    def rebias(self) -> None:
        """Hold uint8 values as int8."""
        if not self._buffer.dtype.signed and Rebias() not in self._steps:
            self._steps.insert(0, Rebias())

    def spread(self, name: str, count: int) -> None:
        """Turn each int32 into bytes along a new last dimension."""
        self._add(Spread(count))
        self.sizes[name] = count

    def pad(self, name: str, size: int, before: int = 0, value: int = 0) -> None:
        """Grow a dimension to at least `size`, with `before` entries in front."""
        after = max(size - before - self.sizes[name], 0)
        if before or after:
            widths = (tuple(width * (other == name) for other in self.sizes) for width in (before, after))
            self._add(Pad(next(widths), next(widths), value))
            self.sizes[name] += before + after

    def split(self, name: str, outer: str, inner: str, size: int) -> None:
        """Divide a dimension into blocks of `size`, padding the last."""
        count = -(-self.sizes[name] // size)
        self.pad(name, count * size)
        self._replace([name], {outer: count, inner: size})

    def merge(self, names: Sequence[str], merged: str) -> None:
        rest = [name for name in self.sizes if name not in names[1:]]
        place = rest.index(names[0])
        self.order([*rest[:place], *names, *rest[place + 1 :]])
        self._replace(names, {merged: math.prod(self.sizes[name] for name in names)})

    def order(self, names: Sequence[str]) -> None:
        axes = tuple(map(list(self.sizes).index, names))
        moving = [axis for axis, name in zip(axes, names, strict=True) if self.sizes[name] > 1]
        self.sizes = {name: self.sizes[name] for name in names}
        self._add(Reshape(tuple(self.sizes.values())) if moving == sorted(moving) else Transpose(axes))

    def sample(self, name: str, parts: Mapping[str, tuple[int, int]], start: int = 0) -> None:
        """Replace a dimension by others, each given as (size, stride along the old one)."""
        strides = dict(zip(self.sizes, ix.row_major_strides(tuple(self.sizes.values())), strict=True))
        axes: dict[str, tuple[int, int]] = {}
        for other, size in self.sizes.items():
            own = parts if other == name else {other: (size, 1)}
            axes |= {part: (extent, stride * strides[other]) for part, (extent, stride) in own.items()}
        self.sizes = {part: extent for part, (extent, _) in axes.items()}
        self._add(
            Gather(tuple(self.sizes.values()), tuple(s for _, s in axes.values()), start * strides[name])
        )

    def diagonal(self, name: str, twin: str) -> None:
        """Add a dimension after `name`, with the values on the diagonal of the two and zeros elsewhere."""
        size = self.sizes[name]
        self.split(name, name, twin, 1)
        self.pad(twin, size + 1)
        self.merge([name, twin], name)
        self.sample(name, {name: (size, size), twin: (size, 1)})

    def _replace(self, names: Sequence[str], parts: Mapping[str, int]) -> None:
        sizes: dict[str, int] = {}
        for name, size in self.sizes.items():
            sizes |= parts if name in names else {name: size}
        self.sizes = sizes
        self._add(Reshape(tuple(sizes.values())))

    def _add(self, step: LayoutStep) -> None:
        if isinstance(step, Reshape) and self._steps and isinstance(self._steps[-1], Reshape):
            self._steps.pop()
        self._steps.append(step)
