"""The cores that upstream VTA published."""

from dataclasses import replace

from tvm_ext.hw.core import Core, Design
from tvm_ext.hw.costs import REFERENCE
from tvm_ext.hw.isa import Memory

_BORROWED = replace(REFERENCE, basis="the pynq figures, resting on no measurement of this core")
_ALL_MEMORIES = frozenset({Memory.INP, Memory.WGT, Memory.ACC})

PYNQ = Core(
    name="pynq",
    design=Design.HLS,
    costs=REFERENCE,
    clock_mhz=100,
    bus_bits=64,
    has_mul=False,
    has_acc_8bit=False,
    longest_left_shift=16,
    longest_right_shift=15,
    padded_memories=frozenset({Memory.INP}),
    gemm_distance=3,
    alu_distance=3,
    uop_limit=None,
    command_queue_depth=512,
    token_limit=1024,
)
ULTRA96 = replace(PYNQ, name="ultra96", costs=_BORROWED, clock_mhz=333, bus_bits=128)
# No bitstream is published for this board, so users build it from sources that pad ACC.
ZCU104 = replace(ULTRA96, name="zcu104", padded_memories=frozenset({Memory.INP, Memory.ACC}))

CHISEL = Core(
    name="chisel",
    design=Design.CHISEL,
    costs=_BORROWED,
    clock_mhz=100,
    bus_bits=64,
    has_mul=False,
    has_acc_8bit=False,
    longest_left_shift=31,
    longest_right_shift=31,
    padded_memories=_ALL_MEMORIES,
    gemm_distance=1,
    alu_distance=2,
    uop_limit=2048,
    command_queue_depth=512,
    token_limit=255,
)
DE10NANO = replace(CHISEL, name="de10nano", design=Design.CHISEL_UNPIPELINED, alu_distance=1)

FSIM = Core(
    name="fsim",
    design=Design.SIM,
    costs=_BORROWED,
    clock_mhz=100,
    bus_bits=64,
    has_mul=True,
    has_acc_8bit=True,
    longest_left_shift=31,
    longest_right_shift=31,
    padded_memories=_ALL_MEMORIES | {Memory.ACC_8BIT},
    gemm_distance=1,
    alu_distance=1,
    uop_limit=None,
    command_queue_depth=None,
    token_limit=None,
)
