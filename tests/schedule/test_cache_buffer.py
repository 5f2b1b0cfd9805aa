"""cache_buffer keeps the values and copies just the cells that it must."""

import numpy as np
import pytest
import tvm
from tvm import s_tir

from tests.schedule import llvm
from tests.schedule.caching_checks import assert_right, assert_sound_state
from tvm_ext.schedule import cache_buffer

VECTORS = 'A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")'
MATRICES = 'A: T.Buffer((4, 8), "int32"), B: T.Buffer((4, 8), "int32")'


def cached(func, depth=None, block="update", buffer="A", prepare=None, **limits):
    """Cache under the block's loop at `depth`. Returns how often each cell is copied in and out."""
    sch = s_tir.Schedule(func, debug_mask="all")
    if prepare:
        prepare(sch)
    loop = None if depth is None else sch.get_loops(block)[depth]
    return assert_right(func, sch, cache_buffer(sch, block, buffer, "local", loop), **limits)


def once(*cells):
    counts = np.zeros(16, int)
    counts[np.r_[cells]] = 1
    return counts.tolist()


def whole_block(body, header=""):
    lines = [*header.splitlines(), *body.splitlines()]
    inside = "".join(f"  {line}\n" for line in lines)
    return llvm.parse(VECTORS, f'with T.sblock("root"):\n with T.sblock("update"):\n{inside}')


NOTHING = [0] * 16
s = np.s_
WHOLE_BLOCKS = {
    "reads hold the writes": ("for i in range(4):\n A[i] = A[i] + A[i + 4]", "", once(s[:8]), once(s[:4])),
    "declares more than it writes": (
        "for i in range(4):\n A[i * 4] = A[i]",
        "T.reads(A[0:4])\nT.writes(A[0:16])",
        once(s[:4]),
        once(s[:16:4]),
    ),
    "declares less than it touches": (
        "for i in range(8):\n A[i] = A[i] + 1",
        "T.reads(A[0:2])\nT.writes(A[0:2])",
        once(s[:8]),
        once(s[:8]),
    ),
    "false predicate": ("for i in range(8):\n A[i + 8] = A[i]", "T.where(1 < 0)", NOTHING, NOTHING),
    "two regions": (
        "for i in range(3):\n A[i] = A[i + 12]\n A[i + 12] = A[i] + 1",
        "T.reads(A[0:3], A[12:15])\nT.writes(A[0:3], A[12:15])",
        once(s[:3], s[12:15]),
        once(s[:3], s[12:15]),
    ),
    "overlapping regions": (
        "for i in range(6):\n A[i + 1] = A[i] + A[i + 2] + A[2 * i]",
        "",
        once(s[:9], 10),
        once(s[1:7]),
    ),
    "reversed": ("for i in range(5):\n A[9 - i] = A[i + 5]", "", once(s[5:10]), once(s[5:10])),
    "loop with a start and step": (
        "for i in range(3, 12, 4):\n A[i] = A[i] + 1",
        "",
        once(3, 7, 11),
        once(3, 7, 11),
    ),
    "both branches": (
        "for i in range(8):\n if i < 3:\n  A[i] = A[i] + 1\n else:\n  A[i + 8] = 5",
        "",
        once(s[:3]),
        once(s[:3], s[11:16]),
    ),
    "guarded load": (
        "for i in range(16):\n A[i] = T.if_then_else(i > 11, A[i - 12], 7)",
        "",
        once(s[:4]),
        once(s[:16]),
    ),
    "view": (
        "for i in range(4):\n S[i] = S[i] + A[0]",
        "T.reads(A[0], A[8:16])\nT.writes(A[8:16])\n"
        'S = T.match_buffer(A[8:16], (8,), "int32", offset_factor=1)',
        once(0, s[8:12]),
        once(s[8:12]),
    ),
    "named index": (
        "for i in range(4):\n j: T.let[T.int32] = i + 2\n A[j] = A[j] + 1",
        "T.reads(A[0:16])\nT.writes(A[0:16])",
        once(s[2:6]),
        once(s[2:6]),
    ),
    "vector access": ("A[T.ramp(2, 1, 4)] = A[T.ramp(8, 2, 4)]", "", once(s[8:16:2]), once(s[2:6])),
    "condition on itself": (
        "for i in range(4):\n if A[i] > 0:\n  A[i + 8] = 1",
        "",
        once(s[:4], s[8:12]),
        once(s[8:12]),
    ),
    "while loop": (
        "while A[0] > 500:\n A[0] = A[0] - 1\n A[5] = 3",
        "T.reads(A[0])\nT.writes(A[0:6])",
        once(0, 5),
        once(0, 5),
    ),
    "index from itself": (
        "for i in range(4):\n A[A[i] % 16] = i",
        "T.reads(A[0:4])\nT.writes(A[0:16])",
        once(s[:16]),
        once(s[:16]),
    ),
    "index from a buffer that it changes": (
        "for i in range(4):\n B[i] = B[i] + 1\n A[B[i] % 16] += 1",
        "T.reads(A[0:16], B[0:4])\nT.writes(A[0:16], B[0:4])",
        once(s[:16]),
        once(s[:16]),
    ),
}


