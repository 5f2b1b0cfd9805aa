import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.blas.cases import (
    assert_quantized,
    byte_types,
    fillings,
    hardware,
    on_onnxruntime,
    product,
    quantization,
    sizes,
    unsigned,
    values,
)
from tests.runtime.programs import noise
from tvm_ext import blas
from tvm_ext.errors import InputError
from tvm_ext.runtime import open_device


@settings(max_examples=20)
@given(
    size=st.tuples(sizes, sizes, sizes),
    dtypes=st.tuples(byte_types, byte_types, byte_types),
    filling=st.tuples(fillings, fillings),
    gain=st.sampled_from([1, 1, 1, 1e-9, 1e-2, 30, 1e4, 1e9]),
    spread=st.sampled_from([0, 1, 12]),
    bias_type=st.sampled_from(["int8", "int16", "int32"]),
    hw=hardware,
    seed=st.integers(0, 999),
)
def test_any_numbers_come_within_one_step(size, dtypes, filling, gain, spread, bias_type, hw, seed):
    (m, n, k), (x_type, w_type, y_type), rng = size, dtypes, np.random.default_rng(seed)
    x, w = values((m, k), x_type, filling[0], seed), values((k, n), w_type, filling[1], seed + 1)
    each = (n,) if spread else ()
    numbers = quantization(k, n) | {
        "x_zero_point": noise((), x_type, seed + 2),
        "w_zero_point": noise(each, w_type, seed + 3),
        "y_zero_point": noise((), y_type, seed + 4),
        "w_scale": 0.003 * gain * np.exp(rng.uniform(-spread, spread, each)),
        "bias": noise(n, bias_type, seed + 5),
    }
    y = blas.quantized_matmul(x, w, **numbers, device=open_device("sim", hw, order="random"))
    assert_quantized(y, x, w, **numbers)


@pytest.mark.parametrize(
    ("size", "x_type", "w_type", "hw"),
    [
        ((5, 20, 40), "int8", "int8", "pynq"),
        ((5, 20, 40), "uint8", "uint8", "fsim"),
        ((130, 300, 1100), "uint8", "int8", "pynq"),
    ],
)
@pytest.mark.parametrize("per_column", [False, True])
def test_onnxruntime_agrees(size, x_type, w_type, hw, per_column):
    m, n, k = size
    x, w, numbers = noise((m, k), x_type), noise((k, n), w_type, 1), quantization(k, n, x_type)
    numbers["w_scale"] = numbers["w_scale"] if per_column else numbers["w_scale"][0]
    numbers["w_zero_point"] = np.dtype(w_type).type(121 if w_type == "uint8" else 0)
    with blas.measure() as costs:
        y = blas.quantized_matmul(x, w, **numbers, hw=hw)
    expected = on_onnxruntime(x, w, **numbers)
    assert len(np.unique(expected)) > 40
    assert y.dtype == x_type
    assert np.abs(unsigned(y).astype(int) - expected).max() <= 1
    assert costs[0].counters.out_store_nbytes < 2 * y.size  # The device requantised it.


def test_a_result_feeds_the_next_call_without_leaving_the_device(device, traffic):
    x, layers = noise((2, 3, 40), "uint8"), [noise((40, 21), seed=1), noise((21, 9), seed=2)]
    last, numbers = noise((9, 4), "uint8"), [quantization(*w.shape, "uint8") for w in layers]
    hidden = blas.quantized_matmul(x, layers[0], **numbers[0], out=device.empty((2, 3, 21), "uint8"))
    y = blas.quantized_matmul(hidden, layers[1], **numbers[1])
    assert not traffic.read
    assert_quantized(hidden, x, layers[0], **numbers[0])
    assert_quantized(y, hidden.numpy(), layers[1], **numbers[1])
    flat = blas.quantized_matmul(
        x[0, 0], layers[0][:, :9], **quantization(40, 9), out=device.empty(9, "int8")
    )
    traffic.read.clear()
    sums = blas.gemv(last, flat, transpose_a=True)
    assert traffic.read == [16 * 4]  # Only the sum of the vector, for the offset of uint8.
    np.testing.assert_array_equal(sums.numpy(), product(flat.numpy(), last))


