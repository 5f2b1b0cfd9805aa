"""Element-by-element work that waits for its reader, so that a chain of it takes one pass over memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tvm_ext.ndarrays import Shape
from tvm_ext.runtime.models.kernels.views import View, size_of

_MOST_FOLDED = 4096
_CONVERSIONS = {
    # From each type: where it can go in one step. The first is the way to all others.
    "int8": ("int32",),
    "uint8": ("int32",),
    "int16": ("int32",),
    "uint16": ("int32",),
    "int32": ("int64", "float32"),
    "uint32": ("int64",),
    "int64": ("float64", "float32"),
    "uint64": ("float64", "float32"),
    "float16": ("float32",),
    "float32": ("float64",),
    "float64": ("int64", "uint64", "float32", "float16"),
}


@dataclass(frozen=True, eq=False)
class Formula:
    """A kernel on operands of this shape. Its settings are the count of elements and then `settings`."""

    kernel: str
    operands: tuple["View | Formula", ...]
    shape: Shape
    dtype: str
    settings: tuple[int, ...] = ()
    table: View | None = None
    """A last operand that the kernel gets whole."""
    counts_bytes: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Value = View | Formula


def parts(value: Value) -> Iterator[Value]:
    yield value
    for operand in value.operands if isinstance(value, Formula) else ():
        yield from parts(operand)


def leaves(value: Value) -> list[View]:
    return [it for it in parts(value) if isinstance(it, View)]


def with_leaves(value: Value, change: Callable[[View], View]) -> Value:
    """The same formula on rearranged operands."""
    if isinstance(value, View):
        return change(value)
    operands = tuple(with_leaves(it, change) for it in value.operands)
    return replace(value, operands=operands, shape=operands[0].shape)


def short_name(dtype: str) -> str:
    """As in the kernels' names: i8, u32, f64."""
    return f"{np.dtype(dtype).kind}{8 * size_of(dtype)}"


def each(kernel: str, dtype: str, *operands: Value) -> Formula:
    shape = np.broadcast_shapes(*(it.shape for it in operands))
    spread = (
        it if it.shape == shape else with_leaves(it, lambda leaf: leaf.broadcast(shape)) for it in operands
    )
    return Formula(kernel, tuple(spread), shape, dtype)


def bitwise(kernel: str, left: Value, right: Value) -> Formula:
    return replace(each(kernel, left.dtype, left, right), counts_bytes=True)


def widest(dtype: str, offered: tuple[str, ...]) -> str:
    """The first of a kernel's types that holds every value of `dtype`."""
    return next(it for it in offered if np.can_cast(dtype, it))


def cast(value: Value, dtype: str) -> Value:
    """NumPy's `astype`."""
    source, target = np.dtype(value.dtype), np.dtype(dtype)
    if source == target:
        return value
    if isinstance(value, View) and value.size <= _MOST_FOLDED and (known := value.values) is not None:
        with np.errstate(all="ignore"):
            return View.of(known.astype(dtype))
    if source.kind == "b":
        return cast(replace(value, dtype="uint8"), dtype)
    if target.kind == "b":
        work = widest(value.dtype, ("int8", "uint8", "int32", "int64", "uint64", "float32", "float64"))
        is_zero = each(f"equal_{short_name(work)}", "bool", cast(value, work), View.of(0, work))
        return bitwise("bitwise_xor", is_zero, View.of(True))
    if source.kind != "f" and target.kind != "f":
        if source.itemsize == target.itemsize:
            return replace(value, dtype=dtype)
        if source.itemsize > max(target.itemsize, 2):
            bits = 32 if source.itemsize == 8 else 8 * target.itemsize
            return cast(each(f"u{8 * source.itemsize}_to_u{bits}", f"uint{bits}", value), dtype)
    direct = _CONVERSIONS[value.dtype]
    through = dtype if dtype in direct else direct[0]
    if source == np.float32 and target.kind != "f" and np.can_cast(target, np.int32):
        through = "int32"
    return cast(each(f"{short_name(value.dtype)}_to_{short_name(through)}", through, value), dtype)
