"""A .vta model gives the simulator's exact results through each driver, and over ssh."""

import sys
from functools import cache

import numpy as np
import pytest

import tvm_ext
from tests.model.networks import Network
from tests.runtime.programs import noise
from tests.runtime.remote.sshd import running_sshd

BATCH = np.random.default_rng(0).normal(size=(2, 4, 5, 5)).astype(np.float32)


@cache
def compiled(hw):
    net = Network(1, 4, 5, 5)
    return tvm_ext.compile(net.quantized(net.dense(net.node("Flatten", net.conv(net.x, 6)), 9)), hw)


def assert_runs_on(device, hw, folder):
    compiled(hw).save(folder / "net.vta")
    expected = compiled(hw)(BATCH)
    assert len(np.unique(expected)) > 9
    np.testing.assert_array_equal(tvm_ext.load(folder / "net.vta", device=device)(BATCH), expected)


@pytest.mark.parametrize(
    ("board", "hw"),
    [("pynq", "pynq"), ("ultra96", "ultra96"), ("de10nano", "de10nano"), ("zcu104", "amaranth")],
)
def test_through_each_driver(plug_in, tmp_path, board, hw):
    core = plug_in(board, hw).core
    with tvm_ext.open_device(board, hw, bitstream=tmp_path / "own.bit") as device:
        before = core.launches
        assert_runs_on(device, hw, tmp_path)
    assert core.launches == before + len(BATCH) * len(compiled(hw).program.streams) > before


def test_over_ssh(tmp_path):
    with running_sshd(tmp_path) as server:
        assert_runs_on(f"{server.url}/sim?config={server.config}&python={sys.executable}", "pynq", tmp_path)


def test_two_devices_share_a_batch_of_inputs():
    model, devices = compiled("pynq"), [tvm_ext.open_device(), tvm_ext.open_device()]
    results = model.run([{model.inputs[0].name: sample[None]} for sample in BATCH], devices)
    np.testing.assert_array_equal(model.stack(results)[model.outputs[0].name], model(BATCH))
    assert sum(device.calls for device in devices) == len(BATCH)


def test_blas_runs_on_a_board(plug_in):
    core, a, b = plug_in("pynq").core, noise((5, 40), "uint8"), noise((40, 20))
    with tvm_ext.open_device("pynq") as board:
        before = core.launches
        np.testing.assert_array_equal(tvm_ext.blas.gemm(a, board.array(b)), a.astype(np.int32) @ b)
    assert core.launches == before + 1
