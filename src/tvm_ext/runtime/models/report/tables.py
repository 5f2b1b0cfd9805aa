"""The report's tables, each of a bounded length."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tvm_ext.hw import printable
from tvm_ext.runtime.models.report.host_work import HostTime
from tvm_ext.runtime.models.report.placement import Placement
from tvm_ext.runtime.profiler import Usage
from tvm_ext.runtime.profiler.table import align

_MOST_OPERATORS, _MOST_REASONS, _MOST_LAYERS = 6, 4, 5
_LONGEST_CELL, _WIDTH = 44, 110
_CONVERSIONS = ("quantize", "dequantize", "astype", "bitwise_xor")


class _OperatorCost(NamedTuple):
    amount: float
    """Cycles on the device, and seconds on the host."""
    operator: str
    nodes: int


def own_host_work(layers: Sequence[Placement]) -> list[Placement]:
    """One entry for each node that the host computes, leaving out what only feeds the device."""
    on_device = {it.name for it in layers if it.on_device}
    found: dict[str, Placement] = {}
    for it in layers:
        is_added = it.operator == "reshape" or (it.operator == "permute_dims" and not it.source_operator)
        feeds = it.operator in _CONVERSIONS or (not it.remedy and (is_added or it.name in on_device))
        if not it.on_device and not feeds and (it.name not in found or it.weight > found[it.name].weight):
            found[it.name] = it
    return list(found.values())


def by_operator(
    layers: Sequence[Placement], usage: Mapping[str, Usage], host: HostTime | None
) -> Iterator[str]:
    on_device = _costs([(it, usage[it.name].cycles) for it in layers if it.on_device])
    on_host = _costs([(it, host.by_node.get(it.name, 0) if host else 0) for it in own_host_work(layers)])

    def milliseconds(seconds: float) -> str:
        return f"{seconds * 1e3:.2f}" if host else ""

    cycles, seconds = sum(it.amount for it in on_device), host.in_numpy if host else 0
    rest = max(seconds - sum(it.amount for it in on_host), 0)
    rows = [
        ("operator", "count", "runs on", "cycles", "host, ms"),
        *((it.operator, str(it.nodes), "device", f"{it.amount:,.0f}", "") for it in on_device),
        *((it.operator, str(it.nodes), "host", "", milliseconds(it.amount)) for it in on_host),
        ("converting and packing", "", "host", "", milliseconds(rest)),
        ("total", "", "", f"{cycles:,.0f}", milliseconds(seconds)),
    ]
    return align(rows, "<><>>")


def reasons(layers: Sequence[Placement], host: HostTime | None) -> Iterator[str]:
    """Why the host has its operators, the dearest first."""
    groups: dict[str, list[Placement]] = defaultdict(list)
    for it in own_host_work(layers):
        groups[it.detail].append(it)
    seconds = host.by_node if host else {}
    ordered = sorted(groups.values(), key=lambda group: -sum(seconds.get(it.name, 0) for it in group))
    for group in ordered[:_MOST_REASONS]:
        operators = ", ".join(dict.fromkeys(it.shown_operator for it in group))
        text = ". ".join(filter(None, (f"{operators} on the host: {group[0].detail}", group[0].remedy)))
        yield from wrapped(printable(text))
    if ordered[_MOST_REASONS:]:
        yield f"{len(ordered) - _MOST_REASONS} more of the host's reasons are in --json"


def slowest_layers(layers: Sequence[Placement], usage: Mapping[str, Usage]) -> Iterator[str]:
    ordered = sorted((it for it in layers if it.on_device), key=lambda it: -usage[it.name].cycles)
    heading = f"slowest of {len(ordered)} layers" if ordered[_MOST_LAYERS:] else "layer"
    rows = [(heading, "computes", "cycles", "GEMM", "loaded", "scheme")]
    for layer in ordered[:_MOST_LAYERS]:
        used = usage[layer.name]
        figures = f"{used.cycles:,}", f"{used.gemm_utilisation:.0%}", f"{used.loaded_bytes / 1024:,.1f} KiB"
        rows.append((_shorten(layer.name), _shorten(layer.operator), *figures, printable(layer.detail)))
    return align(rows if ordered else [], "<<>>><")


def wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, _WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)


def _costs(amounts: Sequence[tuple[Placement, float]]) -> list[_OperatorCost]:
    """The dearest operators, and one row for all others."""
    groups: dict[str, list[float]] = defaultdict(list)
    for layer, amount in amounts:
        groups[_shorten(layer.shown_operator)].append(amount)
    costs = sorted((_OperatorCost(sum(it), name, len(it)) for name, it in groups.items()), reverse=True)
    if len(rest := costs[_MOST_OPERATORS - 1 :]) > 1:
        amount, nodes = sum(it.amount for it in rest), sum(it.nodes for it in rest)
        costs[_MOST_OPERATORS - 1 :] = [_OperatorCost(amount, f"{len(rest)} others", nodes)]
    return costs


def _shorten(name: str) -> str:
    """Exporters put the part that tells layers apart last."""
    name = printable(name)
    return name if len(name) <= _LONGEST_CELL else "..." + name[3 - _LONGEST_CELL :]
