import json
from dataclasses import replace

import pytest

from tests.hw.checker.adversary import assert_no_mutant_escapes
from tvm_ext.hw import PRESETS
from tvm_ext.hw.checker import check_recording
from tvm_ext.hw.recording import Recording

WORDS = {
    "acc_8bit_load": "needs ACC_8BIT",
    "alu_mul": "needs MUL",
    "shift_over_15": "shift_range:",
    "store_without_compute": "stale_store:",
    "acc_deeper_than_inp": "geometry:",
    "accumulator_distance": "accumulator_distance:",
    "token_left_over": "token_left_over:",
    "pads_other_than_inp": "padding:",
}


def on_core(recording, name):
    return replace(recording, hw=replace(recording.hw, core=PRESETS[name].core))


def problems(recording):
    """In the index's terms; a finding that it has no word for stays as it is."""
    texts = map(str, check_recording(recording, recording.hw))
    return {next((word for word, sign in WORDS.items() if sign in text), text) for text in texts}


def test_findings_are_those_that_the_index_lists(reference):
    for entry in json.loads((reference / "vectors/index.json").read_text()):
        recording = Recording.load(reference / "vectors" / entry["file"])
        assert problems(on_core(recording, "pynq")) == {*entry["differs_on_hls"], *entry["unsafe"]}, entry[
            "file"
        ]
        everywhere = {"token_left_over"}.intersection(entry["unsafe"])
        for core in ("fsim", "chisel") if "chisel_rtl_cycles" in entry else ("fsim",):
            assert problems(on_core(recording, core)) == everywhere, (entry["file"], core)


@pytest.mark.parametrize("name", ["1x16_conv1x1", "1x16_conv3x3", "1x16_deconv4x4_s2", "4x8_conv1x1"])
def test_no_damaged_token_escapes(reference, name):
    assert_no_mutant_escapes(on_core(Recording.load(reference / f"vectors/{name}.npz"), "pynq"))
