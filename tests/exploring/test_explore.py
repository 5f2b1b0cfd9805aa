import csv
import json
import os
import signal
from pathlib import Path

import onnx
import pytest

import tvm_ext
from tests.model.networks import Network
from tests.tuning.examples import exit_status, in_another_process, wait_for_lines
from tvm_ext.errors import CompileError, InputError
from tvm_ext.exploring import ModelFigures
from tvm_ext.exploring.figures import TRAFFIC_NAMES, Subject

SRAMS = {"uop_bytes": "8K", "inp_bytes": "8K", "wgt_bytes": "32K", "acc_bytes": "32K"}
FOUR = SRAMS | {"batch": 1, "block": "8,16"}
ONE = FOUR | {"block": 16, "extensions": "none"}


def flags(values):
    return [word for name, value in values.items() for word in ("--" + name.replace("_", "-"), value)]


@pytest.fixture
def invent(monkeypatch):
    """Takes the compiler's place, for tests of what is done with its results."""

    def install(figures_of):
        def figures_on(_, hw):
            found = figures_of(hw)
            return (
                found
                if isinstance(found, str)
                else ModelFigures(found[0], 1, dict.fromkeys(TRAFFIC_NAMES, 0), found[1])
            )

        monkeypatch.setattr(Subject, "figures_on", figures_on)

    return install


def test_the_command_gives_what_compile_gives_for_each_configuration(cli, dense):
    options = (dense, "--hw", "amaranth", "--fpga", "xc7z020", *flags(FOUR))
    outcome = cli("explore", *options, "--json", "--csv", "all.csv", "--plot", "front.svg", "-o", "front")
    assert outcome.status == 0
    designs = [json.loads(line) for line in outcome.out.splitlines()]
    assert len(designs) == 4
    assert [it["cycles"] for it in designs] == sorted(it["cycles"] for it in designs)
    for design in designs:
        assert design["utilisation"] == 24 * 20 / design["block"] ** 2 / design["cycles"]
        assert design["time_ms"] == pytest.approx(design["cycles"] / 1e5)
        keys = ("cycles", "luts", "flip_flops", "dsps", "block_rams")
        beaten = any(other is not design and all(other[it] <= design[it] for it in keys) for other in designs)
        assert design["pareto"] is not beaten
    assert sorted(os.listdir("front")) == sorted(f"{it['name']}.json" for it in designs if it["pareto"])
    assert tvm_ext.compile(dense, f"front/{designs[0]['name']}.json").cycles == designs[0]["cycles"]
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    assert [(it["name"], int(it["cycles_dense"])) for it in rows] == [
        (it["name"], it["cycles"]) for it in designs
    ]
    assert "Block RAMs" in Path("front.svg").read_text()

    journal = Path("exploration.jsonl").read_bytes()
    table = cli("explore", *options, "-o", "front")
    assert Path("exploration.jsonl").read_bytes() == journal
    assert table.out.splitlines()[4].split()[4] == f"{designs[0]['cycles']:,}"
    assert table.out.endswith("Combinations: 4\n  4  compiled\n")

    (edited := Path(f"front/{designs[0]['name']}.json")).write_text("mine")
    refused = cli("explore", *options, "-o", "front")
    assert (refused.status, edited.read_text()) == (2, "mine")
    assert "would be lost" in refused.err


def test_an_option_given_twice_has_both_values(cli, dense, invent):
    invent(lambda _: (1, 0))
    outcome = cli("explore", dense, *flags(ONE), "--block", 8, "--json")
    assert sorted(json.loads(line)["block"] for line in outcome.out.splitlines()) == [8, 16]


def test_designs_of_an_earlier_front_are_pointed_out(cli, dense, invent):
    invent(lambda _: (1, 0))
    assert "warning" not in cli("explore", dense, *flags(ONE), "-o", "front").err
    outcome = cli("explore", dense, *flags(ONE), "--block", 8, "-o", "front")
    assert "not on this front, such as amaranth_1x16_" in outcome.err


@pytest.mark.usefixtures("closed_pipe")
def test_the_front_is_written_although_nobody_reads_the_table(cli, dense, invent):
    invent(lambda _: (1, 0))
    cli("explore", dense, *flags(ONE), "-o", "front")
    assert len(os.listdir("front")) == 1


def test_several_models_add_up_and_a_float_one_is_quantised(dense):
    net = Network(1, 24)
    source, samples = net.returning(net.dense(net.x, 4)), net.rng.normal(size=(8, 24)).astype("float32")
    with pytest.warns(UserWarning, match="calibration data is not used"):
        (design,) = tvm_ext.explore([dense, source], "pynq", calibration=samples, journal=None, **ONE).designs
    assert {name: it.macs for name, it in design.models.items()} == {"dense": 480, "model": 96}
    assert (
        design.cycles
        == design.models["dense"].cycles + tvm_ext.compile(source, design.hw, calibration=samples).cycles
    )
    assert "luts" not in design.to_dict()
    assert not os.listdir()


