"""Operators and data that random samples miss, against onnxruntime."""

import platform
import re

import numpy as np
import pytest
import tvm
from onnx import TensorProto, helper

import tvm_ext
from tests.model.frontends.onnx_models import (
    Net,
    check,
    converted,
    needs_recent_onnxruntime,
    run_imported,
    run_onnxruntime,
)
from tvm_ext.bridge.llvm import host_target
from tvm_ext.errors import CompileError

INT4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)


def test_infinities_of_one_sign():
    net = Net()
    x = net.input(sample=np.array([1, np.nan, np.inf, -np.inf], np.float32))
    check(net, net.IsInf(x), net.IsInf(x, detect_negative=0), net.IsInf(x, detect_positive=0))


def test_float16_is_summed_in_float32():
    net = Net()
    x = net.input(sample=(net.array(1, 2, 40, 40) * 300 + 1000).astype(np.float16))
    ones = np.ones(2, np.float16)
    model = net.model(net.InstanceNormalization(x, ones, ones), net.ReduceMean(x), net.GlobalAveragePool(x))
    actual, expected = run_imported(converted(model), net.samples), run_onnxruntime(model, net.samples)
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, 2e-3, 2e-3)


def test_dropout_keeps_everything_in_its_mask():
    net = Net()
    check(net, *net.Dropout(net.input(2, 3), outputs=2))


def test_the_host_never_uses_avx512(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(tvm.target.codegen, "llvm_get_system_cpu", lambda: "knl")
    x = tvm.te.placeholder((4096,))
    doubling = tvm.te.create_prim_func([x, tvm.te.compute(x.shape, lambda i: x[i] * 2)])

    def registers(target):
        return set(re.findall("[yz]mm", tvm.tirx.build(doubling, target).inspect_source("s")))

    assert "zmm" in registers(tvm.target.Target({"kind": "llvm", "mcpu": "knl"}))
    assert registers(host_target()) == {"ymm"}


def test_tile_as_it_is_built_for_this_cpu():
    net = Net()
    x = net.input(2, 3, 4, 5, dtype="int32")
    model = tvm_ext.compile(net.model(net.Tile(x, [3, 2, 7, 4])))
    np.testing.assert_array_equal(model(net.samples[x]), np.tile(net.samples[x], [3, 2, 7, 4]))


def test_an_output_that_is_listed_twice_gets_two_names():
    net = Net()
    y = net.Neg(net.input(3, dtype="int32"))
    model = tvm_ext.compile(net.model(y, y))
    assert [spec.name for spec in model.outputs] == [y, f"{y}_1"]
    np.testing.assert_array_equal(model(net.samples["x0"]), [-net.samples["x0"]] * 2)


def test_four_bit_weights_are_read():
    net = Net(opset=21)
    weights = net.DequantizeLinear(np.array([-8, 7, 1]).astype(INT4), 0.5, np.array(1).astype(INT4))
    check(net, net.Mul(net.input(3), weights))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda net, x: net.QuantizeLinear(x, 0.1, np.array(0).astype(INT4)), "computes in 4 bits"),
        (lambda net, x: net.CastLike(x, np.zeros(1).astype(INT4)), "computes in 4 bits"),
        (lambda net, x: net.Identity(np.zeros(2).astype(INT4)), "a type that NumPy lacks"),
        (lambda net, x: net.Pad(x, [0, 0, -5, 0, 0, 2]), "more than the whole of an axis"),
        (lambda net, x: net.NonMaxSuppression(x, net.input(1, 1, 3), [2], 0.5), "depends on the data"),
        (
            lambda net, x: net.ScatterElements(x, np.zeros((1, 3, 4), int), x, reduction="mean"),
            "reduction 'mean'",
        ),
        (lambda net, x: net.RandomNormalLike(x), "its result is random"),
    ],
)
def test_what_would_be_wrong_is_refused(build, reason):
    net = Net(opset=23)
    with pytest.raises(CompileError, match=reason):
        converted(net.model(build(net, net.input(1, 3, 4))))


@needs_recent_onnxruntime("it pairs grouped heads wrongly")
def test_attention():
    net = Net(opset=23)
    q, k, v, flat = net.input(2, 4, 3, 8), net.input(2, 2, 5, 8), net.input(2, 2, 5, 6), net.input(2, 3, 8)
    check(
        net,
        net.Attention(q, k, v),
        net.Attention(q, k, v, net.input(3, 5), scale=0.2),
        net.Attention(q, k, v, net.input(sample=np.tri(3, 5, 1, dtype=bool))),
        net.Attention(q, k, v, softcap=1.5),
        net.Attention(flat, flat, flat, q_num_heads=2, kv_num_heads=2, is_causal=1),
    )


def test_a_query_that_sees_no_key_gives_zeros():
    net = Net(opset=23)
    x = net.input(1, 1, 2, 4)
    imported = converted(net.model(net.Attention(x, x, x, np.array([[False, False], [True, False]]))))
    expected = np.stack([np.zeros(4), net.samples[x][0, 0, 0]])
    np.testing.assert_allclose(run_imported(imported, net.samples)[0][0, 0], expected)


def assert_compiles_closely(net, output):
    source = net.model(output)
    (expected,) = run_onnxruntime(source, net.samples)
    actual = tvm_ext.compile(source, calibration=net.calibration())(*net.samples.values())
    np.testing.assert_allclose(actual, expected, atol=0.04 * np.ptp(expected))


def test_a_float_model_with_attention_compiles():
    net = Net(opset=23)
    x = net.input(1, 6, 16)
    q, k, v = (net.MatMul(x, net.array(16, 16) / 4) for _ in range(3))
    assert_compiles_closely(
        net, net.MatMul(net.Attention(q, k, v, q_num_heads=2, kv_num_heads=2), net.array(16, 4))
    )


@pytest.mark.parametrize("shape", [(1, 5), (), (3, 1), (3, 5)], ids=str)
def test_a_float_gemm_takes_any_bias_that_broadcasts(shape):
    net = Net()
    bias = net.array(*shape) * np.float32(4)
    assert_compiles_closely(net, net.Gemm(net.input(3, 8), net.array(5, 8), bias, transB=1, beta=0.5))
