"""A Relax function under construction, to which rewrite rules apply as each operator is added."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import tvm
from tvm import ir, relax

from tvm_ext.bridge import Expr, nodes
from tvm_ext.errors import CompileError
from tvm_ext.ndarrays import Shape

Rule = Callable[["Graph", Expr], Expr | None]
Visitor = Callable[[Expr, Expr], Expr]


class DeferredView(NamedTuple):
    """A transposition that has been put off. Axes of `source` that `axes` leaves out have size 1."""

    source: Expr
    axes: Shape


class Graph:
    """Collects operators; `finish` keeps those that the outputs need and names them.

    Each rule, listed under an operator, may replace a new call with an equal value.
    Values are variables or constants.
    """

    def __init__(
        self, rules: Sequence[Mapping[str, Rule]], realize: Callable[["Graph", DeferredView], Expr]
    ) -> None:
        self.scope = "value"
        """What new variables are named after, unless they get a name of their own."""
        self.source_axes: dict[str, Shape] = {}
        """For each named tensor that is kept transposed, the view that gives the source's form."""
        self._rules = rules
        self._realize = realize
        self._builder = relax.BlockBuilder()
        self._parameters: list[Expr] = []
        self._values: dict[Expr, Expr] = {}
        self._scopes: dict[Expr, str] = {}
        self._names: dict[Expr, str] = {}
        self._reserved: set[str] = set()
        self._views: dict[Expr, DeferredView] = {}
        self._realized: dict[Expr, Expr] = {}

    def parameter(self, name: str, shape: Shape, dtype: str) -> Expr:
        var = relax.Var(name, relax.TensorType(shape, dtype))
        self._parameters.append(var)
        self._names[var] = name
        self._reserved.add(name)
        return var

    def emit(self, expr: Expr) -> Expr:
        """Add an expression, which may be nested, through the rules."""
        if isinstance(expr, relax.Tuple):
            return nodes.with_operands(expr, self.emit)
        if not isinstance(expr, relax.Call | relax.TupleGetItem):
            return expr
        expr = nodes.with_operands(expr, self.emit)
        if isinstance(expr, relax.TupleGetItem) and isinstance(expr.tuple_value, relax.Tuple):
            return expr.tuple_value.fields[expr.index]
        expr = self._builder.normalize(expr)
        operator = nodes.operator_of(expr)
        for family in self._rules:
            if operator in family and (replacement := family[operator](self, expr)) is not None:
                return self.emit(replacement)
        return self.bind(expr)

    def bind(self, expr: Expr) -> Expr:
        """Add one call as it is."""
        expr = self._builder.normalize(nodes.with_operands(expr, self.realized))
        var = relax.Var(self.scope, expr.ty)
        self._values[var] = expr
        self._scopes[var] = self.scope
        return var

    def producer(self, value: Expr, operator: str | None = None) -> Expr | None:
        """The call that makes a value, if it has one and the operator is the given one."""
        call = self._values.get(value)
        return call if operator in (None, nodes.operator_of(call)) else None

    def function(self, name: Expr) -> Expr:
        """The TIR function that an inlined call refers to."""
        return self._builder.get()[name]

    def defer(self, view: DeferredView) -> Expr:
        """A value that costs nothing unless an operator needs it in this very layout."""
        shape = nodes.shape_of(view.source)
        if view.axes == tuple(range(len(shape))):
            return view.source
        var = relax.Var(
            self.scope, relax.TensorType([shape[a] for a in view.axes], nodes.dtype_of(view.source))
        )
        self._views[var] = view
        return var

    def view_of(self, value: Expr) -> DeferredView | None:
        return self._views.get(value)

    def realized(self, value: Expr) -> Expr:
        """The value itself, with any deferred transposition carried out."""
        if value in self._views and value not in self._realized:
            self._realized[value] = self._realize(self, self._views[value])
        return self._realized.get(value, value)

    def name(self, value: Expr, name: str) -> None:
        """Record that a value is the source's tensor `name`. Its first name stays."""
        view = self._views.get(value)
        var = view.source if view else value
        if var in self._values and var not in self._names and name not in self._reserved:
            self._names[var] = name
            if view:
                self.source_axes[name] = view.axes
        self._reserved.add(name)

    def inline(
        self, module: tvm.IRModule, arguments: Sequence[Expr], visit: Visitor | None = None
    ) -> list[Expr]:
        """Add the body of a module's main function, and return its results.

        `visit` gets each of its variables with the value to add, and returns what was added.
        """
        function = module["main"]
        values = dict(zip(function.params, arguments, strict=True))

        def translate(operand: Expr) -> Expr:
            if isinstance(operand, ir.GlobalVar):
                return self._builder.add_func(module[operand], operand.name_hint)
            return values.get(operand, operand)

        for var, value in nodes.bindings_of(function):
            if isinstance(value, relax.If | relax.Function) or (
                isinstance(value, relax.Call) and not nodes.operator_of(value)
            ):
                raise CompileError(
                    f"{var.name!r} is a branch, a closure or a recursive call, and only straight-line "
                    "models compile. Export the path that inference takes."
                )
            translated = nodes.with_operands(value, translate)
            values[var] = visit(var, translated) if visit else self.emit(translated)
        return self._flattened(self.emit(nodes.with_operands(function.body.body, translate)))

    def _flattened(self, value: Expr) -> list[Expr]:
        if not isinstance(value.ty, relax.TupleType) and not isinstance(value, relax.Tuple):
            return [value]
        count = len(value.fields if isinstance(value, relax.Tuple) else value.ty.fields)
        return [x for i in range(count) for x in self._flattened(self.emit(relax.TupleGetItem(value, i)))]

    def finish(self, outputs: Sequence[Expr]) -> tvm.IRModule:
        """A module whose main function is one dataflow block."""
        results = [self.realized(output) for output in outputs]
        results = [result if result in self._values else self.bind(result) for result in results]
        live = self._needed_by(results)
        names, exported = self._unique_names(live), set(results)
        final: dict[Expr, Expr] = {}
        bindings = []
        for var in live:
            final[var] = (relax.Var if var in exported else relax.DataflowVar)(names[var], var.ty)
            value = nodes.with_operands(self._values[var], lambda operand: final.get(operand, operand))
            bindings.append(relax.VarBinding(final[var], self._builder.normalize(value)))
        returned = [final[result] for result in results]
        result = returned[0] if len(returned) == 1 else relax.Tuple(returned)
        body = self._builder.normalize(relax.SeqExpr([relax.DataflowBlock(bindings)], result))
        module = self._builder.get()
        module["main"] = relax.Function(self._parameters, body, body.ty).with_attr("global_symbol", "main")
        return module

    def _needed_by(self, results: Sequence[Expr]) -> list[Expr]:
        needed = set(results)
        for var in reversed(self._values):
            if var in needed:
                needed.update(nodes.operands_of(self._values[var]))
        return [var for var in self._values if var in needed]

    def _unique_names(self, variables: Sequence[Expr]) -> Mapping[Expr, str]:
        names = dict(self._names)
        counters = {scope: itertools.count(1) for scope in self._scopes.values()}
        for var in variables:
            scope = self._scopes[var]
            while var not in names:
                if (name := f"{scope}#{next(counters[scope])}") not in self._reserved:
                    names[var] = name
        return names
