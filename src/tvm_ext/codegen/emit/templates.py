"""Tile operations whose addresses are filled in later, so that similar runs of a nest are worked out once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.arithmetic.registers import (
    ConstantRegister,
    RegisterCode,
    RegisterStep,
    Save,
    SlotRegister,
    Temporary,
    TileRegister,
)
from tvm_ext.codegen.emit.dma import Burst, plan_bursts, plan_padded_bursts, spans
from tvm_ext.codegen.emit.tensors import TensorTable
from tvm_ext.codegen.loops.nests import TARGET, Coordinates, Group, Nest, Piece, Work, slot_of
from tvm_ext.codegen.ops import Action, Axis, EntryIndices, Rectangle, StepPattern, Sweep, distinct, grid
from tvm_ext.hw import Geometry, Memory
from tvm_ext.ir import Index, Refusal, Var
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx

PieceAddresses = Sequence[Index]
"""Where a register's elements lie, for each piece of a group."""


class Arithmetic(NamedTuple):
    step: RegisterStep
    pattern: StepPattern


class TemplateMove(NamedTuple):
    """A burst between a register and a tensor. If `slot` is given, that slot's offset moves it in DRAM."""

    memory: Memory
    register: TileRegister
    tensor: int
    slot: int | None
    burst: Burst


@dataclass
class Template:
    ops: list[Arithmetic | TemplateMove] = field(default_factory=list)
    scratch: dict[TileRegister, tuple[Memory, int]] = field(default_factory=dict)
    """The registers that are not the schedule's own buffers, with their SRAM and size."""


class NestContext(NamedTuple):
    """All that a template depends on besides the work itself."""

    nest: Nest
    pitches: Mapping[int, Coordinates]
    tensors: TensorTable
    geometry: Geometry

    def address(self, slot: int, piece: Piece) -> Index:
        return ix.weighted_sum(zip(piece.coordinates[slot], self.pitches.get(slot, (1,)), strict=True))


def load_template(site: NestContext, work: Work) -> Template:
    """The loads for a statement that writes INP, WGT or TABLE, which nothing but a DMA can do."""
    target = site.nest.buffers[TARGET]
    assert target.memory is not None
    memory, register = target.memory, SlotRegister(TARGET, target.memory)
    fills: dict[int, EntryIndices] = {}
    copies: list[tuple[vx.Read, Group]] = []
    for group in work.groups:
        form = group.form
        while isinstance(form, vx.Cast):
            form = form.value
        if isinstance(form, vx.Constant) and target.dtype.bits == 8:
            fills[vx.INT8.wrap(form.value)] = _slot_entries(site, group, TARGET)
        elif (
            isinstance(form, vx.Read)
            and form.buffer.memory is None
            and form.dtype.bits == target.dtype.bits == 8
        ):
            copies.append((form, group))
        else:
            raise Refusal(
                f"{target.name} is in the {memory.name} SRAM, which can only be filled by copying an 8-bit "
                "buffer from DRAM, with constant padding. Write the values to a global int8 buffer first."
            )
    template, nothing = Template(), np.empty(0, np.int64)
    for read, group in copies:
        slot = slot_of(read)
        # Every core pads INP with zeros; other padding is loaded from constants.
        zeros = fills.pop(0, nothing) if memory == Memory.INP else nothing
        entries = (_slot_entries(site, group, one) for one in (TARGET, slot))
        bursts, unpadded = plan_padded_bursts(next(entries), next(entries), zeros, site.geometry)
        fills |= {0: unpadded} if len(unpadded) else {}
        template.ops += [
            TemplateMove(memory, register, site.tensors.number(read.buffer), slot, b) for b in bursts
        ]
    for value, filled in fills.items():
        for start, length in spans(filled, site.geometry.fields.transfer["x_size"].highest):
            tensor = site.tensors.constant(value, memory, length)
            template.ops.append(
                TemplateMove(memory, register, tensor, None, Burst(start, 0, Rectangle(length, 1, length)))
            )
    return template


def compute_template(site: NestContext, group: Group, code: RegisterCode) -> Template:
    return _TemplateBuilder(site, group, code).build()


