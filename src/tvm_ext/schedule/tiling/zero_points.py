"""Fold the weights' zero point of a grouped convolution into further input channels.

Narrow groups share a GEMM block, so one constant matrix would add the offset across groups. Instead each
group sees its data again for each int8 digit of the offset, against weights that all equal that digit.
"""

from dataclasses import replace

from tvm_ext.schedule.rules.operation import Operation, Term
from tvm_ext.schedule.tiling.arrangement import IMAGE, KERNEL, Arrangement
from tvm_ext.schedule.tiling.blocks import int8_digits


def fold_zero_points(operation: Operation) -> Operation:
    terms = (_fold(term) if term.weight_offset and term.groups > 1 else term for term in operation.terms)
    return replace(operation, terms=tuple(terms))


def _fold(term: Term) -> Term:
    assert term.weights is not None
    data, weights = Arrangement(term.data, IMAGE), Arrangement(term.weights, KERNEL)
    inputs, digits = weights.sizes["input"], int8_digits(term.weight_offset)
    data.split("channel", "channel", "input", inputs)
    data.sample("input", {"copy": (1 + len(digits), 0), "input": (inputs, 1)})
    data.merge(["channel", "copy", "input"], "channel")
    weights.rebias()
    for digit in digits:
        weights.pad("input", weights.sizes["input"] + inputs, value=digit)
    return replace(term, data=data.source, weights=weights.source, weight_offset=0)
