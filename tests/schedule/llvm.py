"""Run functions through LLVM, the oracle for every schedule."""

import textwrap

import numpy as np
import tvm
from tvm.script import tirx as T

QUICK_TO_COMPILE = {"kind": "llvm", "opt-level": 0}


def parse(signature, body):
    """A function from its parameter list and the lines of its body, which may be indented."""
    lines = "".join(f"    {line}\n" for line in textwrap.dedent(body).splitlines())
    return tvm.script.from_source(f"@T.prim_func(s_tir=True)\ndef main({signature}):\n{lines}", {"T": T})


def arguments(func, seed=0, low=-128, high=128):
    rng = np.random.default_rng(seed)
    return [
        rng.integers(low, high, [int(size) for size in buffer.shape]).astype(str(buffer.dtype))
        for buffer in func.params
    ]


def results(func, arrays):
    """What copies of the arrays hold after the function has run on them."""
    arrays = [array.copy() for array in arrays]
    module = tvm.IRModule({"main": func.with_attr("global_symbol", "main")})
    tvm.compile(module, target=QUICK_TO_COMPILE)["main"](*arrays)
    return arrays


def assert_equal(actual, expected):
    for position, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_array_equal(mine, theirs, err_msg=f"argument {position}")


def assert_equivalent(before, after, **limits):
    arrays = arguments(before, **limits)
    assert_equal(results(after, arrays), results(before, arrays))
