"""One run of a program as the C runtime's steps. It follows calling/call.py."""

from tvm_ext.runtime.arrays.layout import forms, is_reversible
from tvm_ext.runtime.export.image import ArenaImage
from tvm_ext.runtime.models.host import HostCode, HostRun
from tvm_ext.runtime.models.kernels.formulas import Value, leaves
from tvm_ext.runtime.models.kernels.loops import CStep, StepWriter
from tvm_ext.runtime.models.kernels.packing import pack, unpack
from tvm_ext.runtime.models.kernels.translation import translate
from tvm_ext.runtime.models.kernels.views import Space, View
from tvm_ext.runtime.program import HostStep, Role


def write_steps(image: ArenaImage) -> list[CStep]:
    return _Run(image).steps()


class _Run:
    def __init__(self, image: ArenaImage) -> None:
        self._image, self._program, self._writer = image, image.plan.program, StepWriter()
        self._tensors = self._program.tensors
        self._arguments = {
            index: View.at(Space.TENSORS + number, 0, self._tensors[index].shape, self._tensors[index].dtype)
            for number, index in enumerate(self._program.parameters)
        }
        self._on_host: dict[int, View] = {}

    def steps(self) -> list[CStep]:
        for index, argument in self._arguments.items():
            if self._tensors[index].role is Role.INPUT:
                self._write(index, argument)
        launches = iter(self._image.launches)
        for step in self._program.steps:
            if isinstance(step, HostStep):
                self._run_on_host(step)
            else:
                self._writer.label, launch = "launch", next(launches)
                self._writer.add("LAUNCH", launch.offset, launch.length)
        for index, argument in self._arguments.items():
            if self._on_host.get(index) is not argument and self._tensors[index].role is Role.OUTPUT:
                self._writer.store(argument, self._read(index))
        return [it for it in self._writer.steps if it.calls or it.action != "COMPUTE"]

    def _run_on_host(self, step: HostStep) -> None:
        assert isinstance(step.run, HostRun)
        assert isinstance(step.run.function, HostCode)
        inputs = []
        for index in step.tensors[: step.run.input_count]:
            value = self._read(index)
            # A result may be written before the last read of an input.
            is_overwritten = any(self._share_bytes(index, it) for it in step.writes)
            inputs.append(self._detached(value) if is_overwritten else value)
        for index, value in zip(step.writes, translate(self._writer, step.run.function, inputs), strict=True):
            self._write(index, value)

    def _share_bytes(self, one: int, other: int) -> bool:
        offsets, sizes = (
            self._image.tensor_offsets,
            (self._tensors[one].size_bytes, self._tensors[other].size_bytes),
        )
        if one not in offsets or other not in offsets:
            return one == other
        return -sizes[0] < offsets[one] - offsets[other] < sizes[1]

    def _detached(self, value: Value) -> View:
        self._writer.store(copy := View.fresh(value.shape, value.dtype), value)
        return copy

    def _packed(self, index: int) -> View:
        tensor = self._tensors[index]
        shape, dtype = forms(tensor.layout, tensor.shape, tensor.dtype)[-1]
        packed = View.at(Space.ARENA, self._image.tensor_offsets[index], shape, dtype.name)
        self._writer.add("ACQUIRE", packed.storage.offset, packed.storage.size_bytes)
        return packed

    def _read(self, index: int) -> Value:
        tensor = self._tensors[index]
        self._writer.label = f"read: {tensor.name}"
        if tensor.role is Role.CONSTANT:
            return View.of(self._image.plan.host_constant(index))
        if index in self._on_host:
            return self._on_host[index]
        if index not in self._image.tensor_offsets or not is_reversible(tensor.layout):
            return View.of(0, tensor.dtype).broadcast(tensor.shape)
        return unpack(self._writer, self._packed(index), tensor.layout, tensor.shape, tensor.dtype)

    def _write(self, index: int, value: Value) -> None:
        tensor, writer = self._tensors[index], self._writer
        writer.label = f"write: {tensor.name}"
        if index in self._image.tensor_offsets:
            is_read_later = self._reads_on_host(index) and not is_reversible(tensor.layout)
            if is_read_later:
                value = self._keep(index, value)
            pack(writer, packed := self._packed(index), value, tensor.layout)
            writer.add("RELEASE", packed.storage.offset, packed.storage.size_bytes)
        elif tensor.role is Role.OUTPUT:
            self._on_host[index] = self._arguments[index]
            writer.store(self._arguments[index], value)
        else:
            self._keep(index, value)

    def _keep(self, index: int, value: Value) -> View:
        """The next launch may change the arena."""
        is_in_arena = any(it.storage.space == Space.ARENA for it in leaves(value))
        self._on_host[index] = self._detached(value) if is_in_arena else self._writer.stored(value)
        return self._on_host[index]

    def _reads_on_host(self, index: int) -> bool:
        steps = (it for it in self._program.steps if isinstance(it, HostStep))
        return any(it.tensors.count(index) > it.writes.count(index) for it in steps)
