"""Fuse a model's own integer operators into layers."""

from collections.abc import Iterator

from tvm import IRModule, ir, relax, tirx

from tvm_ext.model.frontends.nodes import dtype_of, is_static, shape_of
from tvm_ext.model.graph import Block, Graph, Rewrite, constant_of
from tvm_ext.model.layer import Note, mark, promise_shifts

_PRODUCTS = ("matmul", "nn.conv2d", "nn.conv2d_transpose")
_EPILOGUES = (
    "add",
    "subtract",
    "multiply",
    "left_shift",
    "right_shift",
    "minimum",
    "maximum",
    "clip",
    "nn.relu",
)


def fuse_integer_ops(module: IRModule) -> IRModule:
    graph = Graph(module)
    main = Rewrite(graph)
    groups = {group[-1]: group for group in _find_groups(graph)}
    for var, value in graph.values.items():
        if var in groups:
            function, arguments = _write_function(graph, groups[var])
            operators = [graph.operator(member).removeprefix("nn.") for member in groups[var]]
            note = Note(
                groups[var][0].name, "+".join(name for name in operators if name != "astype"), "integer"
            )
            value = relax.call_tir(main.add_function(mark(function, note), operators[0]), arguments, var.ty)
        main.keep(var, value)
    return main.finish()


def _find_groups(graph: Graph) -> Iterator[list[ir.Var]]:
    """Each int8 product, with the int32 operators after it if they lead back to int8; and each max pool."""
    taken: set[ir.Var] = set()
    for var, value in graph.values.items():
        operator = graph.operator(var)
        if operator == "nn.max_pool2d" and dtype_of(var) == "int8":
            yield [var]
        elif operator in _PRODUCTS and dtype_of(var) == "int32" and _reads_bytes(graph, value):
            group = _follow_epilogue(graph, var)
            yield [var] if taken.intersection(group) else group
            taken.update(group)


def _reads_bytes(graph: Graph, call: ir.Call) -> bool:
    return all(dtype_of(_narrow(graph, argument)) == "int8" for argument in call.args)


def _follow_epilogue(graph: Graph, product: ir.Var) -> list[ir.Var]:
    group = [product]
    while (reader := graph.sole_reader(group[-1])) is not None:
        if graph.operator(reader) == "astype" and dtype_of(reader) == "int8":
            return [*group, reader]
        if graph.operator(reader) not in _EPILOGUES or shape_of(reader) != shape_of(product):
            break
        group.append(reader)
    return [product]


def _narrow(graph: Graph, expr: ir.Expr) -> ir.Expr:
    """The int8 tensor that `expr` only widens, or else `expr`."""
    if graph.operator(expr) == "astype" and dtype_of(graph.values[expr].args[0]) == "int8":
        return graph.values[expr].args[0]
    return expr


def _write_function(graph: Graph, group: list[ir.Var]) -> tuple[tirx.PrimFunc, list[ir.Expr]]:
    builder = relax.BlockBuilder()
    block = Block(builder)
    arguments: list[ir.Expr] = []
    parameters: list[ir.Var] = []

    def receive(expr: ir.Expr) -> ir.Expr:
        constant = constant_of(expr)
        if expr in block.renamed or not is_static(expr) or (constant is not None and not constant.ndim):
            return expr
        arguments.append(_narrow(graph, expr))
        parameters.append(relax.Var(f"data{len(parameters)}", arguments[-1].ty))
        if arguments[-1].same_as(expr):
            return parameters[-1]
        return block.emit(relax.op.astype(parameters[-1], dtype_of(expr)), "widened")

    for var in group:
        call = graph.values[var]
        block.keep(var, ir.Call(call.op, [receive(argument) for argument in call.args], call.attrs))
    fused = builder.add_func(block.close(parameters, group[-1]).with_attr("Primitive", True), "fused")
    caller, inputs = Block(builder), [relax.Var(parameter.name, parameter.ty) for parameter in parameters]
    main = caller.close(inputs, caller.emit(fused(*inputs), "result"))
    builder.add_func(main.with_attr("global_symbol", "main"), "main")
    transform = relax.transform
    module = transform.FuseTIR()(transform.CanonicalizeBindings()(transform.LegalizeOps()(builder.get())))
    return promise_shifts(module["fused"], [constant_of(it) for it in arguments]), arguments