@pytest.mark.parametrize("case", WHOLE_BLOCKS)
def test_block_without_axes(case):
    body, header, needed, written = WHOLE_BLOCKS[case]
    copied_in, copied_out = cached(whole_block(body, header))
    assert (copied_in.tolist(), copied_out.tolist()) == (needed, written)


def elementwise(statement, size="16", header="", loop="range"):
    return llvm.parse(
        f'A: T.Buffer(({size},), "int32"), B: T.Buffer(({size},), "int32")',
        f"""
        for i in {loop}({size}):
            with T.sblock("update"):
                v = T.axis.spatial({size}, i)
                {header}
                {statement}
        """,
    )


def split(*factors):
    return lambda sch: sch.split(sch.get_loops("update")[0], factors)


@pytest.mark.parametrize("size", ["28", "T.int64(28)"])
@pytest.mark.parametrize(
    ("factors", "depth"), [((None, 1), None), ((None, 16), None), ((None, 16), 0), ((None, 3, 5), 0)]
)
def test_each_cell_of_an_uneven_split_is_copied_once(size, factors, depth):
    for counts in cached(elementwise("A[v] = A[v] + B[v]", size), depth, prepare=split(*factors)):
        assert (counts == 1).all()


def test_other_writers_before_and_after():
    stages = {"first": "A[v] = B[v] * 2", "update": "A[v] = A[v] + B[v]", "last": "A[v] = A[v] - 5"}
    lines = 'for i in range(16):\n with T.sblock("{}"):\n  v = T.axis.spatial(16, i)\n  {}\n'
    func = llvm.parse(VECTORS, "".join(lines.format(*stage) for stage in stages.items()))
    for counts in cached(func):
        assert counts.tolist() == once(s[:16])


def test_a_tile_is_one_plain_loop():
    sch = s_tir.Schedule(elementwise("A[v] = A[v] + T.if_then_else(v > 0, A[v - 1], 0)"))
    outer, *_ = sch.split(sch.get_loops("update")[0], [2, 2, 4])
    copies = cache_buffer(sch, "update", 0, "local", outer)
    assert [[int(sch.get(loop).extent) for loop in sch.get_loops(copy)] for copy in copies] == [
        [2, 9],
        [2, 8],
    ]


@pytest.mark.parametrize("depth", [None, 0])
def test_predicate(depth):
    func = elementwise("A[v] = A[v] + 1", header="T.where(i % 3 == 1)")
    for counts in cached(func, depth, prepare=split(2, 8)):
        assert counts.tolist() == once(s[1:16:3])


