import json

import pytest

from tests.runtime.profiler.examples import two_layers


@pytest.fixture
def launch(tmp_path):
    two_layers().save(tmp_path / "launch.npz")
    return tmp_path / "launch.npz"


def test_a_recording_gives_a_table_a_page_and_a_trace(cli, launch, tmp_path):
    status, out, _ = cli("profile", launch, "--html", tmp_path / "p.html", "--trace", tmp_path / "t.json")
    assert status == 0
    assert out.startswith("launch.npz on pynq")
    assert (tmp_path / "p.html").read_text("utf-8").startswith("<!doctype html>")
    assert json.loads((tmp_path / "t.json").read_text())["otherData"]["timing"] == "modelled"


def test_json_on_two_cores(cli, launch):
    pynq, chisel = (json.loads(cli("profile", launch, "--json", "--hw", hw).out) for hw in ("pynq", "chisel"))
    assert (pynq["cycles"], pynq["timing"]) == (1804, "modelled")
    assert chisel["cycles"] < 500


def test_the_input_is_never_overwritten(cli, launch):
    before = launch.read_bytes()
    assert cli("profile", launch, "--html", launch).status == 2
    assert launch.read_bytes() == before


def test_compile_options_are_refused_for_a_recording(cli, launch):
    status, _, err = cli("profile", launch, "--requantize", "fast")
    assert status == 2
    assert "is a recorded launch, and --requantize is for compiling" in err
