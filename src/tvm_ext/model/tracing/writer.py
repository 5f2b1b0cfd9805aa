"""The integer network as it grows, beside the source that is being traced."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_ext.ir import Call, Node, SettingValue, Tensor
from tvm_ext.model.tracing.values import Move, Operand
from tvm_ext.runtime import Reshape


class NetworkWriter:
    """Nodes that nothing reads in the end are dropped, so anything may be written just in case."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.renamed: dict[Tensor, Tensor] = {}
        """What stands for each tensor of the source that is no longer computed as it was."""
        self._bytes: dict[tuple[Tensor, tuple[Move, ...]], Tensor] = {}

    def keep(self, call: Call, reason: str) -> None:
        """Leave a call of the source to the host."""
        inputs = tuple(self.renamed.get(tensor, tensor) for tensor in call.inputs)
        self.nodes.append(replace(call, inputs=inputs, reason=reason or call.reason))

    def call(
        self,
        operator: str,
        inputs: Sequence[Tensor],
        output: Tensor,
        reason: str = "",
        **settings: SettingValue,
    ) -> Tensor:
        self.nodes.append(Call(operator, tuple(inputs), (output,), settings, reason=reason))
        return output

    def cast(self, data: Tensor, dtype: str, name: str, reason: str = "") -> Tensor:
        return self.call("astype", [data], Tensor(name, data.shape, dtype), reason)

    def combine(self, operator: str, left: Tensor, right: Tensor, reason: str = "") -> Tensor:
        result = Tensor(left.name, np.broadcast_shapes(left.shape, right.shape), left.dtype)
        return self.call(operator, [left, right], result, reason)

    def int8(self, operand: Operand) -> Tensor:
        """The operand's bytes in the shape of its view. uint8 is held 128 lower."""
        source, moves = operand.source, operand.view.moves
        if (source, moves) not in self._bytes:
            if moves:
                data = self.move(self.int8(replace(operand, view=replace(operand.view, moves=()))), moves)
            elif source.dtype == "uint8":
                data = self.cast(self.flip_top_bit(source), "int8", source.name)
            else:
                data = source
            self._bytes[source, moves] = data
        return self._bytes[source, moves]

    def flip_top_bit(self, data: Tensor) -> Tensor:
        return self.combine("bitwise_xor", data, Tensor.of(np.uint8(128)))

    def move(self, data: Tensor, moves: Sequence[Move]) -> Tensor:
        for move in moves:
            if isinstance(move, Reshape):
                data = self.call("reshape", [data], Tensor(data.name, move.shape, data.dtype))
            else:
                moved = Tensor(data.name, tuple(data.shape[axis] for axis in move.axes), data.dtype)
                data = self.call("permute_dims", [data], moved, axes=move.axes)
        return data