@pytest.mark.parametrize("depth", [None, 0])
def test_another_buffer_as_the_index(depth):
    func = elementwise("A[B[v]] = A[B[v]] + v")
    histogram = np.bincount(llvm.arguments(func, low=0, high=16)[1], minlength=16)
    for counts in cached(func, depth, prepare=split(2, 8), low=0, high=16):
        assert counts.tolist() == histogram.tolist()


@pytest.mark.parametrize("depth", [None, 0])
@pytest.mark.parametrize("statement", ["A[v] = A[v] + B[A[v]]", "A[A[v]] = (A[v] + 1) % 16"])
def test_the_cached_buffer_as_an_index_leaves_no_stale_region(statement, depth):
    func = elementwise(statement)
    sch = s_tir.Schedule(func, debug_mask="all")
    loops = sch.split(sch.get_loops("update")[0], [2, 8])
    copies = cache_buffer(sch, "update", "A", "local", None if depth is None else loops[depth])
    assert "A[" not in sch.get(sch.get_sblock("update")).script()
    assert_right(func, sch, copies, low=0, high=16)


@pytest.mark.parametrize("kind", ["T.parallel", "T.unroll"])
@pytest.mark.parametrize("statement", ["A[v] = A[v] + B[v]", "A[v] = T.if_then_else(A[v] > 0, 1, B[v])"])
def test_under_other_kinds_of_loop(kind, statement):
    for counts in cached(elementwise(statement, loop=kind)):
        assert (counts == 1).all()


def test_doubtful_write_that_no_other_iteration_shares():
    cached(elementwise("if A[v] > 0: A[v] = 0", loop="T.parallel"))


REDUCTION = """
    for i, k in T.grid(16, 6):
        with T.sblock("update"):
            v, r = T.axis.remap("SR", [i, k])
            with T.init():
                A[v] = 3
            A[v] = A[v] + B[r]
"""


@pytest.mark.parametrize(("depth", "times"), [(None, 6), (0, 1), (1, 2)])
def test_reduction_with_init(depth, times):
    def split_reduction(sch):
        sch.split(sch.get_loops("update")[1], [None, 4])

    for counts in cached(llvm.parse(VECTORS, REDUCTION), depth, prepare=split_reduction):
        assert (counts == times).all()


def test_loop_fused_with_a_reduction_copies_each_cell_once():
    def fuse(sch):
        sch.add_unit_loop(sch.fuse(*sch.get_loops("update")))

    for counts in cached(llvm.parse(VECTORS, REDUCTION), 0, prepare=fuse):
        assert (counts == 1).all()


def test_decomposed_reduction():
    def decompose(sch):
        sch.decompose_reduction("update", sch.split(sch.get_loops("update")[0], [2, 8])[1])

    for counts in cached(llvm.parse(VECTORS, REDUCTION), 0, "update_update", prepare=decompose):
        assert (counts == 1).all()


@pytest.mark.parametrize(
    ("block", "depth"), [("update", None), ("update", 0), ("update_o", None), ("update_o", 0)]
)
def test_nested_scopes(block, depth):
    def blockize(sch):
        sch.blockize(sch.split(sch.get_loops("update")[0], [2, 2, 4])[1])

    for counts in cached(elementwise("A[v] = A[v] + B[v]"), depth, block, prepare=blockize):
        assert (counts == 1).all()


@pytest.mark.parametrize("depth", [None, 0])
def test_conditional_parent_and_a_neighbour_on_other_cells(depth):
    func = llvm.parse(
        MATRICES,
        """
        for i, j in T.grid(4, 8):
            if j <= i:
                with T.sblock("update"):
                    y, x = T.axis.remap("SS", [i, j])
                    A[y, x] = A[y, x] + 1
            else:
                with T.sblock("neighbour"):
                    y, x = T.axis.remap("SS", [i, j])
                    A[y, x] = B[y, x]
        """,
    )
    for counts in cached(func, depth):
        assert (counts == np.tri(4, 8)).all()


