"""Multiply each channel by its own factor, on a core that can only shift and add.

A chain starts with two registers that both hold the value. Each step shifts the older one right and
adds the newer one to it: `t[k + 1] = (t[k - 1] >> d[k]) + t[k]`. Only the shifts differ between channels.
Because the order of the shifts matters, far more factors are in reach than with a sum of powers of two:
four steps come within 0.21% of any factor, up to a power of two, where a sum needs eight terms.

Most channels need fewer. Those skip the first steps, which leaves the value in both registers.
"""

from functools import cache

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.numerics.requantising.goal import per_channel

LONGEST_CHAIN = 5
SKIPPED = np.inf
"""The shift of a step that a channel does not take."""
_SHIFTS = 12


def run_chain(shifts: Array) -> tuple[Array, Array]:
    """The factor that a chain applies, and the most that its shifts can lose by rounding down."""
    older = newer = np.ones(shifts.shape[1:])
    older_loss = newer_loss = np.zeros(shifts.shape[1:])
    for kept in 0.5**shifts:
        older, newer = newer, older * kept + newer
        older_loss, newer_loss = newer_loss, older_loss * kept + (1 - kept) + newer_loss
    return newer, newer_loss


def nearest_chain(factors: Array, length: int) -> Array:
    """Shifts, as [step, *factors.shape], that come closest to each factor times some power of two."""
    mantissas, shifts = _reachable(length)
    wanted = np.log2(factors) % 1
    above = np.searchsorted(mantissas, wanted, side="right").clip(max=len(mantissas) - 1)
    below_is_nearer = wanted - mantissas[above - 1] <= mantissas[above] - wanted
    return np.asarray(shifts[:, above - below_is_nearer])


def nearest_chains(factors: Array, lengths: Array) -> Array:
    """As `nearest_chain`, with a length for each channel."""
    shifts = np.full((lengths.max(), len(lengths), *factors.shape[1:]), SKIPPED)
    for length in np.unique(lengths[lengths > 0]):
        shifts[-length:] = np.where(
            per_channel(lengths == length), nearest_chain(factors, length), shifts[-length:]
        )
    return shifts


def chain_miss(factors: Array, length: int) -> Array:
    """The relative error of the nearest chain."""
    gain, _ = run_chain(nearest_chain(factors, length))
    return np.asarray(np.abs(2 ** ((np.log2(gain / factors) + 0.5) % 1 - 0.5) - 1))


def reachable_below(factors: Array, length: int) -> Array:
    """The largest factors, up to these, that a chain and a last shift apply exactly."""
    mantissas, exponents = _reachable(length)[0], np.log2(factors)
    below = mantissas[np.searchsorted(mantissas, exponents % 1, side="right") - 1]
    return np.asarray(2 ** (np.floor(exponents) + below))


@cache
def _reachable(length: int) -> tuple[Array, Array]:
    """The fractional part of log2 of every factor in reach, from 0 to 1, and a chain for each."""
    if length == 0:
        return np.array([0.0, 1.0]), np.zeros((0, 2), np.int64)
    shifts = np.indices((_SHIFTS,) * length).reshape(length, -1)
    older = newer = np.ones(())
    for kept in np.ix_(*[0.5 ** np.arange(_SHIFTS)] * length):  # Chains that start alike share that work.
        older, newer = newer, older * kept + newer
    mantissas, first = np.unique(np.log2(newer.ravel()) % 1, return_index=True)
    return np.append(mantissas, mantissas[0] + 1), shifts[:, np.append(first, first[0])]
