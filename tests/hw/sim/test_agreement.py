"""The two engines against each other, and against launches recorded from upstream's simulator."""

import json
import random
from dataclasses import replace

import pytest

from tests.fuzz.damage import damage_stream
from tests.hw.streams import random_hardware, random_launch, simulate
from tvm_ext.hw import PRESETS
from tvm_ext.hw.recording import Recording
from tvm_ext.hw.sim import ORDERS, SimulationError, SimulationTimeoutError, kernels

IMPLEMENTATIONS = {"numpy": {"engine": "numpy"}} | {kernel: {"kernel": kernel} for kernel in kernels()}


def outcome(recording, **options):
    try:
        memory, counters = simulate(recording, **options)
    except SimulationTimeoutError:
        return None
    except SimulationError as error:
        return str(error)
    return {address: data.tobytes() for address, data in memory.items()}, counters


def recorded_outcome(recording):
    memory = {address: data.tobytes() for address, data in (*recording.before, *recording.after)}
    return memory, tuple(recording.meta["counters"].values())


@pytest.mark.parametrize("seed", range(60))
def test_legal_launches_give_one_result_on_every_kernel_and_in_every_order(seed):
    recording = random_launch(random_hardware(seed), seed)
    expected = outcome(recording, engine="numpy")
    assert expected[1].out_store_nbytes
    for options in (*({"kernel": kernel} for kernel in kernels()), *({"order": order} for order in ORDERS)):
        assert outcome(recording, seed=seed, **options) == expected, options


@pytest.mark.parametrize("seed", range(100, 130))
def test_damaged_launches_give_the_same_result_or_the_same_error(seed):
    rng, original = random.Random(seed), random_launch(random_hardware(seed), seed, operations=8)
    for _ in range(12):
        recording, options = damage_stream(original, rng), {"order": rng.choice(ORDERS), "timeout": 0.3}
        native = outcome(recording, kernel=rng.choice(kernels()), **options)
        if native is not None:
            assert outcome(recording, engine="numpy", **options) in (native, None)


@pytest.fixture(scope="module")
def vectors(reference):
    index = json.loads((reference / "vectors" / "index.json").read_text())
    return [(entry, Recording.load(reference / "vectors" / entry["file"])) for entry in index]


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_every_vector_replays_on_fsim(vectors, name):
    for entry, recording in vectors:
        assert outcome(recording, **IMPLEMENTATIONS[name]) == recorded_outcome(recording), entry["file"]


@pytest.mark.parametrize("name", IMPLEMENTATIONS)
def test_just_the_portable_vectors_replay_on_pynq(vectors, name):
    for entry, recording in vectors:
        hw = replace(recording.hw, core=PRESETS["pynq"].core)
        matches = not hw.mismatch and outcome(recording, hw=hw, **IMPLEMENTATIONS[name]) == recorded_outcome(
            recording
        )
        assert matches == (not entry["differs_on_hls"] and not entry["unsafe"]), entry["file"]
