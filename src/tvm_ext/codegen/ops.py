"""Tile operations: what lowering produces and linking consumes. They have no addresses and no tokens."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tvm_ext.hw import ALU, TABLE_ROWS, AluOp, Costs, Memory, Setting
from tvm_ext.runtime import HostStep, ProgramTensor

EntryIndices = npt.NDArray[np.int64]
DST, SRC, WGT = range(3)
_SMALL_BOX = 4096


@dataclass(eq=False)
class Tile:
    """A stretch of SRAM that holds part of a buffer for a while."""

    buffer: str
    memory: Memory
    size: int


class Place(NamedTuple):
    tile: Tile
    offset: int = 0


class Axis(NamedTuple):
    """A loop, with the distance that each operand moves per iteration."""

    extent: int
    strides: tuple[int, int, int]


class Sweep(NamedTuple):
    """The steps over one box: where (dst, src, wgt) start, and the loops that move them."""

    starts: tuple[int, int, int]
    axes: tuple[Axis, ...]

    @property
    def steps(self) -> int:
        return math.prod(axis.extent for axis in self.axes)


class StepPattern:
    """The steps of one operation, in no particular order. Operations that differ only in place share one."""

    def __init__(self, sweeps: Iterable[Sweep]) -> None:
        self.sweeps = tuple(sweeps)
        self.steps = sum(sweep.steps for sweep in self.sweeps)
        self._entries: dict[int, EntryIndices] = {}

    def __repr__(self) -> str:
        return f"Pattern({list(self.sweeps)})"

    def entries(self, operand: int) -> EntryIndices:
        """The distinct entries that an operand touches, in order."""
        if operand not in self._entries:
            parts = [
                footprint(sweep.starts[operand], ((a.extent, a.strides[operand]) for a in sweep.axes))
                for sweep in self.sweeps
            ]
            self._entries[operand] = distinct(np.concatenate(parts))
        return self._entries[operand]

    def span(self, operand: int) -> tuple[int, int]:
        """The first entry that an operand touches, and the one after its last."""
        entries = self.entries(operand)
        return entries.item(0), entries.item(-1) + 1

    @cached_property
    def repeats(self) -> bool:
        """Whether some accumulator is written by more than one step."""
        return len(self.entries(DST)) < self.steps


class Action(Enum):
    """What a tile operation does when it is not an `AluOp`."""

    RESET = "reset"
    GEMM = "gemm"
    COPY = "copy"
    """The ALU has no copy: `in_place` removes each one or spells it out."""
    LOOK_UP = "look up"
    """Only a store can: `output_stage` moves each one there."""


class Compute(NamedTuple):
    source: str
    action: Action | AluOp
    pattern: StepPattern
    dst: Place
    src: Place | None = None
    wgt: Place | None = None
    imm: int | None = None

    def step_cycles(self, costs: Costs) -> float:
        if not isinstance(self.action, AluOp):
            return costs.gemm_step
        return ALU[self.action].cost * (
            costs.alu_tensor_step if self.imm is None else costs.alu_immediate_step
        )


class Rectangle(NamedTuple):
    """The shape of a DMA, in elements. SRAM holds the padded rectangle densely."""

    columns: int
    rows: int = 1
    stride: int = 0
    pads: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, bottom, left and right."""

    @property
    def sram_size(self) -> int:
        top, bottom, left, right = self.pads
        return (top + self.rows + bottom) * (left + self.columns + right)


class StageStep(NamedTuple):
    """A step of the output stage. An operand in SRAM moves by `stride` entries, or slots, with each run."""

    setting: Setting
    operand: int | Place
    stride: int = 0

    def entries(self, runs: int) -> int:
        return (1 + self.stride * (runs - 1)) * (TABLE_ROWS if self.setting is Setting.TABLE else 1)


