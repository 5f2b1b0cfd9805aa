"""Offer each layer to the schedule rules."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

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
from tvm_ext.schedule.automatic import Scheduled, schedule_operator
from tvm_ext.schedule.database import TuningWarning

_MAY_STAY_IN_PLACE = ("reshape", "concat")
_TUNED_ON = "tvm_ext.tuned_on"


@dataclass(frozen=True, eq=False)
class Site:
    """One call of a layer."""

    var: ir.Var
    function: tirx.PrimFunc
    note: Note
    resident: tuple[int, ...]
    """The parameters that another layer writes or reads, the result being the last."""


class _Placed(NamedTuple):
    scheduled: Scheduled
    packings: list[Packing]


Outcomes = dict[object, _Placed | str]


def read_tuning(module: IRModule) -> set[str]:
    """How the records that chose a scheduled module's tilings were measured: "model", or on a device."""
    return set(map(str, module["main"].attrs.get(_TUNED_ON, ())))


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
    module: IRModule, hw: Hardware, database: PathLike | None, progress: Progress, known: Outcomes
) -> IRModule:
    """`known` holds earlier results for the same hardware, and gains the new ones."""
    graph = Graph(module)
    main = Rewrite(graph)
    scheduled = {}
    for site in track(list(find_sites(graph)), "Scheduling", progress):
        key = StructuralKey(site.function), site.resident, database
        if key not in known:
            known[key] = _schedule(site, hw, database)
        scheduled[site.var] = site, known[key]
    packed: dict[tuple[ir.Expr, Packing], ir.Var] = {}
    for var, value in graph.values.items():
        if var in scheduled:
            value = _call_layer(main, value, *scheduled[var], packed)
        main.keep(var, value)
    module = main.finish()
    if database is not None:
        _note_tuning(
            module, [it.scheduled for _, it in scheduled.values() if not isinstance(it, str)], database
        )
    return module


def _note_tuning(module: IRModule, layers: list[Scheduled], database: PathLike) -> None:
    if layers and not any(layer.in_database for layer in layers):
        warnings.warn(
            f"{database} has no record of any layer of this model, so it is compiled untuned. "
            "Tune it with the same --hw and --requantize.",
            TuningWarning,
            stacklevel=2,
        )
    tuned_on = sorted({layer.tuned_on for layer in layers if layer.tuned_on})
    module["main"] = module["main"].with_attr(_TUNED_ON, tuned_on)


def _schedule(site: Site, hw: Hardware, database: PathLike | None) -> _Placed | str:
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
            return _Placed(result, [Packing(it, index in resident) for index, it in enumerate(layouts)])
    return reason


def _call_layer(
    main: Rewrite,
    call: ir.Call,
    site: Site,
    outcome: _Placed | str,
    packed: dict[tuple[ir.Expr, Packing], ir.Var],
) -> ir.Expr:
    var, name, arguments = site.var, site.note.operator.replace("+", "_"), list(call.args[1].fields)
    if isinstance(outcome, str):
        main.host_reasons[var.name] = outcome
        return relax.call_tir(main.add_function(keep_whole(site.function), name), arguments, var.ty)
    function, (*inputs, output) = outcome.scheduled.func, outcome.packings
    for key in zip(arguments, inputs, strict=True):
        if key not in packed:
            packed[key] = main.emit(call_pack(*key), getattr(key[0], "name", f"{site.note.tensor} constant"))
    shape, dtype = forms(output.layout, shape_of(var), dtype_of(var))[-1]
    arguments = [packed[key] for key in zip(arguments, inputs, strict=True)]
    layer = main.add_function(mark(function, site.note), name)
    result = main.emit(relax.call_tir(layer, arguments, relax.TensorType(shape, dtype.name)), var.name)
    return call_unpack(result, output, var.ty)
