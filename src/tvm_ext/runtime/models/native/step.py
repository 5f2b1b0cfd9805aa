"""One host step with its unpacking and packing, as native routines that give NumPy's values exactly."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from tvm_ext.ndarrays import Array
from tvm_ext.runtime.arrays.layout import forms
from tvm_ext.runtime.calling.call import Shortcut
from tvm_ext.runtime.models.host import DTYPES, HostCode, HostOperation, HostRun, ValueType, bands, is_exact
from tvm_ext.runtime.models.kernels.formulas import Value
from tvm_ext.runtime.models.kernels.loops import CStep, KernelUse
from tvm_ext.runtime.models.kernels.packing import pack, unpack
from tvm_ext.runtime.models.kernels.scratch import place_in_scratch
from tvm_ext.runtime.models.kernels.translation import translate
from tvm_ext.runtime.models.kernels.views import Space, View
from tvm_ext.runtime.models.native import routine
from tvm_ext.runtime.models.native.mixing import IN_PARTS, MixedWriter
from tvm_ext.runtime.program import HostStep
from tvm_ext.runtime.program.memory_plan import MemoryPlan


def native_steps(plan: MemoryPlan) -> dict[HostStep, Shortcut]:
    """Those that can be made. NumPy does the others."""
    steps = [it for it in plan.program.steps if isinstance(it, HostStep)]
    wanted = {*plan.program.parameters}
    wanted.update(i for it in steps for i in it.tensors if it.tensors.count(i) > it.writes.count(i))
    found = {}
    for step in steps if routine.MODULE else ():
        if isinstance(step.run, HostRun) and isinstance(step.run.function, HostCode):
            with suppress(ValueError):
                reads = step.tensors[: step.run.input_count]
                found[step] = _Builder(plan, step.run.function).build(reads, step.writes, wanted)
    return found


def _is_native(operation: HostOperation, types: Sequence[ValueType]) -> bool:
    operands = [types[it][1] for it in operation.arguments]
    if operation.operator == "astype" and "float" in operands[0] and "int" in operation.dtype:
        return False  # CPUs differ in what they make of a float that an integer cannot hold.
    if operation.operator in ("quantize", "dequantize") and operands[1] != "float32":
        return False  # NumPy 1 and 2 differ in the type that they work in.
    return is_exact(operation) and "float16" not in (*operands, operation.dtype)


class _Builder:
    def __init__(self, plan: MemoryPlan, code: HostCode) -> None:
        self._plan, self._code, self._writer = plan, code, MixedWriter()
        self._runs: dict[int, list[bands.Banded]] = {}
        """For each operation that is left to NumPy, its run."""
        self._from_numpy: dict[int, View] = {}

    def build(self, reads: Sequence[int], writes: Sequence[int], wanted: set[int]) -> Shortcut:
        """`wanted` has the tensors that the host may ask for."""
        plan, code, writer = self._plan, self._code, self._writer
        tensors = plan.program.tensors
        given, taken = ([(tensors[i].shape, tensors[i].dtype) for i in it] for it in (reads, writes))
        types = [*given, *((it.shape, it.dtype.name) for it in code.constants)]
        types += [(it.shape, it.dtype) for it in code.operations]
        is_plain = all(math.prod(shape) and dtype in DTYPES for shape, dtype in types)
        if not is_plain or code.check(given) != taken or not all(it.dtype.isnative for it in code.constants):
            raise ValueError("the kernels do not take such values")
        for run in code.runs([shape for shape, _ in given]):
            if not all(_is_native(it.operation, types) for it in run):
                self._runs |= {it.number: run for it in run}

        inputs = [self._input(index, Space.TENSORS + n) for n, index in enumerate(reads)]
        packed: dict[int, View] = {}
        kept: list[int] = []
        for index, value in zip(writes, translate(writer, code, inputs, self._leave_to_numpy), strict=True):
            tensor = tensors[index]
            if index not in plan.placed or (index in wanted and index not in plan.read_from_device):
                target = View.at(Space.TENSORS + len(reads) + len(kept), 0, tensor.shape, tensor.dtype)
                writer.store(target, value)
                value = target
                kept.append(index)
            if index in plan.placed:
                packed[index] = View.fresh(*self._packed_form(index))
                pack(writer, packed[index], value, tensor.layout)
        writer.add("END").calls.append(KernelUse("", tuple(packed.values()), ()))

        scratch_bytes = place_in_scratch(writer.steps)
        spans = {
            i: slice(it.storage.offset, it.storage.offset + it.storage.size_bytes) for i, it in packed.items()
        }
        return Shortcut(self._stages(1 + len(reads), len(kept)), scratch_bytes, reads, kept, spans)

    def _packed_form(self, index: int) -> tuple[tuple[int, ...], str]:
        tensor = self._plan.program.tensors[index]
        shape, dtype = forms(tensor.layout, tensor.shape, tensor.dtype)[-1]
        return shape, dtype.name

    def _input(self, index: int, space: int) -> Value:
        tensor = self._plan.program.tensors[index]
        if index not in self._plan.read_from_device:
            return View.at(space, 0, tensor.shape, tensor.dtype)
        packed = View.at(space, 0, *self._packed_form(index))
        return unpack(self._writer, packed, tensor.layout, tensor.shape, tensor.dtype)

    def _leave_to_numpy(self, number: int, values: Sequence[Value]) -> Value | None:
        if (run := self._runs.get(number)) is None:
            return None
        operation = run[0].operation
        if not run[1:] and operation.operator in IN_PARTS and operation.dtype == "float32":
            operands = (values[it] for it in operation.arguments)
            return IN_PARTS[operation.operator](self._writer, operation, *operands)
        if number == run[0].number:
            read = sorted({it for member in run for it in member.operation.arguments if it < number})
            self._from_numpy = {it.number: View.fresh(it.operation.shape, it.operation.dtype) for it in run}
            results = [it.number for it in self._code.outliving(run)]
            views = [
                *(self._writer.contiguous(values[it]) for it in read),
                *map(self._from_numpy.__getitem__, results),
            ]
            self._writer.call_numpy(partial(_compute, self._code, run, read, results), *views)
        return self._from_numpy[number]

    def _stages(self, first_written: int, count: int) -> list[routine.Routine]:
        stages, in_numpy = list[routine.Routine](), iter(self._writer.in_numpy)
        steps: list[CStep] = [it for it in self._writer.steps if it.calls]
        for action, group in groupby(steps, lambda it: it.action):
            if action == "COMPUTE":
                stages.append(routine.build_routine(list(group), first_written + count, first_written))
            elif action == "NUMPY":
                stages += [next(in_numpy) for _ in group]
        return stages


def _compute(
    code: HostCode, run: list[bands.Banded], read: list[int], results: list[int], *arrays: Array
) -> None:
    values = dict(zip(read, arrays, strict=False))
    code.compute_run(run, values)
    for number, array in zip(results, arrays[len(read) :], strict=True):
        array[...] = values[number]
