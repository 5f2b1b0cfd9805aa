import json
from dataclasses import replace

import numpy as np
import pytest

import tvm_ext
from tests.hw.checker.launches import finish, gemm, load, load_uops, nop, record
from tests.hw.streams import random_hardware, random_launch, simulate
from tests.runtime.profiler.examples import two_layers
from tvm_ext.cli import demo_layer
from tvm_ext.hw import PRESETS, Geometry, Memory, Module
from tvm_ext.hw.encoding import decode
from tvm_ext.hw.recording import Recording
from tvm_ext.hw.timing import estimate
from tvm_ext.runtime.profiler import Activity, profile
from tvm_ext.runtime.profiler.launch import TimedLaunch
from tvm_ext.runtime.profiler.usage import Ledger
from tvm_ext.runtime.program import HostStep


@pytest.fixture(scope="module")
def kernel():
    return tvm_ext.build(demo_layer.schedule(demo_layer.convolution(Geometry())))


def test_every_cycle_and_byte_is_accounted_for():
    result = profile(two_layers())
    assert result.total.spent == {
        Activity.GEMM: 80,
        Activity.RESET: 8,
        Activity.ALU: 16,
        Activity.ACC_LOAD: 0,
        Activity.UOP_LOAD: 111,
        Activity.LOAD_WAIT: 522 - 169,
        Activity.STORE_WAIT: 814 - 718,
        Activity.OVERHEAD: 4 * 50,
        Activity.LAUNCH: 940,
    }
    assert result.total.macs == 80 * 256
    assert list(result.total.moved_bytes.values()) == [256, 512, 0, 4, 128]
    assert result.total.bound_cycles == (12 * 16 + 512) / 4 + 940
    assert result.sram_entries == {Memory.INP: 16, Memory.WGT: 2, Memory.ACC: 8, Memory.UOP: 1}
    assert {name: layer.cycles for name, layer in result.layers.items()} == {"first": 940 + 652, "a/b": 212}


def test_the_table():
    lines = [" ".join(line.split()) for line in str(profile(two_layers())).splitlines()]
    assert {
        "Times are modelled: fitted to upstream's times on a PYNQ board.",
        "cycles 1,804 0.018 ms at 100 MHz",
        "bound 1,116 this takes 1.62 times as long",
        "waiting for loads 353 19.6% ######",
        "INP 256 16 of 2,048 1%",
        "a/b 212 11.8% 0.0% 0 96 0 128 13.25",
    } <= set(lines)


def test_names_cannot_steer_the_terminal():
    table = str(profile(two_layers(["\x1b[2J[red]/x"] * 8 + ["b/y"])))
    assert "\\x1b[2J[red]" in table
    assert "\x1b" not in table


@pytest.mark.parametrize("seed", range(12))
def test_figures_agree_with_the_simulator_and_the_timing_model(seed):
    recording = random_launch(random_hardware(seed), seed, operations=12)
    total, geometry, (_, counters) = profile(recording).total, recording.hw.geometry, simulate(recording)
    assert total.cycles == estimate(decode(recording.instructions, geometry), recording.hw).cycles
    assert min(total.spent.values()) >= 0
    assert total.bound_cycles <= total.cycles
    assert total.macs == counters.gemm_counter * geometry.batch * geometry.block**2
    assert total.moved_bytes[Memory.INP] == counters.inp_load_nbytes
    assert total.moved_bytes[Memory.OUT] == counters.out_store_nbytes


def test_the_bound_is_that_of_the_baselines(reference):
    index = {entry["name"]: entry for entry in json.loads((reference / "baseline/index.json").read_text())}
    for name in ("1x16_resnet50_20", "1x16_resnet18_c02", "1x16_resnet18_c11", "1x16_lstm_01"):
        with np.load(reference / "baseline" / index[name]["file"]) as file:
            recording = Recording(PRESETS["pynq"], file["insns"], [], [])
        launch = TimedLaunch.recorded(recording, recording.hw)
        assert Ledger(launch).whole(name).bound_cycles == index[name]["bound_cycles"], name


def test_a_kernel_is_broken_down_by_block(kernel):
    result = tvm_ext.profile(kernel)
    assert result.total.cycles == kernel.cycles == sum(block.cycles for block in result.layers.values())
    assert result.layers["total"].macs == result.total.macs == 28 * 28 * 128 * 128 * 9
    assert result.layers["y"].moved_bytes[Memory.OUT] == 28 * 28 * 128


def test_launches_add_up_and_host_steps_are_named(kernel):
    (stream,), host = kernel.program.streams, HostStep("softmax", print, (), ())
    twice = profile(replace(kernel.program, steps=(stream, host, stream)))
    assert twice.total.cycles == 2 * kernel.cycles
    assert "On the host, and not timed: softmax" in str(twice)
    assert "in 0 launches" in str(profile(replace(kernel.program, steps=(host,))))


def test_another_core_is_timed_and_checked(kernel):
    assert profile(kernel, "chisel").total.cycles < kernel.cycles
    tiny = replace(kernel.hw, core=replace(kernel.hw.core, padded_memories=frozenset()))
    assert "Not safe on this core. padding: " in str(profile(kernel, tiny))


def test_an_unsafe_recording_is_profiled_with_a_warning():
    recording = record([load_uops(), gemm(reset=1, push_prev=1), finish()])
    assert "Not safe on this core. token_left_over: " in str(profile(recording))


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        ([finish(pop_prev=1)], "deadlock"),
        ([nop(Module.LOAD)], "no FINISH"),
        ([load(Memory.ACC, 0, 65535, y_size=65535), finish()], "out_of_range"),
    ],
)
def test_a_recording_that_would_not_run_is_refused(stream, cause):
    with pytest.raises(tvm_ext.Error, match=f"would not run on pynq.*{cause}"):
        profile(record(stream))


def test_other_objects_are_refused():
    with pytest.raises(tvm_ext.Error, match=r"cannot profile a list\. Pass what tvm_ext\.build"):
        profile([])
