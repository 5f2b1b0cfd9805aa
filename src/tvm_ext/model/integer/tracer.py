"""Follow quantised tensors through a graph's float operators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tvm import ir

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import dtype_of, shape_of
from tvm_ext.model.graph import Graph, constant_of
from tvm_ext.model.integer.lowering import Lowering
from tvm_ext.model.integer.values import Grid, Operand, Sum, View
from tvm_ext.runtime.copying import Array

Pattern = Callable[["Tracer", ir.Var, ir.Call], Sum]
"""Describes the result of one operator, or raises a CompileError that says why the host must compute it."""


class Tracer:
    def __init__(self, graph: Graph, lowering: Lowering) -> None:
        self.graph, self.lowering = graph, lowering
        self.sums: dict[ir.Var, Sum] = {}
        self.quantized: dict[ir.Var, Operand] = {}
        self.paddings: dict[object, tuple[Operand, tuple[int, int]]] = {}
        """For each layer that only pads with real zeros: its input, and the rows and columns before it."""
        self.claimed: set[object] = set()
        """Results that already have their place inside a concatenation."""

    def sum(self, expr: ir.Expr) -> Sum:
        if expr in self.sums:
            return self.sums[expr]
        if self.graph.operator(expr) == "dequantize":
            return Sum.of(self.dequantized(self.graph.values[expr]), expr.name)
        raise CompileError("its input is not quantised")

    def operand(self, expr: ir.Expr) -> Operand:
        """A float tensor as the quantised one that it equals."""
        value = self.sum(expr)
        grid = value.addends[0].operand.grid
        if value.operators in (("relu",), ("clip",)) and grid.keeps(value.low) and grid.keeps(value.high):
            operand = self.lowering.compute(value, grid)
            value = self.sums[expr] = Sum.of(operand, value.name)
        if value.operand is None:
            raise CompileError("its input is not quantised")
        return value.operand

    def dequantized(self, call: ir.Call) -> Operand:
        """The input of a `dequantize`."""
        data = call.args[0]
        grid = read_grid(call, dtype_of(data))
        if data in self.quantized:
            return replace(self.quantized[data], grid=grid)
        return Operand(data, View(shape_of(data)), grid)

    def weights(self, expr: ir.Expr) -> tuple[Array, Array] | None:
        """A dequantised constant, as whole numbers and scales that broadcast against them."""
        if self.graph.operator(expr) != "dequantize":
            return None
        call = self.graph.values[expr]
        data, scale, zero_point = map(constant_of, call.args)
        if data is None or scale is None or zero_point is None or data.dtype.kind not in "iu":
            return None
        shape = [-1 if axis == call.attrs.axis % data.ndim else 1 for axis in range(data.ndim)]
        wide = "int16" if data.itemsize == 1 else "int64"
        return data.astype(wide) - zero_point.astype(wide).reshape(shape), scale.reshape(shape).astype(float)

    def constant(self, expr: ir.Expr) -> Array | None:
        weights = self.weights(expr)
        return constant_of(expr) if weights is None else weights[0] * weights[1]


def read_grid(call: ir.Call, dtype: str) -> Grid:
    """The grid of a `quantize` or `dequantize` whose integers are of type `dtype`."""
    scale, zero_point = map(constant_of, call.args[1:])
    if dtype not in ("int8", "uint8"):
        raise CompileError(f"it is quantised to {dtype}, and VTA takes 8-bit integers")
    if scale is None or zero_point is None:
        raise CompileError("its scale is found at run time")
    if np.ptp(scale) or np.ptp(zero_point.astype(int)):
        raise CompileError("its activations have a scale for each channel, and VTA takes one for the tensor")
    if not 0 < scale.flat[0] < np.inf:
        raise CompileError(f"its scale is {scale.flat[0]}, not a positive number")
    return Grid(float(scale.flat[0]), int(zero_point.flat[0]) - (128 if dtype == "uint8" else 0))
