"""Executing steps: the INP and WGT SRAMs, the multiplier array and the accumulators, kept in time."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory
from tvm_ext.hw.rtl.common.idioms import any_of, delay_line, moves
from tvm_ext.hw.rtl.common.sram import Sram
from tvm_ext.hw.rtl.compute.accumulators import Accumulators
from tvm_ext.hw.rtl.compute.gemm import Gemm
from tvm_ext.hw.rtl.extensions.narrow_gemm import NarrowGemm
from tvm_ext.hw.rtl.extensions.records import acc_reader
from tvm_ext.hw.rtl.layouts import (
    FILL,
    TOKENS,
    WORD_BITS,
    GemmStep,
    access_layout,
    result_layout,
    step_layout,
    words_per_element,
)

# Cycles from issuing a step to reading its accumulator, so that this meets the GEMM's dot products.
_ACCESS_DELAY = 1 + Gemm.LATENCY - Accumulators.DOT_STAGE
_LATENCY = _ACCESS_DELAY + Accumulators.WRITE_STAGE


class Datapath(wiring.Component):
    """One step a cycle, or one every two for the ALU with a tensor, since ACC has one read port.

    Steps of different instructions follow each other without draining. An ALU step that reads the result
    of the cycle just before waits one cycle; nothing else stalls.
    """

    def __init__(self, geometry: Geometry, *, extended: bool = False) -> None:
        self._geometry, self._extended = geometry, extended
        super().__init__(
            {
                "steps": In(stream.Signature(step_layout(geometry))),
                "operand_fill": In(FILL),
                "acc_fill": In(FILL),
                "result": Out(result_layout(geometry)),
                "push": Out(TOKENS),
                "writes_acc": Out(1),
                "busy": Out(1),
                "shifts_too_far": Out(1),
            }
            | ({"store": In(acc_reader(geometry))} if extended else {})
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.gemm = gemm = (NarrowGemm if self._extended else Gemm)(self._geometry)
        m.submodules.accumulators = accumulators = Accumulators(self._geometry, extended=self._extended)
        step = self.steps.payload
        self._add_operand(m, Memory.INP, step.src, gemm.inp)
        self._add_operand(m, Memory.WGT, step.wgt, gemm.wgt)

        access, push = Signal(access_layout(self._geometry)), Signal(TOKENS)
        accesses = delay_line(m, access, _ACCESS_DELAY, "access")
        self._issue(m, access, previous=accesses[1])
        if self._extended:
            wiring.connect(m, wiring.flipped(self.store), accumulators.store)
            reads = self.steps.valid & (step.work.operation != GemmStep.RESET)
            m.d.comb += [
                accumulators.next_access.eq(accesses[-2]),
                accumulators.next_reads.eq(delay_line(m, reads, _ACCESS_DELAY - 1, "reads")[-1]),
            ]
        with m.If(moves(self.steps)):
            m.d.comb += push.eq(step.push)
        m.d.comb += [port.eq(dot) for port, dot in zip(accumulators.dots, gemm.dots, strict=True)]
        m.d.comb += [
            accumulators.access.eq(accesses[-1]),
            accumulators.fill.eq(self.acc_fill),
            self.result.eq(accumulators.result),
            self.shifts_too_far.eq(accumulators.shifts_too_far),
            self.push.eq(delay_line(m, push, _LATENCY, "push")[-1]),
            self.writes_acc.eq(accesses[1].work.writes),
            self.busy.eq(any_of(delay_line(m, moves(self.steps), _LATENCY, "in_flight")[1:])),
        ]
        return m

    def _add_operand(self, m: Module, memory: Memory, index: Value, words: list[Value]) -> None:
        sram = Sram(self._geometry.depth(memory), words_per_element(self._geometry, memory), WORD_BITS)
        m.submodules[memory.name.lower()] = sram
        m.d.comb += sram.filled_by(self.operand_fill, self.operand_fill.memory == memory)
        m.d.comb += sram.read_index.eq(index)
        m.d.comb += [word.eq(data) for word, data in zip(words, sram.read_data, strict=True)]

    def _issue(self, m: Module, access: data.View, previous: data.View) -> None:
        step, has_source = self.steps.payload, Signal()
        reads_source = ~step.work.use_imm & ~has_source
        is_alu = ~step.work.operation.matches(*GemmStep)
        src = step.src[: len(access.index)]
        same_entry = Mux(reads_source, previous.index == src, previous.index == step.dst)
        too_soon = is_alu & previous.work.writes & same_entry
        m.d.comb += [
            self.steps.ready.eq(~too_soon & ~reads_source),
            access.index.eq(Mux(reads_source, src, step.dst)),
            access.work.eq(step.work),
            access.work.writes.eq(step.work.writes & moves(self.steps)),
        ]
        m.d.sync += has_source.eq(self.steps.valid & reads_source & ~too_soon)
