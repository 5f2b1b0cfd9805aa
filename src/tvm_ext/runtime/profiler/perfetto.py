"""A timeline in the Trace Event format, which Perfetto reads."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from tvm_ext.hw import Hardware, Module
from tvm_ext.runtime.profiler.slices import Slice

_PROCESS = 1


def trace_events(name: str, hw: Hardware, slices: Sequence[Slice]) -> dict[str, Any]:
    """One thread for each module, one slice for each instruction and one flow for each token."""

    def nanoseconds(cycle: float) -> int:
        # Whole ones, or Perfetto's own rounding would make neighbours overlap.
        return round(cycle * 1000 / hw.core.clock_mhz)

    def event(phase: str, label: str, module: Module, cycle: float = 0, **more: Any) -> dict[str, Any]:
        microseconds = nanoseconds(cycle) / 1000
        return {"ph": phase, "name": label, "pid": _PROCESS, "tid": int(module), "ts": microseconds, **more}

    events = [event("M", "process_name", Module.LOAD, args={"name": f"{name} on {hw.core.name}, modelled"})]
    events += [event("M", "thread_name", module, args={"name": module.name.lower()}) for module in Module]
    flows = count()
    for piece in slices:
        details = {
            "launch": piece.launch,
            "instruction": piece.position,
            "source": piece.source,
            "cycles": piece.end - piece.start,
            "listing": piece.listing,
        }
        duration = (nanoseconds(piece.end) - nanoseconds(piece.start)) / 1000
        events.append(event("X", piece.operation, piece.module, piece.start, dur=duration, args=details))
        for sender in piece.senders:
            flow = {"cat": "token", "id": next(flows), "bp": "e"}
            # A flow's end binds to the slice around it, so it is put well inside.
            for phase, end in (("s", slices[sender]), ("f", piece)):
                events.append(event(phase, "token", end.module, (end.start + end.end) / 2, **flow))
    about = {"hardware": hw.name, "timing": "modelled", "basis": hw.core.costs.basis}
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}
