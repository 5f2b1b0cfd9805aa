"""What stops a simulation, and how it says so."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from tests.hw.sim.bench import LOAD_NOP, OUTPUT_ADDRESS, Bench, alu, gemm
from tests.hw.streams import FINISH
from tvm_ext.errors import InputError, InstallError
from tvm_ext.hw import PRESETS, AluOp, Instruction, Memory
from tvm_ext.hw.sim import SimulationError, SimulationTimeoutError, Simulator

ENDLESS = {"iter_out": 16383, "iter_in": 16383, "dst_factor_in": 0, "src_factor_in": 0, "uop_end": 4096}


@pytest.mark.parametrize(
    ("core", "make", "message"),
    [
        ("pynq", lambda b: alu(AluOp.MUL, imm=2), r"ALU MUL imm=2 .*pynq has no MUL"),
        ("chisel", lambda b: b.load(Memory.ACC_8BIT, [1]), "chisel cannot load ACC_8BIT"),
        ("pynq", lambda b: b.load(Memory.WGT, [1], x_pad_0=1), "pynq cannot pad this memory"),
        ("amaranth", lambda b: Instruction(7), "<Opcode 7>.*not a legal instruction"),
        ("fsim", lambda b: alu(6), "not a legal instruction"),
        ("fsim", lambda b: b.load(Memory.OUT, [1]), "not a legal instruction"),
        ("fsim", lambda b: b.store(1, y_pad_0=1), "not a legal instruction"),
        ("fsim", lambda b: LOAD_NOP._replace(pop_prev=1), "queue that its module lacks"),
        ("chisel", lambda b: gemm(0), "makes chisel run away"),
        ("chisel", lambda b: b.store(1, y_size=0), "makes chisel run away"),
        ("fsim", lambda b: alu(AluOp.SHR, imm=-32), "shift by 32 or more"),
        (
            "fsim",
            lambda b: b.load(Memory.INP, [1], 2047, x_pad_1=1),
            "INP entry 2048, and that SRAM holds 2048",
        ),
        ("chisel", lambda b: b.uops((0, 0, 0), base=2048), "UOP entry 2048, and that SRAM holds 2048"),
        ("fsim", lambda b: gemm(uop_end=8193), "UOP entry 8192"),
        ("fsim", lambda b: b.store(2, 2047), "OUT entry 2048"),
        ("fsim", lambda b: gemm(2049, reset=1), "ACC entry 2048"),
        ("fsim", lambda b: gemm(3, src_factor_in=1024), "INP entry 2048"),
        ("fsim", lambda b: gemm(3, wgt_factor_in=512), "WGT entry 1024"),
        ("pynq", lambda b: alu(AluOp.ADD, 3, src_factor_in=1024), "ACC entry 2048"),
        ("fsim", lambda b: b.load(Memory.ACC, [1], x_size=2), "128 bytes at 0x200000, which no one buffer"),
        ("fsim", lambda b: b.store(1, y_size=2, x_stride=64), "16 bytes at 0x100400"),
        ("fsim", lambda b: b.store(1, dram_base=0), "16 bytes at 0x0"),
        ("fsim", lambda b: b.store(1, dram_base=2**32 - 1), "16 bytes at 0xffffffff0"),
        ("pynq", lambda b: gemm(2, iter_out=2), "step 2 reads ACC entry 0 at distance 2 .* pynq needs 3"),
        ("pynq", lambda b: gemm(5, iter_out=9, dst_factor_out=4), "step 5 reads ACC entry 4 at distance 1"),
        ("pynq", lambda b: alu(AluOp.ADD, 2, src_factor_in=0), "step 1 reads ACC entry 0 at distance 1"),
        ("chisel", lambda b: alu(AluOp.ADD, imm=1, iter_out=2), "at distance 1 .* chisel needs 2"),
    ],
)
def test_the_instruction_at_fault_is_named(engine, core, make, message):
    bench = Bench(core, engine)
    faulty = make(bench)
    with pytest.raises(SimulationError, match=rf"^instruction 1 \(.*{message}"):
        bench.launch(bench.uops((0, 0, 0)), faulty, FINISH)
    assert bench.results(1, bench.load(Memory.ACC, [4]), alu(AluOp.ADD, imm=1)) == [5]


@pytest.mark.parametrize(
    ("core", "insn", "steps"),
    [
        ("pynq", gemm(3, iter_out=2), 6),
        ("pynq", gemm(1, iter_out=2, reset=1), 0),
        ("pynq", gemm(0), 0),
        ("pynq", LOAD_NOP._replace(pop_prev=1, push_prev=1), 0),
        ("chisel", gemm(1, iter_out=2), 2),
    ],
)
def test_what_a_core_tolerates(engine, core, insn, steps):
    bench = Bench(core, engine)
    assert bench.launch(bench.uops((0, 0, 0)), insn, FINISH).gemm_counter == steps


@pytest.mark.parametrize("insn", [gemm(**ENDLESS), gemm(**ENDLESS, reset=1), alu(AluOp.ADD, **ENDLESS)])
@pytest.mark.parametrize("core", ["fsim", "pynq"])
def test_a_timeout_ends_one_huge_instruction(engine, core, insn):
    bench = Bench(core, engine)
    with pytest.raises(SimulationTimeoutError, match="timed out"):
        bench.launch(bench.uops(*[(n % 4, 9, 0) for n in range(4096)]), insn, FINISH, timeout=0.02)


def test_ctrl_c_ends_one_huge_instruction(engine):
    # The timer's thread can only run because the launch has let go of the GIL.
    bench, timer = Bench("fsim", engine), threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    stream = bench.uops(*[(0, 0, 0)] * 4096), gemm(**ENDLESS), FINISH
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            bench.launch(*stream, timeout=30)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert bench.results(1, bench.load(Memory.ACC, [4])) == [4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "verilog"}, "engine 'verilog' is unknown"),
        ({"kernel": "neon"}, "no 'neon' kernel. Use one of .*portable"),
        ({"engine": "numpy", "kernel": "portable"}, "numpy engine has no kernels"),
        ({"order": "load"}, "order 'load' is unknown. Use one of stream, "),
        ({"hw": PRESETS["chisel"].with_geometry(block=32)}, "only in the default geometry"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Simulator(**options)


@pytest.mark.parametrize(
    ("address", "data", "message"),
    [
        (0, np.zeros(4, np.int8), "not a contiguous, writable uint8 array"),
        (0, np.zeros(4, np.uint8)[::2], "not a contiguous, writable uint8 array"),
        (0, np.frombuffer(b"ab", np.uint8), "not a contiguous, writable uint8 array"),
        (2**32 - 1, np.zeros(2, np.uint8), "only the lowest 4 GiB"),
        (OUTPUT_ADDRESS - 1, np.zeros(2, np.uint8), "overlap the segment at 0x100000"),
        (OUTPUT_ADDRESS + 1023, np.zeros(2, np.uint8), "overlap the segment at 0x100000"),
    ],
)
def test_bad_mappings_are_refused(address, data, message):
    with pytest.raises(InputError, match=message):
        Bench("pynq", "native").simulator.map(address, data)


def test_unmapped_memory_is_out_of_reach(engine):
    bench = Bench("pynq", engine)
    bench.simulator.unmap(OUTPUT_ADDRESS)
    with pytest.raises(SimulationError, match="no one buffer holds"):
        bench.results(1)
    with pytest.raises(InputError, match="no segment starts at 0x100000"):
        bench.simulator.unmap(OUTPUT_ADDRESS)


@pytest.mark.parametrize(("offset", "count"), [(0, 0), (0, -1), (0, 65), (8, 1), (-16, 1)])
def test_the_stream_itself_must_be_mapped(offset, count):
    with pytest.raises(SimulationError, match=f"cannot fetch {count} instructions"):
        Bench("pynq", "native").simulator.run(OUTPUT_ADDRESS + offset, count)


def test_the_native_module_is_loaded_only_when_needed(monkeypatch):
    check = (
        "import sys, tvm_ext.hw.sim; tvm_ext.hw.sim.Simulator(engine='numpy');"
        "assert 'tvm_ext.hw.sim._native' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
    monkeypatch.setitem(sys.modules, "tvm_ext.hw.sim._native", None)
    with pytest.raises(InstallError, match="native simulator cannot be loaded"):
        Simulator()
