"""Propose schemes that bring a layer's int32 sums to int8, and keep those that are proven good enough.

A term's real factor is either *folded* into its weights, which then take one or more int8 digits and
one GEMM for each, or applied to the sum of its exact weights, which is called *scaling* here: by MUL
where the core has it, and by a chain of shifts and adds where it has not.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.numerics.products import Elementwise
from tvm_ext.numerics.requantising.goal import INT8_MAX, INT8_MIN, Goal, Summand, per_channel
from tvm_ext.numerics.requantising.scheme import LONGEST_SHIFT, Draft, Scheme
from tvm_ext.numerics.requantising.shift_add import LONGEST_CHAIN, chain_miss, nearest_chains, run_chain

_FAST_SCALAR_TOLERANCE = 4
_DEAD_SPAN = 0.25
_MOST_DIGITS = 3
_CHANNELS_SAMPLED = 16
_LEAST_FRACTION_BITS = 3
_MULTIPLIER_BITS = 9
_SCALAR_HEADROOM = 64
_FLOAT32_SLACK = 1e-4
_UNITS_LOST_BY_A_CHAIN = 5
_STEPS_OF_A_LONG_SUM = 24
"""From here on, a second digit costs more than the longest chain."""

_Scaling = tuple[str, Draft, Array]
"""A name, and a draft whose value is a term times 2 ** the exponent that follows."""


def propose(
    goal: Goal, *, has_mul: bool, fast: bool, bias_reach: float = np.inf, group: int = 0
) -> list[Scheme]:
    """The simplest sufficient scheme of each kind; none if int32 cannot hold the layer.

    A bias within `bias_reach` is cheaper to add, so bits that are not needed are given up for that.
    With a `group`, each run of so many channels may have a shorter chain than the run before it.
    """
    goal = _settle_dead_channels(goal.with_bounded_bias())
    foldable = all(term.factor.shape[1:] == (1, 1) for term in goal.terms)
    if foldable and (single := _single_digit(goal, fast)):
        return [single]
    scaled = []
    if (lead := _scaled_term(goal)) is not None:
        ways = (
            [_multiplied(goal, lead)]
            if has_mul
            else [_chained(goal, lead, it) for it in _chain_choices(goal, lead, group)]
        )
        scaled = _sufficient((_scaled(goal, lead, drafts) for drafts in ways), goal.tolerance)
    is_long = 0 < group * _STEPS_OF_A_LONG_SUM < max(term.weights[0].size for term in goal.terms)
    if not foldable or (scaled and is_long):
        return scaled
    repeated = [_repeated(goal)] if all(term.product == Elementwise() for term in goal.terms) else []
    return [
        *_sufficient([_folded(goal, bias_reach)], goal.tolerance),
        *scaled,
        *_sufficient(repeated, goal.tolerance),
    ]


def propose_sums(goal: Goal) -> list[Scheme]:
    """A scheme that leaves the only term's exact sums as int32; none if they could wrap."""
    draft = Draft(goal)
    assert goal.terms[0].is_short
    accumulate_exactly(draft, 0, goal.terms[0].weights)
    scheme = draft.finish_exactly()
    return [scheme] if scheme.error == 0 else []


def _sufficient(kinds: Iterable[Iterable[Scheme]], tolerance: float) -> list[Scheme]:
    return [scheme for kind in kinds if (scheme := _first_sufficient(kind, tolerance))]


def _first_sufficient(schemes: Iterable[Scheme], tolerance: float) -> Scheme | None:
    return next((scheme for scheme in schemes if scheme.error <= tolerance), None)


def _settle_dead_channels(goal: Goal) -> Goal:
    """Make constants of channels that no input can move; their factors and biases are extreme."""
    least, most = (np.clip(extreme, goal.low, goal.high) for extreme in goal.extremes)
    dead = np.all(most - least <= _DEAD_SPAN, axis=(1, 2), keepdims=True)
    if not dead.any() or any(term.is_scalar for term in goal.terms):
        return goal
    terms = tuple(
        replace(
            term,
            weights=np.where(dead[..., None], 0, term.weights),
            factor=np.where(dead, np.where(dead, 2.0**-LONGEST_SHIFT, term.factor).max(), term.factor),
        )
        for term in goal.terms
    )
    return replace(goal, terms=terms, bias=np.where(dead, (least + most) / 2 - goal.zero_point, goal.bias))


