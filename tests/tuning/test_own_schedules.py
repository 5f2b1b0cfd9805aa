"""Tuning a user's schedule function, which may also fail, hang or crash."""

import os
import signal
import time

import pytest

import tvm_ext
from tests import oracle
from tests.tuning.examples import ACC, dense, records, staging, update, write
from tvm_ext.errors import CompileError
from tvm_ext.tuning import TuningWarning


def tiles(database):
    return {
        line["choices"]["decisions"][0][1]: line
        for line in records(database)
        if "decisions" in line["choices"]
    }


def test_the_best_draw_is_built_from_the_database_alone(database):
    report = tvm_ext.tune(update(), schedule=staging(), database=database)
    assert sorted(tiles(database)) == [1, 2, 3, 4, 6, 12]
    kernel = oracle.build_and_compare(update(), database=database)
    assert kernel.cycles == report.tuned_cycles == min(report.layers[0].history)

    lines = [
        line | {"trace": line["trace"].replace("update", "gone")}
        for line in records(database)
        if "trace" in line
    ]
    with (
        pytest.warns(TuningWarning, match="trace cannot be replayed"),
        pytest.raises(CompileError, match="no rule"),
    ):
        tvm_ext.build(update(), database=write(database, lines))


def test_draws_that_depend_on_earlier_ones_are_all_found(database):
    def schedule(sch):
        rows, _ = sch.get_loops("update")
        _, rows = sch.split(rows, [None, sch.sample_categorical([4, 5, 3], [0.5, 0.0, 0.5])])
        outer, _ = sch.split(rows, sch.sample_perfect_tile(rows, 2, max_innermost_factor=3))
        sch.compute_at(sch.cache_read("update", 1, ACC), outer, preserve_unit_loops=True)
        sch.cache_buffer("update", "A", ACC, outer)

    report = tvm_ext.tune(update(), schedule=schedule, database=database)
    drawn = {str(line["choices"]["decisions"]) for line in records(database)}
    assert drawn == {"[[4], [2, 2]]", "[[4], [4, 1]]", "[[3], [1, 3]]", "[[3], [3, 1]]"}
    assert report.layers[0].failures == ()


def test_candidates_that_fail_hang_or_crash_are_recorded_and_the_job_goes_on(database):
    def mischief(tile):
        if tile == 12:  # The first run, which is to show what the schedule draws.
            os.kill(os.getpid(), signal.SIGKILL)
        if tile == 4:
            signal.setitimer(signal.ITIMER_REAL, 0.01)  # The worker's own deadline, brought forward.
            time.sleep(600)
        if tile == 3:
            raise SystemExit(3)
        if tile == 2:
            raise ValueError("not two")

    report = tvm_ext.tune(update(), schedule=staging(mischief), database=database)
    assert {tile: line.get("error") for tile, line in tiles(database).items()} == {
        12: "its worker died (signal 9, Killed)",
        6: None,
        4: "it was stopped at the timeout of 120 s",
        3: "its worker died (status 3)",
        2: "ValueError: not two",
        1: None,
    }
    assert "the first failure was" in str(report)
    assert tvm_ext.build(update(), database=database).cycles == report.tuned_cycles


def test_tiles_too_large_for_the_sram_cost_no_trial(database):
    hw = tvm_ext.Hardware.resolve("pynq").with_geometry(acc_bytes=1024)
    (layer,) = tvm_ext.tune(update(24), hw, trials=3, schedule=staging(), database=database).layers
    assert sum(map(bool, layer.history)) == 3
    assert layer.failures
    assert all("entries of the ACC SRAM" in failure for failure in layer.failures)


def test_an_edited_schedule_starts_afresh(database):
    def edited(sch):
        sch.annotate(sch.get_sblock("update"), "note", 1)
        staging()(sch)

    for schedule in (staging(), edited):
        assert tvm_ext.tune(update(2), schedule=schedule, database=database).trials == 2
    assert len({line["choices"]["schedule"] for line in records(database)}) == 2


def test_a_schedule_slower_than_the_rules_is_not_built(database):
    def one_row_at_a_time(sch):
        rows, _ = sch.get_loops("y")
        sch.set_scope("T_matmul_NT", 0, ACC)
        sch.compute_at("T_matmul_NT", rows)
        sch.load_tile("T_matmul_NT", 0, "local.inp_buffer", rows)
        sch.load_tile("T_matmul_NT", 1, "local.wgt_buffer", rows)

    func = dense(24, 16, 16)
    report = tvm_ext.tune(func, schedule=one_row_at_a_time, database=database)
    assert (
        report.layers[0].best_cycles > report.untuned_cycles == tvm_ext.build(func, database=database).cycles
    )
    assert "the untuned schedule stays" in str(report)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda sch: None, "puts no buffer in SRAM"),
        (lambda sch: 1 / 0, "ZeroDivisionError"),
        (lambda sch: os._exit(5), "status 5"),
    ],
)
def test_a_schedule_that_never_works_says_why(database, schedule, message):
    with pytest.raises(CompileError, match=message):
        tvm_ext.tune(update(), schedule=schedule, database=database)
