"""The products as operations. Their numbers are operands, so that one operation serves many calls."""

from typing import NamedTuple

from tvm_ext.ir import INT8, INT32, Buffer, Operation, OperationBuilder, Operator, Outline, Value
from tvm_ext.ir import values as vx


class ProductSize(NamedTuple):
    """`rows` x `depth` data times `depth` x `columns` weights."""

    rows: int
    columns: int
    depth: int


class ExactProduct(NamedTuple):
    """Its parameters are the data, weights of `columns` x `depth`, what is added, and the int32 result."""

    accumulates: bool
    adds_to_rows: bool
    adds_to_columns: bool


Recipe = ExactProduct | Outline


def write_product(recipe: Recipe, size: ProductSize) -> Operation:
    shape, data_shape = (size.rows, size.columns), (size.rows, size.depth)
    if isinstance(recipe, Outline):
        return recipe.write([data_shape], shape, INT8, "quantized_matmul")
    builder, result = OperationBuilder(shape), Buffer("result", shape, INT32)
    factors = builder.parameter("data", data_shape, INT8), builder.parameter("weights", size[1:], INT8)
    value: Value = builder.dense(
        *factors, builder.element(result) if recipe.accumulates else vx.Constant(0, INT32)
    )
    for added in [(size.rows, 1)] * recipe.adds_to_rows + [(size.columns,)] * recipe.adds_to_columns:
        value = builder.combine(
            "offset", Operator.ADD, value, builder.element(builder.parameter("offsets", added, INT32))
        )
    return builder.finish(value, INT32, "gemm", result)
