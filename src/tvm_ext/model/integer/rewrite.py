"""The pass that replaces quantised float operators by integer layers."""

from collections.abc import Sequence

import numpy as np
from tvm import IRModule, ir, relax

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import dtype_of, is_static, shape_of
from tvm_ext.model.graph import Graph, Rewrite, variables_in
from tvm_ext.model.integer import elementwise, movement, weighted
from tvm_ext.model.integer.lowering import Lowering
from tvm_ext.model.integer.tracer import Tracer, read_grid
from tvm_ext.model.integer.values import Joined, Layer, Move, Operand, Sum
from tvm_ext.model.layer import mark
from tvm_ext.model.progress import Progress, track
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.layout import Reshape

_PATTERNS = {**weighted.PATTERNS, **elementwise.PATTERNS, **movement.PATTERNS}
_SUMMING = ("nn.conv2d", "nn.conv2d_transpose", "matmul", "nn.avg_pool2d")
_LONGEST_PRODUCT = 2**31 // 255**2


class IntegerRewrite:
    """Walks the graph once. A value that the tracer can describe is emitted only when something needs it."""

    def __init__(self, module: IRModule, lowering: Lowering, progress: Progress = None) -> None:
        self._graph = Graph(module)
        self._tracer = Tracer(self._graph, lowering)
        self._main = Rewrite(self._graph)
        self._emitted: dict[object, ir.Expr] = {}
        self._fused: dict[ir.Var, Sum] = {}
        """Quantised tensors that are skipped, because the next operator joins the layer before them."""
        self.checkpoints: dict[ir.Var, str] = {}
        """The source's 8-bit tensors that the rewritten model still has, and the variable that names the
        layer behind each."""
        for var, value in track(list(self._graph.values.items()), "Rewriting to integers", progress):
            self._visit(var, value)

    def finish(self, extra_outputs: Sequence[ir.Var] = ()) -> IRModule:
        outputs = [*self._graph.outputs, *extra_outputs]
        self._need_inputs(ir.Tuple(outputs))
        return self._main.finish(outputs)

    def _visit(self, var: ir.Var, value: ir.Expr) -> None:
        try:
            described = self._describe(var, value)
        except CompileError as reason:
            self._main.host_reasons[var.name] = str(reason)
            described = False
        if not described:
            self._need(var)
        if self._graph.operator(var) == "quantize" and var not in self._fused:
            self.checkpoints[var] = self._find_maker(var, value.args[0]).name

    def _find_maker(self, var: ir.Var, real: ir.Expr) -> ir.Var | Sum:
        if real in self._tracer.sums and self._tracer.sums[real].operators:
            return self._tracer.sums[real]
        return real if self._graph.operator(real) not in ("", "dequantize") else var

    def _describe(self, var: ir.Var, value: ir.Expr) -> bool:
        """Tell the tracer what `var` is, or return False if only the host knows."""
        graph, tracer = self._graph, self._tracer
        operator = graph.operator(value.tuple_value if isinstance(value, ir.TupleGetItem) else var)
        if operator == "dequantize":
            if value.args[0] in self._fused:
                tracer.sums[var] = self._fused[value.args[0]]
            return True
        if not is_static(var) or 0 in shape_of(var):
            return operator == "split" or isinstance(value, ir.Tuple)
        if operator == "quantize":
            return self._quantize(var, value)
        if operator not in _PATTERNS or not dtype_of(var).startswith("float"):
            return False
        tracer.sums[var] = _PATTERNS[operator](tracer, var, value)
        return True

    def _quantize(self, var: ir.Var, call: ir.Call) -> bool:
        tracer = self._tracer
        if call.args[0] not in tracer.sums and self._graph.operator(call.args[0]) != "dequantize":
            return False
        value = tracer.sum(call.args[0])
        if self._joins_next_operator(var, value):
            self._fused[var] = value
            return True
        tracer.quantized[var] = tracer.lowering.quantize(value, read_grid(call, dtype_of(var)))
        self._emit_source(tracer.quantized[var].source)
        return True

    def _joins_next_operator(self, var: ir.Var, value: Sum) -> bool:
        """Whether the rounding of `var` can be left out."""
        graph = self._graph
        grid = read_grid(graph.values[var], dtype_of(var))
        real = graph.sole_reader(var)
        if graph.operator(real) != "dequantize" or read_grid(graph.values[real], dtype_of(var)) != grid:
            return False
        following = graph.sole_reader(real)
        result = graph.sole_reader(following)
        if graph.operator(following) in ("nn.relu", "clip") and graph.operator(result) == "quantize":
            return read_grid(graph.values[result], dtype_of(result)) == grid
        return False

    def _need_inputs(self, expr: ir.Expr) -> None:
        for var in variables_in(expr):
            self._need(var)

    def _need(self, var: ir.Var) -> None:
        """Emit a variable of the source, with its own type and shape."""
        if var in self._main.renamed or var not in self._graph.values:
            return
        value = self._graph.values[var]
        if var in self._tracer.quantized:
            value = self._emit_operand(self._tracer.quantized[var])
            if dtype_of(var) == "uint8":
                value = _flip_top_bit(self._main.emit(relax.op.astype(value, "uint8"), var.name))
        else:
            try:
                value = self._compute_float(var, value)
            except CompileError as reason:
                self._main.host_reasons.setdefault(var.name, str(reason))
            self._need_inputs(value)
        self._main.keep(var, value)

    def _compute_float(self, var: ir.Var, call: ir.Expr) -> ir.Expr:
        """A float tensor for the host, with as much of the work as possible done in integers."""
        operator, value = self._graph.operator(var), self._tracer.sums.get(var)
        if value is None:
            return self._multiply_tensors(var, call) if operator == "matmul" else call
        if operator != "dequantize" and (operand := value.operand) and operand.is_on_device:
            scale, zero_point = np.float32(operand.grid.scale), np.int8(operand.grid.zero_point)
            data = self._emit_operand(operand)
            return relax.op.dequantize(data, relax.const(scale), relax.const(zero_point), 0, dtype_of(var))
        addend = value.addends[0]
        if operator not in _SUMMING or addend.is_mean:
            if value.operators:
                raise CompileError("its result is not quantised")
            return call
        sums = self._emit_source(self._tracer.lowering.compute_sums(value))
        scales = (addend.scale * addend.operand.grid.scale).reshape(-1, *[1] * len(value.view.base[2:]))
        return self._emit_moves(self._to_float(sums, scales, var), value.view.moves, var.name)

    def _multiply_tensors(self, var: ir.Var, call: ir.Call) -> ir.Expr:
        """(a - za)(b - zb) as an int8 product, which the device can take, and sums that correct it."""
        if not dtype_of(var).startswith("float"):
            return call
        left, right = (self._tracer.operand(argument) for argument in call.args)
        depth = left.shape[-1]
        if min(len(left.shape), len(right.shape)) < 2 or depth > _LONGEST_PRODUCT:
            return call
        emit, name, op = self._main.emit, var.name, relax.op
        a, b = self._emit_operand(left), self._emit_operand(right)
        total = emit(op.matmul(a, b, "int32"), name)
        for data, axis, zero_point in ((a, -1, right.grid.zero_point), (b, -2, left.grid.zero_point)):
            if zero_point:
                sums = emit(op.sum(emit(op.astype(data, "int32"), name), axis, keepdims=True), name)
                total = emit(op.subtract(total, emit(op.multiply(sums, relax.const(zero_point)), name)), name)
        if offset := depth * left.grid.zero_point * right.grid.zero_point:
            total = emit(op.add(total, relax.const(offset)), name)
        return self._to_float(total, np.asarray(left.grid.scale * right.grid.scale), var)

    def _to_float(self, sums: ir.Expr, scale: Array, var: ir.Var) -> ir.Var:
        self._main.host_reasons[var.name] = "it turns a layer's int32 sums into floats"
        real = self._main.emit(relax.op.astype(sums, dtype_of(var)), var.name)
        return self._main.emit(relax.op.multiply(real, relax.const(scale, dtype_of(var))), var.name)

    def _emit_operand(self, operand: Operand) -> ir.Expr:
        key = operand.source, operand.view.moves
        if key not in self._emitted:
            data = self._emit_source(operand.source)
            self._emitted[key] = self._emit_moves(data, operand.view.moves, getattr(data, "name", "constant"))
        return self._emitted[key]

    def _emit_moves(self, data: ir.Expr, moves: Sequence[Move], name: str) -> ir.Expr:
        for move in moves:
            if isinstance(move, Reshape):
                data = self._main.emit(relax.op.reshape(data, move.shape), name)
            else:
                data = self._main.emit(relax.op.permute_dims(data, move.axes), name)
        return data

    def _emit_source(self, source: ir.Expr | Layer | Joined) -> ir.Expr:
        if source not in self._emitted:
            if isinstance(source, Layer):
                self._emitted[source] = self._emit_layer(source)
            elif isinstance(source, Joined):
                pieces = [self._emit_operand(piece) for piece in source.pieces]
                self._emitted[source] = self._main.emit(relax.op.concat(pieces, 1), source.name)
            else:
                self._emitted[source] = self._emit_as_int8(source)
        return self._emitted[source]

    def _emit_layer(self, layer: Layer) -> ir.Var:
        arguments = [
            self._emit_operand(it) if isinstance(it, Operand) else relax.const(it) for it in layer.arguments
        ]
        function = self._main.add_function(mark(layer.function, layer.note), "layer")
        call = relax.call_tir(function, arguments, relax.TensorType(layer.shape, layer.dtype))
        return self._main.emit(call, layer.note.tensor)

    def _emit_as_int8(self, expr: ir.Expr) -> ir.Expr:
        self._need_inputs(expr)
        if dtype_of(expr) == "int8":
            return expr
        name = getattr(expr, "name", "constant")
        return self._main.emit(relax.op.astype(self._main.emit(_flip_top_bit(expr), name), "int8"), name)


def _flip_top_bit(data: ir.Expr) -> ir.Expr:
    return relax.op.bitwise_xor(data, relax.const(128, "uint8"))
