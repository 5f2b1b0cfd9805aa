"""From a scheduled network to a program, and the list of what runs where."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tvm_ext import debug
from tvm_ext.bridge import called_name
from tvm_ext.codegen import LinkedCall, link, show_streams
from tvm_ext.hw import Hardware
from tvm_ext.ir import Call, HandLayer, Layer, Tensor
from tvm_ext.model.frontends import ImportedModel
from tvm_ext.model.host import host_functions
from tvm_ext.model.placement.memory import plan_memory
from tvm_ext.model.placement.stages import HostWork, describe_step, order_steps
from tvm_ext.model.placement.steps import DeviceStep, PackedTensor, ScheduledLayer, ScheduledNetwork
from tvm_ext.model.progress import Progress, announce
from tvm_ext.runtime import HostStep, OwnWork, ProgramTensor, Role, pack
from tvm_ext.runtime.models import InputSpec, ModelParts
from tvm_ext.runtime.models.host import HostRun
from tvm_ext.runtime.models.report import NO_LAYER, Placement

_USUAL_REASONS = {
    **dict.fromkeys(
        ("quantize", "dequantize", "astype", "bitwise_xor"), "it converts between number formats"
    ),
    **dict.fromkeys(("reshape", "permute_dims", "concat"), "it changes the layout"),
    **dict.fromkeys(("add", "subtract", "multiply", "sum", "clip"), "it works on integers outside any layer"),
}


def assemble(
    name: str,
    scheduled: ScheduledNetwork,
    source: ImportedModel,
    extra: Sequence[Tensor],
    hw: Hardware,
    progress: Progress,
) -> ModelParts:
    """The network returns the source's outputs, and then the `extra` tensors."""
    outputs = (*source.outputs, *(InputSpec(it.name, it.shape, it.dtype) for it in extra))
    steps, layer_name = order_steps(scheduled), source.layer_name
    debug.show("steps", name, lambda: "\n".join(map(describe_step, steps)))
    announce("Building the host's code", progress)
    work = (step for step in steps if isinstance(step, HostWork))
    names = {step.network: f"host{number or ''}" for number, step in enumerate(work)}
    functions, host_module = host_functions({label: network for network, label in names.items()}, layer_name)
    table = _ModelTensors(scheduled, outputs, plan_memory(steps, scheduled.joins, hw.geometry))
    linked: list[HostStep | LinkedCall] = []
    placements: list[Placement] = []
    own_work: list[OwnWork] = []
    taken: set[str] = set()
    for step in steps:
        if isinstance(step, DeviceStep):
            label = _unique(layer_name(step.layer.output.name), taken)
            own = source.source_operator(step.layer.output.name)
            placements.append(Placement(label, step.layer.operator, True, step.layer.scheme, own))
            own_work.append(_own_work(label, step))
            linked.append(LinkedCall(step.lowered, tuple(map(table.packed, step.arguments)), label))
        else:
            (reads, writes), label = table.of_host_work(step, is_last=step is steps[-1]), names[step.network]
            linked.append(HostStep(label, HostRun(functions[label], len(reads)), (*reads, *writes), writes))
            placements += (_on_host(it, source) for it in step.network.nodes if isinstance(it, Call))
    announce("Linking", progress)
    program = replace(link(name, hw, table.entries, table.parameters, linked), own_work=tuple(own_work))
    show_streams(program)
    return ModelParts(program, source.inputs, outputs, tuple(placements), host_module)


class _ModelTensors:
    """The program's tensors. Those in the device's memory have the host's shape, and a layout."""

    def __init__(
        self, scheduled: ScheduledNetwork, outputs: Sequence[InputSpec], offsets: Mapping[PackedTensor, int]
    ) -> None:
        self.entries: list[ProgramTensor] = []
        self._offsets, network = offsets, scheduled.network
        self._packed: dict[PackedTensor, int] = {}
        self._readable = {it: self._add_on_host(it, it.name, Role.INPUT) for it in network.inputs}
        pairs = zip(network.outputs, outputs, strict=True)
        self._outputs = tuple(self._add_on_host(it, spec.name, Role.OUTPUT) for it, spec in pairs)
        self.parameters = (*self._readable.values(), *self._outputs)

    def packed(self, packed: PackedTensor) -> int:
        if packed not in self._packed:
            tensor, layout, number = packed.tensor, packed.layout, len(self.entries)
            if tensor.data is None:
                name, role, data, offset = tensor.name, Role.WORKSPACE, None, self._offsets[packed]
            else:
                name, role, offset = f"constant {number}", Role.CONSTANT, 0
                data = np.ascontiguousarray(pack(tensor.data, layout)).reshape(-1).view(np.uint8)
            self.entries.append(
                ProgramTensor(name, tensor.shape, tensor.dtype, role, packed.size_bytes, layout, data, offset)
            )
            self._packed[packed] = number
            if not packed.from_host:
                self._readable.setdefault(tensor, number)
        return self._packed[packed]

    def of_host_work(self, work: HostWork, is_last: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tensors that it reads, and those that it writes."""
        reads = tuple(self._readable[tensor] for tensor in work.network.inputs)
        later = {tensor: self._add_on_host(tensor, tensor.name, Role.WORKSPACE) for tensor in work.later}
        self._readable |= later
        return reads, (*map(self.packed, work.packs), *later.values(), *self._outputs * is_last)

    def _add_on_host(self, tensor: Tensor, name: str, role: Role) -> int:
        self.entries.append(ProgramTensor(name, tensor.shape, tensor.dtype, role, size_bytes=0))
        return len(self.entries) - 1


def _own_work(name: str, step: DeviceStep) -> OwnWork:
    layer, inputs = step.layer, step.arguments[: len(step.layer.inputs)]
    own = (layer.plain or layer) if isinstance(layer, Layer) else layer
    sizes = [math.prod(it.shape) for it in own.inputs if it.data is None]
    from_host = (it.from_host for it in inputs if it.tensor.data is None)
    weight_bytes, read, new = _weight_bytes(own), sum(sizes), sum(itertools.compress(sizes, from_host))
    tiling = step.schedule.describe() if isinstance(step, ScheduledLayer) else ""
    return OwnWork(name, layer.products, weight_bytes + read, weight_bytes + new, layer.scheme, tiling)


def _weight_bytes(layer: Layer | HandLayer) -> int:
    """Of the constants only the source's weights count, once for all their digits."""
    if isinstance(layer, HandLayer):
        return layer.weight_bytes
    constants = {
        buffer
        for buffer, it in zip(layer.operation.parameters, layer.inputs, strict=False)
        if it.data is not None
    }
    factors = {term.data.buffer: term.weights.buffer for term in layer.operation.terms if term.weights}
    return sum(buffer.size for buffer in factors.values() if layer.products and buffer in constants)


def _unique(base: str, taken: set[str]) -> str:
    name, count = base, 1
    while name in taken:
        count += 1
        name = f"{base} ({count})"
    taken.add(name)
    return name


def _on_host(call: Call, source: ImportedModel) -> Placement:
    name, operator = call.output.name, called_name(call) or call.operator.rpartition(".")[2]
    reason = call.reason or _USUAL_REASONS.get(operator, NO_LAYER)
    return Placement(source.layer_name(name), operator, False, reason, source.source_operator(name))
