"""One fuzz case for each seed: a damaged launch or file, put through all that reads launches."""

import random
from dataclasses import replace
from functools import lru_cache

from tests.fuzz.damage import damage_file, damage_stream
from tests.hw.streams import random_hardware, random_launch, simulate
from tvm_ext.errors import ConfigError, InputError
from tvm_ext.hw import PRESETS
from tvm_ext.hw.checker import check_recording
from tvm_ext.hw.disassembler import disassemble
from tvm_ext.hw.encoding import decode
from tvm_ext.hw.recording import Recording
from tvm_ext.hw.sim import ORDERS, SimulationError, SimulationTimeoutError, kernels
from tvm_ext.hw.timing import EndlessStreamError, estimate

_CASES_PER_ORIGINAL = 40
_SIMULATION_SECONDS = 0.05


def run_case(seed, folder, vectors=()):
    """Return a word for the outcome. Any exception is a fault in the product.

    `folder` is for scratch files. A quarter of the cases start from `vectors`, if there are any.
    """
    rng = random.Random(seed)
    recording, data = _original(seed // _CASES_PER_ORIGINAL, folder, vectors)
    if rng.random() < 0.6:
        recording = damage_stream(recording, rng)
    else:
        (folder / "damaged.npz").write_bytes(damage_file(data, rng))
        try:
            recording = Recording.load(folder / "damaged.npz")
        except InputError:
            return "refused"
    if rng.random() < 0.2:
        recording = replace(recording, hw=replace(recording.hw, core=rng.choice(list(PRESETS.values())).core))
    return _examine(recording, rng)


@lru_cache(1)
def _original(number, folder, vectors):
    if vectors and number % 4 == 0:
        path = vectors[number // 4 % len(vectors)]
    else:
        path = folder / "original.npz"
        random_launch(random_hardware(number), number, operations=10).save(path)
    return Recording.load(path), path.read_bytes()


def _examine(recording, rng):
    hw = recording.hw
    findings = check_recording(recording, hw)
    if rng.random() < 0.1:
        assert disassemble(recording.instructions, hw.geometry, memory=recording.before)
    try:
        assert estimate(decode(recording.instructions, hw.geometry), hw).cycles > 0
    except EndlessStreamError:
        assert findings, "the checker passed a stream that cannot be timed"
    try:
        simulate(
            recording, timeout=_SIMULATION_SECONDS, kernel=rng.choice(kernels()), order=rng.choice(ORDERS)
        )
    except SimulationTimeoutError:
        return "timed out"
    except InputError as error:
        # A damaged address can put a segment where the stream was to go.
        assert isinstance(error, ConfigError) or "overlap" in str(error)  # noqa: PT017
        return "refused"
    except SimulationError as error:
        # The checker cannot know a shift amount that the stream itself computes.
        assert findings or "a shift by" in str(error), f"the checker missed: {error}"  # noqa: PT017
        return "stopped"
    return "ran with findings" if findings else "ran clean"
