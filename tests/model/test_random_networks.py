"""Random graphs agree with onnxruntime on every core. Set TVM_EXT_CASES for a longer run."""

import os

import numpy as np
import pytest

import tvm_ext
from tests.model.networks import FORMS, run_in_onnxruntime
from tests.model.random_networks import Graph
from tests.schedule.recognise.operators import HARDWARE
from tvm_ext.model.compiler import Compilation

CASES = int(os.environ.get("TVM_EXT_CASES", 16))
ONCE_FAULTY = (363, 10108)
SEEDS = sorted({*range(CASES), *ONCE_FAULTY})
CORES = [*HARDWARE, *[tvm_ext.Hardware.resolve("amaranth-plus")] * 2]


def build_and_verify(source, sample, hw, folder, **options):
    compilation = Compilation(source, hw, **options)
    compilation.build().save(folder / "net.vta")
    (result,) = tvm_ext.load(folder / "net.vta").run([sample])
    verification = compilation.verify([sample], [result])
    assert verification.ok, str(verification)
    return result


@pytest.mark.parametrize("seed", [it for it in SEEDS if it % 2 == 0])
def test_each_layer_of_a_quantised_graph_is_within_one_step(seed, tmp_path):
    graph = Graph(seed)
    source = graph.net.quantized(*graph.outputs, form=graph.rng.choice(list(FORMS)))
    build_and_verify(source, graph.net.sample(), graph.rng.choice(CORES), tmp_path)


@pytest.mark.parametrize("seed", [it for it in SEEDS if it % 2])
def test_a_float_graph_keeps_its_answers(seed, tmp_path):
    graph = Graph(seed)
    source, samples = graph.net.returning(*graph.outputs), [graph.net.sample() for _ in range(8)]
    result = build_and_verify(source, samples[0], graph.rng.choice(CORES), tmp_path, calibration=samples)
    by_sample = [run_in_onnxruntime(source, sample) for sample in samples]
    for name, expected in zip(graph.outputs, zip(*by_sample, strict=True), strict=True):
        # One sample's output may be a single number near zero, so the scale is that of all of them.
        error, size = result[name] - expected[0], np.sqrt(np.mean(np.square(expected)))
        assert np.sqrt(np.mean(np.square(error))) <= 0.2 * size
