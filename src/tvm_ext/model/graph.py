"""Reading and rewriting the one dataflow block of a model's `main`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tvm import IRModule, ir, relax

from tvm_ext.model.frontends.nodes import (
    bindings_of,
    is_constant,
    operands_of,
    operator_of,
    value_of,
    with_operands,
)
from tvm_ext.runtime.copying import Array

_HOST_REASONS = "tvm_ext.host_reasons"


def constant_of(expr: ir.Expr) -> Array | None:
    return value_of(expr) if is_constant(expr) else None


def variables_in(expr: ir.Expr) -> list[ir.Var]:
    return [operand for operand in operands_of(expr) if not is_constant(operand)]


class Graph:
    """A function as its values in order, and who reads each."""

    def __init__(self, module: IRModule, name: str = "main") -> None:
        self.module, self.function = module, module[name]
        self.values: dict[ir.Var, ir.Expr] = dict(bindings_of(self.function))
        result = self.function.body.body
        if isinstance(self.values.get(result), ir.Tuple | ir.Var | ir.GenericConst):
            result = self.values.pop(result)
        self.returns_tuple = isinstance(result, ir.Tuple)
        self.outputs: list[ir.Expr] = list(result.fields) if self.returns_tuple else [result]
        self.readers: dict[ir.Var, list[ir.Var]] = defaultdict(list)
        for var, value in self.values.items():
            for read in dict.fromkeys(variables_in(value)):
                self.readers[read].append(var)

    def operator(self, var: ir.Expr | None) -> str:
        """The operator that computes `var`; empty for a parameter, a constant or None."""
        return operator_of(self.values.get(var))

    def is_output(self, var: ir.Var) -> bool:
        return any(var.same_as(output) for output in self.outputs)

    def sole_reader(self, var: ir.Var | None) -> ir.Var | None:
        readers = self.readers.get(var, [])
        return readers[0] if len(readers) == 1 and not self.is_output(var) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.function.attrs.get(name, default)

    @property
    def host_reasons(self) -> dict[str, str]:
        """Why earlier passes left values to the host, by the name of their variable."""
        return {str(name): str(reason) for name, reason in self.attribute(_HOST_REASONS, {}).items()}


class Block:
    """A dataflow block being written."""

    def __init__(self, builder: relax.BlockBuilder) -> None:
        self._builder = builder
        self._bindings: list[relax.VarBinding] = []
        self.renamed: dict[ir.Var, ir.Expr] = {}
        """What stands for each variable of the source that is not bound here itself."""

    def emit(self, expr: ir.Expr, name: str) -> ir.Var:
        expr = self._translate(expr)
        self._bindings.append(relax.VarBinding(relax.DataflowVar(name, expr.ty), expr))
        return self._bindings[-1].var

    def keep(self, var: ir.Var, expr: ir.Expr) -> None:
        """Bind a variable of the source again, to its old value or to an equal one."""
        if isinstance(expr, ir.Var | ir.GenericConst):
            self.renamed[var] = self._translate(expr)
        else:
            self.renamed[var] = self.emit(expr, var.name)

    def close(self, parameters: Sequence[ir.Var], result: ir.Expr, attributes: Any = None) -> relax.Function:
        result = self._translate(result)
        output = relax.Var("output", result.ty)
        block = relax.DataflowBlock([*self._bindings, relax.VarBinding(output, result)])
        body = self._builder.normalize(relax.SeqExpr([block], output))
        return relax.Function(list(parameters), body, result.ty, attrs=attributes)

    def _translate(self, expr: ir.Expr) -> ir.Expr:
        return self._builder.normalize(
            with_operands(expr, lambda operand: self.renamed.get(operand, operand))
        )


class Rewrite(Block):
    """A new `main` for a graph's module."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(relax.BlockBuilder(graph.module))
        self._graph = graph
        self.host_reasons = graph.host_reasons

    def start_block(self) -> Block:
        """The body of another function of the same module."""
        return Block(self._builder)

    def add_function(self, function: ir.BaseFunc, name: str) -> ir.GlobalVar:
        return self._builder.add_func(function.without_attr("global_symbol"), name)

    def finish(self, outputs: Sequence[ir.Expr] | None = None) -> IRModule:
        """The module, without whatever its outputs no longer need."""
        graph = self._graph
        outputs = graph.outputs if outputs is None else outputs
        result = ir.Tuple(list(outputs)) if graph.returns_tuple or len(outputs) > 1 else outputs[0]
        main = self.close(graph.function.params, result, graph.function.attrs)
        main = main.with_attr({"global_symbol": "main", _HOST_REASONS: self.host_reasons})
        self._builder.update_func(graph.module.get_global_var("main"), main)
        return relax.transform.DeadCodeElimination()(self._builder.get())
