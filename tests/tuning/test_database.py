"""The database: its key, its format, damage to it, and jobs that are stopped or share it."""

import codecs
import json
import os
import resource
import signal

import pytest
from tvm import te

import tvm_ext
from tests import oracle
from tests.tuning import examples
from tests.tuning.examples import (
    dense,
    exit_status,
    in_another_process,
    records,
    tried,
    wait_for_lines,
    write,
)
from tvm_ext.bridge.tir.reader import read_function
from tvm_ext.errors import InputError
from tvm_ext.schedule.database import LIMIT_BYTES, for_device, read_database
from tvm_ext.schedule.fingerprint import fingerprint
from tvm_ext.schedule.recognise import recognise
from tvm_ext.schedule.records import Key, Record
from tvm_ext.tuning import TuningWarning
from tvm_ext.tuning.journal import Journal

pytestmark = pytest.mark.filterwarnings("error::tvm_ext.tuning.TuningWarning")

FUNC = dense()
PYNQ = tvm_ext.Hardware.resolve("pynq")
VERSION_1 = {
    "format_version": 1,
    "name": "dense",
    "workload": "c61c0b5cd91e220bb544",
    "hardware": "pynq 1x16_i8w8a32_15_15_18_17 ISA 0.0.2",
    "measured": "pynq",
    "cycles": 9000,
    "checked": True,
    "choices": {"tiling": {"channel": 1, "batch": 3, "input": 4}},
}
"""As the first release wrote it. Every later one must still build it."""
LINE = json.dumps(VERSION_1)


def stores(path, device="pynq"):
    """The stores in the kernel, of which VERSION_1's slow tiling has 24."""
    kernel = tvm_ext.build(FUNC, database=path, device=device)
    stream = tvm_ext.hw.encoding.decode(kernel.program.streams[0].instructions, PYNQ.geometry)
    return int(((stream["opcode"] == tvm_ext.hw.Opcode.STORE) & (stream["x_size"] > 0)).sum())


def winners(path):
    return for_device(path, "pynq").winners(VERSION_1["workload"], PYNQ)


def numbered(number):
    return Record(Key("w", PYNQ.name, "model"), {"schedule": "s", "decisions": [[number]]}, 1 + number)


def test_a_record_of_the_first_release_is_built(database):
    assert stores(write(database, [VERSION_1])) == 24
    oracle.build_and_compare(FUNC, database=database, device="pynq")


@pytest.mark.parametrize("device", [None, "sim", "numpy:order=random", "rtl", "ssh://root@pynq"])
def test_a_record_of_another_device_is_not_built(database, device):
    with pytest.warns(TuningWarning, match="measured on pynq. To build for such a device, name it"):
        assert stores(write(database, [VERSION_1]), device) == stores(None)


def test_each_device_gets_its_own_winner_and_then_the_models(database):
    names = ("ssh://a", "model", "ssh://sim", "rtl")
    write(database, [VERSION_1 | {"measured": name} for name in names])
    for device, expected in {
        "ssh://a?sudo": ["ssh://a", "model"],
        "ssh://sim": ["ssh://sim", "model"],
        "ssh://a/sim": ["model"],
        "pynq": ["model"],
        None: ["model"],
    }.items():
        found = for_device(database, device).winners(VERSION_1["workload"], PYNQ)
        assert [record.key.measured for record in found] == expected


def test_trials_under_a_users_own_costs_are_kept_apart(database):
    slow = tvm_ext.Hardware.from_config('{"TARGET": "pynq", "COSTS": {"gemm_step": 50}}')
    preset, own = (tvm_ext.tune(FUNC, hw, trials=3, database=database) for hw in (PYNQ, slow))
    assert min(own.layers[0].history) > 2 * max(preset.layers[0].history)
    assert tvm_ext.build(FUNC, slow, database=database).cycles == own.tuned_cycles
    assert tvm_ext.build(FUNC, database=database).cycles == preset.tuned_cycles


def test_keys_stay_as_they_were_stored():
    assert fingerprint(examples.convolution()) == "ea180668d2e4caa035c6"


