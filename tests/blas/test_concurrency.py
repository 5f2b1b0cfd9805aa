import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, TimeoutError

import pytest
from numpy.testing import assert_array_equal

from tests.blas.cases import assert_quantized, product, quantization
from tests.runtime.programs import noise
from tvm_ext import blas
from tvm_ext.blas.caches import Cache
from tvm_ext.errors import DeviceError, InputError
from tvm_ext.runtime import LaunchTimeoutError, open_device
from tvm_ext.runtime.devices import shared_device

X, W, NUMBERS = noise((5, 40)), noise((40, 20), seed=1), quantization(40, 20)


def test_submitted_calls_run_in_order(device):
    gate, hidden, last = threading.Event(), device.empty((5, 20), "int8"), noise((20, 3))
    device.submit(gate.wait)
    blas.submit(blas.quantized_matmul, X, W, **NUMBERS, out=hidden)
    future = blas.submit(blas.gemm, hidden, last)
    with pytest.raises(TimeoutError):
        future.result(timeout=0)
    gate.set()
    assert_array_equal(future.result(timeout=60).numpy(), product(hidden.numpy(), last))
    assert_quantized(hidden, X, W, **NUMBERS)


def test_a_call_on_several_devices_keeps_its_place_in_the_queue(device):
    gate, other, sums = threading.Event(), open_device(), device.array(0 * product(X, W))
    device.submit(gate.wait)
    blas.submit(blas.gemm, X, W, sums, device=[other, device])
    blas.submit(blas.gemm, X, W, sums, accumulate=True)
    gate.set()
    assert_array_equal(sums.numpy(), 2 * product(X, W))


def test_calls_that_share_each_other_s_devices_do_not_wait_for_ever(device):
    both, devices = threading.Barrier(2), [device, open_device()]
    for one in devices:
        one.submit(both.wait)
    futures = [blas.submit(blas.gemm, X, W, device=order) for order in (devices, devices[::-1])]
    for future in futures:
        assert_array_equal(future.result(timeout=60), product(X, W))


def test_weights_that_a_queued_call_will_write_are_not_taken_for_the_old_ones(device):
    gate, weights = threading.Event(), device.array(W)
    blas.quantized_matmul(X, weights, **NUMBERS)
    device.submit(lambda: gate.wait() and weights.copy_from(W[::-1]))
    threading.Timer(0.05, gate.set).start()
    assert_quantized(blas.quantized_matmul(X, weights, **NUMBERS), X, W[::-1], **NUMBERS)


def test_a_future_carries_its_error():
    with pytest.raises(InputError, match="cannot multiply"):
        blas.submit(blas.gemm, X, X).result(60)
    assert "'fpga' is unknown" in str(blas.submit(blas.gemm, X, W, device="fpga").exception(60))
    with pytest.raises(InputError, match="Pass a routine"):
        blas.submit(X, W)


def test_a_launch_past_its_timeout_leaves_the_device_usable():
    device, a = open_device("numpy"), noise((256, 256))
    with pytest.raises(LaunchTimeoutError):
        blas.submit(blas.gemm, a, a, device=device, timeout=1e-6).result(60)
    assert_array_equal(blas.gemm(X, W, device=device), product(X, W))


def test_eight_threads_share_one_device(device):
    weights = device.array(W)

    def call(seed):
        x = noise(X.shape, seed=seed)
        assert_array_equal(blas.gemm(x, weights), product(x, W))
        assert_quantized(blas.quantized_matmul(device.array(x), weights, **NUMBERS), x, W, **NUMBERS)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(160)))


def test_ten_thousand_calls_leave_memory_flat(device):
    weights, x = device.array(W), device.array(X)

    def footprint(pairs):
        for _ in range(pairs):
            sums, y = blas.gemm(X, weights), blas.quantized_matmul(x, W, **NUMBERS)
        assert_array_equal(sums, product(X, W))
        assert_quantized(y, X, W, **NUMBERS)
        gc.collect()
        return device.memory().allocations, sys.getallocatedblocks()

    (allocations, objects), (later_allocations, later_objects) = footprint(100), footprint(5000)
    assert later_allocations == allocations
    assert later_objects < objects + 200


def test_the_caches_keep_no_device_open():
    device = open_device()
    blas.quantized_matmul(X, W, **NUMBERS, device=device)
    driver = device.driver
    del device
    assert not driver._regions


def test_a_named_device_is_opened_again_but_a_given_one_is_not():
    for _ in range(2):
        assert_array_equal(blas.gemm(X, W, device="sim:seed=77"), product(X, W))
        shared_device("sim:seed=77", "pynq").close()
    with open_device() as device:
        weights = device.array(W)
    with pytest.raises(DeviceError, match="is closed"):
        blas.gemm(X, weights)


def test_a_cache_drops_what_was_used_longest_ago():
    cache = Cache(10)
    for key in "abc":
        cache.put(key, key.upper(), 3)
    cache.get("a")
    cache.put("d", "D", 3)
    assert [cache.get(key) for key in "abcd"] == ["A", None, "C", "D"]
    cache.put("e", "E", 99)
    assert [cache.get(key) for key in "acde"] == [None, None, None, "E"]
