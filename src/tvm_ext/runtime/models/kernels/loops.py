"""Writing the steps of vta_program.h.

    y = exp(x + bias)         for each piece of y:  r = add(x's piece, bias);  y's piece = exp(r)

Kernels take contiguous operands. Any other is copied to a register first: a small piece of scratch memory,
which stays in the cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tvm_ext.ndarrays import Shape
from tvm_ext.runtime.models.kernels.formulas import Formula, Value, leaves, parts, with_leaves
from tvm_ext.runtime.models.kernels.views import View, merged_axes, size_of

_REGISTER_BYTES = 4096


class KernelUse(NamedTuple):
    kernel: str
    operands: tuple[View, ...]
    """The result comes first. The leading axes of each are the step's loops."""
    settings: tuple[int, ...]


@dataclass
class CStep:
    action: str
    label: str
    numbers: tuple[int, ...]
    """For COMPUTE, the extents of the loops."""
    calls: list[KernelUse] = field(default_factory=list)


class StepWriter:
    def __init__(self) -> None:
        self.steps: list[CStep] = []
        self.label = ""

    def add(self, action: str, *numbers: int) -> CStep:
        self.steps.append(CStep(action, self.label, numbers))
        return self.steps[-1]

    def stored(self, value: Value) -> View:
        """A formula's result, laid out in the order of its operands."""
        if isinstance(value, View):
            return value
        order = _memory_order(value)
        target = View.fresh(tuple(value.shape[axis] for axis in order), value.dtype)
        self.store(target, with_leaves(value, lambda it: it.transposed(order)))
        return target.transposed([order.index(axis) for axis in range(len(order))])

    def contiguous(self, value: Value) -> View:
        if isinstance(value, View) and value.is_contiguous():
            return value
        self.store(target := View.fresh(value.shape, value.dtype), value)
        return target

    def reshaped(self, value: Value, shape: Shape) -> Value:
        if all(it.reshaped(shape) for it in leaves(value)):
            return with_leaves(value, lambda it: it.split(shape))
        return self.contiguous(value).split(shape)

    def store(self, target: View, value: Value) -> None:
        """Write a value of the target's shape."""
        if not target.size:
            return
        order = [axis for axis in _memory_order(value) if value.shape[axis] > 1]
        if isinstance(value, Formula) and order == sorted(order):
            self._compute(target, value)
        else:
            source = self.stored(value)
            self.add("COMPUTE").calls.append(_copy(target, source, 0))

    def for_each(
        self, loops: int, kernel: str, target: View, operands: Sequence[Value], settings: Sequence[int]
    ) -> None:
        """Call a kernel for each index of the first `loops` axes, which the target and operands share."""
        if not target.size:
            return
        views = [target, *(leaf for it in operands for leaf in leaves(it))]
        extents = tuple(
            size for size, _ in merged_axes(target.shape[:loops], [it.strides[:loops] for it in views])
        )

        def merge(view: View) -> View:
            return view.split((*extents, *view.shape[loops:]))

        body = _LoopBody(self, extents)
        body.call(kernel, merge(target), [body.read(with_leaves(it, merge)) for it in operands], settings)

    def _compute(self, target: View, formula: Formula) -> None:
        axes = merged_axes(target.shape, [it.strides for it in (target, *leaves(formula))])
        shape = tuple(size for size, _ in axes) or (1,)
        room = _REGISTER_BYTES // max(size_of(it.dtype) for it in parts(formula))
        # The axes after this one fit in a register, with `rows` of this one.
        axis = next(it for it in range(len(shape)) if math.prod(shape[it + 1 :]) <= room)
        rows = min(shape[axis], room // math.prod(shape[axis + 1 :]))
        turns, rest = divmod(shape[axis], rows)
        for first, count, size in ((0, turns, rows), (turns * rows, 1, rest)):
            if size:
                tiled = (*shape[:axis], count, size, *shape[axis + 1 :])

                def tile(view: View, first: int = first, tiled: Shape = tiled) -> View:
                    return view.split(shape).cut(axis, first, tiled[axis] * tiled[axis + 1]).split(tiled)

                piece = with_leaves(formula, tile)
                assert isinstance(piece, Formula)
                _LoopBody(self, tiled[: axis + 1]).compute(tile(target), piece)


class _LoopBody:
    def __init__(self, writer: StepWriter, extents: Shape) -> None:
        self._loops = len(extents)
        self._before, self._step = writer.add("COMPUTE"), writer.add("COMPUTE", *extents)
        self._gathered: dict[View, View] = {}

    def read(self, value: Value) -> View:
        """A view that is contiguous in each turn."""
        if isinstance(value, Formula):
            self.compute(register := self._register(value), value)
            return register
        if value.is_contiguous(self._loops):
            return value
        if value not in self._gathered:
            register = self._gathered[value] = self._register(value)
            is_fixed = math.prod(self._step.numbers) > 1 and not any(value.strides[: self._loops])
            register.storage.is_register = not is_fixed
            (self._before if is_fixed else self._step).calls.append(_copy(register, value, self._loops))
        return self._gathered[value]

    def compute(self, target: View, formula: Formula) -> None:
        operands = [self.read(it) for it in formula.operands]
        if table := formula.table:
            operands.append(table.broadcast((*self._step.numbers, *table.shape)))
        count = math.prod(formula.shape[self._loops :]) * (
            size_of(formula.dtype) if formula.counts_bytes else 1
        )
        self.call(formula.kernel, target, operands, (count, *formula.settings))

    def call(self, kernel: str, target: View, operands: Sequence[View], settings: Sequence[int]) -> None:
        result = target if target.is_contiguous(self._loops) else self._register(target)
        self._step.calls.append(KernelUse(kernel, (result, *operands), tuple(settings)))
        if result is not target:
            self._step.calls.append(_copy(target, result, self._loops))

    def _register(self, like: Value) -> View:
        register = View.fresh(like.shape[self._loops :], like.dtype)
        register.storage.is_register = True
        return replace(register, shape=like.shape, strides=(0,) * self._loops + register.strides)


def _memory_order(value: Value) -> list[int]:
    """The axes from slowest to fastest, in the first operand that is not broadcast."""
    axes = list(range(len(value.shape)))
    for leaf in leaves(value):
        if all(stride or size == 1 for size, stride in zip(leaf.shape, leaf.strides, strict=True)):
            return sorted(axes, key=lambda axis: -abs(leaf.strides[axis]))
    return axes


def _copy(target: View, source: View, loops: int) -> KernelUse:
    """A copy of all axes but the loops, with the two that kernels/vta_copy.c does best innermost."""
    order = sorted(range(loops, len(target.shape)), key=lambda axis: -abs(target.strides[axis]))
    to, of = target.transposed(order), source.transposed(order)
    axes = [(size, *steps) for size, steps in merged_axes(to.shape, [to.strides, of.strides])]
    run = size_of(target.dtype)
    if axes and axes[-1][1:] == (run, run):
        run *= axes.pop()[0]
    if across := [it for it in range(len(axes) - 1) if axes[it][2] == run]:
        axes.insert(len(axes) - 2, axes.pop(across[-1]))
    axes = [(1, 0, 0)] * (2 - len(axes)) + axes
    if axes[-1][0] < min(axes[-2][0], 8):  # The loop's own cost would outweigh such a short row.
        axes[-2:] = axes[-1], axes[-2]
    return KernelUse("copy", (target, source), (run, len(axes), *(it for axis in axes for it in axis)))
