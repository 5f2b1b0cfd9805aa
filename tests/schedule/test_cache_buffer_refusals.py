"""Each refusal names block, buffer and cause, and leaves module, flags and trace alone."""

import pytest
from tvm import s_tir

from tests.schedule import llvm
from tests.schedule.caching_checks import refused
from tvm_ext.schedule import ScheduleError, cache_buffer

SUBJECT = "cache_buffer refused buffer 'A' of block 'update': .*"


def schedule(statement="A[v] = A[v] + B[v]", before="", beside="", loop="range(16)"):
    body = f"""
        with T.sblock("root"):
            {before}
            for i in {loop}:
                for j in range(1):
                    {beside}
                    with T.sblock("update"):
                        v = T.axis.spatial(16, i)
                        T.reads(A[v], B[v])
                        T.writes(A[v])
                        {statement}
    """
    func = llvm.parse('A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")', body)
    return s_tir.Schedule(func, debug_mask="all")


@pytest.mark.parametrize("index", [2, -1, "C", None, 0.0, True])
def test_bad_index(index):
    sch = schedule()
    with refused(sch, "block 'update': .* is neither an index .* 0 for A, 1 for B"):
        cache_buffer(sch, "update", index, "local")


@pytest.mark.parametrize("scope", ["vta.inp", None, 3])
def test_bad_scope(scope):
    sch = schedule()
    with refused(sch, SUBJECT + "not a storage scope. Use local.inp_buffer"):
        cache_buffer(sch, "update", 0, scope)


def test_bad_block():
    sch, foreign = schedule(), schedule().get_sblock("update")
    for block, message in [
        ("updat", "block 'updat': .* blocks are root, update"),
        ("root", "the function's root"),
        (7, "int is not a block"),
        (foreign, "belongs to another schedule"),
    ]:
        with refused(sch, message):
            cache_buffer(sch, block, 0, "local")


def test_bad_schedule():
    with pytest.raises(ScheduleError, match=r"needs a tvm\.s_tir\.Schedule first, not a IRModule"):
        cache_buffer(schedule().mod, "update", 0, "local")


def test_bad_loop():
    sch = schedule()
    outer, inner = sch.get_loops("update")
    block = sch.get_sblock("update")
    with refused(sch, SUBJECT + "SBlockRV is not a loop"):
        cache_buffer(sch, block, 0, "local", block)
    copy = sch.cache_read(block, 1, "local")
    (elsewhere,) = sch.get_loops(copy)
    with refused(sch, SUBJECT + "loop 'ax0' is not around the block"):
        cache_buffer(sch, block, 0, "local", elsewhere)
    sch.split(inner, [1, 1])
    with refused(sch, SUBJECT + "the loop is gone"):
        cache_buffer(sch, block, 0, "local", inner)
    sch.blockize(sch.get_loops(block)[-1])
    with refused(sch, SUBJECT + "loop 'i' is outside the enclosing block 'update_o'"):
        cache_buffer(sch, block, 0, "local", outer)


def test_a_declared_write_that_never_happens():
    sch = schedule("B[v] = A[v]")
    with refused(sch, SUBJECT + "does not write that buffer. Use cache_read"):
        cache_buffer(sch, "update", 0, "local")


def test_no_region_cover():
    func = llvm.parse(
        'B: T.Buffer((16,), "int32")',
        """
        A = T.sblock_alloc_buffer((16,), "int32")
        for i in range(8):
            with T.sblock("half"):
                v = T.axis.spatial(8, i)
                A[v] = 1
        for i in range(16):
            with T.sblock("update"):
                v = T.axis.spatial(16, i)
                A[v] = A[v] + 1
                B[v] = B[v] + A[v]
        """,
    )
    sch = s_tir.Schedule(func, debug_mask="all")
    with refused(sch, SUBJECT + "no region cover in scope 'root': block 'update' may read"):
        cache_buffer(sch, "update", "A", "local")
    assert len(cache_buffer(sch, "update", "B", "local")) == 2


@pytest.mark.parametrize(
    ("beside", "message"),
    [
        ('with T.sblock("peek"): B[i] = A[i]', "block 'peek' runs between the copies and may read"),
        ('with T.sblock("poke"): A[i] = 0', "block 'poke' runs between the copies and may write"),
        ("B[0] = A[B[1]]", "a statement runs between the copies and may read"),
        ("if B[i] > 0: break", "a return, break or continue"),
    ],
)
def test_something_between_the_copies(beside, message):
    sch = schedule(beside=beside)
    outer, inner = sch.get_loops("update")
    with refused(sch, SUBJECT + message):
        cache_buffer(sch, "update", 0, "local", outer)
    assert len(cache_buffer(sch, "update", 0, "local", inner)) == 2


@pytest.mark.parametrize("pointer", ["A.data", "T.address_of(A[v])", 'A.access_ptr("rw")'])
def test_address_taken(pointer):
    sch = schedule(f'A[v] = T.call_extern("int32", "f", {pointer})')
    with refused(sch, SUBJECT + "the address of 'A' is taken"):
        cache_buffer(sch, "update", 0, "local")


@pytest.mark.parametrize(
    "alias",
    [
        'Twin = T.match_buffer(A[0:16], (16,), "int32")',
        'Twin = T.decl_buffer((16,), "int32", data=A.data)',
    ],
)
def test_alias(alias):
    sch = schedule("A[v] = A[v] + 1; B[v] = Twin[v]", before=alias)
    with refused(sch, SUBJECT + "also reached through 'Twin'"):
        cache_buffer(sch, "update", 0, "local")


@pytest.mark.parametrize(
    ("loop", "statement", "message"),
    [
        ("T.vectorized(16)", "A[v] += 1", "loop 'i' is vectorized"),
        ("T.parallel(16)", "if A[v] < 0: A[v // 2] = 1", "could undo what another iteration of .* loop 'i'"),
    ],
)
def test_concurrent_loop(loop, statement, message):
    sch = schedule(statement, loop=loop)
    with refused(sch, SUBJECT + message):
        cache_buffer(sch, "update", 0, "local")


def test_software_pipeline():
    sch = schedule()
    outer, _ = sch.get_loops("update")
    sch.annotate(outer, "software_pipeline_stage", [0])
    with refused(sch, SUBJECT + "software pipeline has no stages for the copies"):
        cache_buffer(sch, "update", 0, "local", outer)
