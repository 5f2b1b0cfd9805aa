import networkx as nx
import numpy as np
import pytest

from tests.hw.checker.adversary import assert_no_mutant_escapes
from tests.hw.checker.launches import (
    QUEUES,
    alu,
    findings,
    finish,
    gemm,
    kinds,
    load,
    load_uops,
    nop,
    store,
    token_mutants,
)
from tests.hw.streams import random_hardware, random_launch
from tvm_ext.hw import Memory, Module, Opcode
from tvm_ext.hw.checker import Kind, check_recording
from tvm_ext.hw.checker.findings import FINDINGS_PER_KIND
from tvm_ext.hw.encoding import decode, decode_uops, instructions_of
from tvm_ext.hw.isa import module_of

SIXTEEN_RESULTS = [
    load_uops(),
    load(Memory.ACC, 0, 16, dram_base=2048),
    alu(iter_in=16, dst_factor_in=1, src_factor_in=1, push_next=1),
]


def reload_beside_gemm(entry):
    """A GEMM on the even INP entries up to 14, and a load that does not wait for it."""
    return [
        load(Memory.INP, 0, 16),
        load(Memory.WGT, push_next=1),
        load_uops(),
        load(Memory.ACC, 0, 8),
        gemm(iter_in=8, dst_factor_in=1, src_factor_in=2, pop_prev=1),
        load(Memory.INP, entry, push_next=1),
        finish(pop_prev=1),
    ]


def test_a_race_names_the_instructions_the_entries_and_the_token():
    (finding,) = findings(reload_beside_gemm(6))
    assert finding.instructions == (4, 5)
    assert str(finding) == (
        "race: instruction 4 (GEMM) reads INP[6], which instruction 5 (LOAD INP) overwrites, and no token "
        "orders them. Add a compute-to-load token: push_prev on 4, pop_next on 5."
    )


def test_entries_between_those_that_a_gemm_reads_are_free():
    assert not findings(reload_beside_gemm(7))


@pytest.mark.parametrize(
    ("hw", "racing"),
    [
        ("pynq", {"alu", "reset"}),
        ("fsim", {"alu", "reset", "load"}),
        ("chisel", {"alu"}),
        ("amaranth", {"alu"}),
    ],
)
def test_what_disturbs_a_store_depends_on_the_core(hw, racing):
    writers = {"alu": alu(), "reset": gemm(reset=1), "load": load(Memory.ACC)}
    for name, writer in writers.items():
        stream = [*SIXTEEN_RESULTS, store(0, 16, pop_prev=1, push_prev=1), writer, finish(pop_next=1)]
        assert kinds(stream, hw) == ({"race"} if name in racing else set()), name


def store_then_load(memory, relay=(), **fields):
    """A store of the first 4 of each 8 elements of 16 bytes from 0x400, and a load of the same shape."""
    return [
        *SIXTEEN_RESULTS,
        store(0, 4, dram_base=64, y_size=4, x_stride=8, pop_prev=1, push_prev=1),
        *relay,
        load(memory, 100, y_size=4, **fields),
        nop(Module.LOAD, push_next=1),
        finish(pop_prev=1, pop_next=int(not relay)),
    ]


def test_interleaved_rows_of_dram_do_not_race():
    assert not findings(store_then_load(Memory.INP, dram_base=68, x_size=4, x_stride=8))
    assert not findings(store_then_load(Memory.ACC, dram_base=17, x_size=1, x_stride=2))


def test_one_shared_element_of_dram_is_a_race():
    (finding,) = findings(store_then_load(Memory.INP, dram_base=91, x_size=1, x_stride=1))
    assert finding.message == (
        "instruction 3 (STORE) writes DRAM within 0x5b0..0x5bf, which instruction 4 (LOAD INP) reads, and no "
        "token orders them. Add a store-to-compute token after 3, and then a compute-to-load token before 4."
    )
    assert kinds(store_then_load(Memory.ACC, dram_base=22, x_size=1, x_stride=1)) == {"race"}


def test_tokens_through_compute_order_a_load_after_a_store():
    relay = [nop(Module.COMPUTE, pop_next=1, push_prev=1)]
    assert not findings(store_then_load(Memory.INP, relay, dram_base=64, x_size=4, pop_next=1))


