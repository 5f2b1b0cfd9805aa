"""The host's work in C agrees with NumPy's. Set TVM_EXT_CASES for a longer run."""

import os
import random

import numpy as np
import pytest

import tvm_ext
from tests.model.networks import FORMS
from tests.model.random_networks import graph_within_the_list
from tests.model.test_random_networks import CORES
from tests.runtime.export.host_cases import NAMES, cases, on_the_host, through_views
from tvm_ext.hw import Design
from tvm_ext.runtime.models.host import HostCode, HostOperation
from tvm_ext.runtime.models.kernels.translation import TRANSLATIONS

CASES = int(os.environ.get("TVM_EXT_CASES", 6))
TOLERANCES = {"float16": 4e-3, "float32": 2e-6, "float64": 1e-13}


def test_every_listed_operator_has_a_translation():
    assert sorted(TRANSLATIONS) == NAMES


@pytest.mark.parametrize("seed", range(max(2, CASES // 10)))
def test_every_operator_in_every_type(build, seed):
    rng = random.Random(seed)
    codes = [
        through_views(*it, rng) for name in NAMES for it in cases(name, rng, 144 if name == "astype" else 14)
    ]
    parts, inputs = on_the_host(codes)
    played, faults = build(parts, ("sanitised", "arm")[seed % 2]).play([inputs]), []
    assert played.statuses == ["OK", "OK"]
    for (code, arrays), found in zip(codes, played.outputs[0], strict=True):
        (expected,) = code(*arrays)
        if found.dtype.kind == "f":
            tolerance = TOLERANCES[found.dtype.name]
            size = np.abs(expected[np.isfinite(expected)]).max(initial=1) * np.float64(tolerance)
            agrees = np.allclose(found, expected, tolerance, size, equal_nan=True)
        else:
            agrees = np.array_equal(found, expected)
        if not agrees:
            faults.append(
                (code.operations[-1], [(it.dtype.name, it.shape) for it in (*arrays, *code.constants)])
            )
    assert not faults, "\n".join(map(str, faults))


def test_an_index_outside_its_table_is_an_error(build):
    take = HostCode(
        (np.arange(5, dtype=np.float32),), (HostOperation("take", (1, 0), (0,), (2,), "float32", ""),), (2,)
    )
    samples = [[np.array(it)] for it in ([0, 5], [-6, 0], [1 << 32, 0], [-5, 4])]
    played = build(on_the_host([(take, samples[0])])[0]).play(samples)
    assert played.statuses == ["OK", "INDEX", "INDEX", "INDEX", "OK"]
    assert played.outputs[0][0].tolist() == [0, 4]


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_graph_gives_the_python_runtimes_answers(build, seed):
    graph = graph_within_the_list(seed + 10_000)
    samples = [graph.net.sample() for _ in range(8)]
    hw = graph.rng.choice([it for it in CORES if it.core.design is not Design.SIM])
    if seed % 2:
        model = tvm_ext.compile(graph.net.returning(*graph.outputs), hw, calibration=samples)
    else:
        model = tvm_ext.compile(graph.net.quantized(*graph.outputs, form=graph.rng.choice(list(FORMS))), hw)
    played = build(model.parts).play([[it[spec.name] for spec in model.inputs] for it in samples[:2]])
    assert played.statuses == ["OK"] * 3
    for outputs, expected in zip(played.outputs, model.run(samples[:2]), strict=True):
        for found, wanted in zip(outputs, expected.values(), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6 * np.abs(wanted).max())
