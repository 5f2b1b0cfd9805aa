import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, TimeoutError
from dataclasses import replace

import numpy as np
import pytest

from tests.runtime.programs import (
    PYNQ,
    add_stream,
    assert_computes,
    dense,
    dense_case,
    dense_result,
    endless,
    noise,
    tensor,
)
from tvm_ext.errors import DeviceError, InputError
from tvm_ext.hw import PRESETS
from tvm_ext.runtime import Kernel, LaunchTimeoutError, open_device
from tvm_ext.runtime.arrays.layout import Gather
from tvm_ext.runtime.program import HostStep, Program, ProgramTensor, Role
from tvm_ext.runtime.program.relocation import Relocator


@pytest.fixture
def kernel():
    with open_device() as device:
        yield Kernel(dense(), device)


@pytest.mark.parametrize("device", [None, "numpy", "sim:order=random,seed=3"])
@pytest.mark.parametrize(
    "hw", [*PRESETS.values(), PYNQ.with_geometry(batch=4, block=8)], ids=lambda hw: hw.name
)
def test_every_hardware_in_one_process(hw, device):
    assert_computes(Kernel(dense(hw=hw), device))


def test_building_needs_no_device():
    kernel = Kernel(dense(), "no such device")
    assert kernel.cycles > 0
    assert kernel.device_bytes == 8192
    with pytest.raises(InputError, match="'no such device' is unknown"):
        assert_computes(kernel)


def test_a_call_reports_the_simulators_counters_and_modelled_cycles(kernel, monkeypatch):
    simulator, counted = kernel.device.driver._simulator, []
    monkeypatch.setattr(simulator, "run", lambda *launch, run=simulator.run: counted.append(run(*launch)))
    cost = assert_computes(kernel)
    assert [cost.counters] == counted
    assert (cost.cycles, cost.cycles_measured, cost.launches) == (kernel.cycles, False, 1)
    assert "(modelled)" in repr(cost)


def test_strided_views_are_read_and_written_in_place(kernel):
    (x, w, _), expected = dense_case()
    canvas = np.zeros((40, 5), np.int8)
    kernel(np.asfortranarray(x), w[::-1].copy()[::-1], canvas[::-2].T)
    np.testing.assert_array_equal(canvas[::-2].T, expected)
    assert not canvas[::2].any()


@pytest.mark.parametrize("library", ["tvm", "torch"])
def test_dlpack_arrays(kernel, library):
    module = pytest.importorskip(library)
    arguments, expected = dense_case()
    tensors = list(map(module.runtime.tensor if library == "tvm" else module.tensor, arguments))
    kernel(*tensors)
    np.testing.assert_array_equal(tensors[2].numpy(), expected)


