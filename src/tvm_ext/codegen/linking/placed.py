"""Tile operations once their tiles and tensors have addresses."""

from typing import NamedTuple

from tvm_ext.codegen.ops import Op, Transfer
from tvm_ext.hw import Hardware, Memory, Module, Opcode, module_of


class Placed(NamedTuple):
    op: Op
    source: str
    addresses: tuple[int, ...]
    """In SRAM: of dst, src and wgt; or of a transfer's entries, and then of its operands."""
    tensor: int = -1
    clears: bool = False
    """Whether a store leaves zeros."""

    @property
    def module(self) -> Module:
        if not isinstance(self.op, Transfer):
            return Module.COMPUTE
        return Module.STORE if self.op.memory == Memory.OUT else module_of(Opcode.LOAD, self.op.memory)


def busy_cycles(op: Op, hw: Hardware) -> float:
    """Roughly how long it occupies its module."""
    costs = hw.core.costs.averaged
    if isinstance(op, Transfer):
        size_bytes = op.shape.sram_size * hw.geometry.element_bytes(op.memory)
        row, byte = (
            (costs.store_row, costs.store_byte)
            if op.memory == Memory.OUT
            else (costs.load_row, costs.load_byte)
        )
        return costs.instruction + costs.load_start + op.shape.rows * row + size_bytes * byte
    return costs.instruction + op.pattern.steps * op.step_cycles(costs)
