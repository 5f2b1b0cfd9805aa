import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.hw.streams import random_hardware
from tvm_ext.errors import EncodingError
from tvm_ext.hw import Geometry, Instruction, Memory, Opcode
from tvm_ext.hw.encoding import decode, decode_uops, encode, encode_uops, instructions_of

DEFAULT, OLD = Geometry(), Geometry(isa="0.0.1")


@given(
    st.integers(0, 999), st.sampled_from([Opcode.LOAD, Opcode.GEMM, Opcode.ALU, Opcode.FINISH]), st.randoms()
)
def test_fields_land_on_their_bits_and_come_back(seed, opcode, rng):
    geometry = random_hardware(seed).geometry
    fields = geometry.fields.format_of(opcode)
    values = {name: rng.randint(f.lowest, f.highest) for name, f in fields.items()} | {"opcode": opcode}
    data = encode([Instruction(**values)], geometry)
    expected = sum(values[name] % (1 << f.width) << f.first_bit for name, f in fields.items())
    assert int.from_bytes(data.tobytes(), "little") == expected
    assert instructions_of(decode(data, geometry)) == [Instruction(**values)]


@pytest.mark.parametrize(("geometry", "first_byte_pair"), [(DEFAULT, 0x201), (OLD, 0x001)])
def test_a_store_names_out_in_both_versions(geometry, first_byte_pair):
    store = Instruction(Opcode.STORE, memory_type=Memory.OUT)
    data = encode([store], geometry)
    assert data.view("<u2")[0, 0] == first_byte_pair
    assert instructions_of(decode(data, geometry)) == [store]


@pytest.mark.parametrize(
    ("geometry", "insn", "message"),
    [
        (DEFAULT, Instruction(Opcode.LOAD, x_pad_0=16), "x_pad_0 is 16, but its 4-bit field holds 0 to 15"),
        (DEFAULT, Instruction(Opcode.LOAD, x_stride=-1), "x_stride is -1"),
        (DEFAULT, Instruction(Opcode.ALU, imm=40000), "imm is 40000, .* -32768 to 32767"),
        (DEFAULT, Instruction(Opcode.GEMM, iter_in=16384), "iter_in is 16384"),
        (DEFAULT, Instruction(Opcode.GEMM, imm=1), "imm is 1, but its opcode has no such field"),
        (OLD, Instruction(Opcode.ALU, alu_opcode=4), "alu_opcode is 4"),
        (OLD, Instruction(Opcode.LOAD, memory_type=Memory.ACC_8BIT), "memory_type is 5"),
    ],
)
def test_a_value_too_wide_for_its_field_is_refused(geometry, insn, message):
    with pytest.raises(EncodingError, match=f"instruction 1: {message}"):
        encode([Instruction(Opcode.FINISH), insn], geometry)


def test_other_refusals():
    with pytest.raises(EncodingError, match="more than 64 bits"):
        encode([Instruction(Opcode.LOAD, dram_base=2**70)], DEFAULT)
    with pytest.raises(EncodingError, match="17 bytes are not a whole number"):
        decode(bytes(17), DEFAULT)
    with pytest.raises(EncodingError, match="uop 0: wgt is 1024"):
        encode_uops([(0, 0, 1024)], DEFAULT)


def test_uops():
    uops = [[1, 2, 3], [2047, 2047, 1023]]
    words = encode_uops(uops, DEFAULT)
    assert words.tolist() == [1 | 2 << 11 | 3 << 22, 0xFFFF_FFFF]
    np.testing.assert_array_equal(decode_uops(words, DEFAULT), uops)
