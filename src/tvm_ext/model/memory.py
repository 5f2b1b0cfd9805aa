"""Place a model's packed tensors in one workspace, sharing bytes between those that never live together."""

import math
from dataclasses import dataclass

import numpy as np
from tvm import IRModule, ir

from tvm_ext.hw import Hardware
from tvm_ext.model.frontends.nodes import dtype_of, shape_of
from tvm_ext.model.graph import Graph, variables_in
from tvm_ext.model.layer import find_layer
from tvm_ext.model.packing import PACK, UNPACK, find_packing
from tvm_ext.runtime.driver import round_up
from tvm_ext.runtime.relocation import alignment_bytes

_OFFSETS = "tvm_ext.offsets"
_NOWHERE = -1


@dataclass(eq=False)
class _Span:
    """Bytes that are in use from one moment to another, both included."""

    size_bytes: int
    first: int
    last: int
    offset: int = 0


def size_in_bytes(var: ir.Expr) -> int:
    return math.prod(shape_of(var)) * np.dtype(dtype_of(var)).itemsize


def plan_memory(module: IRModule, hw: Hardware) -> IRModule:
    graph = Graph(module)
    places = _find_places(graph)
    _arrange(list(dict.fromkeys(span for span, _ in places.values())), alignment_bytes(hw.geometry))
    offsets = [places[var][0].offset + places[var][1] if var in places else _NOWHERE for var in graph.values]
    planned = module.clone()
    planned["main"] = graph.function.with_attr(_OFFSETS, offsets)
    return planned


def read_offsets(graph: Graph) -> dict[ir.Var, int]:
    offsets = zip(graph.values, graph.attribute(_OFFSETS), strict=True)
    return {var: int(offset) for var, offset in offsets if offset != _NOWHERE}


def _find_places(graph: Graph) -> dict[ir.Var, tuple[_Span, int]]:
    """The span that holds each tensor of the device, and where in it the tensor starts."""
    places: dict[ir.Var, tuple[_Span, int]] = {}
    moment = 0
    for var, value in graph.values.items():
        is_layer = find_layer(graph, value) is not None
        # A host stage is one moment: its packs must not overwrite what it unpacks.
        moment += is_layer
        read = [it for it in variables_in(value) if it in places]
        for span, _ in map(places.__getitem__, read):
            span.last = moment
        if is_layer or find_packing(value, PACK):
            places[var] = _Span(size_in_bytes(var), moment, moment), 0
        elif read and (graph.operator(var) == "reshape" or find_packing(value, UNPACK)):
            places[var] = places[read[0]]
        elif read and graph.operator(var) == "concat":
            places[var] = _join(places, read, moment), 0
        moment += is_layer
    return places


def _join(places: dict[ir.Var, tuple[_Span, int]], pieces: list[ir.Var], moment: int) -> _Span:
    """Move the pieces' spans into a new one, one after another."""
    joined, starts = _Span(0, moment, moment), {}
    for span, _ in map(places.__getitem__, pieces):
        starts[span] = joined.size_bytes
        joined.size_bytes += span.size_bytes
        joined.first = min(joined.first, span.first)
    places.update({var: (joined, starts[span] + at) for var, (span, at) in places.items() if span in starts})
    return joined


def _arrange(spans: list[_Span], alignment: int) -> None:
    """Largest first, each into the lowest gap between those that live at the same time."""
    placed: list[_Span] = []
    for span in sorted(spans, key=lambda span: -span.size_bytes):
        rivals = [other for other in placed if other.first <= span.last and span.first <= other.last]
        for other in sorted(rivals, key=lambda other: other.offset):
            if span.offset + span.size_bytes <= other.offset:
                break
            span.offset = max(span.offset, round_up(other.offset + other.size_bytes, alignment))
        placed.append(span)
