"""The store module of the extended core."""

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory, Opcode
from tvm_ext.hw.rtl.dma.loader import Loader
from tvm_ext.hw.rtl.dma.store import Store
from tvm_ext.hw.rtl.extensions.pipeline import StagePipeline
from tvm_ext.hw.rtl.extensions.records import acc_reader
from tvm_ext.hw.rtl.layouts import READER


class ExtendedStore(wiring.Component):
    """A `Store` makes the bursts and tokens of every STORE and STAGE. The words of ACC come from the stage.

    A LOAD TABLE waits until earlier STOREs are answered: it may replace their table, or read their data.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, self._store = geometry, Store(geometry, sends_only_out=True)
        members = {"acc": Out(acc_reader(geometry)), "table_memory": Out(READER), "shifts_too_far": Out(1)}
        super().__init__(dict(self._store.signature.members) | members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.store = store = self._store
        m.submodules.stage = stage = StagePipeline(self._geometry)
        m.submodules.loader = loader = Loader(self._geometry, (Memory.TABLE,), extended=True)
        wiring.connect(m, stage.acc, wiring.flipped(self.acc))
        wiring.connect(m, loader.memory, wiring.flipped(self.table_memory))
        wiring.connect(m, store.memory.bursts, wiring.flipped(self.memory.bursts))
        self._dispatch(m, stage, loader)
        # If both offer a word, that of OUT is the older.
        words, plain = self.memory.words, store.memory.words
        m.d.comb += [
            words.valid.eq(plain.valid | stage.words.valid),
            words.payload.eq(Mux(plain.valid, plain.payload, stage.words.payload)),
            plain.ready.eq(words.ready),
            stage.words.ready.eq(words.ready & ~plain.valid),
            store.bases.eq(self.bases),
            store.result.eq(self.result),
            store.unanswered.eq(self.unanswered),
            loader.bases.eq(self.bases),
            stage.table_fill.eq(loader.fill),
            self.push.prev.eq(store.push.prev | loader.push.prev),
            self.busy.eq(store.busy | stage.busy | loader.busy),
            self.out_of_range.eq(store.out_of_range | stage.out_of_range | loader.out_of_range),
            self.shifts_too_far.eq(stage.shifts_too_far),
        ]
        return m

    def _dispatch(self, m: Module, stage: StagePipeline, loader: Loader) -> None:
        """Decide a cycle ahead which units take the waiting instruction; a unit that is ready stays so."""
        stores, store, transfer = self.stores, self._store, self.stores.payload.transfer
        to_store, to_stage, to_loader = Signal(), Signal(), Signal()
        is_load, is_setting = transfer.opcode == Opcode.LOAD, transfer.opcode == Opcode.STAGE
        is_staged = is_setting | (transfer.memory_type == Memory.ACC)
        waits = stores.valid & ~stores.ready & store.stores.ready
        starts = waits & ~is_load & ~loader.busy & Mux(is_staged, stage.instructions.ready, ~stage.busy)
        m.d.sync += [
            to_store.eq(starts),
            to_stage.eq(starts & is_staged),
            to_loader.eq(waits & is_load & ~self.unanswered & loader.loads.ready),
        ]
        m.d.comb += stores.ready.eq(to_store | to_loader)
        for unit, chosen in (
            (store.stores, to_store),
            (stage.instructions, to_stage),
            (loader.loads, to_loader),
        ):
            m.d.comb += [unit.payload.eq(stores.payload), unit.valid.eq(chosen)]
        with m.If(is_setting):
            m.d.comb += store.stores.payload.transfer.x_size.eq(0)
