"""Make the PrimFuncs that a user has scheduled part of the network.

    y = call_tir(pack x; pack w; gemm; unpack y)

becomes one `HandLayer`, if `w` is a constant and the layouts are those in which layers pass tensors. Any
other host stage becomes a call of its own.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tvm_ext.bridge import (
    LABEL_ATTRIBUTE,
    FunctionPiece,
    call_primitive,
    called_function,
    called_name,
    cut_function,
    static_shape,
    uses_sram,
)
from tvm_ext.codegen import Action, Compute, Lowered, lower_by_hand, showing_source
from tvm_ext.hw import Hardware, Memory
from tvm_ext.ir import (
    INT8,
    INT32,
    Call,
    Declined,
    Function,
    HandLayer,
    Layer,
    Network,
    Node,
    OperationBuilder,
    Operator,
    Refusal,
    Tensor,
    assignments,
    shift_bounds,
)
from tvm_ext.ir import values as vx
from tvm_ext.model.placement import copies
from tvm_ext.model.placement.residency import Residency
from tvm_ext.runtime import has_padding
from tvm_ext.schedule import resident_layout


def adopt_schedules(network: Network, hw: Hardware) -> tuple[Network, dict[HandLayer, Lowered]]:
    """The network with a `HandLayer` for each launch of a scheduled function, and their operations."""
    nodes: list[Node] = []
    lowered: dict[HandLayer, Lowered] = {}
    for node in network.nodes:
        function = called_function(node) if isinstance(node, Call) else None
        if not isinstance(node, Call) or function is None or not uses_sram(function):
            nodes.append(node)
            continue
        try:
            with showing_source(function.with_attr("global_symbol", called_name(node))):
                adoption = _Adoption(node, replace(network, nodes=tuple(nodes)), hw)
                nodes += adoption.nodes()
            lowered |= adoption.lowered
        except Declined as reason:
            nodes.append(replace(node, reason=f"its schedule cannot be a layer: {reason}"))
    adopted = replace(network, nodes=tuple(nodes)).pruned()
    adopted.check()
    return adopted, lowered


class _Adoption:
    """One call of a scheduled function, after the nodes of `earlier`."""

    def __init__(self, call: Call, earlier: Network, hw: Hardware) -> None:
        function = called_function(call)
        assert function is not None
        if call.operator != "call_tir":
            raise Declined("it updates its arguments in place")
        self._call, self._hw, self._residency = call, hw, Residency(earlier, hw)
        self._label = function.attrs.get(LABEL_ATTRIBUTE, {})
        self._pieces = cut_function(function, len(call.inputs))
        self._tensors = dict(zip(function.params, (*call.inputs, *call.outputs), strict=True))
        for number, buffer in enumerate(it for piece in self._pieces for it in piece.writes):
            tensor = Tensor(f"{call.output.name}#{number}", static_shape(buffer), str(buffer.dtype))
            self._tensors.setdefault(buffer, tensor)
        self._source_sizes: dict[Tensor, int] = {}  # Of the constants that others are made from.
        self.lowered: dict[HandLayer, Lowered] = {}

    def nodes(self) -> list[Node]:
        nodes: list[Node] = []
        for piece in self._pieces:
            inputs, outputs = self._operands(piece)
            if isinstance(piece.code, Function):
                nodes += self._launch(piece, piece.code)
            elif all(it.data is not None for it in inputs) and set(outputs).isdisjoint(self._call.outputs):
                self._fold(piece)
            elif not any(outputs[0] in node.outputs for node in nodes):  # Or a launch writes it directly.
                reason = f"this stage of {called_name(self._call)} uses no SRAM scope"
                name = "".join(it if it.isalnum() else "_" for it in piece.name)
                nodes.append(call_primitive(name, piece.code, inputs, outputs, reason))
        return nodes

    def _operands(self, piece: FunctionPiece) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        return tuple(self._tensors[it] for it in piece.reads), tuple(self._tensors[it] for it in piece.writes)

    def _fold(self, piece: FunctionPiece) -> None:
        inputs, outputs = self._operands(piece)
        (results,) = copies.run_stage(piece.code, [[np.asarray(it.data) for it in inputs]], outputs)
        for buffer, result in zip(piece.writes, results, strict=True):
            self._tensors[buffer] = constant = Tensor.of(result)
            self._source_sizes[constant] = max(map(self._source_size, inputs), default=result.size)

    def _source_size(self, tensor: Tensor) -> int:
        return self._source_sizes.get(tensor, math.prod(tensor.shape))

    def _launch(self, piece: FunctionPiece, loops: Function) -> Iterator[Node]:
        geometry, (inputs, outputs) = self._hw.geometry, self._operands(piece)
        tensors, loops = [*inputs, *outputs], _with_bounds(loops, inputs)
        lowered, common = lower_by_hand(loops, self._hw), set()
        for position, tensor in enumerate((*inputs, *outputs)):
            is_input = position < len(inputs)
            stage, plain = self._conversion(tensor, is_input)
            if tensor.data is not None or not copies.can_be_resident(plain):
                continue
            if stage is None:
                fits = copies.is_laid_out(plain, geometry)
            elif not is_input:
                fits = copies.unpacks(stage.code, tensor, plain, geometry)
            elif fits := copies.packs(stage.code, plain, tensor, geometry):
                if has_padding(resident_layout(plain.shape, geometry)) and self._residency.home(plain):
                    yield (cleared := _clear_padding(plain, geometry.batch))
                    plain = cleared.output
            elif self._residency.home(plain) and (copy := copies.read_copy(stage.code)):
                with suppress(Refusal):  # The loads may be able to do the rearranging.
                    if direct := copies.reading_through(loops, position, copy, geometry):
                        lowered, loops, fits = lower_by_hand(direct, self._hw), direct, True
            if fits:
                tensors[position] = plain
                common.add(position)
        layer = HandLayer(
            str(self._label.get("operator", called_name(self._call))),
            tuple(tensors[: len(inputs)]),
            tuple(tensors[len(inputs) :]),
            loops,
            frozenset(common),
            *self._count_work(loops, lowered, inputs),
        )
        self.lowered[layer] = lowered
        yield layer

    def _conversion(self, tensor: Tensor, is_input: bool) -> tuple[FunctionPiece | None, Tensor]:
        """The copy that makes a launch's input or is the one reader of its result, and its other end."""
        side = 1 if is_input else 0
        match [it for it in self._pieces if tensor in self._operands(it)[side]]:
            case [stage] if tensor not in self._call.outputs and not isinstance(stage.code, Function):
                if copies.read_copy(stage.code) and (others := self._operands(stage)[1 - side]):
                    return stage, others[0]
        return None, tensor

    def _count_work(self, loops: Function, lowered: Lowered, inputs: tuple[Tensor, ...]) -> tuple[int, int]:
        """The GEMM's products and its constant weights, less the share of the weights that is padding."""
        statements = [(it, {read.buffer for read in vx.reads(it.value)}) for it in assignments(loops.body)]
        blocks = {it.block for it, read in statements if any(one.memory == Memory.WGT for one in read)}
        loaded = {one for it, read in statements if it.target.buffer.memory == Memory.WGT for one in read}
        weights = [it for it, buffer in zip(inputs, loops.parameters, strict=False) if buffer in loaded]
        ops = (
            op for step in lowered.steps if isinstance(step, tuple) for op in step if isinstance(op, Compute)
        )
        steps = sum(op.pattern.steps for op in ops if op.action is Action.GEMM and op.source in blocks)
        products = steps * self._hw.geometry.batch * self._hw.geometry.block**2
        if held := sum(math.prod(it.shape) for it in weights):
            products = products * min(sum(map(self._source_size, weights)), held) // held
        stated = int(self._label.get("products", products)) if steps else 0
        return stated, sum(self._source_size(it) for it in weights if it.data is not None)


