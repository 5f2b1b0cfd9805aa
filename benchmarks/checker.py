"""Time the checker and the timing model on streams of growing length.

Run as `python -m benchmarks.checker`. Times are measured on this host, in CPU time.
"""

import time

import numpy as np

from tvm_ext.hw import PRESETS, AluOp, Memory, Module, work
from tvm_ext.hw.checker import check
from tvm_ext.hw.encoding import decode
from tvm_ext.hw.timing import estimate
from tvm_ext.runtime.assembler import Assembler, Loop

HW = PRESETS["pynq"]
LOAD, COMPUTE, STORE = Module
TAPS = np.array([(row * 8, row * 10 + tap, tap) for tap in range(9) for row in range(8)])
WEIGHTS_ADDRESS, IMAGE_ADDRESS, END_ADDRESS = 1 << 24, 1 << 25, 1 << 30
TILE_ELEMENTS = 1024
REPEATS = 3


def tiled_stream(tiles, shapes):
    """Double-buffered tiles of four sums. Each reads what an earlier tile stored, as layers do.

    `shapes` is how many tiles pass before their uop kernels repeat.
    """
    assembler, rng = Assembler(HW), np.random.default_rng(0)
    kernels = [TAPS + np.outer(rng.integers(400, size=len(TAPS)), (0, 1, 0)) for _ in range(4 * shapes)]
    for tile in range(tiles):
        acc, dram = 1024 * (tile % 2), IMAGE_ADDRESS // 16 + tile * TILE_ELEMENTS
        if tile >= 2:
            assembler.pop(STORE, COMPUTE)
        assembler.gemm([(acc, 0, 0)], inner=Loop(64, dst=1), reset=True)
        for part in range(4):
            if 4 * tile + part >= 2:
                assembler.pop(COMPUTE, LOAD)
            uops = kernels[4 * (tile % shapes) + part]
            add_products(assembler, uops, acc, dram - 4 * TILE_ELEMENTS, half=part % 2)
        assembler.alu(AluOp.SHR, [(acc, 0, 0)], inner=Loop(64, dst=1), imm=8)
        assembler.push(COMPUTE, STORE)
        assembler.pop(COMPUTE, STORE)
        assembler.store(0, dram, acc, x_size=8, y_size=8, x_stride=64)
        assembler.push(STORE, COMPUTE)
    for sender, receiver in ((STORE, COMPUTE), (COMPUTE, LOAD)) * 2:
        assembler.pop(sender, receiver)
    return assembler.finish()


def add_products(assembler, uops, acc, dram, half):
    assembler.load(Memory.INP, 0, dram, 1024 * half, x_size=32, y_size=16, x_stride=64)
    assembler.load(Memory.WGT, 0, WEIGHTS_ADDRESS // 256, 512 * half, x_size=9)
    assembler.push(LOAD, COMPUTE)
    assembler.pop(LOAD, COMPUTE)
    assembler.gemm(np.add(uops, (acc, 1024 * half, 512 * half)), Loop(4, src=1), Loop(8, dst=1, src=1))
    assembler.push(COMPUTE, LOAD)


def fastest_ms(function, *arguments):
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main():
    print(f"{'uop kernels':13} {'instructions':>12} {'steps':>12} {'check ms':>9} {'estimate ms':>12}")
    for tiles, shapes in ((66, 2), (1333, 2), (13333, 2), (1111, 1111)):
        stream = tiled_stream(tiles, shapes)
        decoded, uops = decode(stream.instructions, HW.geometry), stream.uops.view(np.uint8)
        segments = [(0, uops.size), (WEIGHTS_ADDRESS, END_ADDRESS - WEIGHTS_ADDRESS)]
        arguments = (decoded, HW, {0: uops}, segments)
        assert not (findings := check(*arguments)), findings[0]
        print(
            f"{'all different' if shapes == tiles else 'repeated':13} {len(decoded):12,} "
            f"{work.steps(decoded).sum():12,} {fastest_ms(check, *arguments):9.1f} "
            f"{fastest_ms(estimate, decoded, HW):12.1f}"
        )


if __name__ == "__main__":
    main()
