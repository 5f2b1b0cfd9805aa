"""Schemes for a layer and the addition after it together, with no trip through int8 between them.

The source rounds the layer's result before it scales and adds it. Leaving that out moves the sum by up to
half a step of that result, so the pair stays within 1 LSB only where such a step is not much larger than the
sum's own. The layer's clip is kept.
"""

from dataclasses import replace

import numpy as np

from tvm_ext.numerics.products import Elementwise
from tvm_ext.numerics.requantising.goal import INT8_MAX, TOLERANCE, Goal
from tvm_ext.numerics.requantising.requantize import accumulate_exactly, propose
from tvm_ext.numerics.requantising.scheme import LONGEST_SHIFT, Apply, Draft, Scheme

_MOST_STEPS = 3


def propose_with_residual(
    layer: Goal, addition: Goal, position: int, *, has_mul: bool, bias_reach: float
) -> tuple[Goal, list[Scheme]]:
    """Term `position` of `addition` is the result of `layer`. The goal has the terms of both."""
    joined = replace(layer, terms=(*layer.terms, addition.terms[position - 1]))
    if not _is_plain_pair(addition) or addition.terms[position].weights.min() <= 0:
        return joined, []
    passed, residual = addition.terms[position], joined.terms[-1]
    step, factor = (float((it.weights * it.factor).item()) for it in (passed, residual))
    for steps in range(1, _MOST_STEPS + 1):
        bits = min(int(np.floor(np.log2(INT8_MAX * steps / max(abs(factor), 1e-9)))), LONGEST_SHIFT)
        weight = round(factor * 2.0**bits)
        missed = abs(weight / 2.0**bits - factor) * (128 + abs(int(residual.zero_point)))
        if bits < 1 or (spent := step / 2 + missed) >= TOLERANCE:
            continue
        origin = addition.zero_point + addition.bias - step * passed.zero_point
        origin = origin - weight / 2.0**bits * residual.zero_point
        scaled = replace(
            layer,
            terms=tuple(replace(term, factor=term.factor * step) for term in layer.terms),
            bias=layer.bias * step,
            zero_point=origin + step * layer.zero_point,
            low=origin + step * layer.low,
            high=origin + step * layer.high,
            fraction_bits=bits,
            tolerance=TOLERANCE - spent,
        )
        if schemes := propose(scaled, has_mul=has_mul, fast=False, bias_reach=bias_reach):
            rest = Draft(joined)
            accumulate_exactly(rest, len(layer.terms), np.full((1, 1, 1, 1), weight))
            rest.shift(bits)
            clips = Apply("max", np.asarray(addition.low)), Apply("min", np.asarray(addition.high))
            return joined, [
                Scheme(it.name, (*it.steps, *rest.steps, *clips), it.error + spent) for it in schemes
            ]
    return joined, []


def _is_plain_pair(addition: Goal) -> bool:
    """Whether it adds two tensors, each with one scale and zero point."""
    is_plain = all(
        it.product == Elementwise() and it.weights.size == it.factor.size == np.size(it.zero_point) == 1
        for it in addition.terms
    )
    return is_plain and len(addition.terms) == 2 and np.abs(addition.bias).max() < 1 << 12