def test_the_key_ignores_names_and_nothing_else():
    assert fingerprint(dense(names="ab").with_attr("global_symbol", "other")) == fingerprint(FUNC)
    x = te.placeholder((4,), "float32", "x")
    on_host = [te.create_prim_func([x, x * k]) for k in (2.0, 3.0)]
    others = [dense(shift=8), dense(rows=25), FUNC.with_attr("tvm_ext.bounds", {"x": [0, 3]}), *on_host]
    assert (
        len({fingerprint(FUNC), fingerprint(recognise(read_function(FUNC), [0])), *map(fingerprint, others)})
        == 7
    )


@pytest.mark.parametrize("change", [{"checked": False}, {"measured": "model"}, {"workload": "another"}])
def test_a_slow_record_is_built_only_if_a_device_vouches_for_it(database, change):
    assert stores(write(database, [VERSION_1 | change])) < 24


@pytest.mark.parametrize(
    ("tiling", "reason"),
    [({"batch": 99}, "do not fit"), ({"batch": -1}, "do not fit"), ({"twist": 1}, "no choice 'twist'")],
)
def test_a_record_that_no_longer_applies_is_reported_and_passed_over(database, tiling, reason):
    write(database, [VERSION_1, VERSION_1 | {"cycles": 1, "choices": {"tiling": tiling}}])
    with pytest.warns(TuningWarning, match=f"record of dense that no longer applies: .*{reason}"):
        assert stores(database) == 24


def test_tuning_again_retires_stale_records_and_corrects_old_cycles(database):
    modelled = VERSION_1 | {"measured": "model", "cycles": 5}
    write(database, [modelled, modelled | {"choices": {"tiling": {"batch": 99}}}])
    with pytest.warns(TuningWarning, match="no longer applies"):
        report = tvm_ext.tune(FUNC, trials=2, database=database)
    assert tvm_ext.build(FUNC, database=database).cycles == report.tuned_cycles == report.untuned_cycles


def test_records_for_other_hardware_are_reported(database):
    with pytest.warns(TuningWarning, match=r"no record is for fsim .* Its records are for pynq"):
        tvm_ext.build(FUNC, "fsim", database=write(database, [VERSION_1]))