class _TemplateBuilder:
    def __init__(self, site: NestContext, group: Group, code: RegisterCode) -> None:
        self._site, self._group, self._code = site, group, code
        self._template = Template()
        self._addresses: dict[TileRegister, PieceAddresses] = {}
        self._patterns: dict[tuple[int, ...], StepPattern] = {}

    def build(self) -> Template:
        for step in self._code:
            if isinstance(step, Save):
                self._save(step)
            elif isinstance(step.src, SlotRegister) and self._loads_straight_into_dst(step, step.src):
                self._load(step.src, step.dst, self._open(step.dst))
            else:
                operands = [self._open(one) if one else None for one in (step.dst, step.src, step.wgt)]
                key = tuple(map(id, operands))
                if key not in self._patterns:
                    self._patterns[key] = StepPattern(self._sweeps(operands))
                self._template.ops.append(Arithmetic(step, self._patterns[key]))
        return self._template

    def _loads_straight_into_dst(self, step: RegisterStep, src: SlotRegister) -> bool:
        if step.action is not Action.COPY or src.slot in self._site.pitches:
            return False
        return sum(other.src == src for other in self._code) == 1 and self._is_one_to_one(src.slot)

    def _open(self, register: TileRegister) -> PieceAddresses:
        """A register's addresses; on first use, this also makes room for it and loads it."""
        if register not in self._addresses:
            self._addresses[register] = self._create(register)
        return self._addresses[register]

    def _create(self, register: TileRegister) -> PieceAddresses:
        site, pieces = self._site, self._group.pieces
        if isinstance(register, SlotRegister) and register.slot in site.pitches:
            return [site.address(register.slot, piece) for piece in pieces]
        if isinstance(register, ConstantRegister):
            tensor = site.tensors.constant(
                register.value, register.memory, diagonal=register.memory == Memory.WGT
            )
            self._template.scratch[register] = register.memory, 1
            self._template.ops.append(
                TemplateMove(register.memory, register, tensor, None, Burst(0, 0, Rectangle(1, 1, 1)))
            )
            return [Index()] * len(pieces)
        if isinstance(register, Temporary) or self._is_one_to_one(register.slot):
            addresses = self._dense_addresses
        else:
            addresses = self._packed(
                [site.address(register.slot, piece) for piece in pieces], skip_repeats=True
            )
        in_inp = isinstance(register, SlotRegister) and register.memory == Memory.INP
        size = max(address.high for address in addresses) + 1
        self._template.scratch[register] = Memory.INP if in_inp else Memory.ACC, size
        if isinstance(register, SlotRegister):
            self._load(register, register, addresses)
        return addresses

    @cached_property
    def _dense_addresses(self) -> PieceAddresses:
        """One entry for each step, arranged like an operand if possible, so that copies can be dropped."""
        pieces = self._group.pieces
        steps = sum(piece.steps for piece in pieces)
        for slot in pieces[0].coordinates:
            addresses = [self._site.address(slot, piece) for piece in pieces]
            low, high = min(address.low for address in addresses), max(address.high for address in addresses)
            if high - low + 1 == steps and self._is_one_to_one(slot):
                return [address - low for address in addresses]
        return self._packed([self._site.address(TARGET, piece) for piece in pieces], skip_repeats=False)

    def _packed(self, models: PieceAddresses, skip_repeats: bool) -> PieceAddresses:
        """The pieces one after another, each with its axes in the order that they have in `models`."""
        addresses, size = [], 0
        for piece, model in zip(self._group.pieces, models, strict=True):
            axes: list[Var] = sorted(piece.axes, key=lambda axis: -abs(model.terms.get(axis, 0)))
            axes = [axis for axis in axes if axis in model.terms or not skip_repeats]
            addresses.append(ix.flatten(map(Index.of, axes), (axis.extent for axis in axes)) + size)
            size = addresses[-1].high + 1
        return addresses

    def _is_one_to_one(self, slot: int) -> bool:
        entries = _slot_entries(self._site, self._group, slot)
        return len(distinct(entries)) == sum(piece.steps for piece in self._group.pieces)

    def _load(self, operand: SlotRegister, register: TileRegister, addresses: PieceAddresses) -> None:
        self._move(operand.memory, register, addresses, operand.slot, 0)

    def _save(self, save: Save) -> None:
        planes = sum(isinstance(step, Save) for step in self._code)
        start = save.plane * (self._site.nest.shapes[TARGET][0] // planes)
        self._move(Memory.OUT, save.src, self._open(save.src), TARGET, start)

    def _move(
        self, memory: Memory, register: TileRegister, addresses: PieceAddresses, slot: int, start: int
    ) -> None:
        site, sram, dram = self._site, [], []
        for piece, near in zip(self._group.pieces, addresses, strict=True):
            far = site.address(slot, piece) + start
            axes = [axis for axis in piece.axes if axis in near.terms or axis in far.terms]
            sram.append(_entries(near, axes))
            dram.append(_entries(far, axes))
        tensor = site.tensors.number(site.nest.buffers[slot])
        bursts = plan_bursts(np.concatenate(sram), np.concatenate(dram), site.geometry)
        self._template.ops += [TemplateMove(memory, register, tensor, slot, burst) for burst in bursts]

    def _sweeps(self, operands: Sequence[PieceAddresses | None]) -> Iterator[Sweep]:
        for number, piece in enumerate(self._group.pieces):
            dst, src, wgt = (addresses[number] if addresses else Index() for addresses in operands)
            axes = (
                Axis(v.extent, (dst.terms.get(v, 0), src.terms.get(v, 0), wgt.terms.get(v, 0)))
                for v in piece.axes
            )
            yield Sweep((dst.constant, src.constant, wgt.constant), tuple(axes))


def _entries(address: Index, axes: Sequence[Var]) -> EntryIndices:
    return grid(address.constant, ((axis.extent, address.terms.get(axis, 0)) for axis in axes))


def _slot_entries(site: NestContext, group: Group, slot: int) -> EntryIndices:
    return np.concatenate([_entries(site.address(slot, piece), piece.axes) for piece in group.pieces])
