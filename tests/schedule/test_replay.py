"""A trace with our primitives replays exactly through `replay`, and never silently otherwise."""

import json

import pytest
import tvm
from tvm import s_tir

from tests.schedule import llvm
from tvm_ext.schedule import Schedule, ScheduleError, replay

FUNC = llvm.parse(
    'A: T.Buffer((12, 20), "int32"), B: T.Buffer((12, 20), "int32")',
    """
    for i, j in T.grid(12, 20):
        with T.sblock("update"):
            y, x = T.axis.remap("SS", [i, j])
            A[y, x] = A[y, x] + B[y, x]
    """,
)


def as_text(trace):
    return json.dumps(trace.as_json(), default=lambda number: number.value)


@pytest.fixture(scope="module")
def original():
    sch = Schedule(FUNC)
    sch.pack("update", {"x": 8})
    rows, columns, _ = sch.get_loops("update")
    outer, _ = sch.split(rows, sch.sample_perfect_tile(rows, 2))
    sch.split(columns, [None, sch.sample_categorical([1, 2, 3], [0.5, 0.25, 0.25])])
    sch.transform_layout("B_pack", ("write", 0), lambda y, x, lane: (y // 5, y % 5, x, lane), pad_value=0)
    sch.transform_block_layout("A_unpack", lambda y, x: (y * 20 + x,))
    copy_in, _ = sch.cache_buffer("update", 0, "local.acc_buffer", outer)
    sch.annotate(sch.get_loops(copy_in)[-1], "note", ["b0", 2])
    sch.cache_buffer("update", 0, "local")
    return sch


FORMS = {
    "trace": lambda trace: trace,
    "simplified": lambda trace: trace.simplified(remove_postproc=True),
    "json": lambda trace: trace.as_json(),
    "text": as_text,
}


@pytest.mark.parametrize("form", FORMS)
def test_replay_and_replay_of_the_replay(original, form):
    trace = original.trace
    for _ in range(2):
        sch = s_tir.Schedule(FUNC)
        replay(FORMS[form](trace), sch)
        tvm.ir.assert_structural_equal(sch.mod, original.mod)
        trace = sch.trace
    assert form == "simplified" or str(trace) == str(original.trace)


@pytest.mark.parametrize(
    "apply",
    [
        lambda trace, sch: trace.apply_to_schedule(sch, False),
        lambda trace, sch: trace.simplified(True).apply_to_schedule(sch, False),
        lambda trace, sch: s_tir.Trace.apply_json_to_schedule(trace.as_json(), sch),
    ],
)
def test_stock_replay_stops_and_names_ours(apply):
    recorded, sch = Schedule(FUNC), s_tir.Schedule(FUNC)
    recorded.cache_buffer("update", 0, "local")
    with pytest.raises(IndexError, match=r"replay this trace with tvm_ext\.schedule\.replay"):
        apply(recorded.trace, sch)
    assert sch.mod["main"].same_as(FUNC)


@pytest.mark.parametrize("damage", ["", "{}", "[[], 3]", '[[["Nonesuch", [], [], []]], []]', None])
def test_unreadable_trace(damage):
    with pytest.raises(ScheduleError, match="cannot read the trace"):
        replay(damage, Schedule(FUNC))


def test_step_from_another_version(original):
    with pytest.raises(ScheduleError, match="unknown step 'pack version 9'"):
        replay(as_text(original.trace).replace("version=1", "version=9"), Schedule(FUNC))


def test_copy_keeps_the_class_and_the_handles():
    sch = Schedule(FUNC)
    block = sch.get_sblock("update")
    twin = sch.copy()
    twin.cache_buffer(block, 0, "local")
    assert type(twin) is Schedule
    assert sch.mod["main"].same_as(FUNC)
    assert not twin.mod["main"].same_as(FUNC)
