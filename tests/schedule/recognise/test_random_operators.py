"""Random operators, shapes, layouts, geometries and tilings, each against the original function on LLVM."""

import os
import random

import pytest

import tvm_ext
from tests.oracle import assert_matches, on_llvm, random_arguments
from tests.schedule.recognise.operators import FAMILIES, HARDWARE, Draw, pooling
from tvm_ext.runtime.program.verify import check_program
from tvm_ext.schedule.standalone import scheduler_of

SEEDS = int(os.environ.get("TVM_EXT_OPERATOR_SEEDS", "6"))


def check_case(family, seed):
    rng = random.Random(f"{family.__name__} {seed}")
    hw = rng.choice(HARDWARE)
    func = Draw(rng, hw).function(family)
    arguments = random_arguments(func, seed)
    expected = on_llvm(func, arguments)
    assert_matches(tvm_ext.build(func, hw), arguments, expected)

    # The tuner may pick any tiling in the space, so all of them must build and be right.
    scheduler = scheduler_of(func, hw)
    short = (scheduler.space.estimates.operations < 1000).nonzero()[0].tolist()
    for index in rng.sample(short, min(len(short), 2)):
        program = scheduler.apply(scheduler.space[index]).program
        check_program(program)
        assert_matches(tvm_ext.Kernel(program), arguments, expected)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_matches_llvm(family, seed):
    check_case(family, seed)


def test_a_pool_of_unsigned_bytes_fits_as_estimated():
    check_case(pooling, 1102)
