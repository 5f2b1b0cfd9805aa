"""The DMA engine behind every LOAD."""

from collections.abc import Sequence

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory
from tvm_ext.hw.rtl.common.fifo import Fifo
from tvm_ext.hw.rtl.common.idioms import moves
from tvm_ext.hw.rtl.dma.bursts import Bursts
from tvm_ext.hw.rtl.dma.filler import Filler
from tvm_ext.hw.rtl.layouts import BASES, FILL, READER, TOKENS, instruction_layout, instruction_stream

_LOADS_AHEAD = 4


class Loader(wiring.Component):
    """Asks for the next LOADs' words while this one's arrive, so a run of them pays one memory latency.

    LOADs write SRAM and push their tokens in order. None starts writing while `hold` is set.
    """

    def __init__(self, geometry: Geometry, memories: Sequence[Memory], *, extended: bool = False) -> None:
        self._geometry, self._memories, self._extended = geometry, memories, extended
        super().__init__(
            {
                "loads": In(instruction_stream(geometry)),
                "bases": In(BASES),
                "memory": Out(READER),
                "hold": In(1),
                "fill": Out(FILL),
                "push": Out(TOKENS),
                "busy": Out(1),
                "out_of_range": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.bursts = bursts = Bursts()
        m.submodules.asked = asked = Fifo(instruction_layout(self._geometry), _LOADS_AHEAD)
        m.submodules.filler = filler = Filler(self._geometry, self._memories, extended=self._extended)
        wiring.connect(m, bursts.bursts, wiring.flipped(self.memory.bursts))
        wiring.connect(m, wiring.flipped(self.memory.words), filler.words)
        wiring.connect(m, asked.output, filler.loads)
        m.d.comb += [
            self.loads.ready.eq(bursts.regions.ready & asked.input.ready),
            bursts.regions.valid.eq(moves(self.loads)),
            *bursts.covering(self.loads.payload.transfer, self.bases, self._geometry, self._memories),
            asked.input.valid.eq(moves(self.loads)),
            asked.input.payload.eq(self.loads.payload),
            filler.hold.eq(self.hold),
            self.fill.eq(filler.fill),
            self.push.eq(filler.push),
            self.busy.eq(asked.output.valid | filler.busy),
            self.out_of_range.eq(filler.out_of_range),
        ]
        return m