def test_triangle_and_diagonal():
    func = llvm.parse(
        MATRICES,
        """
        for i in range(4):
            for j in range(i):
                with T.sblock("update"):
                    y = T.axis.spatial(4, i)
                    x = T.axis.spatial(8, j)
                    A[y, x] = A[y, y]
        """,
    )
    copied_in, copied_out = cached(func, 0)
    assert (copied_in == np.diag([0, 1, 1, 1, 0, 0, 0, 0])[:4]).all()
    assert (copied_out == np.tri(4, 8, -1)).all()


@pytest.mark.parametrize(("block", "buffer"), [("row", "A"), ("update", "Row")])
def test_views_of_views(block, buffer):
    func = llvm.parse(
        MATRICES,
        """
        for i in range(4):
            with T.sblock("row"):
                y = T.axis.spatial(4, i)
                T.reads(A[y, 2:8])
                T.writes(A[y, 2:8])
                Row = T.match_buffer(A[y, 2:8], (6,), "int32", offset_factor=1, strides=(1,))
                for j in range(2):
                    with T.sblock("update"):
                        x = T.axis.spatial(2, j)
                        T.reads(Row[x * 3 : x * 3 + 3])
                        T.writes(Row[x * 3 : x * 3 + 3])
                        Part = T.match_buffer(Row[x * 3 : x * 3 + 3], (3,), "int32", offset_factor=1)
                        Part[0] = Part[0] + Part[2]
        """,
    )
    copied_in, copied_out = cached(func, block=block, buffer=buffer)
    assert (copied_in.sum(), copied_out.sum()) == (16, 8)


def test_scalar_buffer():
    func = llvm.parse(
        'A: T.Buffer((), "int32"), B: T.Buffer((16,), "int32")',
        REDUCTION.replace("A[v]", "A[()]"),
    )
    assert cached(func, 0) == (16, 16)


def test_symbolic_extent():
    func = llvm.parse(
        "a: T.handle",
        """
        n = T.int32()
        A = T.match_buffer(a, (n,), "int32")
        for i in range(n):
            with T.sblock("update"):
                v = T.axis.spatial(n, i)
                A[v] = A[v] + v
        """,
    )
    sch = s_tir.Schedule(func, debug_mask="all")
    cache_buffer(sch, "update", 0, "local", sch.split(sch.get_loops("update")[0], [None, 16])[0])
    assert llvm.results(sch.mod["main"], [np.ones(21, "int32")])[0].tolist() == list(range(1, 22))


def test_handles_survive_and_scheduling_goes_on():
    func = elementwise("A[v] = A[v] + B[v]; B[v] = B[v] - A[v]", "28")
    sch = s_tir.Schedule(func, debug_mask="all")
    block, root = sch.get_sblock("update"), sch.get_sblock("root")
    outer, inner = sch.split(sch.get_loops(block)[0], [None, 16])
    copy_in, copy_out = cache_buffer(sch, block, 0, "local.acc_buffer", outer)
    cache_buffer(sch, block, "B", "local.acc_buffer", outer)
    cache_buffer(sch, block, 0, "local")
    sch.split(inner, [4, 4])
    sch.vectorize(sch.split(sch.get_loops(copy_in)[-1], [None, 4])[1])
    sch.unroll(sch.get_loops(copy_out)[-1])
    sch.annotate(root, "note", 1)
    assert len({sch.get(child).name_hint for child in sch.get_child_blocks(root)}) == 7
    assert_sound_state(sch)
    llvm.assert_equivalent(func, sch.mod["main"])


def test_second_function_of_a_module_without_a_trace():
    func = elementwise("A[v] = A[v] + 1")
    module = tvm.IRModule({"first": s_tir.renew_defs(func), "second": func})
    sch = s_tir.Schedule._create_non_traced(module, debug_mask="all")
    copy_in, _ = cache_buffer(sch, sch.get_sblock("update", "second"), 0, "local")
    assert sch.get(copy_in).name_hint == "A_local_in"
    assert sch.mod["first"].same_as(module["first"])
    llvm.assert_equivalent(func, sch.mod["second"])