class Exported:
    """An array that offers only DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda x, w, y: (x, w), r"takes 3 arrays \(x, w, y\), and got 2"),
        (lambda x, w, y: (x.T, w, y), r"'x' of dense has shape \(40, 5\).* \(5, 40\)"),
        (lambda x, w, y: (x, w.view(np.uint8), y), "'w' of dense has dtype uint8.* int8"),
        (lambda x, w, y: (x.tolist(), w, y), "'x' of dense is a list"),
        (lambda x, w, y: (x, w, read_only(y)), "'y' of dense is read-only"),
        (lambda x, w, y: (x, w, Exported(read_only(y))), "'y' of dense (is read-only|cannot be viewed)"),
        (lambda x, w, y: (x, w, np.lib.stride_tricks.as_strided(y, strides=(0, 1))), "broadcast view"),
        (lambda x, w, y: (open_device().array(x), w, y), "on another device"),
    ],
)
def test_unusable_arguments(kernel, spoil, complaint):
    with pytest.raises(InputError, match=complaint):
        kernel(*spoil(*dense_case()[0]))


def test_addresses_are_bound_again_only_when_they_change(kernel, monkeypatch):
    binds, bind = [], Relocator.bind
    monkeypatch.setattr(Relocator, "bind", lambda *arguments: binds.append(1) or bind(*arguments))
    for seed in range(3):
        assert_computes(kernel, seed)
    assert len(binds) == 1
    in_the_way = kernel.device.array(noise(4096))
    assert_computes(kernel)
    assert len(binds) == 2
    np.testing.assert_array_equal(in_the_way.numpy(), noise(4096))


def test_a_hundred_constants_of_13_megabytes_fit_16_mib():
    sizes = [520_000 if number % 4 == 0 else 64 for number in range(100)]
    constants = [tensor("c", (n // 4,), "int32", Role.CONSTANT, (), np.full(n // 4, 7, "i4")) for n in sizes]
    steps = tuple(add_stream(index, 100, 1, index) for index in range(100))
    program = Program("net", PYNQ, (*constants, tensor("y", (16,), "int8", Role.OUTPUT)), (100,), steps)
    kernel, y = Kernel(program, open_device(memory=16 << 20)), np.zeros(16, np.int8)
    kernel(y)
    assert y.tolist() == [106] * 16
    assert kernel.device.memory().peak_bytes == kernel.device_bytes
    # A page for each stream and block, and an element's slack for each constant and list of uops.
    assert kernel.device_bytes < sum(sizes) + 103 * 4096 + 200 * 256


def test_host_steps_run_between_launches():
    def quantize(x, scale, q):
        assert all(array.ctypes.data % 64 == 0 for array in (x, scale, q))
        q[...] = x * scale

    tensors = (
        tensor("x", (32,), "float32", Role.INPUT),
        tensor("scale", (), "float32", Role.CONSTANT, (), np.array(2, np.float32)),
        tensor("q", (32,), "int32", Role.WORKSPACE, (Gather((16,), (-2,), 31),)),
        tensor("sum", (16,), "int8", Role.WORKSPACE, offset=256),
        ProgramTensor("negative", (16,), "bool", Role.WORKSPACE, 0),
        tensor("y", (16,), "float32", Role.OUTPUT),
    )
    steps = (
        HostStep("quantize", quantize, (0, 1, 2), (2,)),
        add_stream(2, 3, 1, -40),
        HostStep("compare", lambda total, out: np.less(total, 0, out=out), (3, 4), (4,)),
        HostStep(
            "choose", lambda c, total, q, y: np.copyto(y, np.where(c, total, q[:16])), (4, 3, 2, 5), (5,)
        ),
    )
    x, y = np.arange(32, dtype=np.float32), np.zeros(16, np.float32)
    Kernel(Program("model", PYNQ, tensors, (0, 5), steps))(x, y)
    total = 2 * x[::-2] - 40
    np.testing.assert_array_equal(y, np.where(total < 0, total, 2 * x[:16]))


def test_an_updated_tensor_keeps_what_is_not_stored():
    tensors = (tensor("x", (16,), "int32", Role.INPUT), tensor("y", (32,), "int8", Role.UPDATED))
    y = np.full(32, 9, np.int8)
    Kernel(Program("half", PYNQ, tensors, (0, 1), (add_stream(0, 1, 1, 1),)))(np.ones(16, np.int32), y)
    assert y.tolist() == [2] * 16 + [9] * 16


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"size_bytes": 16}, "smaller than its layout needs"),
        ({"role": Role.INPUT}, "read-only, but a STORE writes it"),
        ({"role": Role.WORKSPACE, "offset": 8}, "not at a multiple of 16"),
    ],
)
def test_an_inconsistent_program_is_refused(change, complaint):
    program = dense()
    with pytest.raises(InputError, match=complaint):
        assert_computes(
            Kernel(replace(program, tensors=(*program.tensors[:2], replace(program.tensors[2], **change))))
        )


def test_eight_threads_share_one_device():
    kernels = [Kernel(dense(), "sim"), Kernel(dense(), "sim")]
    assert kernels[0].device is kernels[1].device
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda seed: assert_computes(kernels[seed % 2], seed), range(400)))


def test_ten_thousand_calls_leave_memory_flat(kernel):
    (x, w, y), expected = dense_case()

    def footprint(calls):
        for _ in range(calls):
            kernel(x, w, y)
        gc.collect()  # This also empties the interpreter's free lists.
        return kernel.device.memory().allocations, sys.getallocatedblocks()

    (allocations, objects), (later_allocations, later_objects) = footprint(200), footprint(10_000)
    assert later_allocations == allocations
    assert later_objects < objects + 200
    np.testing.assert_array_equal(y, expected)


def test_dropping_a_kernel_frees_its_memory_and_dropping_a_device_closes_it():
    gc.disable()  # Device memory must not wait for the cycle collector.
    try:
        device = open_device()
        assert_computes(Kernel(dense(), device))
        assert device.memory().used_bytes == 0
        kernel, driver = Kernel(dense()), device.driver
        assert_computes(kernel, device=device)
        del device
        assert not driver._regions
    finally:
        gc.enable()


def test_a_named_device_is_opened_again_but_a_given_one_is_not(kernel):
    named = Kernel(dense(), "sim:seed=12")
    for each in (named, kernel):
        assert_computes(each)
        each.device.close()
    assert_computes(named)
    with pytest.raises(DeviceError, match="device sim is closed"):
        assert_computes(kernel)


def test_submitted_calls_run_in_order_and_reading_waits_for_them():
    device, gate = open_device(), threading.Event()
    kernel, x, w = Kernel(dense(16, 16, 16), device), noise((16, 16)), noise((16, 16), seed=1)
    middle, y = device.empty((16, 16), "int8"), device.empty((16, 16), "int8")
    first = device.array(x)
    device.submit(gate.wait)
    futures = [kernel.submit(first, w, middle), kernel.submit(middle, w, y)]
    del first, middle
    with pytest.raises(TimeoutError):
        futures[0].result(timeout=0)
    threading.Timer(0.01, gate.set).start()
    np.testing.assert_array_equal(y.numpy(), dense_result(dense_result(x, w), w))
    assert futures[1].result().cycles == kernel.cycles


def test_a_future_carries_its_error(kernel):
    future = Kernel(endless(), kernel.device).submit(timeout=0.01)
    with pytest.raises(LaunchTimeoutError, match="usable again"):
        future.result()
    assert_computes(kernel)


def test_a_batch_is_shared_between_devices():
    devices, both_busy = [open_device(), open_device()], threading.Barrier(2, timeout=30)
    program = dense()
    kernel = Kernel(replace(program, steps=(HostStep("meet", both_busy.wait, (), ()), *program.steps)))
    cases = [dense_case(seed=seed) for seed in range(6)]
    assert len(kernel.map((arguments for arguments, _ in cases), devices)) == 6
    for arguments, expected in cases:
        np.testing.assert_array_equal(arguments[2], expected)
    assert [device.calls for device in devices] == [3, 3]


def test_an_error_ends_a_batch(kernel):
    good, _ = dense_case()
    with pytest.raises(InputError, match="takes 3 arrays"):
        kernel.map([good, (), good], [kernel.device])
    assert kernel.device.calls == 1
    with pytest.raises(InputError, match="Pass a list of devices"):
        kernel.map([good], [])
