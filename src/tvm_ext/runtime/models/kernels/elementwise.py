"""The operators that work element by element, as formulas."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tvm_ext.runtime.models.host import TABLE_ENTRIES, HostOperation
from tvm_ext.runtime.models.kernels.formulas import Formula, Value, bitwise, cast, each, short_name, widest
from tvm_ext.runtime.models.kernels.loops import StepWriter
from tvm_ext.runtime.models.kernels.views import View, size_of

Translate = Callable[..., Value]
"""From the step writer, the operation and its operands."""

FLOATS = ("float32", "float64")
WIDE = ("int64", "uint64", *FLOATS)
_ORDERED = ("int8", "uint8", "int32", *WIDE)
_FUNCTIONS = ("floor", "round", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf", "gelu", "sigmoid", "power")
_TYPES = {
    **dict.fromkeys(_FUNCTIONS, FLOATS),
    **dict.fromkeys(("add", "subtract", "multiply"), ("int32", *WIDE)),
    **dict.fromkeys(("abs", "divide"), WIDE),
    **dict.fromkeys(("maximum", "minimum", "equal", "less"), _ORDERED),
}


def arithmetic(operator: str, *operands: Value) -> Value:
    """In the nearest type that the kernel has, and then back."""
    dtype = operands[0].dtype
    work, is_test = widest(dtype, _TYPES[operator]), operator in ("equal", "less")
    result = each(
        f"{operator}_{short_name(work)}", "bool" if is_test else work, *(cast(it, work) for it in operands)
    )
    return result if is_test else cast(result, dtype)


def where(condition: Value, first: Value, second: Value) -> Formula:
    return each(f"where_{8 * size_of(first.dtype)}", first.dtype, condition, first, second)


def _along(writer: StepWriter, operation: HostOperation, parameter: Value) -> Value:
    trailing = len(operation.shape) - 1 - operation.axis
    return writer.reshaped(parameter, (parameter.size, *[1] * trailing) if parameter.size != 1 else ())


def _quantize(writer: StepWriter, operation: HostOperation, data: Value, *parameters: Value) -> Value:
    scale, zero_point = (_along(writer, operation, it) for it in parameters)
    real, limits = np.promote_types(data.dtype, scale.dtype).name, np.iinfo(operation.dtype)
    data, scale = cast(data, real), cast(scale, real)
    if real == "float32" and limits.bits == 8:
        formula = each("quantize_8", operation.dtype, data, scale, cast(zero_point, real))
        return replace(formula, settings=(limits.min, limits.max))
    work = "float32" if real != "float64" and limits.bits <= 16 else "float64"
    steps = cast(arithmetic("round", arithmetic("divide", data, scale)), work)
    steps = writer.stored(arithmetic("add", steps, cast(zero_point, work)))
    lowest, highest = View.of(limits.min, work), View.of(limits.max, work)
    raised = where(arithmetic("less", lowest, steps), steps, lowest)  # NaN too.
    return cast(arithmetic("minimum", raised, highest), operation.dtype)


def _dequantize(writer: StepWriter, operation: HostOperation, data: Value, *parameters: Value) -> Value:
    scale, zero_point = (_along(writer, operation, it) for it in parameters)
    known = zero_point.values if isinstance(zero_point, View) else None
    if known is None or known.any():
        exact = "float32" if size_of(data.dtype) <= 2 else "int64"
        data = arithmetic("subtract", cast(data, exact), cast(zero_point, exact))
    real = np.promote_types("float32", scale.dtype).name
    product = arithmetic("multiply", cast(cast(data, "float32"), real), cast(scale, real))
    return cast(cast(product, "float32"), operation.dtype)


def _table(writer: StepWriter, operation: HostOperation, data: Value, table: Value) -> Value:
    indices = cast(cast(data, "uint8"), "int32")
    if table.shape[0] != 1:
        rows = View.of(np.arange(table.shape[0]) * TABLE_ENTRIES, "int32")
        indices = arithmetic("add", indices, _along(writer, operation, rows))
    formula = each(f"table_{8 * size_of(table.dtype)}", table.dtype, indices)
    return replace(formula, settings=(table.size,), table=writer.contiguous(table))


def _plain(function: Callable[..., Value]) -> Translate:
    return lambda _writer, _operation, *operands: function(*operands)


TRANSLATIONS: Mapping[str, Translate] = {
    **{name: _plain(partial(arithmetic, name)) for name in _TYPES},
    **{name: _plain(partial(bitwise, name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    "astype": lambda _, operation, data: cast(data, operation.dtype),
    "where": _plain(where),
    "quantize": _quantize,
    "dequantize": _dequantize,
    "table": _table,
}
