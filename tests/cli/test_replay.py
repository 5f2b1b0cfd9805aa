"""`tvm-ext replay` and `disasm`."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.hw.streams import FINISH, random_hardware, random_launch
from tvm_ext.errors import InputError
from tvm_ext.hw import Instruction, Memory, Opcode
from tvm_ext.hw.encoding import decode, encode
from tvm_ext.hw.recording import Segment
from tvm_ext.hw.timing import estimate
from tvm_ext.runtime.devices import open_device
from tvm_ext.runtime.replay import replay


@pytest.fixture(scope="module")
def launch():
    return random_launch("fsim", 1)


@pytest.fixture
def save(tmp_path):
    def save(recording, name="launch.npz"):
        recording.save(tmp_path / name)
        return tmp_path / name

    return save


def with_stream(recording, *stream):
    return replace(recording, instructions=encode(stream, recording.hw.geometry))


@pytest.mark.parametrize("device", ["sim", "numpy", "sim:order=random,kernel=portable"])
def test_a_match_reports_cycles_and_seconds(cli, save, launch, device):
    path = save(launch)
    status, out, _ = cli("replay", path, "--hw", "fsim", "--device", device, "--repeat", 2, "--json")
    line = json.loads(out)
    assert (status, line["file"], line["ok"], line["cycles_basis"]) == (0, str(path), True, "modelled")
    assert line["cycles"] == estimate(decode(launch.instructions, launch.hw.geometry), launch.hw).cycles
    assert line["seconds"] > 0


@pytest.mark.parametrize("seed", range(8))
def test_segments_are_moved_to_where_the_device_has_memory(seed):
    recording = random_launch(random_hardware(seed), seed)
    # Split the first input in two that touch, and start the next one a byte early, off any alignment.
    output, (address, data), (next_address, next_data), *rest = recording.before
    unaligned = Segment(next_address - 1, np.append(np.uint8(0), next_data))
    before = [*rest, Segment(address + 5, data[5:]), unaligned, Segment(address, data[:5]), output]
    with open_device("sim", recording.hw) as device:
        taken = device.array(np.zeros(12345, np.int8))
        assert replay(replace(recording, before=before), device).problems == ()
        assert not taken.numpy().any()


def test_each_kind_of_failure_is_status_1(cli, save, launch):
    address, data = launch.after[0]
    endless = Instruction(Opcode.GEMM, reset=1, uop_end=8192, iter_out=16383, iter_in=16383)
    failures = {
        "1 of the 1,536 bytes at 0x1000 differ from the recording; byte 7 is": replace(
            launch, after=[Segment(address, data ^ (np.arange(data.size) == 7))]
        ),
        "must not change but did": replace(launch, after=[]),
        "instruction 0 addresses DRAM that no one recorded segment holds": with_stream(
            launch, Instruction(Opcode.STORE, 0, 0, 0, 0, Memory.OUT, 0, address // 16, 2, 1, 96), FINISH
        ),
        "deadlock: compute waits": with_stream(launch, FINISH._replace(pop_prev=1)),
        "not started, because it would take 21,988 s": with_stream(launch, endless, FINISH),
    }
    for message, recording in failures.items():
        status, out, _ = cli("replay", save(recording), "--timeout", 60)
        assert (status, "FAILED" in out, message in out) == (1, True, True), out


def test_a_run_that_passes_the_timeout_fails(cli, save, launch):
    path = save(with_stream(launch, *[Instruction(Opcode.LOAD)] * 2000, FINISH))
    status, out, _ = cli("replay", path, "--device", "numpy", "--timeout", 1e-4)
    assert (status, "timed out" in out) == (1, True), out


def test_the_core_comes_from_the_option_and_the_geometry_from_the_file(cli, save):
    path = save(random_launch(random_hardware(3, ["pynq"]), 0))
    assert cli("replay", path, "--hw", "fsim").status == 0
    status, out, _ = cli("replay", path, "--hw", "chisel")
    assert (status, "only in the default geometry" in out) == (1, True)


def test_an_unusable_file_is_status_2_and_the_others_still_run(cli, save, launch, tmp_path):
    status, out, err = cli("replay", tmp_path / "absent.npz", save(launch), "--json")
    assert (status, [json.loads(line)["ok"] for line in out.splitlines()]) == (2, [False, True])
    assert "absent.npz" in err
    for option in (("--hw", "pinq"), ("--device", "fpga"), ("--repeat", 0), ("--timeout", -1)):
        assert cli("replay", save(launch), *option).status == 2


def test_a_device_of_another_geometry_is_refused(launch):
    with (
        open_device("sim", "ultra96") as device,
        pytest.raises(InputError, match=r"recorded for fsim .* 0\.0\.2"),
    ):
        replay(launch, device)


def test_every_vector_replays(cli, reference):
    paths = sorted((reference / "vectors").glob("*.npz"))
    status, out, _ = cli("replay", *paths, "--hw", "fsim")
    assert (status, out.count(": ok, ")) == (0, len(paths))


def test_disasm(cli, save, launch, tmp_path):
    path = save(replace(launch, sources=["[red]conv"] * len(launch.instructions)))
    status, out, _ = cli("disasm", path, "--no-uops")
    assert (status, len(out.splitlines())) == (0, 1 + len(launch.instructions))
    assert out.endswith("FINISH  # [red]conv\n")
    assert ": dst=" in cli("disasm", path).out
    assert cli("disasm", tmp_path / "absent.npz").status == 2


@pytest.mark.parametrize("command", ["disasm", "check", "replay"])
def test_a_model_is_not_called_a_damaged_launch(cli, tmp_path, command):
    (tmp_path / "model.vta").write_bytes(b"\x89VTA\r\n\x1a\n")
    status, _, err = cli(command, tmp_path / "model.vta")
    assert status == 2
    assert "is a compiled model" in err
    assert "tvm_ext.capture" in err
