"""Each refusal names its cause and a remedy, and underlines the TVMScript at fault."""

import re

import pytest
from tvm import te, tirx

import tvm_ext
from tests.codegen.examples import ACC, INP, WGT, elementwise, gemm, tile_gemm
from tests.schedule import llvm
from tvm_ext.errors import CompileError
from tvm_ext.hw import PRESETS


def assert_refused(module, cause, culprit, hw="pynq"):
    with pytest.raises(CompileError, match=f"^cannot lower main: .*{cause}") as caught:
        tvm_ext.build(module, hw)
    underlined = re.findall(r"(.*)\n *\^\^\^", str(caught.value))
    assert culprit in underlined[0]


def after_loading_a_tile(*lines):
    return llvm.parse(
        'X: T.Buffer((16, 16), "int32"), Y: T.Buffer((16, 16), "int32")',
        "\n".join(
            [
                f'tile = T.alloc_buffer((16, 16), "int32", scope="{ACC}")',
                "for i, j in T.grid(16, 16):\n  tile[i, j] = X[i, j]",
                "for i, j in T.grid(16, 16):",
                *(f"  {line}" for line in lines),
            ]
        ),
    )


VALUES = {
    "tile[j, i]": "cannot move data between lanes.* to the host",
    "tile[i, j] + j": "only some lanes .* treat all lanes alike",
    "tile[i, j] * tile[i, j]": "pynq core has no MUL.* choose a core with MUL",
    "tile[i, j] ^ 3": "ALU cannot compute .* runs on the host",
    "tile[i, j] // X[i, j]": "divides only by a constant.* runs on the host",
    "T.int32(T.float32(tile[i, j]) * T.float32(0.5))": "is float32.* runs on the host",
    "T.Select(tile[i, j] > 0, tile[i, j], 5)": "cannot branch on .* T.min and T.max",
    "tile[X[i, 0], j]": r"`X\[i, 0\]` decides an address.* runs on the host",
    "tile[i + 1, j]": r"outside buffer tile of shape \(16, 16\).* T.if_then_else",
    "T.int32(T.int64(tile[i, j]) * T.int64(12345) >> T.int64(20))": "whole int64 value.* Compute in int32",
}


@pytest.mark.parametrize("value", VALUES)
def test_values(value):
    assert_refused(after_loading_a_tile(f"Y[i, j] = {value}"), VALUES[value], "Y[i, j] = ")


@pytest.mark.parametrize(
    ("lines", "cause", "culprit"),
    [
        (['T.call_extern("int32", "VTAUopPush", tile.data)'], "Leave out tensorize", "VTAUopPush"),
        (["while tile[i, j] > 0:", "  tile[i, j] = tile[i, j] >> 1"], "nothing like a While", "while"),
        (["Y[i, j] = tile[i, j]", 'T.call_extern("int32", "tick")'], "shares its loops .* move it", "tick"),
        (
            ['words = T.decl_buffer((16, 64), "int8", data=X.data)', "tile[i, j] = T.int32(words[i, j])"],
            "words is not a plain reshape",
            "words",
        ),
    ],
    ids=["intrinsic", "while", "call among the device's loops", "view of another type"],
)
def test_statements(lines, cause, culprit):
    assert_refused(after_loading_a_tile(*lines), cause, culprit)


@pytest.mark.parametrize(
    ("scopes", "cause"),
    [
        ((INP, WGT, "local"), "its sum in local.acc_buffer, where total_local is not"),
        ((INP, "global", ACC), "its weights in local.wgt_buffer, where w_global is not"),
        ((WGT, INP, ACC), "its input in local.inp_buffer, .* and its weights in local.wgt_buffer"),
    ],
    ids=["sum", "weights", "swapped"],
)
def test_gemm_with_a_wrong_scope(scopes, cause):
    sch = tvm_ext.Schedule(gemm())
    sch.cache_read("total", 0, scopes[0])
    sch.cache_read("total", 1, scopes[1])
    sch.set_scope("total", 0, scopes[2])
    assert_refused(sch, f"a GEMM needs {cause}.* cache_read", '* T.Cast("int32", w_')


def test_schedule_for_another_geometry():
    hw = PRESETS["pynq"].with_geometry(block=32)
    assert_refused(tile_gemm(gemm()).sch, "1 batch x 32 channels.* Schedule.pack", "x_local_inp_buffer[", hw)


def test_vector_that_does_not_fill_its_last_element():
    x = te.placeholder((1000,), "int32", "x")
    sch = tvm_ext.Schedule(te.create_prim_func([x, te.compute(x.shape, lambda i: x[i] + 1, "y")]))
    sch.cache_read("y", 0, ACC)
    assert_refused(sch, r"shape \(1000,\) does not divide into the 16-lane .* Schedule.pack", "= x[")


def test_words_in_the_input_sram():
    _, sch = elementwise(lambda x: x + 1, scope=INP)
    assert_refused(sch, "only be filled by copying an 8-bit buffer", "= x[")


def test_tiles_that_only_fit_one_at_a_time():
    x, z = (te.placeholder((1200, 16), "int32", name) for name in "xz")
    y = te.compute(x.shape, lambda i, j: tirx.max(x[i, j], z[i, j]), "y")
    sch = tvm_ext.Schedule(te.create_prim_func([x, z, y]))
    for index in range(2):
        sch.cache_read("y", index, ACC)
    assert_refused(
        sch, "needs 1200 entries beside .* 2400 in all, .* holds 2048 .* compute_at", "_buffer[v0, v1] ="
    )


UPDATE = """
    for m, n, k in T.grid(3, 16, 16):
        with T.sblock("gemm"):
            vm, vn, vk = T.axis.remap("SSR", [m, n, k])
            Y[vm, vn] += T.int32(X[vm, vk]) * T.int32(W[vn, vk])
"""


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        (lambda sch: sch.cache_write("gemm", 0, ACC), "has not written.* cache_buffer"),
        (lambda sch: sch.cache_buffer("gemm", "Y", ACC), "inside loop k, .*cache_buffer takes one"),
    ],
    ids=["cache_write", "cache_buffer among the lanes"],
)
def test_update_in_place(stage, cause):
    signature = 'X: T.Buffer((3, 16), "int8"), W: T.Buffer((16, 16), "int8"), Y: T.Buffer((3, 16), "int32")'
    sch = tvm_ext.Schedule(llvm.parse(signature, UPDATE))
    sch.cache_read("gemm", 1, INP)
    sch.cache_read("gemm", 2, WGT)
    stage(sch)
    assert_refused(sch, cause, "Y_local_acc_buffer[")


def test_host_stage_that_tvm_cannot_compile():
    func = after_loading_a_tile("Y[i, j] = T.Cast('int32', T.Cast('int8', -40000))")
    assert_refused(func, "TVM cannot compile the host's stage Y: .*exceeds range", "Y[i, j] = ")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (
            lambda func: func.with_attr("tvm_ext.buffer_depth", 0),
            "buffer_depth is 0. Give a positive integer",
        ),
        (lambda func: func.with_attr("tvm_ext.buffer_depth", "two"), "Give a positive integer"),
        (
            lambda _: elementwise(lambda x: x + 1, rows=te.var("n"))[1],
            "x has the symbolic shape .*specialize",
        ),
    ],
    ids=["no slots", "depth as text", "symbolic shape"],
)
def test_whole_function(edit, cause):
    with pytest.raises(CompileError, match=cause):
        tvm_ext.build(edit(elementwise(lambda x: x + 1)[1].mod["main"]))
