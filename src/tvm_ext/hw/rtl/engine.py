"""Fetch, load, compute and store, joined by their queues."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory
from tvm_ext.hw.rtl.common.idioms import any_of
from tvm_ext.hw.rtl.compute.module import ComputeModule
from tvm_ext.hw.rtl.control.command_queue import InstructionQueue
from tvm_ext.hw.rtl.control.fetch import Fetch
from tvm_ext.hw.rtl.dma.loader import Loader
from tvm_ext.hw.rtl.dma.store import Store
from tvm_ext.hw.rtl.extensions.store import ExtendedStore
from tvm_ext.hw.rtl.layouts import LAUNCH, PROGRESS, READER, WRITER


class CoreEngine(wiring.Component):
    """Runs one launch, from the moment that it leaves reset. Only its SRAMs outlive a reset."""

    def __init__(self, geometry: Geometry, queue_depth: int, *, extended: bool = False) -> None:
        self._geometry, self._queue_depth, self._extended = geometry, queue_depth, extended
        super().__init__(
            {
                "launch": In(LAUNCH),
                "readers": Out(READER).array(3 + extended),
                "writer": Out(WRITER),
                "writes_unanswered": In(1),
                "progress": Out(PROGRESS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, extended = self._geometry, self._extended
        m.submodules.fetch = fetch = Fetch(geometry, extended=extended)
        m.submodules.load = load = Loader(geometry, (Memory.INP, Memory.WGT), extended=extended)
        m.submodules.compute = compute = ComputeModule(geometry, extended=extended)
        m.submodules.store = store = ExtendedStore(geometry) if extended else Store(geometry)
        modules = (load, compute, store)

        queues = []
        for name, consumer in (
            ("load", load.loads),
            ("compute", compute.instructions),
            ("store", store.stores),
        ):
            m.submodules[f"{name}_queue"] = queue = InstructionQueue(geometry, self._queue_depth)
            wiring.connect(m, getattr(fetch, name), queue.input)
            wiring.connect(m, queue.output, consumer)
            queues.append(queue)
        for earlier in range(len(modules) - 1):
            m.d.comb += queues[earlier + 1].arriving.prev.eq(modules[earlier].push.next)
            m.d.comb += queues[earlier].arriving.next.eq(modules[earlier + 1].push.prev)

        # In order of urgency: compute stands still while it loads, and load usually has time to spare.
        clients, shifts_too_far = [compute.memory, fetch.memory, load.memory], compute.shifts_too_far
        if extended:
            wiring.connect(m, store.acc, compute.store)
            clients.insert(-1, store.table_memory)
            shifts_too_far |= store.shifts_too_far
        for client, reader in zip(clients, self.readers, strict=True):
            wiring.connect(m, client, wiring.flipped(reader))
        wiring.connect(m, store.memory, wiring.flipped(self.writer))

        progress = self.progress
        m.d.comb += [module.bases.eq(self.launch.bases) for module in modules]
        m.d.comb += [
            fetch.address.eq(self.launch.address),
            fetch.count.eq(self.launch.count),
            compute.operand_fill.eq(load.fill),
            store.result.eq(compute.result),
            store.unanswered.eq(self.writes_unanswered),
            progress.active.eq(fetch.active | any_of(module.busy for module in modules)),
            progress.waiting.eq(any_of(queue.occupied for queue in queues)),
            progress.finished.eq(compute.finished),
            progress.illegal.eq(fetch.illegal),
            progress.out_of_range.eq(any_of(module.out_of_range for module in modules)),
            progress.shifts_too_far.eq(shifts_too_far),
            progress.writes_acc.eq(compute.writes_acc),
            progress.dispatched.eq(fetch.dispatched),
        ]
        return m
