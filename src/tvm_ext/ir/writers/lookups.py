"""An operation whose int8 result goes through a table, for a core that has tables."""

from dataclasses import replace

from tvm_ext.hw import TABLE_ROWS
from tvm_ext.ir.loops.indices import Index, everywhere
from tvm_ext.ir.loops.statements import Assign, Function, nest
from tvm_ext.ir.loops.values import INT8, Binary, Buffer, Operator, Read
from tvm_ext.ir.operations.operation import Operation, TailOperand
from tvm_ext.ir.operations.views import Source
from tvm_ext.ir.writers.builder import OperationBuilder
from tvm_ext.ndarrays import Shape
from tvm_ext.runtime import Reshape


def with_table(operation: Operation, rows: int) -> Operation:
    """Its last input is then the table: one row, or one for each channel, indexed by the unsigned byte."""
    *inputs, before = operation.parameters
    table, result = Buffer("table", (rows, TABLE_ROWS), INT8), replace(before, name="looked_up")
    variables, point = everywhere(result.shape)
    row = Read(table, (point[1] if rows > 1 else Index(), Index()))
    stage = Assign(
        "table",
        Read(result, point),
        Binary(Operator.LOOK_UP, Read(before, point), row, INT8),
        functional=True,
    )
    body, shape = (*operation.definition.body, *nest(variables, stage)), (1, 1, rows, TABLE_ROWS, 1)
    return replace(
        operation,
        definition=Function(operation.name, (*inputs, table, result), body),
        output=operation.output._replace(buffer=result),
        tail=Binary(Operator.LOOK_UP, operation.tail, row, INT8),
        operands={
            **operation.operands,
            row: TailOperand(Source(table, (Reshape(shape),), shape), Index(), Index()),
        },
    )


def copying(shape: Shape) -> Operation:
    builder = OperationBuilder(shape)
    return builder.finish(builder.element(builder.parameter("data", shape, INT8)), INT8)
