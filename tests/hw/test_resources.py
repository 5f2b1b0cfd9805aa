from collections import Counter
from dataclasses import replace

import pytest

from tvm_ext.errors import InputError
from tvm_ext.hw import PRESETS, Geometry, Instruction, Memory, Opcode, Setting, SettingMode, decode, encode
from tvm_ext.hw.resources import FPGAS, Fpga, estimate_resources, inventory, sram_traffic

# What `python -m benchmarks.resources check` counted in whole cores, none of which the fit has seen.
SMALL = Geometry(1, 8, 1 << 14, 1 << 14, 1 << 16, 1 << 16)
YOSYS = [
    ("xc7", "amaranth", Geometry(), (18_420, 10_641, 176, 126)),
    ("xc7", "amaranth-plus", Geometry(), (35_273, 17_434, 200, 136)),
    ("xc7", "amaranth", Geometry(4, 4, 1 << 11, 1 << 12, 1 << 11, 1 << 14), (14_642, 7_002, 80, 20.5)),
    ("xc7", "amaranth-plus", Geometry(1, 8, 1 << 11, 1 << 12, 1 << 14, 1 << 14), (18_597, 10_467, 80, 36.5)),
    ("xcup", "amaranth-plus", Geometry(2, 8, 1 << 15, 1 << 14, 1 << 16, 1 << 17), (31_006, 17_588, 136, 82)),
    ("ecp5", "amaranth", SMALL, (15_361, 7_997, 88, 100)),
    ("ecp5", "amaranth-plus", SMALL, (25_809, 13_173, 80, 112)),
]


@pytest.mark.parametrize(("family", "preset", "geometry", "counted"), YOSYS)
def test_the_model_is_near_yosys(family, preset, geometry, counted):
    found = estimate_resources(replace(PRESETS[preset], geometry=geometry), Fpga(family=family))
    assert (found.luts, found.flip_flops) == pytest.approx(counted[:2], rel=0.15)
    assert (found.dsps, found.block_rams) == pytest.approx(counted[2:], rel=0.05)


def test_the_inventory_has_the_banks_of_the_rtl():
    amaranth = pytest.importorskip("amaranth.hdl")
    from tvm_ext.hw.rtl.common.sram import VerilogPlatform
    from tvm_ext.hw.rtl.top import Top

    def banks_in(fragment):
        if isinstance(fragment, amaranth.Instance):
            yield tuple(fragment.parameters[name] for name in ("DATA_BITS", "INDEX_BITS"))
        for child, *_ in fragment.subfragments:
            yield from banks_in(child)

    geometry = Geometry(4, 4, uop_bytes=1 << 10, inp_bytes=1 << 11, wgt_bytes=1 << 13, acc_bytes=1 << 12)
    for preset, others in (("amaranth", {(128, 9): 3}), ("amaranth-plus", {(128, 9): 3, (1, 6): 4})):
        hw = replace(PRESETS[preset], geometry=geometry)
        top = amaranth.Fragment.get(Top(geometry, 512, extended=bool(hw.extensions)), VerilogPlatform())
        assert inventory.banks(hw) == Counter(banks_in(top)) + Counter(others)


def test_budgets():
    assert Fpga.resolve("XC7Z020") is FPGAS["xc7z020"]
    assert Fpga.resolve("ecp5, dsps=100") == Fpga("the budget on ecp5-85f", "ecp5", 83_640, 83_640, 100, 208)
    assert Fpga.resolve("block-rams=12.5,family=xcup") == Fpga(family="xcup", block_rams=12.5)
    for text, message in {
        "": "cannot read ''",
        "luts=many": "cannot read 'luts=many'",
        "brams=4": "block_rams=50",
        "dsps=0": "a number over 0",
        "family=ice40": "Use xc7, xcup, ecp5",
    }.items():
        with pytest.raises(InputError, match=message):
            Fpga.resolve(text)


def test_accesses_of_each_kind_of_instruction():
    hw, loops = PRESETS["amaranth-plus"], {"uop_end": 2, "iter_out": 1}
    table = {"setting": Setting.TABLE}
    stream = [
        Instruction(Opcode.LOAD, memory_type=Memory.UOP, y_size=1, x_size=2),
        Instruction(Opcode.LOAD, memory_type=Memory.INP, y_size=2, x_size=3, x_pad_0=1),
        Instruction(Opcode.LOAD, memory_type=Memory.WGT, y_size=1, x_size=5),
        Instruction(Opcode.LOAD, memory_type=Memory.ACC_8BIT, y_size=1, x_size=7),
        Instruction(Opcode.LOAD, memory_type=Memory.TABLE, y_size=1, x_size=256),
        Instruction(Opcode.GEMM, reset=1, iter_in=5, **loops),
        Instruction(Opcode.GEMM, iter_in=500, **loops),
        Instruction(Opcode.ALU, use_imm=1, iter_in=50, **loops),
        Instruction(Opcode.ALU, iter_in=100, **loops),
        Instruction(Opcode.STORE, memory_type=Memory.OUT, y_size=1, x_size=3),
        Instruction(Opcode.STAGE, setting=Setting.MUL, setting_mode=SettingMode.FIXED),
        Instruction(Opcode.STAGE, setting_mode=SettingMode.FIXED, **table),
        Instruction(Opcode.STORE, memory_type=Memory.ACC, y_size=1, x_size=4),
        Instruction(Opcode.STAGE, setting_mode=SettingMode.OFF, **table),
        Instruction(Opcode.STORE, memory_type=Memory.ACC, y_size=1, x_size=9),
    ]
    assert sram_traffic(decode(encode(stream, hw.geometry), hw.geometry), hw) == {
        Memory.UOP: (10 + 1000 + 100 + 200, 2),
        Memory.INP: (1000, 8),
        Memory.WGT: (1000, 5),
        Memory.ACC: (1000 + 100 + 2 * 200 + (4 + 1) + (9 + 1), 7 + 10 + 1000 + 100 + 200),
        Memory.OUT: (3, 1000 + 100 + 200),
        Memory.TABLE: (4, 256),
    }
