"""What the host's steps of a model move, and how long they take on this machine."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tvm_ext.runtime.arrays.layout import packed_bytes
from tvm_ext.runtime.arrays.packer import Packer
from tvm_ext.runtime.calling.call import Shortcut
from tvm_ext.runtime.copying import aligned_empty
from tvm_ext.runtime.models.host.code import HostCode, HostRun
from tvm_ext.runtime.program import HostStep, Program, Role

_MOST_RUNS, _ENOUGH_SECONDS = 5, 0.5


class HostTime(NamedTuple):
    seconds: float
    in_numpy: float
    """The seconds without native kernels. Those fuse nodes, so only this can be split among them."""
    by_node: dict[str, float]
    """The part of it that each of the source's nodes takes. The rest is packing, or code that TVM built."""


def host_steps(program: Program) -> list[HostStep]:
    return [step for step in program.steps if isinstance(step, HostStep)]


def crossing_bytes(program: Program) -> tuple[int, int]:
    """What one run writes to the device's memory, and what it reads from there, with the padding."""
    sizes = [0 if it.role is Role.CONSTANT else it.size_bytes for it in program.tensors]
    steps = host_steps(program)
    written = sum(sizes[index] for step in steps for index in step.writes)
    return written, sum(sizes[index] for step in steps for index in step.tensors) - written


def time_host(program: Program, shortcuts: Mapping[HostStep, Shortcut]) -> HostTime:
    """The best of a few runs of the host's steps on zeros. No device is needed."""
    packers = {
        index: Packer(tensor.layout, tensor.shape, tensor.dtype)
        for step in host_steps(program)
        for index in step.tensors
        if (tensor := program.tensors[index]).size_bytes
    }
    runs: list[HostTime] = []
    while len(runs) < _MOST_RUNS and sum(it.in_numpy for it in runs[1:]) < _ENOUGH_SECONDS:
        runs.append(_time_once(program, packers, shortcuts))
    return min(runs, key=lambda it: it.seconds)


def _time_once(
    program: Program, packers: dict[int, Packer], shortcuts: Mapping[HostStep, Shortcut]
) -> HostTime:
    total, in_numpy, by_node = 0.0, 0.0, dict[str, float]()
    for step in host_steps(program):
        assert isinstance(step.run, HostRun)
        code, reads = step.run.function, step.tensors[: step.run.input_count]
        # Unlike `zeros`, `full` touches every page.
        arrays = {it: np.full(program.tensors[it].shape, 0, program.tensors[it].dtype) for it in reads}
        packed = {it: np.full(packers[it].size_bytes, 0, np.uint8) for it in reads if it in packers}
        start = time.perf_counter()
        arrays.update((index, packers[index].unpack(data)) for index, data in packed.items())
        inputs = (arrays[index] for index in reads)
        if isinstance(code, HostCode):
            results = code(*inputs, seconds=by_node)
        else:
            results = [np.empty(program.tensors[it].shape, program.tensors[it].dtype) for it in step.writes]
            step.run(*inputs, *results)
        for index, result in zip(step.writes, results, strict=True):
            (packers[index].pack(result) if index in packers else result).tobytes()
        seconds = time.perf_counter() - start
        in_numpy += seconds
        total += _time_shortcut(program, shortcuts[step]) if step in shortcuts else seconds
    return HostTime(total, in_numpy, by_node)


def _time_shortcut(program: Program, shortcut: Shortcut) -> float:
    tensors = (program.tensors[index] for index in (*shortcut.reads, *shortcut.kept))
    sizes = (max(it.size_bytes, packed_bytes((), it.shape, it.dtype)) for it in tensors)
    arrays = [aligned_empty((size,), "uint8") for size in (shortcut.scratch_bytes, *sizes)]
    for array in arrays:
        array.fill(0)
    start = time.perf_counter()
    if shortcut.run(arrays):
        for span in shortcut.packed.values():
            arrays[0][span].copy()
    return time.perf_counter() - start
