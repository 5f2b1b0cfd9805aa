"""Space-to-depth and its kin: fold taps into the channels, and drop the data that a stride never reads.

With few input channels most lanes of a GEMM multiply zeros. Packing `fold` neighbouring taps side by side
fills them: a fold equal to the stride is space-to-depth, and one equal to the kernel is im2col.
"""

import math
from dataclasses import replace

from tvm_ext.ir import Operation, Term
from tvm_ext.numerics import Window
from tvm_ext.schedule.tiling.arrangement import IMAGE, KERNEL, Arrangement
from tvm_ext.schedule.tiling.blocks import ceil_div

Folds = tuple[int, int]
UNFOLDED = (0, 0)
_MOST_GROWTH = 2


def fold_options(operation: Operation, block: int) -> list[Folds]:
    """The folds that can pay. Only data too shallow to fill the lanes may grow when it is packed."""
    terms = operation.terms
    alike = len({(term.rows, term.columns, term.data) for term in terms}) == 1
    if not alike or not all(_can_fold(term, operation) for term in terms):
        return [UNFOLDED]
    term = terms[0]
    channels, rows, columns = term.data.shape[2], term.rows, term.columns

    def cost(folds: Folds) -> tuple[int, int]:
        """Elements packed, and steps for each block of outputs."""
        windows = [_folded(w, fold) if fold else w for w, fold in zip((rows, columns), folds, strict=True)]
        blocks = ceil_div(channels * max(folds[0], 1) * max(folds[1], 1), block)
        return blocks * math.prod(w.size for w in windows), blocks * math.prod(w.real_taps for w in windows)

    size, steps = cost(UNFOLDED)
    each = [sorted({1, min(max(window.stride, 1), window.taps), window.taps}) for window in (rows, columns)]
    costs = {(y, x): cost((y, x)) for y in each[0] for x in each[1]}
    room = size * (_MOST_GROWTH if channels < block else 1)
    useful = [
        folds
        for folds, (new_size, new_steps) in costs.items()
        if (new_steps < steps and new_size <= room) or (new_steps == steps and new_size < size)
    ]
    return [UNFOLDED, *sorted(useful, key=lambda folds: costs[folds][::-1])[:3]]


def fold(operation: Operation, folds: Folds, block: int) -> Operation:
    if folds == UNFOLDED:
        return operation
    return replace(operation, terms=tuple(_fold_term(term, folds, block) for term in operation.terms))


def _can_fold(term: Term, operation: Operation) -> bool:
    plain = all(window.upsample == 1 and window.dilation > 0 for window in (term.rows, term.columns))
    offsets = term.data_offset or term.weight_offset
    return term.weights is not None and plain and not offsets and term.data.buffer not in operation.pinned


def _step(window: Window, fold: int) -> int:
    """The distance between the positions at which folded groups of taps start."""
    return max(window.stride, 1) if fold >= window.taps else math.gcd(window.stride, fold * window.dilation)


def _folded(window: Window, fold: int) -> Window:
    step, taps = _step(window, fold), ceil_div(window.taps, fold)
    stride, dilation = window.stride // step, max(fold * window.dilation // step, 1)
    return Window(
        window.outputs, taps, stride * (window.outputs - 1) + dilation * (taps - 1) + 1, stride, dilation
    )


def _empty_blocks(term: Term, folds: Folds, block: int) -> tuple[int, int]:
    """A fold of 2 gives 7 taps an eighth. Its zeros may fill whole blocks, if that axis is outermost."""
    lanes = term.data.shape[2] * math.prod(folds)
    rows, columns = (
        (term.groups == 1)
        * (ceil_div(lanes, block) - ceil_div(lanes - lanes // it * (-window.taps % it), block))
        for window, it in zip((term.rows, term.columns), folds, strict=True)
    )
    return (rows, 0) if rows > columns else (0, columns)


def _merge_phase(array: Arrangement, name: str, is_outermost: bool) -> None:
    order = [it for it in array.sizes if it != "phase"]
    place = order.index(name)
    order.insert(place + (not is_outermost), "phase")
    array.order(order)
    array.merge(order[place : place + 2], name)


def _fold_term(term: Term, folds: Folds, block: int) -> Term:
    assert term.weights is not None
    empty = _empty_blocks(term, folds, block)
    data, weights = Arrangement(term.data, IMAGE), Arrangement(term.weights, KERNEL)
    data.rebias()
    for axis, window, fold in zip(("row", "column"), (term.rows, term.columns), folds, strict=True):
        step, size, start = _step(window, fold), _folded(window, fold).size, max(window.offset, 0)
        reach = start + (size - 1) * step + (fold - 1) * window.dilation + 1
        data.pad(axis, reach, before=max(-window.offset, 0), value=term.padding or 0)
        data.sample(axis, {axis: (size, step), "phase": (fold, window.dilation)}, start)
        is_outermost = bool(empty[axis == "column"])
        _merge_phase(data, "channel", is_outermost)
        weights.rebias()
        weights.split(f"kernel_{axis}", f"kernel_{axis}", "phase", fold)
        _merge_phase(weights, "input", is_outermost)
    rows, columns = _folded(term.rows, folds[0]), _folded(term.columns, folds[1])
    term = replace(term, data=data.source, weights=weights.source, rows=rows, columns=columns)
    return replace(term, padding=None, empty_blocks=empty)