SAVED = {
    "no last newline": LINE.encode(),
    "blank lines": f"\n \n{LINE}\n\n".encode(),
    "BOM and CRLF": codecs.BOM_UTF8 + f"{LINE}\r\n".encode(),
    "CR": f"{LINE}\r{LINE}\r".encode(),
    "joined files": 2 * (codecs.BOM_UTF8 + f"{LINE}\n".encode()),
    "UTF-16": f"{LINE}\r\n".encode("utf-16"),
    "UTF-16, big-endian": codecs.BOM_UTF16_BE + LINE.encode("utf-16-be"),
    "Windows-1252": LINE.replace("dense", "d\xe9nse").encode("cp1252"),
    "zeros after a power cut": f"{LINE}\n".encode() + bytes(100),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_are_read_and_added_to(database, form):
    database.write_bytes(SAVED[form])
    (before,) = winners(database)
    journals = Journal(database), Journal(database)
    for number, journal in enumerate(journals):
        journal.append(numbered(number))
    assert winners(database) == [before]
    assert list(read_database(database).trials[numbered(0).key].values()) == [numbered(0), numbered(1)]


def test_a_file_that_an_editor_saves_during_a_job_loses_no_record(database):
    journal, saved = Journal(database), database.with_name("saved")
    journal.append(numbered(0))
    saved.write_bytes(database.read_text().encode("utf-16"))
    saved.replace(database)
    journal.append(numbered(1))
    assert database.read_text() == numbered(0).to_line() + numbered(1).to_line()


DAMAGE = {
    "torn": LINE[:70],
    "deep": "[" * 200_000,
    "deep inside": LINE.replace('"dense"', '{"a":' * 50_000 + "1" + "}" * 50_000),
    "long": LINE.replace("dense", "x" * (1 << 20)),
    "a long number": LINE.replace("9000", "9" * 5000),
    "no object": "[1, 2]",
    "from the future": json.dumps(VERSION_1 | {"format_version": 2}),
    **{
        f"{name} {value}": json.dumps(VERSION_1 | {name: value})
        for name, values in {
            "cycles": [None, -1, 0, "9", float("nan"), True, 1 << 70],
            "workload": [None, []],
            "checked": ["no"],
            "choices": [None, [], {"tiling": {"row": 1.5}}, {"tiling": {"row": 1 << 70}}, {"schedule": "s"}],
        }.items()
        for value in values
    },
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_line_is_reported_and_harms_no_other(database, damage):
    database.write_text(f"{LINE}\n{DAMAGE[damage]}")
    with pytest.warns(TuningWarning, match="passed over line 2 because"):
        Journal(database).append(numbered(0))
    with pytest.warns(TuningWarning, match=r"passed over line 2 because (?!.* more)"):
        assert [record.cycles for record in winners(database)] == [9000]
    assert len(read_database(database).trials) == 2


@pytest.mark.parametrize("features", [["a"], [float("inf")], [[1]], [10**400]])
def test_damaged_features_cost_only_themselves(features):
    record = Record.from_line(json.dumps(VERSION_1 | {"features": features}))
    assert (record.cycles, record.features) == (9000, ())


@pytest.mark.parametrize("length", [1, 8, 40])
def test_a_job_killed_in_its_first_line_resumes(database, length):
    database.write_text(numbered(0).to_line()[:length])
    with pytest.warns(TuningWarning, match="line 1"):
        Journal(database).append(numbered(1))
    assert database.read_text().endswith("\n" + numbered(1).to_line())


@pytest.mark.parametrize(
    "content",
    [
        b"my notes\n",
        bytes(range(256)),
        b'{"input": [], "config": {}, "version": 0.2}\n',
        b'{\n  "TARGET": "pynq"\n}',
    ],
    ids=["text", "binary", "AutoTVM", "configuration"],
)
def test_another_kind_of_file_is_refused_and_left_alone(database, content):
    database.write_bytes(content)
    for use in (tvm_ext.tune, tvm_ext.build):
        with pytest.raises(InputError, match="is not a tuning database"):
            use(FUNC, database=database)
    assert database.read_bytes() == content


def test_a_missing_or_oversized_file_is_refused(database):
    with pytest.raises(InputError, match=r"cannot read the tuning database .* or tune first"):
        tvm_ext.build(FUNC, database=database)
    database.touch()
    os.truncate(database, LIMIT_BYTES + 1)
    for use in (tvm_ext.tune, tvm_ext.build):
        with pytest.raises(InputError, match="byte limit for a tuning database"):
            use(FUNC, database=database)


def test_a_full_disk_stops_the_job_and_leaves_whole_lines(database):
    def run_out_of_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))
        with pytest.raises(InputError, match=r"cannot write the tuning database .* earlier records are kept"):
            tvm_ext.tune(FUNC, trials=5, database=database)

    with in_another_process(run_out_of_room) as pid:
        assert exit_status(pid) == 0
    assert len(records(database)) in (1, 2)
    assert tvm_ext.tune(FUNC, trials=4, database=database).trials == 4


def test_after_kill_9_the_job_resumes_and_repeats_no_trial(database):
    with in_another_process(lambda: tvm_ext.tune(FUNC, trials=500, database=database)) as pid:
        wait_for_lines(database, 4)
        os.kill(pid, signal.SIGKILL)
        assert exit_status(pid) == -signal.SIGKILL
    before = records(database)
    assert winners(database)
    report = tvm_ext.tune(FUNC, trials=len(tried(before)) + 2, database=database)
    after = records(database)
    assert after[: len(before)] == before
    fresh = [line for line in after[len(before) :] if not line["checked"]]
    assert len(fresh) == 2 == len(tried(fresh) - tried(before)) == report.trials - len(tried(before))


def test_two_jobs_share_a_file(database):
    other = dense(shift=8)
    with in_another_process(lambda: tvm_ext.tune(other, trials=5, database=database)) as pid:
        tvm_ext.tune(FUNC, trials=5, database=database)
        assert exit_status(pid) == 0
    assert len(tried(records(database))) == 10


def test_lines_of_busy_writers_never_mix(database):
    def append(numbers):
        journal = Journal(database)
        for number in numbers:
            journal.append(numbered(number))

    with in_another_process(lambda: append(range(0, 200, 2))) as pid:
        append(range(1, 200, 2))
        assert exit_status(pid) == 0
    assert sorted(line["cycles"] for line in records(database)) == list(range(1, 201))