class Transfer(NamedTuple):
    """A store if `memory` is OUT, else a load. `address` counts elements from the start of the tensor."""

    source: str
    memory: Memory
    place: Place
    tensor: int
    address: int
    shape: Rectangle
    steps: tuple[StageStep, ...] = ()
    """What the output stage does to the entries of a store, in runs of `run` that share their operands."""
    run: int = 0

    def operands(self) -> Iterator[tuple[Place, int]]:
        """Those of its steps that lie in SRAM, with their sizes."""
        runs = -(-self.shape.sram_size // self.run) if self.run else 1
        return ((it.operand, it.entries(runs)) for it in self.steps if isinstance(it.operand, Place))


Op = Compute | Transfer


@dataclass(frozen=True, eq=False)
class Lowered:
    """One function as tile operations. Its parameters are the first of `tensors`."""

    name: str
    tensors: tuple[ProgramTensor, ...]
    parameter_count: int
    steps: tuple[tuple[Op, ...] | HostStep, ...]
    buffer_depth: int | None = None

    def __str__(self) -> str:
        names = [tensor.name for tensor in self.tensors]
        return "\n".join(
            f"host {step.name}" if isinstance(step, HostStep) else format_ops(step, names)
            for step in self.steps
        )


def distinct(entries: EntryIndices) -> EntryIndices:
    """Like np.unique, but much faster on short arrays."""
    ordered = np.sort(entries)
    keep = np.ones(len(ordered), bool)
    keep[1:] = ordered[1:] != ordered[:-1]
    return ordered[keep]


def grid(start: int, axes: Iterable[tuple[int, int]]) -> EntryIndices:
    """`start + index . strides` over a box given as (extent, stride) pairs, the first outermost."""
    box = tuple(axes)
    return (_small_offsets if math.prod(extent for extent, _ in box) <= _SMALL_BOX else _spread)(box) + start


def _spread(axes: tuple[tuple[int, int], ...]) -> EntryIndices:
    entries = np.zeros(1, np.int64)
    for extent, stride in axes:
        entries = (entries[:, None] + np.arange(extent) * stride).ravel()
    return entries


_small_offsets = lru_cache(maxsize=1024)(_spread)  # Tiles have few different shapes.


def footprint(start: int, axes: Iterable[tuple[int, int]]) -> EntryIndices:
    """The entries of `grid`, in any order, without the repeats of axes that stand still."""
    return grid(start, (axis for axis in axes if axis[1]))


def places(op: Op) -> Iterator[tuple[Place, int, int]]:
    """Each operand of an operation, with the first entry and the end of the range that it touches."""
    if isinstance(op, Transfer):
        yield op.place, op.place.offset, op.place.offset + op.shape.sram_size
        yield from ((place, place.offset, place.offset + size) for place, size in op.operands())
        return
    for operand, place in enumerate((op.dst, op.src, op.wgt)):
        if place is not None:
            first, end = op.pattern.span(operand)
            yield place, place.offset + first, place.offset + end


def operand_places(op: Op) -> tuple[Place | None, ...]:
    if isinstance(op, Compute):
        return op.dst, op.src, op.wgt
    return (op.place, *(place for place, _ in op.operands())) if op.steps else (op.place,)


def lifetimes(ops: Iterable[Op]) -> dict[Tile, list[int]]:
    """The first and last operation that touches each tile, in order of first use."""
    lives: dict[Tile, list[int]] = {}
    for time, op in enumerate(ops):
        for place in operand_places(op):
            if place is not None:
                lives.setdefault(place.tile, [time, time])[1] = time
    return lives


def format_ops(ops: Iterable[Op], tensor_names: list[str]) -> str:
    """A listing with one line for each operation. Tiles are numbered in order of first use."""
    numbers: dict[Tile, int] = {}

    def name(place: Place) -> str:
        number = numbers.setdefault(place.tile, len(numbers))
        return f"{place.tile.buffer}#{number}" + (f"{place.offset:+}" if place.offset else "")

    def describe(op: Op) -> str:
        if isinstance(op, Compute):
            operands = [name(place) for place in (op.dst, op.src, op.wgt) if place]
            operands += [] if op.imm is None else [str(op.imm)]
            return f"{op.action.name.lower()} {', '.join(operands)} ({op.pattern.steps} steps)"
        shape = op.shape
        dram = f"{tensor_names[op.tensor]}[{op.address}] ({shape.rows}x{shape.columns}"
        dram += f", stride {shape.stride}" * (shape.rows > 1) + f", pads {shape.pads}" * any(shape.pads) + ")"
        if op.memory == Memory.OUT:
            steps = (
                f", {setting.name.lower()} {name(operand) if isinstance(operand, Place) else operand}"
                for setting, operand, _ in op.steps
            )
            return f"store {name(op.place)} to {dram}{''.join(steps)}" + f", in runs of {op.run}" * bool(
                op.run
            )
        return f"load {name(op.place)} from {dram}"

    return "\n".join(map(describe, ops))
