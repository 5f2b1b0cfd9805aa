"""Running a function on VTA and on LLVM, with the same random arguments."""

import numpy as np
import tvm

import tvm_ext

ORDERS = ("load-store-compute", "compute-load-store", "store-compute-load")


def random_arguments(func, seed=0, wide=1 << 14):
    """Bytes take their whole range, and wider types stay within `wide` either way."""
    rng = np.random.default_rng(seed)
    limits = [np.iinfo(str(parameter.dtype)) for parameter in func.params]
    return [
        rng.integers(
            max(limit.min, -wide), min(limit.max, wide), [int(n) for n in p.shape], limit.dtype, True
        )
        for p, limit in zip(func.params, limits, strict=True)
    ]


def on_llvm(func, arguments):
    results = [argument.copy() for argument in arguments]
    with tvm.transform.PassContext(config={"tirx.disable_vectorize": True}):
        target = {"kind": "llvm", "opt-level": 1}
        tvm.compile(func.with_attr("global_symbol", "main"), target=target)["main"](*results)
    return results


def assert_matches(kernel, arguments, expected, orders=ORDERS):
    """In adversarial orders of the modules, so that a missing token shows."""
    for order in orders:
        results = [argument.copy() for argument in arguments]
        kernel(*results, device=tvm_ext.open_device("sim", kernel.hw, order=order))
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted)


def build_and_compare(func, scheduled=None, hw="pynq", arguments=None, **options):
    """Build `scheduled`, or `func` itself, and compare it with `func` on LLVM."""
    arguments = random_arguments(func) if arguments is None else arguments
    kernel = tvm_ext.build(func if scheduled is None else scheduled, hw, **options)
    assert_matches(kernel, arguments, on_llvm(func, arguments))
    return kernel
