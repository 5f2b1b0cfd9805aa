"""Tile operations once their tiles and tensors have addresses."""

from typing import NamedTuple

from tvm_ext.codegen.ops import Op, Transfer
from tvm_ext.hw import Memory, Module, Opcode
from tvm_ext.hw.isa import module_of


class Placed(NamedTuple):
    op: Op
    source: str
    addresses: tuple[int, int, int]
    """In SRAM: of dst, src and wgt. A transfer has only the first."""
    tensor: int = -1

    @property
    def module(self) -> Module:
        if not isinstance(self.op, Transfer):
            return Module.COMPUTE
        return Module.STORE if self.op.memory == Memory.OUT else module_of(Opcode.LOAD, self.op.memory)
