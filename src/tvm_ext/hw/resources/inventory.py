"""What the open core is made of, in the terms that its resources are fitted to."""

from collections import Counter
from typing import NamedTuple

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.hardware import Hardware
from tvm_ext.hw.isa import INSTRUCTION_BYTES, Memory

_WORD_BYTES = 8
_SHARED_ACC_BANKS = 4
_COMMAND_QUEUES = 3
_MARK_COPIES = 4  # Compute and store each own a bit for every ACC entry, and each reads both.


class Bank(NamedTuple):
    """A memory with one write port and one read port."""

    data_bits: int
    index_bits: int


def banks(hw: Hardware) -> Counter[Bank]:
    """Every memory that may become block RAM."""
    geometry, found = hw.geometry, Counter[Bank]()

    def add(count: int, data_bits: int, depth: int) -> None:
        found[Bank(data_bits, max((depth - 1).bit_length(), 1))] += count

    words = {memory: geometry.element_bytes(memory) // _WORD_BYTES for memory in Memory}
    for memory in (Memory.INP, Memory.WGT, Memory.OUT):
        add(words[memory], 8 * _WORD_BYTES, geometry.depth(memory))
    add(1, 32, geometry.depth(Memory.UOP))
    add(_COMMAND_QUEUES, 8 * INSTRUCTION_BYTES, hw.core.command_queue_depth or 1)
    acc_banks, acc_depth = _SHARED_ACC_BANKS if hw.extensions else 1, geometry.depth(Memory.ACC)
    add(acc_banks * geometry.lanes(Memory.ACC), 32, acc_depth // acc_banks)
    if hw.extensions:
        add(_MARK_COPIES, 1, acc_depth)
        add(_WORD_BYTES, 8, geometry.depth(Memory.TABLE) * words[Memory.OUT])
    return found


def logic(geometry: Geometry, extended: bool) -> dict[str, dict[str, int]]:
    """For each part of the core without its banks, the quantities that its size is linear in."""
    lanes, weights = geometry.lanes(Memory.ACC), geometry.lanes(Memory.WGT)
    gemm = {"multipliers": geometry.batch * weights, "lanes": lanes, "weights": weights}
    gemm["tree_adders"] = lanes * (
        geometry.block // 2 - 2
    )  # A lane's first two terms need only a carry chain.
    if not extended:
        return {"gemm": gemm, "accumulators": {"lanes": lanes}, "control": {"once": 1}}
    return {
        "narrow_gemm": gemm,
        "shared_accumulators": {"lanes": lanes},
        "output_stage": {"once": 1, "lanes": lanes},
        "extended_control": {"once": 1},
    }
