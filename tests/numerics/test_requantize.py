"""Schemes, run in NumPy on the worst inputs that their weights allow, against real arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvm_ext.numerics.products import Borders, Dense, Elementwise
from tvm_ext.numerics.requantising.goal import TOLERANCE, Goal, Summand
from tvm_ext.numerics.requantising.requantize import propose, propose_sums
from tvm_ext.numerics.requantising.scheme import Accumulate, Apply, Chain
from tvm_ext.numerics.requantising.shift_add import nearest_chain, run_chain

OPERATORS = {
    "+": np.add,
    "*": np.multiply,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "min": np.minimum,
    "max": np.maximum,
}
CHANNELS = 12


def in_int32(value):
    assert np.abs(value).max() < 2**31
    return value


def product(weights, data):
    """[channel, sample], for data as [input, sample]."""
    return np.einsum("oi,is->os", weights[:, :, 0, 0], data)


def execute(scheme, inputs):
    value = 0
    for step in scheme.steps:
        match step:
            case Accumulate(term, weights):
                assert weights.dtype == np.int8
                value = value + product(weights.astype(np.int64), inputs[term])
            case Apply(operator, operand):
                operand = np.reshape(operand, (-1, 1)).astype(np.int64)
                assert operator != ">>" or 0 <= operand.min() <= operand.max() <= 15
                value = OPERATORS[operator](value, operand)
            case Chain(shifts):
                older = value
                for shift in shifts:
                    is_taken = np.isfinite(shift[:, 0])
                    stepped = (older >> np.where(is_taken, shift[:, 0], 0).astype(int)) + value
                    older, value = value, in_int32(np.where(is_taken, stepped, older))
        in_int32(value)
    return value


def real_result(goal, inputs):
    terms = (
        term.factor[:, 0] * product(term.weights.astype(float), data - term.zero_point)
        for term, data in zip(goal.terms, inputs, strict=True)
    )
    return np.clip(sum(terms) + goal.bias[:, 0] + goal.zero_point, goal.low, goal.high)


def hard_inputs(rng, term):
    """Inputs that drive each channel to its ends, and others of every size around the zero point."""
    weights = term.weights[:, :, 0, 0]
    extremes = np.where(np.resize(weights, (CHANNELS, weights.shape[1])).T > 0, 127, -128)
    noise = rng.normal(size=(weights.shape[1], 40)) * np.geomspace(0.1, 200, 40)
    return np.hstack([extremes, -1 - extremes, np.clip(noise + term.zero_point, -128, 127).astype(int)])


def make_goal(terms, bias=0.0, zero_point=0, low=-128, high=127):
    return Goal(tuple(terms), np.reshape(bias, (-1, 1, 1)), zero_point, low, high, (Borders(), Borders()))


def dense_term(rng, depth, factors, largest=127, zero_point=-128):
    weights = rng.normal(size=(CHANNELS, depth, 1, 1))
    weights = np.rint(weights / np.abs(weights).max(axis=1, keepdims=True) * largest).astype(np.int16)
    return Summand(Dense(), weights, np.reshape(factors, (-1, 1, 1)), zero_point)


def scalar_term(factor, zero_point):
    return Summand(Elementwise(), np.ones((1, 1, 1, 1), np.int16), np.full((1, 1, 1), factor), zero_point)


def assert_all_hold(goal, has_mul, rng):
    schemes = propose(goal, has_mul=has_mul, fast=False, group=2)
    assert schemes
    inputs = [hard_inputs(rng, term) for term in goal.terms]
    for scheme in schemes:
        assert scheme.error <= TOLERANCE
        assert has_mul or not any(getattr(step, "operator", "") == "*" for step in scheme.steps)
        # A dead channel is set to the middle of a range of a quarter.
        bound = 0.5 + max(scheme.error, 0.126) + 1e-9
        assert np.abs(execute(scheme, inputs) - real_result(goal, inputs)).max() <= bound, scheme.name
    return schemes


zero_points = st.integers(-128, 127) | st.sampled_from([-128, 0, 127])


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**16),
    depth=st.sampled_from([1, 9, 64, 576, 2304]),
    exponents=st.tuples(st.floats(-28, 1), st.floats(0, 12)),
    largest=st.sampled_from([3, 127, 255]),
    zeros=st.tuples(zero_points, zero_points),
    residual=st.none() | st.floats(0.05, 4),
    has_mul=st.booleans(),
)
def test_every_proposed_scheme_keeps_its_bound(seed, depth, exponents, largest, zeros, residual, has_mul):
    rng = np.random.default_rng(seed)
    factors = 2.0 ** (exponents[0] - exponents[1] * rng.random(CHANNELS)) / np.sqrt(depth)
    terms = [dense_term(rng, depth, factors, largest, zeros[0])]
    terms += [scalar_term(residual, zeros[1])] if residual else []
    low = zeros[1] if seed % 2 else -128
    assert_all_hold(make_goal(terms, rng.normal(size=CHANNELS) * 60, zeros[1], low), has_mul, rng)


def test_later_groups_of_channels_skip_the_steps_that_they_do_not_need():
    rng = np.random.default_rng(0)
    factors = np.repeat([1.97, 1.5, 1.75, 1.5, 1.25, 1], 2) / 1024
    *_, grouped, uniform = assert_all_hold(
        make_goal([dense_term(rng, 576, factors)], zero_point=-128), False, rng
    )
    (chain,) = (step for step in grouped.steps if isinstance(step, Chain))
    assert np.isfinite(chain.shifts).sum(axis=0).ravel()[::2].tolist() == [4, 2, 2, 1, 1, 1]
    assert (grouped.name, uniform.name) == ("1-4 shift-adds", "4 shift-adds")


@settings(max_examples=100)
@given(st.floats(-10, 9), st.floats(-10, 9), zero_points, zero_points, zero_points, st.booleans())
def test_sums_of_tensors_keep_their_bound(first, second, zero, other_zero, result_zero, has_mul):
    terms = [scalar_term(2**first, zero), scalar_term(2**second, other_zero)]
    assert_all_hold(make_goal(terms, zero_point=result_zero), has_mul, np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(40))
def test_a_sum_keeps_its_bound_for_every_pair_of_bytes(seed):
    rng = np.random.default_rng(seed)
    *zeros, zero = rng.choice([-128, *rng.integers(-128, 128, 2)], 3).tolist()
    terms = [scalar_term(2 ** rng.uniform(-2, 1.5), it) for it in zeros]
    goal = make_goal(terms, zero_point=zero, low=zero if seed % 2 else -128)
    pairs = np.mgrid[-128:128, -128:128].reshape(2, 1, -1)
    for scheme in propose(goal, has_mul=False, fast=False):
        assert np.abs(execute(scheme, pairs) - real_result(goal, pairs)).max() <= 0.5 + scheme.error + 1e-9


@pytest.mark.parametrize("has_mul", [False, True])
def test_dead_channels_become_constants_and_do_not_spoil_the_rest(has_mul):
    rng = np.random.default_rng(0)
    factors, bias = np.full(CHANNELS, 1e-3), np.zeros(CHANNELS)
    factors[:3], bias[:3] = (1e-9, 1e-30, 1e-3), (-2.1, 40.0, -1e5)
    goal = make_goal([dense_term(rng, 576, factors)], bias)
    scaled = assert_all_hold(goal, has_mul, rng)[-1]
    assert scaled.name == "MUL" or "shift-add" in scaled.name
    assert not scaled.steps[0].weights[:3].any()


def test_a_power_of_two_needs_one_shift_and_a_copy_none():
    rng = np.random.default_rng(0)
    (scheme,) = assert_all_hold(make_goal([dense_term(rng, 576, 2.0**-10)]), False, rng)
    assert [step.operator for step in scheme.steps[1:]] == ["+", ">>", "max", "min"]
    (copy,) = assert_all_hold(make_goal([scalar_term(1.0, 5)], zero_point=5), False, rng)
    assert [type(step) for step in copy.steps] == [Accumulate]


def test_fast_takes_one_digit_and_keeps_the_sum_of_each_channel():
    term = dense_term(np.random.default_rng(0), 576, 1.3e-3)
    (scheme,) = propose(make_goal([term]), has_mul=False, fast=True)
    (digits,) = (step.weights for step in scheme.steps if isinstance(step, Accumulate))
    wanted = term.weights * 1.3e-3 * 2**9
    assert np.abs(digits - wanted).max() < 1
    assert np.abs((digits - wanted).sum(axis=1)).max() <= 0.5


def test_sums_that_could_wrap_get_no_scheme():
    def goal(depth):
        return make_goal([Summand(Dense(), np.full((1, depth, 1, 1), 127, np.int16), np.ones((1, 1, 1)), 0)])

    assert propose_sums(goal(132_000))
    assert not propose_sums(goal(133_000))
    assert not propose(goal(133_000), has_mul=True, fast=False)


def test_four_shift_adds_reach_any_factor():
    factors = np.geomspace(1e-3, 2e-3, 20_000)
    gains, _ = run_chain(nearest_chain(factors, 4))
    ratios = gains / factors
    assert np.abs(ratios / 2 ** np.rint(np.log2(ratios)) - 1).max() < 0.0021
