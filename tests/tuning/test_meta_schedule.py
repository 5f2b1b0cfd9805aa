"""The builder and the runner, through TVM's own classes."""

import os
import shutil
import sys
import types

import pytest
import tvm
from tvm import te
from tvm.s_tir import meta_schedule as ms

import tvm_ext
from tests import oracle
from tests.tuning.examples import ACC, staging, update
from tvm_ext.tuning import Builder, Runner


@pytest.mark.parametrize("device", [None, "sim"])
def test_candidates_are_built_and_timed_or_get_a_reason(device, tmp_path):
    schedules = [tvm_ext.Schedule(update(rows), seed=1) for rows in (12, 7, 5)]
    for sch in schedules[:2]:
        staging()(sch)
    inputs = [ms.builder.BuilderInput(sch.mod, tvm.target.Target("llvm")) for sch in schedules]
    *built, refused = ms.Builder.build(Builder("pynq"), inputs)
    assert "puts no buffer in SRAM" in refused.error_msg
    paths = [*(one.artifact_path for one in built), str(tmp_path / "library.so")]
    futures = ms.Runner.run(Runner(device), [ms.runner.RunnerInput(path, "cpu", []) for path in paths])
    assert all(future.done() for future in futures)
    *timed, foreign = (future.result() for future in futures)
    for sch, result, path in zip(schedules, timed, paths, strict=False):
        assert float(result.run_secs[0]) == pytest.approx(tvm_ext.build(sch).cycles / 100e6)
        shutil.rmtree(os.path.dirname(path))
    assert "not made by tvm_ext.tuning.Builder" in foreign.error_msg


def test_a_whole_job(tmp_path, monkeypatch):
    # A TuneContext imports every CPU and GPU intrinsic, which takes a minute, and this job uses none.
    monkeypatch.setitem(sys.modules, "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    a = te.placeholder((8, 16), "int32", "a")
    func = te.create_prim_func([a, te.compute(a.shape, lambda i, j: (a[i, j] >> 1).astype("int8"), "halve")])

    def by_tiles(sch):
        rows, _ = sch.get_loops("halve")
        tiles, _ = sch.split(rows, sch.sample_perfect_tile(rows, 2))
        sch.compute_at(sch.cache_read("halve", 0, ACC), tiles)

    target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
    space = ms.space_generator.ScheduleFn(by_tiles, sch_rules=[], postprocs=[], mutator_probs={})
    options = {
        "space": space,
        "strategy": "replay-trace",
        "builder": Builder(),
        "runner": Runner(),
        "seed": 1,
    }
    found = ms.tune_tir(func, target, str(tmp_path), max_trials_global=4, cost_model="none", **options)
    seconds = [float(record.run_secs[0]) for record in found.get_all_tuning_records()]
    kernel = oracle.build_and_compare(func, ms.tir_integration.compile_tir(found, func, target))
    assert len(seconds) == 4
    assert kernel.cycles / 100e6 == pytest.approx(min(seconds))
