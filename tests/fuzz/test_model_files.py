"""An inconsistent .vta file gives a clear error or a model that runs. Set TVM_EXT_CASES for a longer run."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import tvm_ext
from tests.fuzz.descriptions import edit, spoil
from tests.model.random_networks import Graph

CASES = int(os.environ.get("TVM_EXT_CASES", 300))
CASES_PER_FILE = 100
STORED = sorted((Path(__file__).parents[1] / "stored").glob("version*/*.vta"))


def write_original(seed, path):
    if seed % 3 == 0:
        path.write_bytes(STORED[seed // 3 % len(STORED)].read_bytes())
        return
    graph = Graph(seed)
    source, samples = graph.net.returning(*graph.outputs), [graph.net.sample() for _ in range(4)]
    hw = graph.rng.choice(("pynq", "amaranth-plus"))
    tvm_ext.compile(source, hw, calibration=samples, accept_loss=True).save(path)


@pytest.mark.parametrize("seed", range(CASES // CASES_PER_FILE))
def test_a_changed_description(seed, tmp_path):
    write_original(seed, path := tmp_path / "net.vta")
    rng, original, refused = random.Random(seed), path.read_bytes(), 0
    inputs = [np.zeros(it.shape, it.dtype) for it in tvm_ext.load(path).inputs]
    for _ in range(CASES_PER_FILE):
        path.write_bytes(original)
        edit(path, lambda description: spoil(description, rng))
        try:
            model = tvm_ext.load(path)
            assert str(model.report())
            model.report().to_dict()
            for _ in range(2):  # The second call takes the native kernels.
                model(*inputs)
        except tvm_ext.Error:
            refused += 1
    assert 20 < refused < CASES_PER_FILE
