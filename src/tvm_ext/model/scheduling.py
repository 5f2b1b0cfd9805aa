"""Offer each layer to the schedule rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tvm import IRModule, ir, relax, tirx
from tvm_ffi import StructuralKey

from tvm_ext.errors import CompileError
from tvm_ext.files import PathLike
from tvm_ext.hw import Hardware
from tvm_ext.model.frontends.nodes import dtype_of, shape_of
from tvm_ext.model.graph import Graph, Rewrite, variables_in
from tvm_ext.model.layer import Note, find_layer, keep_whole, mark
from tvm_ext.model.packing import Packing, call_pack, call_unpack
from tvm_ext.model.progress import Progress, track
from tvm_ext.runtime.layout import BytePlanes, forms
from tvm_ext.schedule.automatic import schedule_operator

_MAY_STAY_IN_PLACE = ("reshape", "concat")


@dataclass(frozen=True, eq=False)
class Site:
    """One call of a layer."""

    var: ir.Var
    function: tirx.PrimFunc
    note: Note
    resident: tuple[int, ...]
    """The parameters that another layer writes or reads, the result being the last."""


def find_sites(graph: Graph) -> Iterator[Site]:
    layers = {var: found for var, value in graph.values.items() if (found := find_layer(graph, value))}
    from_layer, to_layer = set[ir.Var](), set[ir.Var]()
    for var, value in graph.values.items():
        passes_on = graph.operator(var) in _MAY_STAY_IN_PLACE and from_layer.issuperset(variables_in(value))
        if var in layers or passes_on:
            from_layer.add(var)
    for var, value in reversed(graph.values.items()):
        if var in layers or (var in to_layer and var in from_layer):
            to_layer.update(variables_in(value))
    shared = {
        var for var in from_layer & to_layer if dtype_of(var) == "int8" and len(shape_of(var)) in (2, 4)
    }
    for var, (function, note) in layers.items():
        tensors = [*graph.values[var].args[1].fields, var]
        yield Site(var, function, note, tuple(index for index, it in enumerate(tensors) if it in shared))


def schedule_layers(
    module: IRModule, hw: Hardware, database: PathLike | None, progress: Progress
) -> IRModule:
    graph = Graph(module)
    main = Rewrite(graph)
    outcomes: dict[object, Any] = {}
    scheduled = {}
    for site in track(list(find_sites(graph)), "Scheduling", progress):
        key = StructuralKey(site.function), site.resident
        if key not in outcomes:
            outcomes[key] = _schedule(site, hw, database)
        scheduled[site.var] = site, outcomes[key]
    packed: dict[tuple[ir.Expr, Packing], ir.Var] = {}
    for var, value in graph.values.items():
        if var in scheduled:
            value = _call_layer(main, value, *scheduled[var], packed)
        main.keep(var, value)
    return main.finish()


def _schedule(
    site: Site, hw: Hardware, database: PathLike | None
) -> tuple[tirx.PrimFunc, list[Packing]] | str:
    """The scheduled function and its packings, or why there is none."""
    # A trip through the host's memory, to change layout, is still far better than computing there.
    for resident in dict.fromkeys([site.resident, ()]):
        try:
            result = schedule_operator(site.function, hw, database=database, resident=resident)
        except CompileError as error:
            reason = " ".join(str(error).split())
        else:
            # The function's own parameters are whole integers; byte planes come with lowering.
            layouts = (tuple(step for step in it if step != BytePlanes()) for it in result.layouts)
            return result.func, [Packing(layout, index in resident) for index, layout in enumerate(layouts)]
    return reason


def _call_layer(
    main: Rewrite,
    call: ir.Call,
    site: Site,
    outcome: tuple[tirx.PrimFunc, list[Packing]] | str,
    packed: dict[tuple[ir.Expr, Packing], ir.Var],
) -> ir.Expr:
    var, name, arguments = site.var, site.note.operator.replace("+", "_"), list(call.args[1].fields)
    if isinstance(outcome, str):
        main.host_reasons[var.name] = outcome
        return relax.call_tir(main.add_function(keep_whole(site.function), name), arguments, var.ty)
    function, (*inputs, output) = outcome
    for key in zip(arguments, inputs, strict=True):
        if key not in packed:
            packed[key] = main.emit(call_pack(*key), getattr(key[0], "name", f"{site.note.tensor} constant"))
    shape, dtype = forms(output.layout, shape_of(var), dtype_of(var))[-1]
    arguments = [packed[key] for key in zip(arguments, inputs, strict=True)]
    layer = main.add_function(mark(function, site.note), name)
    result = main.emit(relax.call_tir(layer, arguments, relax.TensorType(shape, dtype.name)), var.name)
    return call_unpack(result, output, var.ty)