def test_a_store_must_wait_for_a_load_of_the_same_memory():
    stream = [
        load(Memory.INP, dram_base=4096, push_next=1),
        *SIXTEEN_RESULTS,
        store(pop_prev=1, push_prev=1),
        finish(pop_prev=1, pop_next=1),
    ]
    (finding,) = findings(stream)
    assert "(LOAD INP) reads DRAM within 0x10000..0x1000f, which instruction 4 (STORE) overwrites" in str(
        finding
    )


def test_endless_races_are_reported_up_to_a_limit():
    *start, reload, end = reload_beside_gemm(6)
    found = findings([*start, *[reload._replace(push_next=0)] * 100, reload, end])
    assert [finding.kind for finding in found] == [Kind.RACE] * FINDINGS_PER_KIND


def accesses(recording):
    """For each instruction, the sets of SRAM entries and DRAM bytes that it reads and writes on pynq."""
    geometry, uop_segment = recording.hw.geometry, recording.before[-1]
    pool, uops = decode_uops(uop_segment.data.view("<u4"), geometry), {}
    for insn in instructions_of(decode(recording.instructions, geometry)):
        if insn.opcode in (Opcode.LOAD, Opcode.STORE):
            size = geometry.element_bytes(Memory(insn.memory_type))
            elements = [
                insn.dram_base + y * insn.x_stride + x for y, x in np.ndindex(insn.y_size, insn.x_size)
            ]
            dram = {byte for element in elements for byte in range(element * size, (element + 1) * size)}
            area = (insn.y_size + insn.y_pad_0 + insn.y_pad_1) * (insn.x_size + insn.x_pad_0 + insn.x_pad_1)
            sram = {(insn.memory_type, insn.sram_base + entry) for entry in range(area)}
            if insn.memory_type == Memory.UOP:
                first = insn.dram_base - uop_segment.address // 4
                uops |= {insn.sram_base + x: pool[first + x] for x in range(insn.x_size)}
            yield (dram, sram) if insn.opcode == Opcode.LOAD else (sram, dram)
            continue
        reads, writes = set(), set()
        for o, i, u in np.ndindex(insn.iter_out, insn.iter_in, insn.uop_end - insn.uop_bgn):
            dst, src, wgt = uops[insn.uop_bgn + u]
            writes.add((Memory.OUT, dst + o * insn.dst_factor_out + i * insn.dst_factor_in))
            if insn.opcode == Opcode.GEMM and not insn.reset:
                reads.add((Memory.INP, src + o * insn.src_factor_out + i * insn.src_factor_in))
                reads.add((Memory.WGT, wgt + o * insn.wgt_factor_out + i * insn.wgt_factor_in))
        yield reads, writes


def precedence(recording):
    stream = instructions_of(decode(recording.instructions, recording.hw.geometry))
    members = {module: [] for module in Module}
    for index, insn in enumerate(stream):
        members[module_of(insn.opcode, insn.memory_type)].append(index)
    graph = nx.DiGraph()
    for indices in members.values():
        nx.add_path(graph, indices)
    for sender, push, receiver, pop in QUEUES:
        pushes = [index for index in members[sender] if getattr(stream[index], push)]
        pops = [index for index in members[receiver] if getattr(stream[index], pop)]
        graph.add_edges_from(zip(pushes, pops, strict=True))
    return graph


@pytest.mark.parametrize("seed", range(6))
def test_races_are_exactly_those_that_brute_force_finds(seed):
    recording = random_launch(random_hardware(seed, ["pynq"]), seed, operations=20)
    touched = list(accesses(recording))
    conflicts = [
        (first, second)
        for second, (reads, writes) in enumerate(touched)
        for first, (its_reads, its_writes) in enumerate(touched[:second])
        if reads & its_writes or writes & its_reads
    ]
    for label, mutant in token_mutants(recording, moves=()):
        graph = precedence(mutant)
        races = {pair for pair in conflicts if not nx.has_path(graph, *pair)}
        found = {f.instructions for f in check_recording(mutant, mutant.hw) if f.kind is Kind.RACE}
        assert found <= races, label
        assert bool(found) == bool(races), label


@pytest.mark.parametrize("seed", range(10))
def test_no_damaged_token_escapes_in_random_launches(seed):
    assert_no_mutant_escapes(random_launch(random_hardware(seed), seed, operations=16))
