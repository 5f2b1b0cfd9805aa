"""The SRAM entries that a GEMM or ALU instruction touches, and the faults inside its loop nest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvm_ext.hw.behaviour import BEHAVIOURS
from tvm_ext.hw.checker import entries
from tvm_ext.hw.checker.distance import Operand, find_reuse
from tvm_ext.hw.checker.entries import Entries
from tvm_ext.hw.checker.findings import Kind
from tvm_ext.hw.core import Core
from tvm_ext.hw.hardware import Hardware
from tvm_ext.hw.isa import Instruction, Memory, Opcode

Fault = tuple[Kind, str]


class Nest(NamedTuple):
    """All that decides a footprint, so that instructions that repeat a kernel can share one."""

    uops: bytes
    is_alu: bool
    has_source: bool
    """False for a reset, and for an ALU operation with an immediate."""
    outer: int
    inner: int
    factors: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, instruction: Instruction, uops: bytes) -> "Nest":
        is_alu = instruction.opcode == Opcode.ALU
        factors = (
            (instruction.dst_factor_out, instruction.dst_factor_in),
            (instruction.src_factor_out, instruction.src_factor_in),
            (instruction.wgt_factor_out, instruction.wgt_factor_in),
        )
        has_source = not (instruction.use_imm if is_alu else instruction.reset)
        return cls(uops, is_alu, has_source, instruction.iter_out, instruction.iter_in, factors)


class Footprint(NamedTuple):
    dst: Entries = 0
    src: Entries = 0
    wgt: Entries = 0
    faults: tuple[Fault, ...] = ()


def footprint_of(nest: Nest, hw: Hardware) -> Footprint:
    """A nest that leaves an SRAM has that fault and no entries."""
    words = np.frombuffer(nest.uops, "<u4").astype(np.int64)
    dst, src, wgt = (
        Operand((words >> field.first_bit) & field.highest, *factors)
        for field, factors in zip(hw.geometry.fields.uop.values(), nest.factors, strict=True)
    )
    sets = []
    for operand, memory in zip((dst, src, wgt), _indexed_memories(nest, hw.core), strict=False):
        depth, highest = hw.geometry.depth(memory), int(operand.offsets.max())
        last = highest + (nest.outer - 1) * operand.outer + (nest.inner - 1) * operand.inner
        if last >= depth:
            predicate = (
                f"reaches {memory.name}[{last}], past the {depth} entries. Check its uops and factors."
            )
            return Footprint(faults=((Kind.OUT_OF_RANGE, predicate),))
        first_pass = entries.from_indices(operand.offsets, highest + 1)
        sets.append(
            entries.sweep(entries.sweep(first_pass, operand.inner, nest.inner), operand.outer, nest.outer)
        )
    faults = (*_early_reads(nest, dst, src, sets[0], hw.core), *_wrong_operand(nest, dst, src, hw.core))
    return Footprint(*sets[: None if nest.has_source else 1])._replace(faults=faults)


def _indexed_memories(nest: Nest, core: Core) -> tuple[Memory, ...]:
    """The memories in which `dst`, `src` and `wgt` must be valid indices, as far as they must."""
    if nest.is_alu:
        return (Memory.ACC,) * (2 if nest.has_source or BEHAVIOURS[core.design].imm_checks_src else 1)
    return (Memory.ACC, Memory.INP, Memory.WGT) if nest.has_source else (Memory.ACC,)


def _early_reads(nest: Nest, dst: Operand, src: Operand, written: Entries, core: Core) -> Iterator[Fault]:
    least = core.alu_distance if nest.is_alu else core.gemm_distance
    reads = {"dst": dst} if nest.is_alu or nest.has_source else {}
    if nest.is_alu and nest.has_source:
        reads = {"src": src} if BEHAVIOURS[core.design].alu_forwards_dst else {"dst": dst, "src": src}
    for name, read in reads.items():
        if reuse := find_reuse(dst, read, nest.outer, nest.inner, least):
            count = len(dst.offsets)
            across = ", across loop iterations" if reuse.writer + reuse.distance >= count else ""
            yield (
                Kind.ACCUMULATOR_DISTANCE,
                f"reads as {name} an entry of {entries.describe('ACC', written)} at distance "
                f"{reuse.distance} from its write (by uop {reuse.writer} of {count}{across}), and "
                f"{core.name} needs {least}. Put steps on other accumulators in between, or split it.",
            )


def _wrong_operand(nest: Nest, dst: Operand, src: Operand, core: Core) -> Iterator[Fault]:
    if not (BEHAVIOURS[core.design].imm_reads_src and nest.is_alu) or nest.has_source:
        return
    loops_differ = (nest.outer > 1 and src.outer != dst.outer) or (nest.inner > 1 and src.inner != dst.inner)
    if loops_differ or (src.offsets != dst.offsets).any():
        yield (
            Kind.UNSUPPORTED,
            f"has an immediate and a src other than its dst, and {core.name} would compute on ACC[src]. "
            "Give src the same indices and factors as dst.",
        )
