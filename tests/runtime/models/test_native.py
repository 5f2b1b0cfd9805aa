"""Native host steps give NumPy's values, and stay in their arrays. Set TVM_EXT_CASES for a longer run."""

import os
import random
import time
from dataclasses import replace

import numpy as np
import pytest

import tvm_ext
from tests.model.networks import FORMS
from tests.model.random_networks import graph_within_the_list
from tests.runtime.export.host_cases import NAMES, cases, on_the_host, through_views
from tvm_ext.runtime.calling.call import Shortcut
from tvm_ext.runtime.models import Model
from tvm_ext.runtime.models.host import HostCode, HostOperation, HostRun
from tvm_ext.runtime.models.kernels.loops import CStep, KernelUse
from tvm_ext.runtime.models.kernels.views import Space, View
from tvm_ext.runtime.models.native import routine

pytestmark = pytest.mark.skipif(not routine.MODULE, reason="the host's kernels are not built")

CASES = int(os.environ.get("TVM_EXT_CASES", 4))


def call(model, inputs):
    return list(
        model.measure({spec.name: it for spec, it in zip(model.inputs, inputs, strict=True)})[0].values()
    )


def refuse_numpy(monkeypatch):
    monkeypatch.setattr(HostRun, "__call__", lambda *_: pytest.fail("a step was left to NumPy"))


def assert_same(codes, monkeypatch):
    parts, inputs = on_the_host(codes)
    expected = call(model := Model(parts), inputs)
    refuse_numpy(monkeypatch)
    for (code, _), found, wanted in zip(codes, call(model, inputs), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, str(code.operations), strict=True)


def single(operator, shape, dtype, *arrays, settings=()):
    operation = HostOperation(operator, tuple(range(len(arrays))), settings, shape, dtype, operator)
    return HostCode((), (operation,), (len(arrays),)), arrays


