"""A simulator with a few buffers mapped, for writing short streams by hand."""

import numpy as np

from tests.hw.streams import FINISH, NOPS, STREAM_ADDRESS
from tvm_ext.hw import Instruction, Memory, Module, Opcode
from tvm_ext.hw.encoding import encode, encode_uops
from tvm_ext.hw.sim import Simulator

OUTPUT_ADDRESS = 1 << 20
LOAD_NOP, COMPUTE_NOP, STORE_NOP = (NOPS[module] for module in Module)


class Bench:
    def __init__(self, hw, engine, **options):
        self.simulator = Simulator(hw, engine, **options)
        self.geometry = self.simulator.hw.geometry
        self.output = np.zeros((64, self.geometry.lanes(Memory.OUT)), np.int8)
        self.simulator.map(OUTPUT_ADDRESS, self.output.view(np.uint8))
        self._next_address = 2 * OUTPUT_ADDRESS

    def load(self, memory, values, base=0, **fields):
        """Map one element for each of `values`, a scalar or a row of lanes, and return the LOAD of them."""
        dtype = {Memory.ACC: np.int32, Memory.UOP: np.uint32}.get(memory, np.int8)
        data = np.empty((len(values), self.geometry.lanes(memory)), dtype)
        data[...] = np.reshape(values, (len(values), -1))
        address, self._next_address = self._next_address, self._next_address + OUTPUT_ADDRESS
        self.simulator.map(address, data.view(np.uint8))
        first = address // self.geometry.element_bytes(memory)
        insn = Instruction(Opcode.LOAD, memory_type=memory, sram_base=base, dram_base=first)
        return insn._replace(**{"y_size": 1, "x_size": len(values), "x_stride": len(values)} | fields)

    def uops(self, *uops, **fields):
        return self.load(Memory.UOP, encode_uops(uops, self.geometry), **fields)

    def store(self, count, base=0, **fields):
        first = OUTPUT_ADDRESS // self.geometry.element_bytes(Memory.OUT)
        insn = Instruction(Opcode.STORE, memory_type=Memory.OUT, sram_base=base, dram_base=first)
        return insn._replace(**{"y_size": 1, "x_size": count, "x_stride": count} | fields)

    def launch(self, *stream, timeout=None):
        self.simulator.map(STREAM_ADDRESS, encode(stream, self.geometry))
        try:
            return self.simulator.run(STREAM_ADDRESS, len(stream), timeout)
        finally:
            self.simulator.unmap(STREAM_ADDRESS)

    def results(self, count, *stream):
        """Run in stream order, which needs no tokens, and return lane 0 of the first OUT entries."""
        self.launch(*stream, self.store(count), FINISH)
        return self.output[:count, 0].tolist()


def gemm(count=1, **fields):
    """Apply uop 0 to `count` consecutive accumulators."""
    return Instruction(Opcode.GEMM, uop_end=1, iter_out=1, iter_in=count, dst_factor_in=1)._replace(**fields)


def alu(operation, count=1, *, imm=None, **fields):
    operands = {"alu_opcode": operation, "use_imm": int(imm is not None), "imm": imm or 0, "src_factor_in": 1}
    return gemm(count, opcode=Opcode.ALU, **operands | fields)
