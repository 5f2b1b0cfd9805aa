"""`Kernel`: a compiled program as a function of arrays."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.runtime.arrays.constant import ConstantArray
from tvm_ext.runtime.arrays.device_array import DeviceArray
from tvm_ext.runtime.arrays.host_arrays import check_form, host_view
from tvm_ext.runtime.calling.call import Argument, Arguments, KernelCall, Shortcut
from tvm_ext.runtime.calling.cost import Cost, Workload
from tvm_ext.runtime.calling.loader import LoadedProgram
from tvm_ext.runtime.calling.queued import submit_watching
from tvm_ext.runtime.calling.sharing import share
from tvm_ext.runtime.copying import DType
from tvm_ext.runtime.devices import DeviceLike, shared_device
from tvm_ext.runtime.devices.device import Device, check_timeout, devices_of
from tvm_ext.runtime.program import HostStep, Program, Role
from tvm_ext.runtime.program.memory_plan import MemoryPlan

__all__ = ["Kernel"]


class _Parameter(NamedTuple):
    label: str
    shape: tuple[int, ...]
    dtype: DType
    is_written: bool

    def check(self, value: object) -> Argument:
        label, shape, dtype, is_written = self
        array: Argument
        if isinstance(value, DeviceArray) or (isinstance(value, ConstantArray) and not is_written):
            array = value
        else:
            array = host_view(value, label, writable=is_written)
        check_form(array, shape, dtype, label)
        return array


class Kernel:
    """Call it with NumPy, DLPack or device arrays; outputs are written in place. Any thread may call it.

    `device` is a `Device`, or a name for `open_device`, which is opened at the first call.
    Without one, a call runs where its device arrays are, or else on the simulator.
    """

    def __init__(self, program: Program, device: DeviceLike = None) -> None:
        self.program, self.hw = program, program.hw
        self._choice = device
        self._device: Device | None = None
        self._loaded: WeakKeyDictionary[Device, LoadedProgram] = WeakKeyDictionary()
        self._has_run = False
        self._workload = Workload(program.streams, program.hw)
        self._parameters = [program.tensors[index] for index in program.parameters]
        self._checks = [
            _Parameter(
                f"argument {t.name!r} of {program.name}", t.shape, np.dtype(t.dtype), t.role is not Role.INPUT
            )
            for t in self._parameters
        ]

    def __repr__(self) -> str:
        parameters = (f"{tensor.name}: {tensor.dtype}{list(tensor.shape)}" for tensor in self._parameters)
        return f"<Kernel {self.program.name}({', '.join(parameters)}) for {self.hw.name}>"

    def __call__(self, *arrays: object, device: Device | None = None, timeout: float | None = None) -> Cost:
        """Run once, on `device` if one is given. `timeout` limits each launch, in seconds."""
        return self._run(*self._prepare(arrays, device, timeout), timeout)

    def submit(
        self, *arrays: object, device: Device | None = None, timeout: float | None = None
    ) -> "Future[Cost]":
        """Queue a call and return at once. It fails if a host input is changed before the future is done."""
        arguments, device = self._prepare(arrays, device, timeout)
        on_host = [
            (it, self.program.tensors[i].role) for i, it in arguments.items() if isinstance(it, np.ndarray)
        ]
        reads = [array for array, role in on_host if role is Role.INPUT]
        writes = [array for array, role in on_host if role is not Role.INPUT]
        return submit_watching(device, partial(self._run, arguments, device, timeout), reads, writes)

    def map(
        self, calls: Iterable[Sequence[object]], devices: Sequence[Device], timeout: float | None = None
    ) -> list[Cost]:
        """Make one call for each tuple of host arrays, each on whichever of `devices` is free."""
        return share(lambda device, arrays: self(*arrays, device=device, timeout=timeout), calls, devices)

    @property
    def device(self) -> Device:
        """Where calls run by default. A device given by name is opened again if it was lost."""
        if self._device is None or self._device.closed:
            self._device = shared_device(self._choice, self.hw)
        return self._device

    @property
    def cycles(self) -> int:
        """The cycles of one call under the timing model. This needs no device."""
        return self._workload.cycles

    @property
    def device_bytes(self) -> int:
        """The device memory that a call with host arrays needs. This needs no device."""
        return self._plan.device_bytes

    @cached_property
    def shortcuts(self) -> Mapping[HostStep, Shortcut]:
        """A model has some. Finding them costs more than they save in one call, so the first does without."""
        return {}

    @cached_property
    def _plan(self) -> MemoryPlan:
        return MemoryPlan(self.program)

    def _prepare(
        self, arrays: Sequence[object], device: Device | None, timeout: float | None
    ) -> tuple[Arguments, Device]:
        check_timeout(timeout)
        if len(arrays) != len(self._parameters):
            names = ", ".join(tensor.name for tensor in self._parameters)
            raise InputError(
                f"{self.program.name} takes {len(self._parameters)} arrays ({names}), and got {len(arrays)}. "
                "Pass the outputs too; they are written in place."
            )
        checked = list(map(_Parameter.check, self._checks, arrays))
        return dict(zip(self.program.parameters, checked, strict=True)), self._choose(device, checked)

    def _choose(self, device: Device | None, arrays: Sequence[Argument]) -> Device:
        homes = devices_of(arrays)
        if device is None:
            device = homes[0] if homes and self._choice is None else self.device
        elif not isinstance(device, Device):
            raise InputError(f"cannot run {self.program.name} on {device!r}. Pass a device from open_device.")
        if any(home is not device for home in homes):
            raise InputError(
                f"an argument of {self.program.name} is on another device than the {device.name} that runs "
                "the call. Copy it with device.array(argument.numpy())."
            )
        return device

    def _run(self, arguments: Arguments, device: Device, timeout: float | None) -> Cost:
        with device.turn():
            loaded = self._loaded.get(device)
            if loaded is None:
                loaded = self._loaded[device] = LoadedProgram(self._plan, device)
            device.calls += 1
            call = KernelCall(loaded, device, arguments, self.shortcuts if self._has_run else {})
            cost, self._has_run = Cost(self._workload, call.run(timeout)), True
            return cost
