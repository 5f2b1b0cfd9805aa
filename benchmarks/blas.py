"""BLAS: the share of peak, the host's cost of a small call, and sharing one product.

Run as `python -m benchmarks.blas`. Cycles are modelled, for `pynq`. Times are measured on this host:
sharing by the wall clock, which needs two idle cores, and the rest in CPU time.
"""

import math
import time
import timeit
from functools import partial

import numpy as np

import tvm_ext
from benchmarks.runtime import best_seconds
from tvm_ext import blas

CUBE = (1024, 1024, 1024)
OTHER_SIZES = [(128, 768, 3072), (197, 384, 384), (1, 1000, 512)]
SMALL_SIZES = [(1, 16, 16), (5, 20, 40), (16, 64, 64)]
MACS_PER_CYCLE = 256


def operands(size, x_type="int8", w_type="int8"):
    m, n, k = size
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (m, k)).astype(x_type), rng.integers(0, 256, (k, n)).astype(w_type)


def quantization(size, per_column=True):
    _, n, k = size
    rng = np.random.default_rng(1)
    return {
        "x_scale": 0.02,
        "x_zero_point": 114,
        "w_scale": rng.uniform(0.002, 0.01, n) if per_column else 0.0061,
        "w_zero_point": 0,
        "y_scale": 0.015 * math.sqrt(k),
        "y_zero_point": 131,
        "bias": rng.integers(-5000, 5000, n),
    }


def routines(size):
    """The name of each call, the call, and its result in float64."""
    for dtype in ("int8", "uint8"):
        x, w = operands(size, dtype, dtype)
        yield f"gemm, {dtype}", partial(blas.gemm, x, w), x.astype(float) @ w
    x, w = operands(size, "uint8")
    for name, per_column in ("one scale", False), ("a scale for each column", True):
        q = quantization(size, per_column)
        sums = (x.astype(float) - q["x_zero_point"]) @ w + q["bias"]
        real = np.rint(sums * q["x_scale"] * q["w_scale"] / q["y_scale"]) + q["y_zero_point"]
        yield f"quantized_matmul, {name}", partial(blas.quantized_matmul, x, w, **q), real.clip(0, 255)


def report_peak(size):
    target = " (target for quantized_matmul: 55%, within 1 LSB)" if size == CUBE else ""
    print(f"M, N, K = {size}: share of peak{target}")
    for name, call, expected in routines(size):
        start = time.process_time()
        with blas.measure() as costs:
            errors = np.abs(call() - expected)
        seconds, cycles = time.process_time() - start, sum(cost.cycles for cost in costs)
        print(
            f"  {name}: {math.prod(size) / MACS_PER_CYCLE / cycles:.1%}, {cycles:,} cycles; largest error "
            f"{errors.max():g}, {(errors > 0).mean():.1%} differ; first call {seconds:.2f} s"
        )


def report_small_calls():
    print("a cached small call on host arrays, simulation included (target: under 200 us)")
    for size in SMALL_SIZES:
        times = (f"{name} {best_seconds(call, 200) * 1e6:.0f} us" for name, call, _ in routines(size))
        print(f"  {size}: {'; '.join(times)}")


def report_sharing():
    size = (4096, 1024, 1024)
    call = partial(blas.quantized_matmul, *operands(size, "uint8"), **quantization(size))
    devices = [tvm_ext.open_device(), tvm_ext.open_device()]
    one, two = (min(timeit.repeat(partial(call, device=devices[:n]), number=1, repeat=8)) for n in (1, 2))
    print(f"quantized_matmul of {size} on two simulated devices: {one / two:.2f} times as fast (target: 1.7)")


def main():
    for size in (CUBE, *OTHER_SIZES):
        report_peak(size)
    report_small_calls()
    report_sharing()


if __name__ == "__main__":
    main()
