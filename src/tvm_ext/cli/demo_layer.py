"""One ResNet-18 convolution, scheduled by hand with stock primitives and checked against LLVM."""

from typing import Any

import numpy as np
import tvm
from tvm import s_tir, te, tirx

from tvm_ext.api import build
from tvm_ext.hw import Geometry

SIZE, CHANNELS, KERNEL = 28, 128, 3


def convolution(geometry: Geometry) -> Any:
    """Padding, products, shift, bias and clip, on tensors in the GEMM's block layout."""
    batch, block = geometry.batch, geometry.block
    image = (1, CHANNELS // block, SIZE, SIZE, batch, block)
    x = te.placeholder(image, "int8", "x")
    w = te.placeholder((CHANNELS // block, CHANNELS // block, KERNEL, KERNEL, block, block), "int8", "w")
    bias = te.placeholder((CHANNELS // block, batch, block), "int32", "bias")

    def pad(n: Any, c: Any, row: Any, column: Any, b: Any, lane: Any) -> Any:
        inside = tirx.all(row >= 1, row <= SIZE, column >= 1, column <= SIZE)
        return tirx.if_then_else(inside, x[n, c, row - 1, column - 1, b, lane], tirx.const(0, "int8"))

    padded = te.compute((*image[:2], SIZE + 2, SIZE + 2, batch, block), pad, "padded")
    ci, ky, kx, k = (te.reduce_axis((0, extent)) for extent in (CHANNELS // block, KERNEL, KERNEL, block))

    def products(n: Any, c: Any, row: Any, column: Any, b: Any, lane: Any) -> Any:
        pixel = padded[n, ci, row + ky, column + kx, b, k].astype("int32")
        return te.sum(pixel * w[c, ci, ky, kx, lane, k].astype("int32"), [ci, ky, kx, k])

    def epilogue(n: Any, c: Any, row: Any, column: Any, b: Any, lane: Any) -> Any:
        value = (total[n, c, row, column, b, lane] >> 12) + bias[c, b, lane]
        return te.max(te.min(value, 127), 0).astype("int8")

    total = te.compute(image, products, "total")
    return te.create_prim_func([x, w, bias, te.compute(image, epilogue, "y")])


def schedule(func: Any) -> Any:
    """Tiles of 4 channel blocks by 7 rows, summed over one input block at a time."""
    sch = s_tir.Schedule(func)
    n, channel, row, *_ = sch.get_loops("y")
    channel_tile, channel = sch.split(channel, [None, 4])
    row_tile, row = sch.split(row, [None, 7])
    sch.reorder(n, channel_tile, row_tile, channel, row)

    sch.compute_at("total", row_tile, preserve_unit_loops=True)
    *spatial, input_block, _, _, _ = sch.get_loops("total")[3:]
    sch.reorder(input_block, *spatial)
    sch.compute_at("padded", input_block)
    sch.compute_at(sch.cache_read("total", 1, "local.wgt_buffer"), input_block)
    sch.compute_at(sch.cache_read("y", 1, "local.acc_buffer"), channel_tile)
    sch.set_scope("padded", 0, "local.inp_buffer")
    sch.set_scope("total", 0, "local.acc_buffer")
    return sch


def show_layer() -> bool:
    """Build the layer, run it, and print what it cost. Returns whether it matched LLVM."""
    func = convolution(Geometry())
    kernel = build(schedule(func), "pynq")
    rng = np.random.default_rng(0)
    *inputs, result = (
        rng.integers(-128, 128, [int(size) for size in buffer.shape], str(buffer.dtype))
        for buffer in func.params
    )
    expected = np.zeros_like(result)
    tvm.compile(func, target="llvm")["main"](*inputs, expected)
    cost = kernel(*inputs, result)
    counters, matches = cost.counters, np.array_equal(result, expected)
    clock_mhz = kernel.hw.core.clock_mhz
    loaded = counters.inp_load_nbytes, counters.wgt_load_nbytes, counters.acc_load_nbytes
    title = f"A {SIZE}x{SIZE}, {CHANNELS}-channel {KERNEL}x{KERNEL} convolution, scheduled by hand"
    steps = f"{counters.gemm_counter:,} GEMM and {counters.alu_counter:,} ALU steps"
    latency = f"{cost.cycles / clock_mhz / 1e3:.2f} ms at {clock_mhz:g} MHz"
    print(f"{title}, on {kernel.hw.name}")
    print(f"  result        {'equal to' if matches else 'DIFFERENT from'} the LLVM build")
    print(f"  instructions  {cost.instructions:,} ({steps})")
    print("  loaded        {:,} bytes of inputs, {:,} of weights, {:,} of biases".format(*loaded))
    print(f"  stored        {counters.out_store_nbytes:,} bytes")
    print(f"  cycles        {cost.cycles:,} (modelled), or {latency}")
    print(f"  simulated in  {cost.seconds * 1e3:.1f} ms (measured on this host)")
    return matches
