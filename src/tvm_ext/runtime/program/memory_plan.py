"""Where a program's code and tensors lie within the few blocks that it takes from a device."""

from collections.abc import Iterable
from typing import TypeVar

from tvm_ext.errors import InputError
from tvm_ext.ndarrays import Array
from tvm_ext.runtime.arrays.layout import packed_bytes, unpack
from tvm_ext.runtime.arrays.packer import Packer
from tvm_ext.runtime.copying import aligned_copy
from tvm_ext.runtime.driver import PAGE_BYTES, round_up
from tvm_ext.runtime.program import HostStep, Program, Role
from tvm_ext.runtime.program.relocation import Relocator, alignment_bytes

K = TypeVar("K")


def lay_out(sizes: Iterable[tuple[K, int]], alignment: int, start: int = 0) -> tuple[dict[K, int], int]:
    """Place things one after another; return their offsets and the end."""
    offsets, end = {}, start
    for key, size_bytes in sizes:
        offsets[key] = round_up(end, alignment)
        end = offsets[key] + size_bytes
    return offsets, end


def lowest_gap(size_bytes: int, taken: Iterable[tuple[int, int]], alignment: int) -> int:
    """The first offset with room beside the blocks that are `taken`, each an offset and a size."""
    offset = 0
    for start, length in sorted(taken):
        if offset + size_bytes <= start:
            break
        offset = max(offset, round_up(start + length, alignment))
    return offset


class MemoryPlan:
    """The part of loading a program that is the same on every device.

    Code and constants are a block each, kept between calls. A call borrows a third block for
    its workspace and for the arguments that come from the host.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.alignment = alignment_bytes(program.hw.geometry)
        self.relocators = [Relocator(stream, program.hw.geometry) for stream in program.streams]
        self.addressed = {index for relocator in self.relocators for index in relocator.tensors}
        """The tensors that some stream reads or writes."""
        # Bursts of the Chisel core cross 4 KiB lines unless a stream starts on a page.
        self.stream_offsets, end = lay_out(
            enumerate(s.instructions.nbytes for s in program.streams), PAGE_BYTES
        )
        uop_sizes = enumerate(stream.uops.nbytes for stream in program.streams)
        self.uop_offsets, self.code_bytes = lay_out(uop_sizes, self.alignment, end)
        constants = (
            index for index in sorted(self.addressed) if program.tensors[index].role is Role.CONSTANT
        )
        self.constant_offsets, self.constant_bytes = self.place(constants)
        self.workspace_offsets = {
            index: tensor.offset
            for index, tensor in enumerate(program.tensors)
            if tensor.role is Role.WORKSPACE and (tensor.size_bytes or index in self.addressed)
        }
        self.workspace_bytes = program.workspace_bytes
        self._host_constants: dict[int, Array] = {}
        self._scratches: dict[tuple[int, ...], tuple[dict[int, int], int]] = {}
        self._check_tensors()
        self.packers = {
            index: Packer(tensor.layout, tensor.shape, tensor.dtype)
            for index, tensor in enumerate(program.tensors)
            if tensor.role is not Role.CONSTANT
        }
        self.placed = self.addressed | self.workspace_offsets.keys()
        """The tensors that have a place on the device during a call."""
        self.read_from_device = {i for i, it in self.packers.items() if i in self.placed and it.is_reversible}
        host_steps = ((n, it) for n, it in enumerate(program.steps) if isinstance(it, HostStep))
        self.last_uses = {i: n for n, it in host_steps for i in it.tensors if i not in program.parameters}
        """The number of the step after which the host can drop a tensor."""
        self.may_stay = {
            index
            for index, packer in self.packers.items()
            if index in self.addressed
            and packer.is_reversible
            and packer.size_bytes == program.tensors[index].size_bytes
        }
        """The tensors for which a launch can use an array that is on the device already."""

    @property
    def device_bytes(self) -> int:
        """All that a call with host arrays takes from the device."""
        _, scratch_bytes = self.scratch(self.program.parameters)
        return sum(
            round_up(size, PAGE_BYTES) for size in (self.code_bytes, self.constant_bytes, scratch_bytes)
        )

    def place(self, tensors: Iterable[int], start: int = 0) -> tuple[dict[int, int], int]:
        sizes = ((index, self.program.tensors[index].size_bytes) for index in tensors)
        return lay_out(sizes, self.alignment, start)

    def scratch(self, visitors: tuple[int, ...]) -> tuple[dict[int, int], int]:
        """The offsets in a call's own block, and its size, when these arguments come from the host."""
        if visitors not in self._scratches:
            offsets, size_bytes = self.place(
                filter(self.addressed.__contains__, visitors), self.workspace_bytes
            )
            self._scratches[visitors] = offsets | self.workspace_offsets, size_bytes
        return self._scratches[visitors]

    def host_constant(self, index: int) -> Array:
        """A constant as host steps see it, unpacked once."""
        if index not in self._host_constants:
            tensor = self.program.tensors[index]
            assert tensor.data is not None
            data = tensor.data.reshape(-1)[: packed_bytes(tensor.layout, tensor.shape, tensor.dtype)]
            self._host_constants[index] = aligned_copy(
                unpack(data, tensor.layout, tensor.shape, tensor.dtype)
            )
        return self._host_constants[index]

    def _check_tensors(self) -> None:
        program = self.program
        stored = {index for relocator in self.relocators for index in relocator.stored}
        for index, tensor in enumerate(program.tensors):
            fault = None
            is_on_device = index in self.addressed or index in self.workspace_offsets
            if is_on_device and tensor.size_bytes < packed_bytes(tensor.layout, tensor.shape, tensor.dtype):
                fault = "is smaller than its layout needs"
            elif tensor.role in (Role.CONSTANT, Role.INPUT) and index in stored:
                fault = "is read-only, but a STORE writes it"
            elif tensor.role is Role.CONSTANT:
                if tensor.data is None or (is_on_device and tensor.data.nbytes > tensor.size_bytes):
                    fault = "is a constant whose data is missing or too long"
            elif tensor.role is Role.WORKSPACE:
                # The pieces of a concatenation abut, so they are aligned only as far as transfers need.
                needed = max((one.alignment_bytes(index) for one in self.relocators), default=1)
                if tensor.offset % needed:
                    fault = f"starts at {tensor.offset}, not at a multiple of {needed} bytes"
            elif index not in program.parameters:
                fault = f"is an {tensor.role.value}, but not a parameter"
            if fault:
                raise InputError(
                    f"tensor {tensor.name!r} of {program.name} {fault}. Build the program again."
                )
