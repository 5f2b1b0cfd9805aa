"""`Model`: a compiled network as a function of its inputs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tvm_ext.files import PathLike
from tvm_ext.ndarrays import Array
from tvm_ext.runtime.calling.call import Shortcut
from tvm_ext.runtime.calling.cost import Cost
from tvm_ext.runtime.calling.kernel import Kernel
from tvm_ext.runtime.devices import DeviceLike
from tvm_ext.runtime.devices.device import Device
from tvm_ext.runtime.models.inputs import Sample, Samples
from tvm_ext.runtime.models.native import native_steps
from tvm_ext.runtime.models.parts import ModelParts
from tvm_ext.runtime.models.report import Report
from tvm_ext.runtime.models.storage.model_file import write_model
from tvm_ext.runtime.program import HostStep

__all__ = ["Model"]


class _ModelKernel(Kernel):
    @cached_property
    def shortcuts(self) -> Mapping[HostStep, Shortcut]:
        return native_steps(self._plan)


class Model:
    """What `tvm_ext.compile` and `tvm_ext.load` return. Any thread may call it."""

    def __init__(self, parts: ModelParts, device: DeviceLike = None) -> None:
        self.parts, self._kernel = parts, _ModelKernel(parts.program, device)
        self.program, self.hw = parts.program, parts.program.hw
        self.inputs, self.outputs = parts.inputs, parts.outputs

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<Model {self.program.name}({inputs}) -> {outputs} for {self.hw.name}>"

    def __call__(self, /, *inputs: Any, **named: Any) -> Array | tuple[Array, ...]:
        """The output, or a tuple of them. Inputs are arrays or files; stacked inputs give stacked outputs."""
        outputs = self.stack([self.measure(sample)[0] for sample in Samples([*inputs, named], self.inputs)])
        return tuple(outputs.values()) if len(outputs) > 1 else outputs[self.outputs[0].name]

    def run(self, samples: Sequence[Mapping[str, Array]], devices: Sequence[Device] = ()) -> list[Sample]:
        """The outputs by name for each sample, whose arrays must have exactly the inputs' shapes and types.

        Each sample goes to whichever of `devices` is free; by default, to the model's own.
        """
        for spec in self.inputs:
            for array in (sample.get(spec.name) for sample in samples):
                if spec.value_range and isinstance(array, np.ndarray) and array.dtype.kind == "f":
                    spec.value_range.check(array, "a sample", spec.name)
        if not devices:
            return [self.measure(sample)[0] for sample in samples]
        results = [self._allocate() for _ in samples]
        self._kernel.map(map(self._arguments, samples, results), devices)
        return results

    def measure(self, sample: Mapping[str, Array]) -> tuple[Sample, Cost]:
        """The outputs for one sample, and what the run cost."""
        result = self._allocate()
        return result, self._kernel(*self._arguments(sample, result))

    def stack(self, results: Sequence[Sample]) -> Sample:
        """Join the outputs of several runs: along their batch axis, or a new one if they have none."""
        if len(results) == 1:
            return results[0]
        joined = {}
        for spec in self.outputs:
            arrays, axis = [result[spec.name] for result in results], spec.batch_axis
            joined[spec.name] = np.stack(arrays) if axis is None else np.concatenate(arrays, axis)
        return joined

    @property
    def cycles(self) -> int:
        """The device's cycles for one run, under the timing model."""
        return self._kernel.cycles

    def report(self) -> Report:
        """Where each layer runs, why, and what it costs. Print it, or take `to_dict()`."""
        return Report(self._kernel, self.parts)

    def save(self, path: PathLike) -> None:
        """Write a .vta file. An earlier file stays whole until the new one is complete."""
        write_model(self.parts, path)

    def _allocate(self) -> Sample:
        return {spec.name: np.zeros(spec.shape, spec.dtype) for spec in self.outputs}

    def _arguments(self, sample: Mapping[str, Array], result: Sample) -> list[Array | None]:
        return [*(sample.get(spec.name) for spec in self.inputs), *result.values()]
