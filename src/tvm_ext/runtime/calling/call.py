"""One call of a loaded program: arguments in, launches and host steps, results out."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvm_ext.ndarrays import Array
from tvm_ext.runtime.arrays.constant import ConstantArray
from tvm_ext.runtime.arrays.device_array import DeviceArray
from tvm_ext.runtime.arrays.pool import MemoryBlock
from tvm_ext.runtime.calling.loader import LoadedProgram, RegionOffset
from tvm_ext.runtime.copying import aligned_copy, contiguous, copy
from tvm_ext.runtime.devices.device import Device
from tvm_ext.runtime.driver import LaunchTime
from tvm_ext.runtime.program import HostStep, Role

Argument = Array | DeviceArray | ConstantArray
Arguments = Mapping[int, Argument]
"""Checked arguments, by tensor index."""


class Shortcut(NamedTuple):
    """A faster way through a host step, from packed bytes to packed bytes."""

    stages: Sequence[Callable[[list[Array]], bool]]
    scratch_bytes: int
    reads: Sequence[int]
    """Those on the device come packed."""
    kept: Sequence[int]
    """The results that stay on the host."""
    packed: Mapping[int, slice]
    """Where the results for the device lie in scratch memory."""

    def run(self, arrays: list[Array]) -> bool:
        """On scratch memory, `reads` and `kept`. If this gives False, the step must run as usual."""
        return all(stage(arrays) for stage in self.stages)


class KernelCall:
    """One call. Create and run it while holding `Device.turn()`."""

    def __init__(
        self,
        loaded: LoadedProgram,
        device: Device,
        arguments: Arguments,
        shortcuts: Mapping[HostStep, Shortcut],
    ) -> None:
        self._loaded, self._device, self._arguments = loaded, device, arguments
        self._shortcuts = shortcuts
        self._plan, self._tensors = loaded.plan, loaded.plan.program.tensors
        self._places: dict[int, RegionOffset] = {}
        self._resident = {
            index: array
            for index, array in arguments.items()
            if isinstance(array, DeviceArray) and self._can_stay(index, array)
        }
        self._held: list[MemoryBlock] = []
        """Blocks that the pool must not take back during the call."""
        self._on_host: dict[int, Array] = {}
        """Values that host steps cannot get from the device."""

    def run(self, timeout: float | None) -> list[LaunchTime]:
        self._place_constants()
        self._borrow_scratch()
        self._send_arguments()
        launches: list[LaunchTime] = []
        for number, step in enumerate(self._plan.program.steps):
            if isinstance(step, HostStep):
                self._run_on_host(step)
                self._drop_values(number, step)
            else:
                launches.append(self._loaded.launch(len(launches), self._places, timeout))
        self._fetch_results()
        return launches

    def _can_stay(self, index: int, array: DeviceArray) -> bool:
        """Whether the launches can use a device array in place; if not, it is copied through the host."""
        return index in self._plan.may_stay and sum(other is array for other in self._arguments.values()) == 1

    def _place_constants(self) -> None:
        for index, argument in self._arguments.items():
            if isinstance(argument, ConstantArray) and index in self._plan.may_stay:
                self._hold(index, argument.block_on(self._device, self._plan.packers[index]))

    def _hold(self, index: int, block: MemoryBlock) -> None:
        self._held.append(block)
        self._places[index] = RegionOffset(block.address, 0)

    def _borrow_scratch(self) -> None:
        plan = self._plan
        visitors = [i for i in self._arguments if i not in self._resident and i not in self._places]
        offsets, size_bytes = plan.scratch(tuple(visitors))
        if offsets:
            purpose = f"the arguments and workspace of {plan.program.name}"
            self._scratch = self._device.pool.allocate(size_bytes, purpose)
            self._places.update(
                {i: RegionOffset(self._scratch.address, offset) for i, offset in offsets.items()}
            )

    def _send_arguments(self) -> None:
        for index, argument in self._arguments.items():
            tensor = self._tensors[index]
            if tensor.role is Role.OUTPUT:
                continue
            if index in self._resident:
                block = self._resident[index].block_to_read(tensor.layout, any_padding=tensor.ignores_padding)
                self._hold(index, block)
            elif not isinstance(argument, ConstantArray):
                self._write(index, np.asarray(argument))
            elif index not in self._plan.may_stay:
                self._write(index, argument.values)
        # Only now, so that a call refused for its inputs leaves its outputs as they were.
        for index, array in self._resident.items():
            if self._tensors[index].role is not Role.INPUT:
                self._hold(index, array.block_to_write(self._tensors[index].layout))

    def _fetch_results(self) -> None:
        for index, argument in self._arguments.items():
            is_written = index in self._places or index in self._on_host
            if self._tensors[index].role is Role.INPUT or not is_written:
                continue
            if index in self._resident:
                self._resident[index].mark_written()
            elif isinstance(argument, DeviceArray):
                argument.copy_from(self._read(index).copy())
            elif not isinstance(argument, ConstantArray):
                copy(argument, self._read(index))

    def _run_on_host(self, step: HostStep) -> None:
        if step in self._shortcuts and self._take(self._shortcuts[step]):
            return
        views = {index: self._host_view(index) for index in step.tensors}
        step.run(*(views[index] for index in step.tensors))
        for index in step.writes:
            self._write(index, views[index])

    def _drop_values(self, number: int, step: HostStep) -> None:
        """Later steps then reuse their memory, since fresh pages cost more than the work on them."""
        for index in step.tensors:
            if self._plan.last_uses.get(index) == number:
                self._on_host.pop(index, None)

    def _take(self, shortcut: Shortcut) -> bool:
        scratch = self._loaded.host_scratch(shortcut.scratch_bytes)
        kept = {i: np.empty(self._tensors[i].shape, self._tensors[i].dtype) for i in shortcut.kept}
        if not shortcut.run([scratch, *map(self._as_it_lies, shortcut.reads), *kept.values()]):
            return False
        self._on_host.update(kept)
        for index, span in shortcut.packed.items():
            self._device.driver.write(*self._places[index], scratch[span])
        return True

    def _as_it_lies(self, index: int) -> Array:
        if index in self._plan.read_from_device:
            return self._device.driver.read(*self._places[index], self._plan.packers[index].size_bytes)
        return contiguous(self._on_host[index]) if index in self._on_host else self._host_view(index)

    def _host_view(self, index: int) -> Array:
        if self._tensors[index].role is Role.CONSTANT:
            return self._plan.host_constant(index)
        return aligned_copy(self._read(index))

    def _write(self, index: int, values: Array) -> None:
        packer = self._plan.packers[index]
        if index in self._places:
            self._device.driver.write(*self._places[index], packer.pack(values))
        if index not in self._places or not packer.is_reversible:
            self._on_host[index] = values

    def _read(self, index: int) -> Array:
        """A view that the next write or launch may change."""
        packer = self._plan.packers[index]
        if index in self._on_host:
            return self._on_host[index]
        if index not in self._places or not packer.is_reversible:
            return np.zeros(packer.shape, packer.dtype)  # A host step is about to write it.
        return packer.unpack(self._device.driver.read(*self._places[index], packer.size_bytes))
