"""Integer recipes for a goal, and the proof of how far each can stray."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.numerics.products import Convolution
from tvm_ext.numerics.requantising.goal import INT8_MIN, Goal, Summand, per_channel
from tvm_ext.numerics.requantising.shift_add import run_chain

LONGEST_SHIFT = 15
"""Every core shifts this far by a tensor."""
_MOST_SKEW = 0.5


@dataclass(frozen=True, eq=False)
class Accumulate:
    """Add the product of one term's input and these int8 weights."""

    term: int
    weights: Array


@dataclass(frozen=True, eq=False)
class Apply:
    """Combine with an operand: `operator` is one of + * << >> min max."""

    operator: str
    operand: Array


@dataclass(frozen=True, eq=False)
class Chain:
    """Multiply by shifting and adding; see `shift_add`."""

    shifts: Array


@dataclass(frozen=True, eq=False)
class Start:
    """Begin the first sum from this table, which is zero for the inner class of positions."""

    table: Array


SchemeStep = Accumulate | Apply | Chain | Start


@dataclass(frozen=True, eq=False)
class Scheme:
    name: str
    steps: tuple[SchemeStep, ...]
    error: float
    """The most, in output steps, by which the value before rounding can miss the source's. Infinite if
    some input could make an accumulator wrap, or if a weight that channels share would have to differ."""

    @property
    def has_chain(self) -> bool:
        return any(isinstance(step, Chain) for step in self.steps)


@dataclass
class Draft:
    """A scheme being written. It follows what the running int32 value means and how large it can be."""

    goal: Goal
    steps: list[SchemeStep] = field(default_factory=list)
    is_unsound: bool = False
    magnitude: Array = field(default_factory=lambda: np.zeros((1, 1, 1)))
    _loss: Array = field(default_factory=lambda: np.zeros((1, 1, 1)))
    _dropped: Array = field(default_factory=lambda: np.zeros((1, 1, 1)))
    """What the latest right shifts lost. Adding whole numbers and shifting again loses it only once."""
    _gains: list[tuple[Accumulate, Array]] = field(default_factory=list)

    def accumulate(self, term: int, weights: Array) -> None:
        if self.steps and not weights.any():
            return
        step = Accumulate(term, weights.astype(np.int8))
        self.is_unsound |= self.goal.terms[term].is_scalar and bool(np.ptp(weights))
        self.steps.append(step)
        self._gains.append((step, np.ones((1, 1, 1))))
        self._reach(self.magnitude - INT8_MIN * per_channel(np.abs(weights).sum(axis=(1, 2, 3))))

    def shift(self, right: Array | int) -> None:
        """Divide by a power of two; lanes with a negative count are multiplied."""
        counts = np.asarray(right, np.int64)
        left = -counts.min(initial=0)
        if left:
            self._scale(Apply("<<", np.asarray(left)), np.asarray(2.0**left))
        counts = counts + left
        while counts.any():
            part = counts.clip(max=LONGEST_SHIFT)
            dropped, self._dropped = self._dropped * 0.5**part + 1 - 0.5**part, np.zeros((1, 1, 1))
            self._scale(Apply(">>", part), 0.5**part)
            self._dropped = dropped
            counts = counts - part

    def multiply(self, factors: Array) -> None:
        self._scale(Apply("*", factors), factors)

    def chain(self, shifts: Array) -> None:
        if len(shifts):
            self._scale(Chain(shifts), *run_chain(shifts))

    def finish(self, name: str, right: Array | int, scaled: int | None = None) -> Scheme:
        """Add the bias, shift right and clip.

        The term numbered `scaled` has exact weights and an inexact factor. In all others the factor is
        folded into the weights.
        """
        goal, unit = self.goal, 0.5 ** np.asarray(right)
        error, offset = self._loss * unit, goal.bias + goal.zero_point + 0.5
        achieved = []
        for index, term in enumerate(goal.terms):
            parts = [(step.weights, gain * unit) for step, gain in self._gains if step.term == index]
            for weights, gain in parts:
                offset = offset + term.zero_point_term(weights, goal.borders, gain)
            if index == scaled:
                # Skewing the bias like the term makes the error vanish at the zero point, where most
                # results lie, and grow only with the result; past the clip it no longer matters.
                skew = self._skew(term, parts)
                offset = offset + skew * goal.bias
                error = error + np.abs(skew) * goal.unclipped_reach(term)
            else:
                achieved.append((term, np.asarray(sum(weights * gain[..., None] for weights, gain in parts))))
        is_addition = scaled is None and goal.is_addition
        error = error + (_addition_error(goal, achieved) if is_addition else _folding_error(achieved))
        if goal.borders_first and offset[0].size > 1 and self._can_start_from_borders():
            offset, missed = self._start_from_borders(offset, self._gains[0][1] * unit)
            error = error + missed
        # Rounding the bias down loses nothing if the sum is whole and the shift rounds it down anyway.
        is_whole = (self._dropped == 0) & (np.asarray(right) >= goal.fraction_bits)
        bias = np.where(is_whole, np.floor(offset / unit), np.rint(offset / unit))
        error = error + np.where(is_whole, 0, np.abs(bias * unit - offset))
        error = error + self._dropped * unit * (np.asarray(right) < goal.fraction_bits)
        self._add(bias)
        self.shift(np.asarray(right) - goal.fraction_bits)
        self._clip(error)
        error = np.max(error + goal.source_error)
        return Scheme(name, tuple(self.steps), np.inf if self.is_unsound else float(error))

    def finish_exactly(self) -> Scheme:
        """Take away the zero point of the only term, add the bias, and keep all 32 bits."""
        (term,) = self.goal.terms
        self._add(term.zero_point_term(term.weights, self.goal.borders, 1) + np.rint(self.goal.bias))
        return Scheme("int32 sums", tuple(self.steps), np.inf if self.is_unsound else 0.0)

    def _reach(self, magnitude: Array) -> None:
        self.magnitude = magnitude
        self.is_unsound |= not np.all(magnitude < 2**31)

    def _scale(self, step: SchemeStep, gain: Array, loss: Array | float = 0.0) -> None:
        self.steps.append(step)
        self._gains = [(earlier, so_far * gain) for earlier, so_far in self._gains]
        self._loss, self._dropped = (self._loss + self._dropped) * gain + loss, np.zeros((1, 1, 1))
        self._reach(self.magnitude * gain + loss + 1)

    def _add(self, bias: Array) -> None:
        if bias.any():
            self.steps.append(Apply("+", bias))
            self._reach(self.magnitude + np.abs(bias))

    def _can_start_from_borders(self) -> bool:
        first = self.goal.terms[self._gains[0][0].term]
        is_even = all(term.factor.shape[1:] == (1, 1) for term in self.goal.terms)
        has_inner_class = all(borders.period == 1 for borders in self.goal.borders)
        return isinstance(first.product, Convolution) and is_even and has_inner_class

    def _start_from_borders(self, offset: Array, gain: Array) -> tuple[Array, Array]:
        """Leave only the inner class's offset to the tail. Returns that, and what rounding the rest loses."""
        rows, columns = self.goal.borders
        inner = offset[:, rows.inner, columns.inner, None, None]
        table = np.rint((offset - inner) / gain)
        first = per_channel(np.abs(self._gains[0][0].weights.astype(int)).sum(axis=(1, 2, 3)))
        self.is_unsound |= not np.all(np.abs(table) - INT8_MIN * first < 2**31)
        self.steps.insert(0, Start(table))
        self._reach(self.magnitude + np.abs(table) * self._gains[0][1])
        return inner, np.abs(inner + table * gain - offset)

    def _clip(self, error: Array) -> None:
        goal, (least, most) = self.goal, self.goal.extremes
        low, high = (np.floor((it + 0.5) * 2.0**goal.fraction_bits) for it in (goal.low, goal.high))
        rounding = 0 if goal.fraction_bits else 0.5
        if np.any(least - error + rounding < goal.low):
            self.steps.append(Apply("max", low.astype(np.int64)))
        if np.any(most + error - rounding >= goal.high):
            self.steps.append(Apply("min", high.astype(np.int64)))

    @staticmethod
    def _skew(term: Summand, parts: list[tuple[Array, Array]]) -> Array:
        """The relative error of the factor that a term's exact weights were given."""
        first_weights, gain = parts[0]
        if term.is_scalar:
            gain = gain * first_weights.flat[0] / term.weights.flat[0]
        return np.asarray(gain / term.factor - 1)