def test_a_killed_search_resumes_with_the_same_designs(dense, invent):
    def explore(journal):
        return tvm_ext.explore(
            dense, designs=12, journal=journal, workers=1, **FOUR | {"acc_bytes": None}
        ).designs

    def cycles(hw):
        with open("compiled", "a") as log:
            log.write(hw.name + "\n")
        return 10**8 // hw.geometry.block // hw.geometry.acc_bytes, 0

    def stopping_after_nine(hw):
        return signal.pause() if Path("killed").read_text().count("\n") == 9 else cycles(hw)

    invent(stopping_after_nine)
    with in_another_process(lambda: explore("killed")) as pid:
        wait_for_lines(Path("killed"), 9)
        os.killpg(pid, signal.SIGKILL)
        assert exit_status(pid) == -signal.SIGKILL
    # As an editor might save it, with a torn line at its end.
    Path("killed").write_text(Path("killed").read_text() + '{"explored": "a', "utf-16", newline="\r\n")
    invent(cycles)
    resumed = explore("killed")
    assert len(Path("compiled").read_text().splitlines()) == 12
    assert resumed == explore(None)


def test_the_journal_is_not_used_for_other_weights_or_timing(dense, invent):
    invent(lambda _: (1, 0))
    tvm_ext.explore(dense, **ONE)
    invent(lambda _: (2, 0))
    net = Network(1, 24, seed=1)
    onnx.save(net.quantized(net.dense(net.x, 20)), dense.name)
    slow = tvm_ext.Hardware.resolve("amaranth").with_core(gemm_step=2)
    cases = ((dense, "amaranth"), (dense.name, "amaranth"), (dense, slow))
    assert [tvm_ext.explore(*it, **ONE).best.cycles for it in cases] == [1, 2, 2]


def test_designs_that_fail_or_leave_layers_to_the_host_are_counted_apart(dense, invent):
    outcomes = {2: (5, 1), 4: "it has no room", 8: (50, 0), 16: (50, 0)}
    invent(lambda hw: outcomes.get(hw.geometry.acc_bytes >> 10) or os._exit(3))
    found = tvm_ext.explore(dense, **ONE | {"acc_bytes": "2K,4K,8K,16K,32K"})
    assert [(it.hw.geometry.acc_bytes >> 10, it.cycles) for it in found.designs] == [(8, 50), (16, 50)]
    assert found.left_out == {
        "too small: more layers of dense would run on the host": 1,
        "failed for dense: it has no room": 1,
        "failed for dense: its worker died (status 3)": 1,
    }
    assert len(Path("exploration.jsonl").read_text().splitlines()) == 4  # The crash is tried again.
    with pytest.raises(CompileError, match="1 failed for dense: it has no room"):
        tvm_ext.explore(dense, **ONE | {"acc_bytes": "4K"})


def test_a_cluster_needs_no_copy_of_the_models_file(dense, tmp_path):
    distributed = pytest.importorskip("distributed")
    (path := tmp_path / "moved.onnx").write_bytes(dense.read_bytes())

    def take_it_away(stage, *_):
        if stage.startswith("Compiling"):
            path.unlink(missing_ok=True)

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        found = tvm_ext.explore(path, scheduler=cluster.scheduler_address, progress=take_it_away, **ONE)
    assert found.best.cycles == tvm_ext.compile(dense, found.best.hw).cycles


def test_a_file_that_is_no_journal_is_left_as_it_is(dense):
    Path("notes.txt").write_bytes(text := "caf\xe9\r\n".encode("cp1252"))
    with pytest.raises(InputError, match="is not a journal"):
        tvm_ext.explore(dense, journal="notes.txt", **ONE)
    assert Path("notes.txt").read_bytes() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--designs", "0"], "designs is 0"),
        (["--fpga", "xc7z021"], "Use one of xc7z020"),
        (["--fpga", "dsps=10", *flags(ONE)], "fits the budget: the nearest, 1x16_i8w8a32_13_13_15_15, needs"),
        (["--fpga", "ecp5-45f", *flags(FOUR)], "1x8_i8w8a32_13_13_15_15, needs 80 DSPs (there are 72)."),
        (flags(ONE | {"block": 4}), "no design is legal: 1 illegal: "),
        (["--plot", "front.gif"], "End its name in .png"),
        (["--csv", "a", "--journal", "a"], "named for two outputs"),
        (["--csv", "MODEL"], "also an input"),
        (["-o", "MODEL"], "is no folder"),
        (["missing.onnx", *flags(ONE)], "missing.onnx"),
    ],
)
def test_bad_options_are_refused_before_any_design_is_compiled(cli, dense, options, message):
    outcome = cli("explore", dense, *(dense if word == "MODEL" else word for word in options))
    assert (outcome.status, outcome.out, os.listdir()) == (2, "", [])
    assert message in outcome.err
