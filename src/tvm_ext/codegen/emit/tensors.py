"""The DRAM side of a function: its parameters, intermediates and the constants that lowering adds."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from tvm_ext.codegen.ops import Op, Transfer, grid
from tvm_ext.hw import Geometry, Memory
from tvm_ext.ir import (
    INT8,
    INT32,
    UINT8,
    Assign,
    Buffer,
    Index,
    Operator,
    Read,
    Statement,
    Value,
    assignments,
    map_assignments,
)
from tvm_ext.ir import values as vx
from tvm_ext.ndarrays import Shape
from tvm_ext.runtime import BytePlanes, HostStep, ProgramTensor, Role


class TensorTable:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._tensors: list[ProgramTensor] = []
        self._numbers: dict[object, int] = {}
        self._planes: dict[Buffer, Buffer] = {}

    def add(self, key: object, name: str, shape: Shape, dtype: str) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._tensors)
            size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            self._tensors.append(ProgramTensor(name, shape, dtype, Role.WORKSPACE, size_bytes))
        return self._numbers[key]

    def alias(self, buffer: Buffer, number: int) -> None:
        self._numbers[buffer] = number

    def number(self, buffer: Buffer) -> int:
        number = self.add(buffer, buffer.name, buffer.shape, str(buffer.dtype))
        if buffer.data is not None:
            data = buffer.data.reshape(-1).view(np.uint8)
            self._tensors[number] = replace(self._tensors[number], role=Role.CONSTANT, data=data)
        return number

    def constant(self, value: int, memory: Memory, elements: int = 1, diagonal: bool = False) -> int:
        """A tensor with `value` in every lane, or on the diagonal, and room for at least `elements`."""
        name = f"{'diagonal' if diagonal else 'constant'} {value} for {memory.name}"
        number = self.add(name, name, (0,), "uint8")
        if self._tensors[number].size_bytes < elements * self._geometry.element_bytes(memory):
            lanes = np.eye(self._geometry.block) if diagonal else np.ones(self._geometry.lanes(memory))
            scalars = np.tile(lanes.ravel().astype(np.int64) * value, elements)
            data = scalars.astype("<i4" if memory == Memory.ACC else "i1").view(np.uint8)
            self._tensors[number] = ProgramTensor(
                name, data.shape, "uint8", Role.CONSTANT, data.size, data=data
            )
        return number

    def split_into_planes(self, bodies: Sequence[tuple[Statement, ...]]) -> list[tuple[Statement, ...]]:
        """Hold as byte planes whatever VTA cannot store or load whole, and rewrite the accesses to match."""
        for assign in assignments(statement for body in bodies for statement in body):
            for access in assign.accesses():
                buffer = access.buffer
                whole = buffer.dtype.bits == 8 or (buffer.dtype.bits == 32 and access is not assign.target)
                if buffer.memory is None and not whole and buffer not in self._planes:
                    number = self.number(buffer)
                    self._planes[buffer] = Buffer(buffer.name, (buffer.dtype.bits // 8, *buffer.shape), INT8)
                    self._tensors[number] = replace(self._tensors[number], layout=(BytePlanes(),))
                    self.alias(self._planes[buffer], number)
        return [map_assignments(body, self._rewrite) if self._planes else body for body in bodies]

    def finish(
        self, parameter_count: int, steps: Iterable[tuple[Op, ...] | HostStep]
    ) -> tuple[ProgramTensor, ...]:
        """The tensors, with each parameter's role taken from what the steps do to it."""
        read: set[int] = set()
        stores: dict[int, list[Transfer]] = {}
        for step in steps:
            if isinstance(step, HostStep):
                read.update(step.tensors)
                stores |= {number: [] for number in step.writes}
            for op in () if isinstance(step, HostStep) else step:
                if isinstance(op, Transfer) and op.memory == Memory.OUT:
                    stores.setdefault(op.tensor, []).append(op)
                elif isinstance(op, Transfer):
                    read.add(op.tensor)
        tensors = list(self._tensors)
        for number, tensor in enumerate(tensors[:parameter_count]):
            role = Role.UPDATED if number in stores else Role.INPUT
            if role is Role.UPDATED and number not in read and self._covers(stores[number], tensor):
                role = Role.OUTPUT
            tensors[number] = replace(tensor, role=role)
        return tuple(tensors)

    def _covers(self, stores: Collection[Transfer], tensor: ProgramTensor) -> bool:
        covered = np.zeros(-(-tensor.size_bytes // self._geometry.element_bytes(Memory.OUT)), bool)
        for store in stores:
            covered[
                grid(store.address, [(store.shape.rows, store.shape.stride), (store.shape.columns, 1)])
            ] = True
        return bool(covered.all())

    def _rewrite(self, assign: Assign) -> Assign:
        target = self._plane(assign.target, 0) if assign.target.buffer in self._planes else assign.target
        return replace(assign.replace_reads(self._join), target=target)

    def _plane(self, access: Read, plane: int) -> Read:
        return Read(self._planes[access.buffer], (Index(plane), *access.indices))

    def _join(self, read: Read) -> Value:
        if read.buffer not in self._planes:
            return read
        wide = read.dtype if read.dtype.bits > INT32.bits else INT32
        top = read.dtype.bits // 8 - 1
        value = vx.cast(self._plane(read, top), wide)
        for plane in reversed(range(top)):
            byte = vx.cast(vx.cast(self._plane(read, plane), UINT8), wide)
            value = vx.binary(Operator.ADD, vx.binary(Operator.SHIFT_LEFT, value, 8), byte)
        return vx.cast(value, read.dtype)
