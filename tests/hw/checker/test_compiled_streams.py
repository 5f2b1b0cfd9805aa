"""The checker as a second opinion on our compiler, and the compiler's streams as a test of the checker."""

import numpy as np
import pytest
from tvm import te, topi

import tvm_ext
from tests.hw.checker.adversary import assert_no_mutant_escapes, goes_wrong
from tests.hw.checker.launches import edited, token_mutants
from tests.oracle import random_arguments
from tvm_ext.hw.checker import Kind, check_recording
from tvm_ext.hw.encoding import decode
from tvm_ext.hw.recording import Recording


def narrowed(total, name):
    return te.compute(total.shape, lambda *at: te.max(te.min(total[at] >> 8, 127), -128).astype("int8"), name)


def blocked_layer(x, name):
    w = te.placeholder((x.shape[1], x.shape[1], 16, 16), "int8", f"{name}_w")
    k, lane = te.reduce_axis((0, x.shape[1])), te.reduce_axis((0, 16))

    def products(m, n, b, o):
        return te.sum(x[m, k, b, lane].astype("int32") * w[n, k, o, lane].astype("int32"), [k, lane])

    return w, narrowed(te.compute(x.shape, products, f"{name}_total"), name)


def tiled_gemms(*names):
    """A chain of layers, each in three tiles of rows that are summed in two steps."""
    tensors = [te.placeholder((12, 2, 1, 16), "int8", "x")]
    result = tensors[0]
    for name in names:
        weights, result = blocked_layer(result, name)
        tensors.append(weights)
    sch = tvm_ext.Schedule(te.create_prim_func([*tensors, result]))
    for name in names:
        total = f"{name}_total"
        tile, _ = sch.split(sch.get_loops(name)[0], [None, 4])
        sch.compute_at(total, tile, preserve_unit_loops=True)
        *spatial, step, _ = sch.get_loops(total)[1:]
        sch.reorder(step, *spatial)
        sch.compute_at(sch.cache_read(total, 0, "local.inp_buffer"), step)
        sch.compute_at(sch.cache_read(total, 1, "local.wgt_buffer"), step)
        sch.set_scope(total, 0, "local.acc_buffer")
    return sch.mod["main"]


def dense():
    x, w = te.placeholder((1, 512), "int8", "x"), te.placeholder((1000, 512), "int8", "w")
    return te.create_prim_func([x, w, narrowed(topi.nn.dense(x, w, out_dtype="int32"), "y")])


def convolution():
    x, w = te.placeholder((1, 32, 20, 20), "int8", "x"), te.placeholder((48, 32, 3, 3), "int8", "w")
    return te.create_prim_func([x, w, narrowed(topi.nn.conv2d_nchw(x, w, 1, 1, 1, "int32"), "y")])


def launch_of(func, hw, folder):
    kernel = tvm_ext.build(func, hw, check=False)
    with tvm_ext.capture(folder) as files:
        kernel(*random_arguments(func))
    (file,) = files
    return Recording.load(file)


CASES = {
    "one gemm": (lambda: tiled_gemms("y"), "pynq"),
    "two gemms": (lambda: tiled_gemms("h", "y"), "pynq"),
    "two gemms on chisel": (lambda: tiled_gemms("h", "y"), "chisel"),
    "two gemms on fsim": (lambda: tiled_gemms("h", "y"), "fsim"),
    "dense": (dense, "pynq"),
    "convolution": (convolution, "pynq"),
}


@pytest.fixture(scope="module", params=CASES)
def launch(request, tmp_path_factory):
    make, hw = CASES[request.param]
    return launch_of(make(), hw, tmp_path_factory.mktemp("capture"))


def test_no_damaged_token_escapes(launch):
    assert_no_mutant_escapes(launch)


def test_no_token_pair_is_removable(launch):
    mutants = dict(token_mutants(launch, moves=()))
    assert len(mutants) > 3
    assert [label for label, mutant in mutants.items() if not check_recording(mutant, launch.hw)] == []


def test_our_dense_layer_at_batch_1_has_no_finding(tmp_path):
    launch = launch_of(dense(), "pynq", tmp_path)
    assert check_recording(launch, launch.hw) == []


def test_each_token_of_a_double_buffered_gemm_is_missed_by_name(tmp_path):
    launch = launch_of(tiled_gemms("y"), "pynq", tmp_path)
    for label, mutant in token_mutants(launch, moves=()):
        assert goes_wrong(mutant), label
        found = [f for f in check_recording(mutant, launch.hw) if f.kind in (Kind.RACE, Kind.FINISH)]
        assert "Add a " in found[0].message, label
    for flag in ("push_prev", "push_next"):
        for mutant in without_each(flag, launch):
            assert Kind.DEADLOCK in {finding.kind for finding in check_recording(mutant, launch.hw)}


def without_each(flag, launch):
    stream = decode(launch.instructions, launch.hw.geometry)
    for index in np.flatnonzero(stream[flag]):
        yield edited(launch, [(flag, index, 0)])
