"""`pack` and `unpack` as Relax calls, and the passes that remove them.

They are registered as TVM functions, so that a module still runs on the CPU after every pass.
"""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, ir, relax

from tvm_ext.hw import Hardware
from tvm_ext.model.frontends.nodes import dtype_of, operator_of, shape_of
from tvm_ext.model.graph import Graph, Rewrite, constant_of
from tvm_ext.model.layer import can_join_in_place
from tvm_ext.runtime.layout import Layout, Shape, forms, pack, unpack
from tvm_ext.runtime.models import serial

PACK, UNPACK = "tvm_ext.pack", "tvm_ext.unpack"


@dataclass(frozen=True)
class Packing:
    layout: Layout
    is_resident: bool
    """This is the layout that all layers share, in which padding may hold anything."""


def call_pack(data: ir.Expr, packing: Packing) -> ir.Expr:
    shape, dtype = forms(packing.layout, shape_of(data), dtype_of(data))[-1]
    return _call(PACK, data, packing, relax.TensorType(shape, dtype.name))


def call_unpack(data: ir.Expr, packing: Packing, result: relax.TensorType) -> ir.Expr:
    return _call(UNPACK, data, packing, result)


def find_packing(value: ir.Expr | None, function: str) -> tuple[ir.Expr, Packing] | None:
    """The data and the packing, if `value` calls `function`, which is PACK or UNPACK."""
    if value is None or operator_of(value) != "call_dps_packed" or value.args[0].global_symbol != function:
        return None
    data, text = value.args[1].fields
    return data, _parse(text.value)


def pack_constants(module: IRModule) -> IRModule:
    graph = Graph(module)
    main = Rewrite(graph)
    for var, value in graph.values.items():
        if (found := find_packing(value, PACK)) and (constant := constant_of(found[0])) is not None:
            value = relax.const(np.ascontiguousarray(pack(constant, found[1].layout)), dtype_of(var))
        main.keep(var, value)
    return main.finish()


def propagate_layouts(module: IRModule, hw: Hardware) -> IRModule:
    graph = Graph(module)
    main = Rewrite(graph)
    held = _HeldBytes(graph, main, hw)
    for var, value in graph.values.items():
        found = find_packing(value, PACK)
        if found and found[1].is_resident and (data := held.find(found[0])) is not None:
            value = data if shape_of(data) == shape_of(var) else relax.op.reshape(data, shape_of(var))
        main.keep(var, value)
    return main.finish()


class _HeldBytes:
    """Finds the packed tensor that the device already holds for a logical one."""

    def __init__(self, graph: Graph, main: Rewrite, hw: Hardware) -> None:
        self._graph, self._main, self._hw = graph, main, hw
        self._found: dict[ir.Expr, ir.Var | None] = {}
        self._placed: set[ir.Var] = set()

    def find(self, expr: ir.Expr) -> ir.Var | None:
        if expr not in self._found:
            self._found[expr] = self._search(expr)
        return self._found[expr]

    def _search(self, expr: ir.Expr) -> ir.Var | None:
        value = self._graph.values.get(expr)
        if found := find_packing(value, UNPACK):
            return found[0] if found[1].is_resident else None
        if value is not None and operator_of(value) == "reshape":
            return self.find(value.args[0]) if _pictures(expr) == _pictures(value.args[0]) else None
        if value is not None and operator_of(value) == "concat" and value.attrs.axis == 1:
            return self._join(list(getattr(value.args[0], "fields", ())), expr.name)
        return None

    def _join(self, pieces: list[ir.Expr], name: str) -> ir.Var | None:
        if not pieces or not can_join_in_place([shape_of(piece) for piece in pieces], self._hw):
            return None
        held = [self.find(piece) for piece in pieces]
        if any(data is None for data in held) or len(set(held) - self._placed) < len(held):
            return None
        self._placed.update(held)
        flat = [self._main.emit(relax.op.reshape(data, (math.prod(shape_of(data)),)), name) for data in held]
        return self._main.emit(relax.op.concat(flat, 0), name)


def _pictures(expr: ir.Expr) -> Shape:
    """A matrix lies on the device like pictures of one pixel."""
    shape = shape_of(expr)
    return (*shape, 1, 1) if len(shape) == 2 else shape


def _call(function: str, data: ir.Expr, packing: Packing, result: relax.TensorType) -> ir.Expr:
    text = json.dumps(serial.Writer().write(packing))
    return relax.call_dps_packed(function, (data, ir.StringImm(text)), result)


def _parse(text: str) -> Packing:
    packing: Packing = serial.read(Packing, json.loads(text))
    return packing


def _pack_on_cpu(data: Any, text: str, result: Any) -> None:
    result.copyfrom(np.ascontiguousarray(pack(data.numpy(), _parse(text).layout)))


def _unpack_on_cpu(data: Any, text: str, result: Any) -> None:
    values = unpack(data.numpy().view(np.uint8), _parse(text).layout, tuple(result.shape), str(result.dtype))
    result.copyfrom(np.ascontiguousarray(values))


tvm.register_global_func(PACK, _pack_on_cpu, override=True)
tvm.register_global_func(UNPACK, _unpack_on_cpu, override=True)