@pytest.mark.parametrize("resident", [False, True])
def test_weights_are_sent_once_and_again_when_they_change(device, traffic, resident):
    x, w, numbers = noise((3, 256)), noise((256, 64), seed=1), quantization(256, 64)
    weights = device.array(w) if resident else w
    traffic.written.clear()
    for _ in range(3):
        assert_quantized(blas.quantized_matmul(x, weights, **numbers, device=device), x, w, **numbers)
    assert sum(size >= w.nbytes for size in traffic.written) == 1
    w[:] = w[::-1].copy()
    if resident:
        weights.copy_from(w)
    assert_quantized(blas.quantized_matmul(x, weights, **numbers, device=device), x, w, **numbers)
    numbers["w_scale"] /= 2
    assert_quantized(blas.quantized_matmul(x, weights, **numbers, device=device), x, w, **numbers)


def test_other_weights_and_scales_need_no_other_kernel(compilations):
    x = noise((4, 300))
    for seed in range(4):
        w, numbers = noise((300, 33), seed=seed), quantization(300, 33, seed=seed)
        assert_quantized(blas.quantized_matmul(x, w, **numbers, hw="fsim"), x, w, **numbers)
    assert len(compilations) == 1


def test_sums_too_large_for_the_device_are_finished_on_the_host():
    x, w = np.full((1, 40_000), 255, np.uint8), np.full((40_000, 3), 255, np.uint8)
    numbers = {"x_scale": 1, "w_scale": 1, "y_scale": 1, "x_zero_point": 1, "y_zero_point": 0}
    w[0, 1] = 254
    bias = 7 - (254 * (w.astype(int) - 50)).sum(axis=0) + [0, 100, 1000]
    with blas.measure() as costs:
        y = blas.quantized_matmul(x, w, **numbers, w_zero_point=50, bias=bias)
    assert y.tolist() == [[7, 107, 255]]
    assert len(costs) == 2


def test_a_column_may_have_no_scale():
    x, w, numbers = noise((5, 40)), noise((40, 20)), quantization(40, 20)
    numbers["w_scale"][3] = 0
    assert_quantized(blas.quantized_matmul(x, w, **numbers), x, w, **numbers)


@pytest.mark.parametrize(
    ("zero_point", "out", "dtype"),
    [(5, None, "int8"), (5, "uint8", "uint8"), (np.uint8(5), None, "uint8"), ([5], None, "int8")],
)
def test_the_type_of_the_result(zero_point, out, dtype):
    numbers = quantization(40, 20) | {"y_zero_point": zero_point}
    y = blas.quantized_matmul(noise((5, 40)), noise((40, 20)), **numbers, out=out and np.empty((5, 20), out))
    assert y.dtype == dtype


def test_numbers_may_be_dlpack_tensors():
    tvm = pytest.importorskip("tvm")
    x, w, numbers = noise((5, 40)), noise((40, 20)), quantization(40, 20)
    tensors = {name: tvm.runtime.tensor(np.asarray(value)) for name, value in numbers.items()}
    assert_quantized(blas.quantized_matmul(tvm.runtime.tensor(x), w, **tensors), x, w, **numbers)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"x_scale": 0}, "'x_scale' of quantized_matmul holds 0. Pass positive"),
        ({"y_scale": np.nan}, "'y_scale' of quantized_matmul holds nan"),
        ({"w_scale": [1, -1, 1, 1]}, "'w_scale' of quantized_matmul holds -1"),
        ({"w_scale": [1, 1, 1]}, r"has shape \(3,\). Pass one number, or one for each of the 4 columns"),
        ({"x_scale": [1, 1]}, r"has shape \(2,\). Pass one number\."),
        ({"x_scale": "0.1"}, "'x_scale' of quantized_matmul is a str"),
        ({"x_zero_point": None}, "'x_zero_point' of quantized_matmul is a NoneType"),
        ({"x_zero_point": 128}, "holds 128, which is no int8"),
        ({"w_zero_point": 0.5}, "has dtype float64. Pass whole numbers"),
        ({"bias": np.ones(4)}, r"in units of x_scale \* w_scale"),
        ({"bias": 2**31}, "which is no int32"),
        ({"out": np.empty((2, 4), np.int32)}, "has dtype int32. Pass an array of dtype int8"),
        ({"w": noise((4, 3))}, r"cannot multiply 'x' of shape \(2, 3\) by 'w' of shape \(4, 3\)"),
        ({"x": np.int8(1)}, r"'x' of quantized_matmul has shape \(\)"),
    ],
)
def test_unusable_arguments(change, complaint):
    with pytest.raises(InputError, match=complaint):
        blas.quantized_matmul(**{"x": noise((2, 3)), "w": noise((3, 4))} | quantization(3, 4) | change)
