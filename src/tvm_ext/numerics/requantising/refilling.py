"""Restate a convolution's scheme for tensors whose lanes are filled. Each result keeps its bytes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics.products import Borders, Convolution, find_borders
from tvm_ext.numerics.requantising.goal import Goal
from tvm_ext.numerics.requantising.scheme import Accumulate, Apply, Chain, Scheme, SchemeStep, Start
from tvm_ext.numerics.windows import Window


@dataclass(frozen=True, eq=False)
class Filling:
    """Some channels of a picture, each as `pixels` channels that hold neighbouring columns.

    Its column `x` starts at plain column `x * pixels - lead`. Places outside the picture hold anything.
    """

    channels: Array
    pixels: int = 1
    lead: int = 0

    def columns(self, width: int) -> int:
        return -(-(width + self.lead) // self.pixels)

    def shape(self, plain: Shape) -> Shape:
        batch, _, height, width = plain
        return batch, len(self.channels) * self.pixels, height, self.columns(width)

    def suits(self, reader: Window) -> bool:
        """Whether none of the reader's padding falls on a place that holds anything."""
        read = reader.position(np.arange(reader.outputs)[:, None], np.arange(reader.taps))
        filled = (read + self.lead) // self.pixels
        return np.array_equal((filled >= 0) & (filled < self.columns(reader.size)), reader.reads_picture())


def refill_columns(window: Window, source: Filling, result: Filling) -> tuple[Window, Array]:
    """The window between two fillings, and its tap for each [pixel written, pixel read, old tap], or -1.

    With three padded taps, the pair of columns (1, 2) reads columns 0 to 3. Those are two pairs, so two taps.
    """
    written, read, taps = np.ix_(range(result.pixels), range(source.pixels), range(window.taps))
    stride = window.stride * result.pixels
    common = math.gcd(stride, source.pixels)
    starts, misses = np.divmod(window.position(written - result.lead, taps) + source.lead - read, common)
    used, upsample = np.unique(starts[misses == 0]), source.pixels // common
    step = int(np.gcd.reduce(np.diff(used))) or 1
    first, dilation = (used[-1], -step) if upsample > 1 else (used[0], step)
    outputs, size = result.columns(window.outputs), source.columns(window.size)
    count = int(np.ptp(used)) // step + 1
    new = Window(outputs, count, size, stride // common, dilation, int(first), upsample)
    return new, np.where(misses == 0, (starts - first) // dilation, -1)


def refill(goal: Goal, scheme: Scheme, number: int, source: Filling, result: Filling) -> tuple[Goal, Scheme]:
    """Term `number` reads `source`, and is depthwise or has one group. With other terms, the result is plain.

    The goal returned has only the products and borders of the new scheme.
    """
    term = goal.terms[number]
    assert isinstance(term.product, Convolution)
    (rows, columns), is_depthwise = term.product.windows, term.product.groups > 1
    window, taps = refill_columns(columns, source, result)
    product = Convolution((rows, window), len(result.channels) if is_depthwise else 1)
    terms = tuple(replace(it, product=product) if it is term else it for it in goal.terms)
    borders = find_borders([it.product for it in terms])

    def weights(values: Array) -> Array:
        kept = values[result.channels] if is_depthwise else values[np.ix_(result.channels, source.channels)]
        return _spread_weights(kept, taps, window.taps)

    def table(values: Array) -> Array:
        every = np.broadcast_to(values, np.broadcast_shapes(values.shape, (len(term.weights), 1, 1)))
        kept = every[..., result.channels, :, :]
        return _spread_table(kept, result, columns.outputs, goal.borders[1], borders[1])

    def step(old: SchemeStep) -> SchemeStep:
        match old:
            case Accumulate():
                return replace(old, weights=weights(old.weights)) if old.term == number else old
            case Apply():
                return replace(old, operand=table(old.operand))
            case Chain():
                return Chain(table(old.shifts))
            case Start():
                return Start(table(old.table))

    return replace(goal, terms=terms, borders=borders), replace(scheme, steps=tuple(map(step, scheme.steps)))


def _spread_weights(weights: Array, taps: Array, count: int) -> Array:
    (outputs, inputs, rows, _), (written, read, _) = weights.shape, taps.shape
    spread = np.zeros((outputs, written, inputs, read, rows, count), weights.dtype)
    for target, origin, old in np.argwhere(taps >= 0):
        spread[:, target, :, origin, :, taps[target, origin, old]] = weights[..., old]
    return spread.reshape(outputs * written, inputs * read, rows, count)


def _spread_table(table: Array, result: Filling, width: int, old: Borders, new: Borders) -> Array:
    """The last axes are [channel, row class, column class]."""
    if table.shape[-1] == 1:
        return table.repeat(result.pixels, axis=-3)
    columns = np.arange(width)
    filled, pixels = np.divmod(columns + result.lead, result.pixels)
    origins = np.zeros((result.pixels, new.count), np.int64)
    origins[pixels, new.classes(filled)] = old.classes(columns)
    spread = np.moveaxis(table[..., origins], -2, -3)
    return spread.reshape(*table.shape[:-3], -1, *spread.shape[-2:])
