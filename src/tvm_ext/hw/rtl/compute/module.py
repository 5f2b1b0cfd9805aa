"""The compute module."""

from amaranth import Module, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory, Opcode
from tvm_ext.hw.rtl.common.idioms import moves
from tvm_ext.hw.rtl.compute.datapath import Datapath
from tvm_ext.hw.rtl.compute.sequencer import Sequencer
from tvm_ext.hw.rtl.dma.loader import Loader
from tvm_ext.hw.rtl.extensions.records import acc_reader
from tvm_ext.hw.rtl.layouts import BASES, FILL, READER, TOKENS, instruction_stream, result_layout


class ComputeModule(wiring.Component):
    """Runs GEMM and ALU instructions, and loads uops and accumulators between them.

    A LOAD asks for its words while the last steps before it drain, and writes once they have.
    """

    def __init__(self, geometry: Geometry, *, extended: bool = False) -> None:
        self._geometry, self._extended = geometry, extended
        super().__init__(
            {
                "instructions": In(instruction_stream(geometry)),
                "bases": In(BASES),
                "memory": Out(READER),
                "operand_fill": In(FILL),
                "result": Out(result_layout(geometry)),
                "push": Out(TOKENS),
                "writes_acc": Out(1),
                "finished": Out(1),
                "busy": Out(1),
                "out_of_range": Out(1),
                "shifts_too_far": Out(1),
            }
            | ({"store": In(acc_reader(geometry))} if extended else {})
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        memories = (Memory.UOP, Memory.ACC, Memory.ACC_8BIT)
        m.submodules.loader = loader = Loader(self._geometry, memories, extended=self._extended)
        m.submodules.sequencer = sequencer = Sequencer(self._geometry)
        m.submodules.datapath = datapath = Datapath(self._geometry, extended=self._extended)
        wiring.connect(m, loader.memory, wiring.flipped(self.memory))
        wiring.connect(m, sequencer.steps, datapath.steps)
        if self._extended:
            wiring.connect(m, wiring.flipped(self.store), datapath.store)
        stepping = sequencer.busy | datapath.busy
        m.d.comb += [
            loader.bases.eq(self.bases),
            loader.hold.eq(stepping),
            sequencer.fill.eq(loader.fill),
            datapath.acc_fill.eq(loader.fill),
            datapath.operand_fill.eq(self.operand_fill),
            self.result.eq(datapath.result),
            self.shifts_too_far.eq(datapath.shifts_too_far),
            self.writes_acc.eq(datapath.writes_acc),
            self.busy.eq(loader.busy | stepping),
            self.out_of_range.eq(loader.out_of_range | sequencer.out_of_range),
        ]

        instructions, finish_push = self.instructions, Signal(TOKENS)
        common = instructions.payload.common
        m.d.comb += [unit.payload.eq(instructions.payload) for unit in (loader.loads, sequencer.instructions)]
        m.d.sync += finish_push.eq(0)
        with m.Switch(common.opcode):
            with m.Case(Opcode.LOAD):
                self._offer(m, loader.loads, ~sequencer.counting)
            with m.Case(Opcode.FINISH):
                m.d.comb += instructions.ready.eq(~self.busy)
                with m.If(moves(instructions)):
                    m.d.sync += self.finished.eq(1)
                    m.d.sync += [finish_push.prev.eq(common.push_prev), finish_push.next.eq(common.push_next)]
            with m.Default():
                self._offer(m, sequencer.instructions, ~loader.busy)
        # Instructions end in order, so no two of these are set in the same cycle.
        m.d.comb += self.push.eq(loader.push.as_value() | datapath.push.as_value() | finish_push.as_value())
        return m

    def _offer(self, m: Module, unit: stream.Interface, allowed: Value) -> None:
        m.d.comb += [
            unit.valid.eq(self.instructions.valid & allowed),
            self.instructions.ready.eq(unit.ready & allowed),
        ]
