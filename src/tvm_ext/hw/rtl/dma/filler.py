"""The SRAM side of a LOAD: laying words and padding out as a dense rectangle."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory
from tvm_ext.hw.rtl.common.idioms import moves, select
from tvm_ext.hw.rtl.dma.edge_counter import EarlyEdgeCounter, EdgeCounter
from tvm_ext.hw.rtl.layouts import (
    FILL,
    TOKENS,
    WORDS,
    instruction_layout,
    instruction_stream,
    words_per_element,
)


class Filler(wiring.Component):
    """Writes one word, one uop or one element of padding a cycle, then pushes the LOAD's tokens."""

    def __init__(self, geometry: Geometry, memories: Sequence[Memory], *, extended: bool = False) -> None:
        self._geometry, self._memories = geometry, memories
        self._counter = EarlyEdgeCounter if extended else EdgeCounter
        super().__init__(
            {
                "loads": In(instruction_stream(geometry)),
                "words": In(WORDS),
                "hold": In(1),
                "fill": Out(FILL),
                "push": Out(TOKENS),
                "busy": Out(1),
                "out_of_range": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        load = Signal(instruction_layout(geometry), reset_less=True).transfer
        index, part = Signal(17, reset_less=True), Signal.like(self.fill.part, reset_less=True)
        x, y, empty = self._counter("x"), self._counter("y"), Signal()

        last_part = select(
            load.memory_type, {kind: words_per_element(geometry, kind) - 1 for kind in self._memories}
        )
        depth = select(load.memory_type, {kind: geometry.depth(kind) for kind in self._memories})
        inside, working = Signal(), self.busy & ~empty
        writes = working & (~inside | self.words.valid)
        ends_element = writes & (~inside | (part == last_part))
        word, spent = self._pick_uop(m, load, x, inside, writes)
        m.d.comb += [
            inside.eq(x.inside & y.inside),
            self.loads.ready.eq(~self.busy & ~self.hold),
            self.words.ready.eq(working & inside & spent),
        ]
        m.d.sync += [
            self.fill.valid.eq(writes),
            self.fill.memory.eq(load.memory_type),
            self.fill.index.eq(index),
            self.fill.part.eq(part),
            self.fill.padding.eq(~inside),
            self.fill.word.eq(Mux(inside, word, 0)),
            self.out_of_range.eq(writes & (index >= depth)),
            self.push.eq(0),
        ]

        with m.If(~self.busy):
            new = self.loads.payload.transfer
            m.d.sync += [
                self.busy.eq(moves(self.loads)),
                load.eq(new),
                empty.eq((new.x_size == 0) | (Cat(new.y_pad_0, new.y_size, new.y_pad_1) == 0)),
                index.eq(new.sram_base),
                part.eq(0),
                *x.start(new.x_pad_0, new.x_size, new.x_pad_1),
                *y.start(new.y_pad_0, new.y_size, new.y_pad_1),
            ]
        with m.Elif(empty | (ends_element & x.at_last & y.at_last)):
            m.d.sync += [
                self.busy.eq(0),
                self.push.prev.eq(load.push_prev),
                self.push.next.eq(load.push_next),
            ]
        with m.Elif(ends_element):
            m.d.sync += [index.eq(index + 1), part.eq(0), *x.advance()]
            with m.If(x.at_last):
                m.d.sync += y.advance()
        with m.Elif(writes):
            m.d.sync += part.eq(part + 1)
        return m

    def _pick_uop(
        self, m: Module, load: data.View, x: EdgeCounter, inside: Value, writes: Value
    ) -> tuple[Value, Value]:
        """A word holds two uops, and a row may start or end between them.

        Returns the word, with the current uop in its low half, and whether this write uses the word up.
        """
        word = self.words.payload
        if Memory.UOP not in self._memories:
            return word, 1
        upper, row_starts_upper = Signal(), Signal()
        with m.If(~self.busy):
            odd = self.loads.payload.transfer.dram_base[0]
            m.d.sync += [upper.eq(odd), row_starts_upper.eq(odd)]
        with m.Elif(writes & inside & x.at_last_inside):
            odd = row_starts_upper ^ load.x_stride[0]
            m.d.sync += [upper.eq(odd), row_starts_upper.eq(odd)]
        with m.Elif(writes & inside):
            m.d.sync += upper.eq(~upper)
        is_uop = load.memory_type == Memory.UOP
        return Cat(Mux(is_uop & upper, word[32:], word[:32]), word[32:]), ~is_uop | upper | x.at_last_inside
