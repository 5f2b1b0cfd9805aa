"""The bytes that each C kernel touches, from its name and settings alone.

This shares nothing with the translation, so a fault there, or a file that misleads it, is caught here.
"""

import re
from collections.abc import Iterable, Sequence

Reach = tuple[int, int]
"""The first byte and the end, counted from an operand's address."""

_UNARY = ("abs", "floor", "round", "sqrt", "cumsum")
_BINARY = ("add", "subtract", "multiply", "divide", "maximum", "minimum")


def swept(reach: Reach, extents: Iterable[int], strides: Iterable[int]) -> Reach:
    """What it covers as it moves through nested loops."""
    first, end = reach
    for extent, stride in zip(extents, strides, strict=True):
        if extent < 1:
            raise ValueError("a loop runs at least once")
        first, end = first + min((extent - 1) * stride, 0), end + max((extent - 1) * stride, 0)
    return first, end


def reaches(kernel: str, settings: Sequence[int]) -> list[Reach]:
    """One for each operand. Raises ValueError for a kernel or settings that are not known to be safe."""
    if kernel == "copy":
        size, count, *axes = settings
        if size > 0 and count >= 2 and len(axes) == 3 * count:
            return [swept((0, size), axes[::3], axes[side::3]) for side in (1, 2)]
    elif (sizes := _sizes(kernel, *settings)) and min(sizes) > 0:
        return [(0, it) for it in sizes]
    raise ValueError(f"the reach of {kernel} is not known")


def _sizes(kernel: str, count: int, *others: int) -> Sequence[int]:
    rows = [count * int(bits) // 8 for bits in re.findall(r"\d+", kernel)]
    match kernel.partition("_")[0], rows, others:
        case _, [source, target], () if "_to_" in kernel:
            return target, source
        case name, [row], () if name in _UNARY + _BINARY:
            return [row] * (2 if name in _UNARY else 3)
        case "less" | "equal", [row], ():
            return count, row, row
        case "bitwise", [], ():
            return count, count, count
        case "where", [row], ():
            return row, count, row, row
        case "sum" | "max" | "argmax" as name, [row], () if count:
            return 4 if name == "argmax" else row // count, row
        case "quantize", [row], (_, _):
            return row, 4 * count, 4 * count, 4 * count
        case "join", [], ():
            return 4 * count, count, count, count, count
        case "spread", [], (parts,) if parts > 1:
            return count * parts, 4 * count
        case "table", [row], (entries,) if count:
            return row, 4 * count, entries * row // count
        case "take", [], (entries, size):
            return count * size, entries * size, 8 * count
    return ()
