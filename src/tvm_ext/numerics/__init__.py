"""Quantised arithmetic and its proofs, for models and BLAS alike. It needs only NumPy."""

from tvm_ext.numerics import grids, resizing
from tvm_ext.numerics.grids import Grid, dequantize, quantize
from tvm_ext.numerics.pieces import BYTES, MOST_HINGES, ByteFunction, Pieces
from tvm_ext.numerics.products import (
    Borders,
    Convolution,
    Dense,
    Elementwise,
    Product,
    WindowSum,
    by_input,
    find_borders,
    sum_taps,
    windows_of,
)
from tvm_ext.numerics.requantising.gating import scale_product
from tvm_ext.numerics.requantising.goal import INT8_MAX, INT8_MIN, TOLERANCE, Goal, Summand, per_channel
from tvm_ext.numerics.requantising.refilling import Filling, refill, refill_columns
from tvm_ext.numerics.requantising.requantize import chain_lengths, propose, propose_sums, round_keeping_sums
from tvm_ext.numerics.requantising.residuals import propose_with_residual
from tvm_ext.numerics.requantising.scheme import (
    LONGEST_SHIFT,
    Accumulate,
    Apply,
    Chain,
    Scheme,
    SchemeStep,
    Start,
)
from tvm_ext.numerics.requantising.shift_add import reachable_below
from tvm_ext.numerics.windows import Window, Windows, spreading
from tvm_ext.numerics.zero_points import data_term, weight_term

__all__ = [
    "BYTES",
    "INT8_MAX",
    "INT8_MIN",
    "LONGEST_SHIFT",
    "MOST_HINGES",
    "TOLERANCE",
    "Accumulate",
    "Apply",
    "Borders",
    "ByteFunction",
    "Chain",
    "Convolution",
    "Dense",
    "Elementwise",
    "Filling",
    "Goal",
    "Grid",
    "Pieces",
    "Product",
    "Scheme",
    "SchemeStep",
    "Start",
    "Summand",
    "Window",
    "WindowSum",
    "Windows",
    "by_input",
    "chain_lengths",
    "data_term",
    "dequantize",
    "find_borders",
    "grids",
    "per_channel",
    "propose",
    "propose_sums",
    "propose_with_residual",
    "quantize",
    "reachable_below",
    "refill",
    "refill_columns",
    "resizing",
    "round_keeping_sums",
    "scale_product",
    "spreading",
    "sum_taps",
    "weight_term",
    "windows_of",
]