def _single_digit(goal: Goal, fast: bool) -> Scheme | None:
    """One GEMM and one shift: nothing is cheaper, where it will do."""
    shift = _digit_shift(goal.terms)
    if shift.min() < 0 or (not fast and _least_rounding_error(goal, shift) > goal.tolerance):
        return None
    draft = Draft(goal)
    digits = [_one_digit(term, shift) for term in goal.terms]
    while shift.min() > 0 and not any((digit % 2).any() for digit in digits):
        shift, digits = shift - 1, [digit // 2 for digit in digits]
    for index, digit in enumerate(digits):
        draft.accumulate(index, digit)
    tolerance = goal.tolerance
    if fast:
        # The rounding errors of many weights mostly cancel; that of one shared weight cannot.
        shared = any(term.is_scalar for term in goal.terms)
        tolerance = _FAST_SCALAR_TOLERANCE if shared else np.finfo(float).max
    return _first_sufficient([draft.finish("1 digit", shift)], tolerance)


def _least_rounding_error(goal: Goal, shift: Array) -> float:
    """No way to round weights that are not shared errs by less. This is far quicker than trying one."""
    some, shift = slice(_CHANNELS_SAMPLED), shift[:_CHANNELS_SAMPLED]
    terms = (replace(it, weights=it.weights[some], factor=it.factor[some]) for it in goal.terms)
    folded = (_fold(term, shift) for term in terms if not term.is_scalar)
    missed = sum(per_channel(np.abs(it - np.rint(it)).sum(axis=(1, 2, 3))) for it in folded)
    return float(np.max(missed * 0.5**shift)) * INT8_MAX


def _repeated(goal: Goal) -> Iterator[Scheme]:
    """A shared weight gains a bit from a second GEMM step, which is cheaper than a digit and its shift."""
    for extra_bits in (0, 1, 2):
        shift = _digit_shift(goal.terms) + extra_bits
        if 0 <= shift.min() <= shift.max() <= LONGEST_SHIFT:
            # The nearest weights may err in opposite directions, which is worse.
            drafts = (_rounded(goal, shift, it) for it in (np.rint, np.floor, np.ceil))
            name = "repeated steps" if extra_bits else "1 digit"
            yield min((it.finish(name, shift) for it in drafts), key=lambda it: it.error)


def _rounded(goal: Goal, shift: Array, rounding: np.ufunc) -> Draft:
    draft = Draft(goal)
    for index, term in enumerate(goal.terms):
        accumulate_exactly(draft, index, rounding(_fold(term, shift)))
    return draft


def _top_shifts(goal: Goal, shift: Array, bias_reach: float) -> Iterator[Array]:
    """The places for the highest digit, the cheapest first."""
    if goal.fraction_bits and shift.min() >= goal.fraction_bits:
        yield np.full((1, 1, 1), goal.fraction_bits)
    if np.isfinite(bias_reach) and not any(term.is_scalar for term in goal.terms):
        room = np.log2(bias_reach / (np.abs(goal.offset).max(axis=(1, 2), keepdims=True) + 2))
        if np.any(room < shift):
            yield np.minimum(shift, np.floor(room).astype(np.int64))
    yield shift


def _folded(goal: Goal, bias_reach: float) -> Iterator[Scheme]:
    shift, terms = _digit_shift(goal.terms), range(len(goal.terms))
    for count in range(2, _MOST_DIGITS + 1):
        for top in _top_shifts(goal, shift, bias_reach) if count == 2 else [shift]:
            if top.min() >= 0:
                draft = Draft(goal)
                _accumulate_digits(draft, terms, top, count)
                yield draft.finish(f"{count} digits", top)
        if shift.min() < 8:
            yield _folded_upwards(goal, shift, count)


def _folded_upwards(goal: Goal, top_shift: Array, count: int) -> Scheme:
    """Highest digit first, shifting left: loses no bits, which large factors cannot afford."""
    draft = Draft(goal)
    room = -_excess_bits(sum((term.reach for term in goal.terms), np.abs(goal.bias)))
    shift = np.minimum(top_shift + 8 * (count - 1), room.clip(max=LONGEST_SHIFT))
    shift = shift.min(keepdims=True) if any(term.is_scalar for term in goal.terms) else shift
    if shift.min() < 0:
        return Scheme("", (), np.inf)
    digits = [_digits(_fold(term, shift), count) for term in goal.terms]
    for place in reversed(range(count)):
        for index, term_digits in enumerate(digits):
            draft.accumulate(index, term_digits[place])
        draft.shift(-8 if place else 0)
    return draft.finish(f"{count} digits", shift)


def _scaled_term(goal: Goal) -> int | None:
    """The largest term, if it can be scaled and the others can be folded."""
    lead = max(goal.terms, key=lambda term: term.weights.size)
    can_scale = lead.is_short and lead.weights.any() and np.all(lead.factor > 0)
    can_fold = all(term.factor.shape[1:] == (1, 1) for term in goal.terms if term is not lead)
    return goal.terms.index(lead) if can_scale and can_fold else None


def _scaled(goal: Goal, lead: int, drafts: Iterable[_Scaling]) -> Iterator[Scheme]:
    """Fold the other terms, such as a residual, on top of the scaled one."""
    others = [index for index in range(len(goal.terms)) if index != lead]
    for name, draft, exponent in drafts:
        if not others:
            if exponent.min() >= 0:
                yield draft.finish(name, exponent, scaled=lead)
            continue
        rest = [goal.terms[index] for index in others]
        shift = _digit_shift(rest)
        # Smaller weights for the others, if they stay whole, spare the lead a shift to the left.
        lower = shift - (shift - exponent).max(initial=0)
        if lower.min() >= _LEAST_FRACTION_BITS and all(_is_whole(_fold(term, lower)) for term in rest):
            shift = lower
        if shift.min() >= 0:
            count = 1 if all(_is_whole(_fold(term, shift)) for term in rest) else 2
            draft.shift(exponent - shift - 8 * (count - 1))
            _accumulate_digits(draft, others, shift, count)
            yield draft.finish(name, shift, scaled=lead)


def _start_scaled(goal: Goal, lead: int) -> tuple[Draft, Array]:
    """A draft that holds the exact sums of one term, and the factor that they still need."""
    draft, term = Draft(goal), goal.terms[lead]
    # A larger shared weight is free, and gives the shifts that follow bits to lose.
    headroom = _SCALAR_HEADROOM if term.is_scalar else 1
    accumulate_exactly(draft, lead, term.weights * headroom)
    return draft, term.factor / headroom


def chain_lengths(goal: Goal) -> Array:
    """For each channel, the steps that a chain needs."""
    goal = _settle_dead_channels(goal.with_bounded_bias())
    lead = _scaled_term(goal)
    return np.zeros(1, np.int64) if lead is None else _lengths(goal, lead)[0]


def _lengths(goal: Goal, lead: int) -> tuple[Array, Array]:
    """The steps that are likely to do for each channel, and those that would if shifts lost nothing."""
    term = goal.terms[lead]
    misses = np.array([chain_miss(term.factor, length) for length in range(LONGEST_CHAIN)])
    misses, room = misses * goal.unclipped_reach(term), goal.tolerance - goal.source_error
    likely, least = (
        np.cumprod(np.any(misses > it, axis=(2, 3)), axis=0).sum(axis=0)
        for it in (room - _UNITS_LOST_BY_A_CHAIN * term.factor, room)
    )
    return likely, least


def _chain_choices(goal: Goal, lead: int, group: int) -> Iterator[list[Array]]:
    """The lengths to try in turn: with shorter chains for the later groups, and with one for all channels."""
    lengths, least = _lengths(goal, lead)
    if 0 < group < len(lengths):
        longest_from_here = np.maximum.accumulate(lengths[::-1])[::-1].clip(min=1)
        if np.ptp(falling := longest_from_here[::group]):
            yield [np.repeat(falling, group)[: len(lengths)]]
    yield [np.full(len(goal.terms[lead].factor), length) for length in range(least.max(), LONGEST_CHAIN + 1)]


def _chained(goal: Goal, lead: int, choices: Iterable[Array]) -> Iterator[_Scaling]:
    for lengths in choices:
        shifts = nearest_chains(goal.terms[lead].factor, lengths)
        gain, _ = run_chain(shifts)
        draft, factor = _start_scaled(goal, lead)
        exponent = np.rint(np.log2(gain / factor)).astype(np.int64)
        early = np.maximum(exponent - LONGEST_SHIFT, _excess_bits(draft.magnitude * gain)).clip(min=0)
        draft.shift(early)
        draft.chain(shifts)
        count = "-".join(map(str, sorted({lengths.min(), lengths.max()})))
        yield {"0": "shift", "1": "1 shift-add"}.get(count, f"{count} shift-adds"), draft, exponent - early


def _multiplied(goal: Goal, lead: int) -> Iterator[_Scaling]:
    """Shifts that all channels share come first, since immediates are cheaper."""
    for shared in (True, False):
        draft, factor = _start_scaled(goal, lead)
        largest = draft.magnitude * factor + np.abs(goal.bias) + 256
        exponent = np.minimum(-_excess_bits(largest), 2 * LONGEST_SHIFT if shared else LONGEST_SHIFT)
        exponent = exponent.min(keepdims=True) if shared else exponent
        early = np.ceil(_MULTIPLIER_BITS - exponent - np.log2(factor)).astype(np.int64).clip(min=0)
        early = early.max(keepdims=True) if shared else early
        draft.shift(early)
        draft.multiply(np.rint(factor * 2.0 ** (exponent + early)))
        yield "MUL", draft, exponent


def _excess_bits(magnitude: Array) -> Array:
    """The shift right that leaves room in int32 for a bias as large as the value."""
    return np.asarray(np.ceil(np.log2(magnitude + 1)).astype(np.int64) - 29)


def accumulate_exactly(draft: Draft, index: int, weights: Array) -> None:
    """What overflows int8, as weights that lost a zero point may, takes another GEMM."""
    while not draft.steps or weights.any():
        part = weights.clip(INT8_MIN, INT8_MAX)
        draft.accumulate(index, part)
        weights = weights - part


def _accumulate_digits(draft: Draft, terms: Iterable[int], top_shift: Array, count: int) -> None:
    """Lowest digit first, shifting right, so that the value never grows past one digit's sums."""
    shift = top_shift + 8 * (count - 1)
    digits = {index: _digits(_fold(draft.goal.terms[index], shift), count) for index in terms}
    for place in range(count):
        draft.shift(8 if place else 0)
        for index, term_digits in digits.items():
            draft.accumulate(index, term_digits[place])


def _digit_shift(terms: Iterable[Summand]) -> Array:
    """For each channel, the most bits by which its folded weights can be raised within int8."""
    largest, shared = np.full((1, 1, 1), INT8_MAX / 2.0**LONGEST_SHIFT), False
    for term in terms:
        peak = per_channel(np.abs(term.weights).max(axis=(1, 2, 3))) * np.abs(term.factor)
        largest, shared = np.maximum(largest, peak), shared or (term.is_scalar and len(term.factor) == 1)
    largest = largest.max(keepdims=True) if shared else largest
    return np.asarray(np.floor(np.log2(INT8_MAX / largest)).astype(np.int64))


def _fold(term: Summand, shift: Array) -> Array:
    return np.asarray(term.weights * (term.factor * 2.0**shift)[..., None])


def _is_whole(weights: Array) -> bool:
    return bool(np.abs(weights - np.rint(weights)).max() < _FLOAT32_SLACK)


def _digits(weights: Array, count: int) -> list[Array]:
    """The nearest whole numbers in signed base 256, lowest digit first."""
    rest, digits = np.rint(weights).astype(np.int32), []
    for _ in range(count):
        digits.append(rest.astype(np.int8).astype(np.int16))
        rest = (rest - digits[-1]) >> 8
    return digits


def _one_digit(term: Summand, shift: Array) -> Array:
    folded = _fold(term, shift)
    return np.rint(folded).astype(np.int16) if term.is_scalar else round_keeping_sums(folded)


def round_keeping_sums(weights: Array) -> Array:
    """Round so that each kernel keeps its sum, since neighbouring inputs are alike and far from zero."""
    if _is_whole(weights):
        return np.asarray(np.rint(weights).astype(np.int16))
    taps = weights[0, 0].size
    kernels = weights.reshape(-1, taps if taps > 1 else weights.shape[1])
    rounded_down = np.floor(kernels)
    fractions = kernels - rounded_down
    raised = np.rint(fractions.sum(axis=1, keepdims=True))
    ranks = np.argsort(np.argsort(-fractions, axis=1), axis=1)
    return np.asarray((rounded_down + (ranks < raised)).astype(np.int16).reshape(weights.shape))
