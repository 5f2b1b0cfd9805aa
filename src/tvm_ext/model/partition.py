"""Order a model into as few launches as possible, with one host function between each two."""

from collections import defaultdict

from tvm import IRModule, ir, relax

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import is_static
from tvm_ext.model.graph import Graph, Rewrite, variables_in
from tvm_ext.model.layer import find_layer
from tvm_ext.model.packing import PACK, UNPACK, find_packing


def find_device_values(graph: Graph) -> set[ir.Var]:
    """The results of layers, and the reshapes and concatenations of those, which move nothing."""
    found: set[ir.Var] = set()
    for var, value in graph.values.items():
        is_view = graph.operator(var) in ("reshape", "concat") and not found.isdisjoint(variables_in(value))
        if is_view or find_layer(graph, value):
            found.add(var)
    return found


def partition(module: IRModule) -> IRModule:
    graph = Graph(module)
    main = Rewrite(graph)
    stages = _find_stages(graph)
    outputs: list[ir.Expr] = []
    for distance in sorted(stages, reverse=True):
        if distance % 2:
            for var in stages[distance]:
                main.keep(var, graph.values[var])
        else:
            outputs = _outline(graph, main, stages[distance], [] if distance else graph.outputs)
    return main.finish(outputs)


def _find_stages(graph: Graph) -> dict[int, list[ir.Var]]:
    """Values by their distance in stages from the end: even on the host, odd on the device.

    Everything runs as late as it can, so that tensors wait in their compact, quantised form.
    """
    on_device = find_device_values(graph)
    distances: dict[ir.Var, int] = {}
    for var in reversed(graph.values):
        latest = max((distances[reader] for reader in graph.readers[var]), default=0)
        distances[var] = latest + (latest % 2 != (var in on_device))
    stages: dict[int, list[ir.Var]] = defaultdict(list, {0: []})
    for var, value in graph.values.items():
        if isinstance(value, ir.TupleGetItem):  # Only tensors can pass between stages.
            distances[var] = distances[value.tuple_value]
        stages[distances[var]].append(var)
    return stages


def _outline(graph: Graph, main: Rewrite, stage: list[ir.Var], outputs: list[ir.Expr]) -> list[ir.Expr]:
    """Emit a host stage as unpacks, one call, and packs; return what the call gives for `outputs`.

    Each pack and each output gets a result of its own, so that each result has one place to go.
    """
    packs = {var: found[0] for var in stage if (found := find_packing(graph.values[var], PACK))}
    work = {}
    for var in stage:
        if find_packing(graph.values[var], UNPACK):
            main.keep(var, graph.values[var])
        elif var not in packs:
            work[var] = graph.values[var]
    later = [var for var in work if any(it not in work and it not in packs for it in graph.readers[var])]
    later += [var for var in work if not outputs and graph.is_output(var) and var not in later]
    results = [*packs.values(), *later, *outputs]
    function, inputs = _write_function(main, work, results)
    call = main.emit(main.add_function(function, "host")(*inputs), "host")
    names = [getattr(result, "name", "constant") for result in results]
    items = [main.emit(ir.TupleGetItem(call, index), name) for index, name in enumerate(names)]
    for var, item in zip(packs, items, strict=False):
        target, arguments = graph.values[var].args
        main.keep(var, relax.call_dps_packed(target, (item, arguments.fields[1]), var.ty))
    main.renamed.update(zip(later, items[len(packs) :], strict=False))
    return items[len(packs) + len(later) :]


def _write_function(
    main: Rewrite, work: dict[ir.Var, ir.Expr], results: list[ir.Expr]
) -> tuple[relax.Function, list[ir.Var]]:
    read = (var for expr in (*work.values(), *results) for var in variables_in(expr))
    inputs = [var for var in dict.fromkeys(read) if var not in work]
    for expr in (*inputs, *results):
        if not is_static(expr):
            raise CompileError(
                f"{getattr(expr, 'name', 'a result')} is {expr.ty}, and only tensors of a fixed shape can "
                "enter or leave the host's part of a model. Export the model with static shapes."
            )
    block = main.start_block()
    parameters = [relax.Var(var.name, var.ty) for var in inputs]
    block.renamed.update(zip(inputs, parameters, strict=True))
    for var, value in work.items():
        block.keep(var, value)
    return block.close(parameters, ir.Tuple(results)), inputs
