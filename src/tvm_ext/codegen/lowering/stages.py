"""Divide a function into stages for the device and for the host, in an order that keeps its meaning."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tvm_ext.codegen.ir import queries, writer
from tvm_ext.codegen.ir.reader import Reader
from tvm_ext.codegen.ir.statements import Refusal, Statement


class HostStage(NamedTuple):
    """A function for LLVM, and the TIR buffers that it takes and writes."""

    name: str
    func: Any
    buffers: list[Any]
    written: list[Any]


def split_stages(func: Any, source: Reader) -> list[tuple[Statement, ...] | HostStage]:
    """Neighbouring stages for the same side are joined."""
    shared, statements = queries.top_level(func)
    stages: list[tuple[Statement, ...] | HostStage] = []
    for_host: list[Any] = []
    for statement in statements:
        before, after = _host_stores(statement, shared)
        for_host += [writer.keep_stores(statement, before)] if before else []
        if queries.uses_sram(statement):
            stages += _host_stage(for_host, shared)
            for_host = [writer.keep_stores(statement, after)] if after else []
            source.skipped = before | after
            body = source.statements(statement)
            if stages and not isinstance(stages[-1], HostStage):
                stages[-1] += body
            else:
                stages.append(body)
    return [*stages, *_host_stage(for_host, shared)]


def _host_stage(statements: list[Any], shared: list[Any]) -> Iterator[HostStage]:
    if statements:
        used = queries.buffers_used(statements)
        buffers = [buffer for buffer in shared if buffer in used and not queries.in_sram(buffer)]
        written = list(dict.fromkeys(store.written for store in queries.stores(statements)))
        name = "+".join(buffer.name for buffer in written)
        yield HostStage(name, writer.host_function(buffers, statements), buffers, written)


def _host_stores(statement: Any, shared: list[Any]) -> tuple[set[Any], set[Any]]:
    """The stores that the host runs before this statement's launch, and those that it runs after.

    A host stage may be attached inside a tile loop. A launch cannot pause for it, so it gets a copy of the
    loops to itself, which is sound if the buffers that it exchanges hold one value at each index.
    """
    stores = queries.stores(statement)
    if not any(store.on_device for store in stores):
        return {store.node for store in stores}, set()
    order = {store.node: 1 for store in stores if store.on_device}
    for store in stores:
        if not store.on_device:
            producers = (order.get(other.node, 0) for other in stores if other.written in store.read)
            order[store.node] = 2 if any(producers) else 0
    for position, store in enumerate(stores):
        users = [(n, o) for n, o in enumerate(stores) if store.written in {o.written, *o.read}]
        for other_position, other in users:
            if order[other.node] != order[store.node] and not (
                store.functional
                and store.written in set(shared)
                and not other.written.same_as(store.written)
                and other_position > position
                and order[other.node] > order[store.node]
            ):
                host = other if store.on_device else store
                raise Refusal(
                    f"this stage touches no SRAM scope, so it runs on the host, but it exchanges "
                    f"{store.written.name} with the device in the middle of a launch. Give it an SRAM scope, "
                    "or move it out of the device's loops.",
                    host.node,
                )
    return {node for node, side in order.items() if side == 0}, {
        node for node, side in order.items() if side == 2
    }
