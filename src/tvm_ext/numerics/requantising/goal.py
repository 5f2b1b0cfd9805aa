"""What a layer must compute, in real numbers, and the range of its result.

Arrays that hold one number for each output are [channel, row class, column class], and broadcast.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.numerics.products import (
    Borders,
    Convolution,
    Elementwise,
    Product,
    WindowSum,
    by_input,
    sum_taps,
)
from tvm_ext.numerics.zero_points import weight_term

INT8_MIN, INT8_MAX = -128, 127
TOLERANCE = 0.98
"""Any error under one output step leaves the rounded result within 1 LSB. The margin is for the float32
arithmetic of the source's own runtime."""
_SAFE_TOLERANCE = 0.75
"""This leaves room for any runtime's own rounding."""
_LARGEST_SHORT_WEIGHT = 255


def per_channel(values: Array) -> Array:
    return values.reshape(-1, 1, 1)


@dataclass(frozen=True, eq=False)
class Summand:
    """`factor * product(x - zero_point, weights)`, for an int8 tensor x.

    The zero point is one number, or one for each channel of x. Weights are whole numbers, unless they have
    absorbed a scale for each channel of x.
    """

    product: Product
    weights: Array
    factor: Array
    zero_point: Array | int

    @property
    def is_scalar(self) -> bool:
        """Whether one weight, written as an immediate, serves all channels."""
        return isinstance(self.product, WindowSum | Elementwise)

    @property
    def is_short(self) -> bool:
        """Whether the weights are whole, and so small that GEMMs of their int8 parts can sum them exactly."""
        return self.weights.dtype.kind != "f" and bool(np.abs(self.weights).max() <= _LARGEST_SHORT_WEIGHT)

    def times_zero_points(self, weights: Array) -> Array:
        """Each weight times the zero point of the channel that it reads."""
        groups = self.product.groups if isinstance(self.product, Convolution) else 1
        if self.is_scalar:
            return np.asarray(weights * np.reshape(self.zero_point, (-1, 1, 1, 1)))
        return weights * by_input(np.ravel(self.zero_point), len(weights), groups)

    def zero_point_term(self, weights: Array, borders: tuple[Borders, Borders], gain: Array | int) -> Array:
        """What turns `gain * product(x, weights)` into the same of `x - zero_point`."""
        if np.size(self.zero_point) == 1:
            return weight_term(sum_taps(weights, self.product, borders), self.zero_point * gain)
        return weight_term(sum_taps(self.times_zero_points(weights), self.product, borders), gain)

    def span(self, weights: Array) -> tuple[Array, Array]:
        """The least and the most that `product(x - zero_point, weights)` can be."""
        if np.size(self.zero_point) > 1:
            least, most = replace(self, zero_point=0).span(weights)
            offset = per_channel(self.times_zero_points(weights).sum(axis=(1, 2, 3), dtype=np.float64))
            return least - offset, most - offset
        total = per_channel(weights.sum(axis=(1, 2, 3), dtype=np.float64))
        positive = per_channel(weights.clip(min=0).sum(axis=(1, 2, 3), dtype=np.float64))
        negative = total - positive
        low, high = INT8_MIN - self.zero_point, INT8_MAX - self.zero_point
        return positive * low + negative * high, positive * high + negative * low

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        least, most = self.span(self.weights)
        return least * self.factor, most * self.factor

    @property
    def reach(self) -> Array:
        least, most = self.extremes
        return np.asarray(np.maximum(-least, most))


@dataclass(frozen=True, eq=False)
class Goal:
    """`clip(round(sum(terms) + bias) + zero_point, low, high)`, in real arithmetic.

    The zero point and the bounds may each differ from channel to channel.
    """

    terms: tuple[Summand, ...]
    bias: Array
    zero_point: Array | int
    low: Array | int
    high: Array | int
    borders: tuple[Borders, Borders]
    fraction_bits: int = 0
    """How many bits after the point the result keeps, for a sum that goes on. The half that rounds is in."""
    tolerance: float = TOLERANCE
    borders_first: bool = False
    """Start the sums from what the borders lack, so that the tail is the same all over the picture."""

    @property
    def span(self) -> Array:
        """How far from the zero point a result can be without being clipped."""
        return np.asarray(
            np.maximum(np.abs(self.low - self.zero_point), np.abs(self.high - self.zero_point)) + 1
        )

    @property
    def is_addition(self) -> bool:
        """Whether it only scales whole tensors and adds them."""
        return all(
            it.product == Elementwise() and it.factor.shape[1:] == (1, 1) and np.all(it.weights * it.factor)
            for it in self.terms
        )

    @cached_property
    def source_error(self) -> Array:
        """The part of the tolerance that the source's runtime may use.

        TFLite rounds twice, and so errs by up to the factor. Its pools and means are coarser still.
        """
        errors = (np.inf if it.is_scalar else np.abs(it.factor) for it in self.terms)
        most = 0 if self.is_addition else max(self.tolerance - _SAFE_TOLERANCE, 0)
        return np.asarray(np.minimum(sum(errors), most))

    @cached_property
    def offset(self) -> Array:
        """What is added to the products of the bare bytes, in output steps."""
        corrections = (it.zero_point_term(it.weights, self.borders, it.factor) for it in self.terms)
        return np.asarray(sum(corrections, self.bias + self.zero_point))

    def unclipped_reach(self, term: Summand) -> Array:
        """How large `term` plus the bias can be while the result is not clipped."""
        others = sum(other.reach for other in self.terms if other is not term)
        return np.asarray(np.minimum(self.span + others, term.reach + np.abs(self.bias)))

    def with_bounded_bias(self) -> "Goal":
        """The same goal. Past a certain bias, a channel is clipped whatever its inputs."""
        limit = sum(term.reach for term in self.terms) + np.maximum(self.span, 256)
        return replace(self, bias=np.clip(self.bias, -limit, limit))

    @cached_property
    def extremes(self) -> tuple[Array, Array]:
        """The range of the result before it is rounded and clipped."""
        offset = self.bias + self.zero_point
        return (
            sum((term.extremes[0] for term in self.terms), offset),
            sum((term.extremes[1] for term in self.terms), offset),
        )
