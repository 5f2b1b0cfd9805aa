"""Reading and making Relax nodes."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from tvm import ir, relax, tirx

from tvm_ext.ndarrays import Array, Shape

Expr: TypeAlias = Any


def constant(value: Any, dtype: Any = None) -> Expr:
    array = np.asarray(value, dtype, order="C")
    return relax.const(array, array.dtype.name)


def taken(data: Expr, indices: Any, axis: int) -> Expr:
    """Select by constant indices, in a mode about which TVM prints no warning."""
    return relax.op.take(data, constant(indices, np.int64), axis, mode="clip")


def is_constant(expr: Expr) -> bool:
    return isinstance(expr, ir.GenericConst)


def value_of(expr: Expr) -> Array:
    """The array in a constant."""
    return np.asarray(expr.value.numpy())


def is_static(expr: Expr) -> bool:
    """Whether this is a tensor whose every size is known."""
    if not isinstance(expr.ty, relax.TensorType) or not isinstance(expr.ty.shape, relax.ShapeExpr):
        return False
    return all(isinstance(size, tirx.IntImm) for size in expr.ty.shape.values)


def shape_of(expr: Expr) -> Shape:
    return ints(expr.ty.shape.values)


def dtype_of(expr: Expr) -> str:
    """A tensor's element type, or "" for anything else."""
    return str(expr.ty.dtype.dtype) if isinstance(expr.ty, relax.TensorType) else ""


def ints(values: Any) -> Shape:
    return tuple(int(value) for value in values)


def operator_of(expr: Expr) -> str:
    """A call's operator, such as "nn.conv2d", or "" for anything else."""
    if isinstance(expr, relax.Call) and isinstance(expr.op, ir.Op):
        return str(expr.op.name).removeprefix("relax.")
    return ""


def with_operands(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """A call, tuple or tuple item whose operands have gone through `change`."""

    def visit(operand: Expr) -> Expr:
        return with_operands(operand, change) if isinstance(operand, relax.Tuple) else change(operand)

    if isinstance(expr, relax.Call):
        old = list(expr.args)
        new = list(map(visit, old))
        return (
            expr if all(map(operator.is_, old, new)) else relax.Call(expr.op, new, expr.attrs, expr.ty_args)
        )
    if isinstance(expr, relax.Tuple):
        return relax.Tuple([visit(field) for field in expr.fields])
    if isinstance(expr, relax.TupleGetItem):
        return relax.TupleGetItem(change(expr.tuple_value), expr.index)
    return change(expr)


def operands_of(expr: Expr) -> list[Expr]:
    """The tensors and tuple variables that a call or tuple item reads."""
    if isinstance(expr, relax.TupleGetItem):
        return [expr.tuple_value]
    if isinstance(expr, relax.Call | relax.Tuple):
        parts = expr.args if isinstance(expr, relax.Call) else expr.fields
        return [operand for part in parts for operand in operands_of(part)]
    return [expr] if isinstance(expr, ir.Var) or is_constant(expr) else []


def bindings_of(function: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each variable of a function with its value, in order."""
    for block in function.body.blocks:
        for binding in block.bindings:
            yield binding.var, binding.value