def _with_bounds(loops: Function, inputs: tuple[Tensor, ...]) -> Function:
    """Tell the codegen which constants are small enough to shift by."""
    known = {
        buffer: replace(buffer, bounds=shift_bounds(tensor.data))
        for buffer, tensor in zip(loops.parameters, inputs, strict=False)
        if tensor.data is not None
    }
    return loops.replace_buffers(known)


def _clear_padding(tensor: Tensor, batch_lanes: int) -> Layer:
    """A layer leaves anything in its unused lanes, where a user's schedule may count on zeros.

    This one clips to limits that change no real value. Like all constants, they are padded with zeros.
    """
    batch, channels, *picture = tensor.shape
    shape = (batch if batch % batch_lanes else 1, channels, *[1] * len(picture))
    builder = OperationBuilder(tensor.shape)
    value = vx.cast(builder.element(builder.parameter("data", tensor.shape, INT8)), INT32)
    for name, operator in (("low", Operator.MAX), ("high", Operator.MIN)):
        value = builder.combine(name, operator, value, builder.element(builder.parameter(name, shape, INT32)))
    limits = (Tensor.of(np.full(shape, limit, np.int32)) for limit in (INT8.lowest, INT8.highest))
    result = replace(tensor)
    return Layer("clear_padding", (tensor, *limits), (result,), builder.finish(value, INT8), "integer")
