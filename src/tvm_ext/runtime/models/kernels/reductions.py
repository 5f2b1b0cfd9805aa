"""The operators that work along an axis, and pools."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from tvm_ext.runtime.models.host import HostOperation
from tvm_ext.runtime.models.kernels.elementwise import WIDE, Translate, arithmetic, where
from tvm_ext.runtime.models.kernels.formulas import Value, cast, parts, short_name, widest, with_leaves
from tvm_ext.runtime.models.kernels.loops import StepWriter
from tvm_ext.runtime.models.kernels.views import View

_COMBINING = {"sum": "add", "max": "maximum"}
# Many short rows are quicker across than along: one element-by-element operation for each place in a row.
_SHORT_ROW, _ROWS_FOR_EACH_PLACE = 32, 4
_MOST_PARTS = 48


def _last(value: Value, axis: int) -> Value:
    return with_leaves(value, lambda it: it.moved(axis, len(it.shape) - 1))


def _back(value: Value, axis: int) -> Value:
    return with_leaves(value, lambda it: it.moved(len(it.shape) - 1, axis))


def _along_rows(writer: StepWriter, operator: str, rows: Value, *scalars: Value) -> Value:
    """One call of the operator's kernel for each row."""
    *outer, count = rows.shape
    if operator in ("sum", "cumsum") and np.dtype(rows.dtype).kind != "f":
        work = "uint64"  # Sums wrap around, so their signs do not matter.
    else:
        work = widest(rows.dtype, ("int32", *WIDE))
    length = 1 if operator in ("sum", "max", "argmax") else count
    result = View.fresh((*outer, length), "int32" if operator == "argmax" else work)
    others = [writer.stored(cast(it, work)).broadcast(tuple(outer)) for it in scalars]
    writer.for_each(
        len(outer), f"{operator}_{short_name(work)}", result, [cast(rows, work), *others], [count]
    )
    return result if operator == "argmax" else cast(result, rows.dtype)


def _are_short(rows: Value) -> bool:
    count = rows.shape[-1]
    return (
        0 < count <= _SHORT_ROW and rows.size >= _ROWS_FOR_EACH_PLACE * count**2 and rows.dtype != "float16"
    )


def _places(rows: View) -> list[View]:
    return [rows.cut(len(rows.shape) - 1, place, 1) for place in range(rows.shape[-1])]


def _bounded(writer: StepWriter, value: Value) -> Value:
    return writer.stored(value) if len(list(parts(value))) > _MOST_PARTS else value


def _reduce_rows(writer: StepWriter, operator: str, rows: Value) -> Value:
    if not _are_short(rows):
        return _along_rows(writer, operator, rows)
    first, *others = _places(writer.stored(rows))
    result: Value = first
    for other in others:
        result = _bounded(writer, arithmetic(_COMBINING[operator], result, other))
    return result


def _reduce(writer: StepWriter, operation: HostOperation, data: Value) -> Value:
    return _back(_reduce_rows(writer, operation.operator, _last(data, operation.axis)), operation.axis)


def _argmax(writer: StepWriter, operation: HostOperation, data: Value) -> Value:
    rows = _last(data, operation.axis)
    if _are_short(rows) and np.dtype(rows.dtype).kind != "f":
        rows = writer.stored(rows)
        greatest = writer.stored(_reduce_rows(writer, "max", rows))
        result: Value = View.of(0, "uint8")
        for number, place in reversed(list(enumerate(_places(rows)))):
            result = _bounded(
                writer, where(arithmetic("equal", place, greatest), View.of(number, "uint8"), result)
            )
    else:
        result = _along_rows(writer, "argmax", rows)
    return cast(_back(result, operation.axis), operation.dtype)


def _keeping(writer: StepWriter, operation: HostOperation, data: Value, *scalars: Value) -> Value:
    return _back(
        _along_rows(writer, operation.operator, _last(data, operation.axis), *scalars), operation.axis
    )


def _pool(operator: str, writer: StepWriter, operation: HostOperation, data: Value) -> Value:
    """Down the window and then across it, which takes fewer steps than tap by tap."""
    for axis in (2, 3):
        step, gap, taps = operation.settings[axis - 2 :: 2]
        windows = writer.stored(data).windows(axis, operation.shape[axis], step, taps, gap)
        data = writer.reshaped(_reduce_rows(writer, operator, windows), windows.shape[:-1])
    return data


TRANSLATIONS: Mapping[str, Translate] = {
    **dict.fromkeys(("sum", "max"), _reduce),
    **dict.fromkeys(("cumsum", "softmax", "layer_norm"), _keeping),
    "argmax": _argmax,
    "max_pool2d": partial(_pool, "max"),
    "sum_pool2d": partial(_pool, "sum"),
}
