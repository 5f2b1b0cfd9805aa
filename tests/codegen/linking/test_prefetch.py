"""Weights that load early save cycles, and every GEMM still meets its own."""

import random

import numpy as np

from tvm_ext.codegen.linking.assemble import assemble
from tvm_ext.codegen.linking.hazards import find_hazards
from tvm_ext.codegen.linking.placed import Placed
from tvm_ext.codegen.linking.prefetch import prefetch_weights
from tvm_ext.codegen.linking.tokens import place_tokens
from tvm_ext.codegen.ops import Action, Axis, Compute, Place, Rectangle, StepPattern, Sweep, Tile, Transfer
from tvm_ext.hw import PRESETS, Memory
from tvm_ext.runtime import ProgramTensor, Role, Workload

HW = PRESETS["pynq"]
TENSORS = [ProgramTensor(name, (1 << 24,), "int8", Role.INPUT, 1 << 24) for name in "xw"]
DATA, WEIGHTS, SUMS = (Place(Tile(it.name.lower(), it, 1)) for it in (Memory.INP, Memory.WGT, Memory.ACC))


def tile(dram, sram, weights, pixels):
    """Load weights and data, and multiply them."""
    steps = StepPattern([Sweep((0, 0, 0), (Axis(pixels, (1, 0, 0)), Axis(weights, (0, 0, 1))))])
    return [
        Placed(Transfer("", Memory.WGT, WEIGHTS, 1, dram, Rectangle(weights, 1, weights)), "", (sram,), 1),
        Placed(Transfer("", Memory.INP, DATA, 0, 0, Rectangle(1, 1, 1)), "", (0,), 0),
        Placed(Compute("", Action.GEMM, steps, SUMS, DATA, WEIGHTS), "", (0, 0, sram)),
    ]


def before_and_after(functions):
    ops = [it for function in functions for it in function]
    return ops, prefetch_weights(functions, find_hazards(ops, TENSORS, HW.geometry), HW)


def weights_met(ops):
    held, met = np.full(HW.geometry.depth(Memory.WGT), -1), []
    for op, _, addresses, *_ in ops:
        if isinstance(op, Compute):
            met.append(held[addresses[2] + op.pattern.entries(2)].tolist())
        elif op.memory == Memory.WGT:
            held[addresses[0] : addresses[0] + op.shape.columns] = op.address + np.arange(op.shape.columns)
    return met


def cycles(ops):
    tokens = place_tokens(find_hazards(ops, TENSORS, HW.geometry), [it.module for it in ops], None)
    return Workload([assemble(ops, tokens, HW)], HW).cycles


def test_a_dense_layer_loads_behind_a_convolution():
    convolution = [it for _ in range(8) for it in tile(0, 0, 9, 1000)]
    before, after = map(cycles, before_and_after([convolution, tile(100, 100, 800, 1)]))
    assert before - after > 0.7 * 800 * 64


def test_every_gemm_meets_the_weights_that_it_met_before():
    changed = 0
    for seed in range(60):
        rng = random.Random(seed)
        functions = [[] for _ in range(4)]
        for number in range(16):
            size, pixels = rng.choice([4, 40, 300]), rng.choice([1, 200])
            ops = tile(1000 * number, rng.randrange(1024 - size), size, pixels)
            functions[number // 4] += ops[: rng.choice([1, 3, 3, 3])]  # Some weights are never used.
        before, after = before_and_after(functions)
        assert weights_met(after) == weights_met(before), seed
        changed += after != before
    assert changed > 30


def test_weights_that_the_launch_computes_wait_for_their_store():
    store = Placed(Transfer("", Memory.OUT, SUMS, 1, 1600, Rectangle(16, 1, 16)), "", (0,), 1)
    first = [*(it for _ in range(8) for it in tile(0, 0, 9, 1000)), store]
    before, after = before_and_after([first, tile(100, 100, 800, 1)])
    assert after == before
