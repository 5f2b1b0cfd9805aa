"""Where each layer of a model runs, why, and what it costs."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tvm_ext.errors import InputError
from tvm_ext.hw import printable
from tvm_ext.runtime.calling.kernel import Kernel
from tvm_ext.runtime.models.host.code import OPERATORS
from tvm_ext.runtime.models.host.pieces import PIECE
from tvm_ext.runtime.models.report import tables
from tvm_ext.runtime.models.report.host_work import HostTime, crossing_bytes, time_host
from tvm_ext.runtime.models.report.placement import NO_LAYER, Placement
from tvm_ext.runtime.models.storage.plain_relax import find_code
from tvm_ext.runtime.profiler import Usage, profile
from tvm_ext.runtime.profiler.table import ONLY_INSTRUCTIONS_KNOWN

if TYPE_CHECKING:
    from tvm_ext.runtime.models.parts import ModelParts

__all__ = ["NO_LAYER", "Placement", "Report"]

_FORMAT_VERSION = 1


class Report:
    """Print it for a summary. Cycles come from the timing model, and the host's time is measured here."""

    def __init__(self, kernel: Kernel, parts: "ModelParts") -> None:
        self._kernel, self._parts, self._layers = kernel, parts, parts.layers
        self._needs_tvm = parts.host_module is not None
        self._needs_trust = parts.host_module is not None and find_code(parts.host_module) is not None
        self._profile = profile(kernel)

    def to_dict(self, *, timed: bool = False) -> dict[str, Any]:
        """`timed` adds `host_ms`, the one figure that differs from call to call."""
        program, total = self._kernel.program, self._profile.total
        sent, received = crossing_bytes(program)
        return {
            "format_version": _FORMAT_VERSION,
            "name": program.name,
            "hardware": program.hw.name,
            "timing": "modelled",
            "basis": program.hw.core.costs.basis,
            **_figures(total),
            "latency_ms": total.cycles / program.hw.core.clock_mhz / 1000,
            "clock_mhz": program.hw.core.clock_mhz,
            "launches": len(program.streams),
            "device_bytes": self._kernel.device_bytes,
            "bytes_to_device": sent,
            "bytes_from_device": received,
            **({"host_ms": self._host_time and self._host_time.seconds * 1e3} if timed else {}),
            "needs_onnxruntime": any(layer.operator == PIECE for layer in self._layers),
            "needs_tvm": self._needs_tvm,
            "needs_trust": self._needs_trust,
            "pictures": {it.name: asdict(it.preprocessing) for it in self._parts.inputs if it.preprocessing},
            "agreement": None if self._parts.agreement is None else asdict(self._parts.agreement),
            **({"tuning": self._parts.tuning} if self._parts.tuning else {}),
            "layers": [self._describe(layer) for layer in self._layers],
        }

    def __str__(self) -> str:
        figures, usage = self.to_dict(), self._profile.layers
        totals = *self._totals(figures), *self._notes(), f"The host's work needs {self._name_needs()}"
        parts = (
            [f"{printable(figures['name'])} on {figures['hardware']}"],
            tables.by_operator(self._layers, usage, self._host_time),
            tables.reasons(self._layers, self._host_time),
            tables.slowest_layers(self._layers, usage),
            [part for line in totals for part in tables.wrapped(line)],
        )
        return "\n\n".join(filter(None, map("\n".join, parts)))

    @cached_property
    def _host_time(self) -> HostTime | None:
        try:
            return time_host(self._kernel.program, self._kernel.shortcuts)
        except InputError:
            return None

    def _totals(self, figures: dict[str, Any]) -> Iterator[str]:
        launches = f"{figures['launches']} launch{'es' * (figures['launches'] != 1)}"
        yield (
            f"Latency: {figures['latency_ms']:.3f} ms at {figures['clock_mhz']:g} MHz in {launches} "
            "(modelled, without the host's work)"
        )
        yield f"Timing: {figures['basis']}"
        host = self._host_time
        spent = f"{host.seconds * 1e3:.2f} ms on this machine" if host else "not timed, as it refuses zeros"
        if host and self._kernel.shortcuts:
            spent += f" ({host.in_numpy * 1e3:.2f} in NumPy, as above)"
        sent, received = (figures[f"bytes_{way}_device"] / 1024 for way in ("to", "from"))
        yield f"Host: {spent}; {sent:,.1f} KiB go to the device, and {received:,.1f} KiB come back"
        yield f"Peak device memory: {figures['device_bytes'] / 2**20:.2f} MiB"

    def _notes(self) -> Iterator[str]:
        yield from filter(None, (spec.describe_pictures() for spec in self._parts.inputs))
        if self._parts.tuning:
            yield self._parts.tuning
        if self._parts.agreement:
            yield f"Against the float model, on the calibration data: {self._parts.agreement}"
        if self._kernel.program.streams and not self._kernel.program.own_work:
            yield f"{ONLY_INSTRUCTIONS_KNOWN}. Compile it again for its own figures"
        if self._needs_trust:
            yield "The host's work includes a program of its own, so loading a saved file needs --trust"

    def _name_needs(self) -> str:
        pieces = dict.fromkeys(it.shown_operator for it in self._layers if it.operator == PIECE)
        if not self._needs_tvm:
            return f"onnxruntime, for {printable(', '.join(pieces))}" if pieces else "only NumPy"
        simple = {"split", *(operator.rpartition(".")[2] for operator in OPERATORS)}
        others = [it.shown_operator for it in self._layers if not it.on_device and it.operator not in simple]
        return f"TVM, for {printable(', '.join(dict.fromkeys(others)))}" if others else "TVM"

    def _describe(self, layer: Placement) -> dict[str, Any]:
        names = {"name": layer.name, "operator": layer.operator, "source_operator": layer.shown_operator}
        if not layer.on_device:
            return {**names, "placement": "host", "reason": layer.detail, "remedy": layer.remedy}
        figures = _figures(self._profile.layers[layer.name])
        return {**names, "placement": "device", "scheme": layer.detail, **figures}


def _figures(usage: Usage) -> dict[str, Any]:
    return {
        "cycles": usage.cycles,
        "macs": usage.macs,
        "bound_cycles": usage.bound_cycles,
        "gemm_utilisation": usage.gemm_utilisation,
        "loaded_bytes": usage.loaded_bytes,
        "stored_bytes": sum(usage.moved_bytes.values()) - usage.loaded_bytes,
    }
