import itertools
from dataclasses import replace

import numpy as np
import pytest

from tests.hw.rtl.bench import SMALL, simulate, words_of
from tvm_ext.hw.rtl.compute.gemm import Gemm
from tvm_ext.hw.rtl.extensions.narrow_gemm import NarrowGemm


@pytest.mark.parametrize("array", [Gemm, NarrowGemm])
@pytest.mark.parametrize(("batch", "block"), [(2, 4), (1, 16)])
def test_packed_multipliers_give_exact_dots_at_one_step_a_cycle(array, batch, block):
    rng, shapes = np.random.default_rng(0), [(batch, block), (block, block)]
    steps = [[rng.integers(-128, 128, shape, np.int8) for shape in shapes] for _ in range(10)]
    # The extremes in both halves of a multiplier are what could carry from one into the other.
    for x, low, high in itertools.product([-128, -1, 127], repeat=3):
        channels = np.tile(np.int8([[low], [high]]), (block // 2, block))
        steps.append([np.full(shapes[0], x, np.int8), channels])
    gemm = array(replace(SMALL, batch=batch, block=block))

    async def bench(ctx):
        seen = []
        for inp, wgt in steps + steps[: Gemm.LATENCY]:
            seen.append([ctx.get(dot) for dot in gemm.dots])
            for port, word in zip(gemm.inp + gemm.wgt, words_of(inp) + words_of(wgt), strict=True):
                ctx.set(port, word)
            await ctx.tick()
        return seen[Gemm.LATENCY :]

    assert simulate(gemm, bench) == [(inp.astype(int) @ wgt.T).ravel().tolist() for inp, wgt in steps]
