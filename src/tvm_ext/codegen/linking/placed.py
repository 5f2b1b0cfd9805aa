"""Tile operations once their tiles and tensors have addresses."""

from typing import NamedTuple

from tvm_ext.codegen.ops import Op, Transfer
from tvm_ext.hw import Memory, Module


class Placed(NamedTuple):
    op: Op
    source: str
    addresses: tuple[int, int, int]
    """In SRAM: of dst, src and wgt. A transfer has only the first."""
    tensor: int = -1

    @property
    def module(self) -> Module:
        if isinstance(self.op, Transfer) and self.op.memory in (Memory.INP, Memory.WGT, Memory.OUT):
            return Module.STORE if self.op.memory == Memory.OUT else Module.LOAD
        return Module.COMPUTE