@pytest.mark.parametrize("seed", range(CASES // 2))
def test_every_operator_in_every_type(seed, monkeypatch):
    rng, codes = random.Random(seed), []
    for name in NAMES:
        for operation, arrays in cases(name, rng, 144 if name == "astype" else 14):
            if seed % 2 and arrays[0].dtype.kind == "f":
                for value in (np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.5, 6e4):
                    arrays[0].flat[rng.randrange(arrays[0].size)] = value
            codes.append(through_views(operation, arrays, rng))
    assert_same(codes, monkeypatch)


def test_maxima_of_long_rows_with_ties_and_nans(monkeypatch):
    rows = np.random.default_rng(0).integers(-400, 0, (7, 700)).astype(np.float32)
    whole = rows.astype(np.int32)
    rows[0, [300, 600]], rows[1, [5, 699]], rows[2, [255, 256]] = (
        (-np.nan, np.nan),
        (np.inf, np.nan),
        (-0.0, 0.0),
    )
    rows[3], rows[4, -1], rows[5, [0, 1]] = -np.inf, 1, np.nan
    codes = [
        single(name, (7, 1), "int64" if name == "argmax" else it.dtype.name, it, settings=(1,))
        for name in ("max", "argmax")
        for it in (rows, rows.astype(np.float64), whole)
    ]
    assert_same(codes, monkeypatch)


def test_norms_of_long_rows_on_any_axis(monkeypatch):
    rng, epsilon = np.random.default_rng(0), np.array(1e-5, np.float32)
    codes = [
        single(
            "layer_norm", shape, "float32", rng.normal(3, 9, shape).astype("f4"), epsilon, settings=(axis,)
        )
        for shape in ((197, 192), (3, 5000), (7, 33, 1), (100,))
        for axis in range(len(shape))
    ]
    assert_same(codes, monkeypatch)


def test_numpy_takes_its_bands_between_native_work(monkeypatch):
    shape = (1100, 1000)
    operations = (
        HostOperation("permute_dims", (0,), (1, 0), shape, "float32", ""),
        HostOperation("add", (1, 1), (), shape, "float32", ""),
        HostOperation("softmax", (2,), (1,), shape, "float32", ""),
        HostOperation("concat", (2, 3), (0,), (2200, 1000), "float32", ""),
    )
    data = np.random.default_rng(0).normal(size=shape[::-1]).astype(np.float32)
    assert_same([(HostCode((), operations, (4,)), [data])], monkeypatch)


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_graph_gives_the_same_bytes_in_every_call(seed, monkeypatch):
    graph = graph_within_the_list(seed + 20_000)
    samples = [graph.net.sample() for _ in range(8)]
    if seed % 2:
        parts = tvm_ext.compile(graph.net.returning(*graph.outputs), calibration=samples).parts
    else:
        parts = tvm_ext.compile(graph.net.quantized(*graph.outputs, form=graph.rng.choice(list(FORMS)))).parts
    expected = [Model(parts).run([it])[0] for it in samples[:2]]
    (model := Model(parts)).run(samples[-1:])
    refuse_numpy(monkeypatch)
    np.testing.assert_equal(model.run(samples[:2]), expected)


def test_later_calls_take_any_array_and_explain_a_bad_index():
    table = np.arange(6, dtype=np.float32)
    model = Model(on_the_host([single("take", (2,), "float32", table, np.array([0, 1]), settings=(0,))])[0])
    misaligned = np.frombuffer(b"\0" + table.tobytes(), np.float32, offset=1)
    for data in (table, table, table[::-1], misaligned, np.broadcast_to(table[3], 6)):
        assert call(model, [data, np.array([-6, 4])])[0].tolist() == [data[0], data[4]]
    for index in (6, -7, 1 << 32):
        with pytest.raises(tvm_ext.Error, match=f"the index {index} in a table of 6"):
            call(model, [table, np.array([0, index])])


def test_the_report_times_the_native_step_beside_numpy(monkeypatch):
    model, clock = Model(on_the_host([single("abs", (2,), "int8", np.int8([1, -1]))])[0]), [0]

    def one_second(_shortcut, _arrays):
        clock[0] += 1

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(Shortcut, "run", one_second)
    assert model.report().to_dict(timed=True)["host_ms"] == 1000
    assert "Host: 1000.00 ms on this machine (0.00 in NumPy" in str(model.report())


SOURCE, TARGET = (View.at(Space.TENSORS + it, 0, (2, 8), "float32") for it in (0, 1))


def build(kernel="abs_f32", views=(TARGET, SOURCE), settings=(8,), extents=(2,)):
    return routine.build_routine([CStep("COMPUTE", "", extents, [KernelUse(kernel, views, settings)])], 3, 2)


def test_a_routine_checks_the_arrays_that_it_is_given():
    run, scratch = build(), np.empty(0, np.uint8)
    source, target = np.full(16, -2, np.float32), np.zeros(16, np.float32)
    for arrays in ([source[1:], target], [source, target[1:]], [source]):
        assert not run([scratch, *arrays])
    with pytest.raises(ValueError, match="contiguous"):
        run([scratch, source[::-1], target])
    assert not target.any()
    assert run([scratch, source, target])
    assert target.tolist() == [2] * 16


@pytest.mark.parametrize(
    "change",
    [
        {"settings": (9,)},
        {"settings": (-1,)},
        {"extents": (3,)},
        {"extents": (0,)},
        {"kernel": "abs_f64"},
        {"kernel": "add_f32"},
        {"kernel": "abs_i8"},
        {"kernel": "matmul_f32"},
        {"views": (SOURCE, TARGET)},
        {"views": (View.of(np.zeros((2, 8), np.float32)), SOURCE)},
        {"views": (TARGET, replace(SOURCE, start=4))},
        {"views": (TARGET, replace(SOURCE, strides=(-32, 4)))},
        {"views": (TARGET, View.at(Space.TENSORS, 0, (2, 1 << 28), "float32"))},
        {"kernel": "copy", "settings": (4, 2, 1, 0, 0, 8, 4, 8)},
        {"kernel": "copy", "settings": (4, 3, 1, 0, 0, 8, 4, 4)},
        {"kernel": "copy", "settings": (4, 2, 1, 1 << 40, 0, 8, 4, 4)},
        {"kernel": "table_32", "views": (TARGET, SOURCE, SOURCE), "settings": (8, 9)},
        {"kernel": "take", "views": (TARGET, SOURCE, SOURCE), "settings": (4, 9, 4)},
    ],
)
def test_steps_that_could_leave_their_arrays_are_refused(change):
    with pytest.raises(ValueError):  # noqa: PT011  # Each has its own cause.
        build(**change)


def test_no_index_reads_beyond_a_table():
    table = View.of(np.arange(3, dtype=np.int32)).broadcast((2, 3))
    indices, target = np.resize(np.int32([1, 3, -1, 1 << 30]), 16), np.zeros(16, np.int32)
    assert build("table_32", (TARGET, SOURCE, table), (8, 3))([target, indices, target])
    assert target.tolist() == [1, 2, 2, 2] * 4
