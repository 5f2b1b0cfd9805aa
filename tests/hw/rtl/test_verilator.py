import re
from dataclasses import replace

import pytest

from tests.hw.rtl.verilated import DEFAULT, needs_verilator
from tvm_ext.errors import DeviceError, InputError, InstallError
from tvm_ext.hw.rtl.verilator import Harness, build


def install_tools(folder, monkeypatch, **scripts):
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("TVM_EXT_CACHE", str(folder / "cache"))
    monkeypatch.setattr(build, "generate_verilog", lambda hw: "")


def test_says_how_to_get_verilator(tmp_path, monkeypatch):
    install_tools(tmp_path, monkeypatch)
    with pytest.raises(InstallError, match=r"needs verilator, .* apt install verilator"):
        Harness(DEFAULT)


def test_refuses_an_old_verilator(tmp_path, monkeypatch):
    install_tools(tmp_path, monkeypatch, verilator="echo Verilator 4.038", make="")
    with pytest.raises(InstallError, match=r"'Verilator 4.038'. Install Verilator 5"):
        Harness(DEFAULT)


def test_a_failed_build_keeps_its_log_and_caches_nothing(tmp_path, monkeypatch):
    install_tools(tmp_path, monkeypatch, verilator="echo Verilator 5.0", make="echo no compiler; exit 1")
    with pytest.raises(InstallError, match="make could not build the RTL") as refusal:
        Harness(DEFAULT)
    (log,) = tmp_path.rglob("*.log")
    assert (str(log) in str(refusal.value), log.read_text()) == (True, "no compiler\n")
    assert not list(tmp_path.rglob("*.so"))


def test_builds_once_for_each_core_and_says_so(tmp_path, monkeypatch, capsys):
    install_tools(tmp_path, monkeypatch, verilator="echo Verilator 5.0", make="echo damaged > core.so")
    slower = replace(DEFAULT, core=replace(DEFAULT.core, clock_mhz=50))
    cores = [DEFAULT, slower, DEFAULT.with_geometry(uop_bytes=1024), DEFAULT]
    libraries = [build.built_library(hw, tracing=False) for hw in cores]
    assert len({*libraries, build.built_library(DEFAULT, tracing=True)}) == 3
    assert capsys.readouterr().err.count("Building") == 3
    with pytest.raises(DeviceError, match=re.escape(f"Delete {libraries[0]} to have it built again")):
        Harness(DEFAULT)


def test_an_unusable_cache_names_the_variable(tmp_path, monkeypatch):
    install_tools(tmp_path, monkeypatch, verilator="echo Verilator 5.0", make="")
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(DeviceError, match="set TVM_EXT_CACHE"):
        Harness(DEFAULT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"latency": 0}, "latency is 0. Give 1 to 10,000"),
        ({"latency": 2.5}, "latency is 2.5"),
        ({"stalls": 1}, "stalls is 1. Give a probability"),
        ({"stalls": float("nan")}, "stalls is nan"),
        ({"seed": -1}, "seed is -1"),
        ({"waveform": "no/such/folder/run.vcd"}, "cannot write the waveform no/such/folder/run.vcd"),
    ],
)
def test_refuses_bad_options_before_building(options, message):
    with pytest.raises(InputError, match=message):
        Harness(DEFAULT, **options)


@needs_verilator
def test_a_closed_harness_refuses_use():
    core = Harness(DEFAULT)
    core.close()
    core.close()
    with pytest.raises(DeviceError, match="is closed"):
        core.read(0)