_Achieved = Sequence[tuple[Summand, Array]]
"""Terms, each with the real weights that a scheme gives it."""


def _missed(achieved: _Achieved, skew: Array | float) -> Iterator[tuple[Array, Array]]:
    """The range by which each term strays from `1 + skew` times its goal."""
    for term, weights in achieved:
        yield term.span(weights - term.weights * (term.factor * (1 + skew))[..., None])


def _folding_error(achieved: _Achieved) -> Array:
    return np.asarray(sum(np.maximum(-least, most) for least, most in _missed(achieved, 0)))


def _addition_error(goal: Goal, achieved: _Achieved) -> Array:
    """Weights that err alike scale the whole sum, and that costs nothing where the sum is clipped.

    Any such skew gives a bound. The best one is that of one of the weights, or none.
    """
    ends = (goal.low - 1, goal.high + 1)
    floor, ceiling = np.asarray(-np.inf), np.asarray(np.inf)
    skews = ((weights / term.weights)[..., 0] / term.factor - 1 for term, weights in achieved)
    for skew in (np.zeros(1), *(it.clip(-_MOST_SKEW, _MOST_SKEW) for it in skews)):
        least, most = map(sum, zip(*_missed(achieved, skew), strict=True))
        first, last = (skew * (end - goal.zero_point - goal.bias) for end in ends)
        floor = np.maximum(floor, least + np.minimum(first, last))
        ceiling = np.minimum(ceiling, most + np.maximum(first, last))
    return np.asarray(np.maximum(-floor, ceiling))
