"""For each operation, the latest operation of each other module that must finish first.

In `0: load a; 1: gemm s, a; 2: load a again`, operation 1 waits for 0 to read a, and 2 for 1 to overwrite it.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tvm_ext.codegen.linking.placed import Placed
from tvm_ext.codegen.ops import DST, SRC, WGT, Action, Compute, EntryIndices, Transfer, grid
from tvm_ext.hw import Geometry, Memory, Module
from tvm_ext.runtime import ProgramTensor, Role

Needs = dict[tuple[Module, Module], dict[int, int]]
"""For each (sender, receiver) of modules: the operation that each receiving operation waits for."""

_WORKSPACE = "workspace"


class _Touch(NamedTuple):
    space: Hashable
    entries: slice | EntryIndices
    writes: bool


def find_hazards(ops: Sequence[Placed], tensors: Sequence[ProgramTensor], geometry: Geometry) -> Needs:
    """Exact to the element. ACC and OUT count as one memory, so that a stream is safe on every core."""
    spaces = _Spaces(ops, tensors, geometry)
    latest: dict[Hashable, dict[tuple[Module, bool], npt.NDArray[np.int32]]] = {
        space: {} for space in spaces.sizes
    }
    needs: Needs = {(sender, receiver): {} for sender in Module for receiver in Module if sender != receiver}
    for index, placed in enumerate(ops):
        module = placed.module
        for space, entries, writes in spaces.accesses(placed):
            records = latest[space]
            for (other, other_writes), record in records.items():
                if other != module and (writes or other_writes):
                    earlier = int(np.maximum.reduce(record[entries]))
                    if earlier > needs[other, module].get(index, -1):
                        needs[other, module][index] = earlier
            if (module, writes) not in records:
                records[module, writes] = np.full(spaces.sizes[space], -1, np.int32)
            records[module, writes][entries] = index
    return needs


class _Spaces:
    """The memories that modules share: the SRAMs, and the DRAM that this launch stores to."""

    def __init__(self, ops: Sequence[Placed], tensors: Sequence[ProgramTensor], geometry: Geometry) -> None:
        self._tensors, self._geometry = tensors, geometry
        self._has_clears = any(placed.clears for placed in ops)
        self._unit = min(geometry.element_bytes(memory) for memory in (Memory.INP, Memory.WGT))
        self.sizes: dict[Hashable, int] = {
            m: geometry.depth(m) for m in (Memory.INP, Memory.WGT, Memory.ACC, Memory.TABLE)
        }
        stored = {self._space(placed.tensor) for placed in ops if placed.module == Module.STORE}
        for number, tensor in enumerate(tensors):
            if (space := self._space(number)) in stored:
                end = -(-(tensor.offset + tensor.size_bytes) // self._unit)
                self.sizes[space] = max(self.sizes.get(space, 0), end)

    def accesses(self, placed: Placed) -> Iterator[_Touch]:
        op, addresses = placed.op, placed.addresses
        if isinstance(op, Compute):
            yield _Touch(Memory.ACC, _entries(op, DST, addresses), writes=True)
            if op.action is Action.GEMM:
                yield _Touch(Memory.INP, _entries(op, SRC, addresses), writes=False)
                yield _Touch(Memory.WGT, _entries(op, WGT, addresses), writes=False)
            elif op.src and self._has_clears:
                yield _Touch(Memory.ACC, _entries(op, SRC, addresses), writes=False)
            return
        stores = op.memory == Memory.OUT
        entries = slice(addresses[0], addresses[0] + op.shape.sram_size)
        yield _Touch(op.place.tile.memory, entries, placed.clears or not stores)
        for (place, size), address in zip(op.operands(), addresses[1:], strict=True) if op.steps else ():
            yield _Touch(place.tile.memory, slice(address, address + size), writes=False)
        if (space := self._space(placed.tensor)) in self.sizes:
            yield _Touch(space, self._dram_entries(op, self._tensors[placed.tensor]), stores)

    def _space(self, number: int) -> Hashable:
        return _WORKSPACE if self._tensors[number].role is Role.WORKSPACE else ("tensor", number)

    def _dram_entries(self, op: Transfer, tensor: ProgramTensor) -> slice | EntryIndices:
        scale = self._geometry.element_bytes(op.memory) // self._unit
        start, width = tensor.offset // self._unit + op.address * scale, op.shape.columns * scale
        if op.shape.rows == 1:
            return slice(start, start + width)
        return grid(start, [(op.shape.rows, op.shape.stride * scale), (width, 1)])


def _entries(op: Compute, operand: int, addresses: tuple[int, ...]) -> slice | EntryIndices:
    entries, (first, end), address = op.pattern.entries(operand), op.pattern.span(operand), addresses[operand]
    return slice(address + first, address + end) if len(entries) == end - first else entries + address
