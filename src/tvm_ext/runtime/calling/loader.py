"""A program on one device: its resident code and constants, and the launch of each stream."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tvm_ext.errors import DeviceError
from tvm_ext.hw import Bytes, Recording, Segment
from tvm_ext.runtime.calling import capturing
from tvm_ext.runtime.copying import aligned_empty
from tvm_ext.runtime.devices.device import Device
from tvm_ext.runtime.driver import LaunchTime
from tvm_ext.runtime.program import Role
from tvm_ext.runtime.program.memory_plan import MemoryPlan


class RegionOffset(NamedTuple):
    region: int
    offset: int

    @property
    def address(self) -> int:
        return self.region + self.offset


class LoadedProgram:
    """Use it while holding `Device.turn()`. It keeps the device's memory alive, but not the device."""

    def __init__(self, plan: MemoryPlan, device: Device) -> None:
        program = plan.program
        if not device.hw.runs_programs_of(program.hw):
            raise DeviceError(
                f"{program.name} was built for {program.hw.name}, but device {device.name} is "
                f"{device.hw.name}. Build it with hw=device.hw, or open a device for its hardware."
            )
        self.plan, self._driver = plan, device.driver
        self._constant_places: dict[int, RegionOffset] = {}
        if plan.constant_offsets:
            self._constants = device.pool.allocate(plan.constant_bytes, f"the constants of {program.name}")
            for index, offset in plan.constant_offsets.items():
                data = program.tensors[index].data
                assert data is not None
                self._driver.write(self._constants.address, offset, data)
                self._constant_places[index] = RegionOffset(self._constants.address, offset)
        self._code = device.pool.allocate(plan.code_bytes, f"the instructions of {program.name}")
        for number, stream in enumerate(program.streams):
            self._driver.write(self._code.address, plan.uop_offsets[number], stream.uops)
        # Most of a network's tensors are constants, which a launch need not look at again.
        self._movable = [[i for i in it.tensors if i not in plan.constant_offsets] for it in plan.relocators]
        self._bound_to: dict[int, list[RegionOffset]] = {}
        self._host_scratch: Bytes = np.empty(0, np.uint8)

    def host_scratch(self, size_bytes: int) -> Bytes:
        """Memory for one host step. It is kept, since fresh pages cost more than the work on them."""
        if self._host_scratch.size < size_bytes:
            self._host_scratch = aligned_empty((size_bytes,), "uint8")
        return self._host_scratch

    def launch(self, number: int, places: Mapping[int, RegionOffset], timeout: float | None) -> LaunchTime:
        """Run stream `number` on its constants, and on the other tensors at `places`."""
        binding = [places[index] for index in self._movable[number]]
        if binding != self._bound_to.pop(number, None):
            instructions = self._bind(number, {**self._constant_places, **places})
            self._driver.write(self._code.address, self.plan.stream_offsets[number], instructions)
        self._bound_to[number] = binding
        if not capturing.is_capturing():
            return self._start(number, timeout)
        return self._record(number, {**self._constant_places, **places}, timeout)

    def _bind(self, number: int, places: Mapping[int, RegionOffset]) -> Bytes:
        relocator = self.plan.relocators[number]
        addresses = [places[index].address for index in relocator.tensors]
        return relocator.bind(addresses, self._code.address + self.plan.uop_offsets[number])

    def _start(self, number: int, timeout: float | None) -> LaunchTime:
        count = len(self.plan.relocators[number].stream.instructions)
        return self._driver.launch(self._code.address + self.plan.stream_offsets[number], count, timeout)

    def _record(self, number: int, places: Mapping[int, RegionOffset], timeout: float | None) -> LaunchTime:
        program, relocator = self.plan.program, self.plan.relocators[number]
        uops = RegionOffset(self._code.address, self.plan.uop_offsets[number]), relocator.stream.uops.nbytes
        spans = {index: self._span(index, places) for index in relocator.tensors}
        before = self._snapshot({uops, *spans.values()})
        launch = self._start(number, timeout)
        after = self._snapshot({spans[index] for index in relocator.stored})
        tensors = [
            {"name": tensor.name, "role": tensor.role.value, "address": places[index].address}
            for index, tensor in enumerate(program.tensors)
            if index in spans
        ]
        meta = {"name": program.name, "device": self._driver.name, "tensors": tensors}
        instructions = self._bind(number, places)
        recording = Recording(program.hw, instructions, before, after, meta, relocator.stream.sources)
        capturing.save_launch(program.name, recording)
        return launch

    def _span(self, index: int, places: Mapping[int, RegionOffset]) -> tuple[RegionOffset, int]:
        tensor = self.plan.program.tensors[index]
        if tensor.role is Role.WORKSPACE:  # These overlap, so the workspace is one segment.
            return RegionOffset(places[index].region, 0), self.plan.workspace_bytes
        return places[index], tensor.size_bytes

    def _snapshot(self, spans: set[tuple[RegionOffset, int]]) -> list[Segment]:
        return [
            Segment(place.address, self._driver.read(*place, size_bytes).copy())
            for place, size_bytes in sorted(spans)
            if size_bytes
        ]
