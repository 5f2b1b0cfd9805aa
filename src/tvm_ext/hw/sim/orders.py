"""Which module goes next when the tokens allow several. A correct stream gives one result in all orders."""

from itertools import permutations

import numpy as np
import numpy.typing as npt

from tvm_ext.errors import InputError
from tvm_ext.hw.isa import Module

Ranks = npt.NDArray[np.int64]

_PRIORITIES = {"-".join(module.name.lower() for module in order): order for order in permutations(Module)}
_RANDOM_PERIOD = 4093

ORDERS = ("stream", *_PRIORITIES, "random")
"""`stream` keeps to the order of the instructions. `load-store-compute` and its like run the first
module that can move. `random` stalls instructions for short and long times, by a seed."""


def rank_table(order: str, seed: int) -> Ranks:
    """Instruction `n` of module `m` has rank `table[m - 1, n % columns]`.

    Of the instructions that are ready the lowest rank runs, and of equal ranks the earliest.
    """
    if order not in ORDERS:
        raise InputError(f"module order {order!r} is unknown. Use one of {', '.join(ORDERS)}.")
    if order == "random":
        return np.random.default_rng(abs(seed)).integers(1 << 30, size=(len(Module), _RANDOM_PERIOD))
    return np.array([[0 if order == "stream" else _PRIORITIES[order].index(module)] for module in Module])
