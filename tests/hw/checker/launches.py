"""Small launches written out by hand, and ways to damage the tokens of any launch."""

from dataclasses import replace

import numpy as np

from tvm_ext.hw import AluOp, Hardware, Instruction, Memory, Module, Opcode
from tvm_ext.hw.checker import check_recording
from tvm_ext.hw.encoding import decode, encode, encode_uops
from tvm_ext.hw.isa import module_of
from tvm_ext.hw.recording import Recording, Segment

DATA_BYTES = 1 << 18
"""Memory from address 0 that any transfer may use. The uops follow it."""
QUEUES = (
    (Module.LOAD, "push_next", Module.COMPUTE, "pop_prev"),
    (Module.COMPUTE, "push_prev", Module.LOAD, "pop_next"),
    (Module.COMPUTE, "push_next", Module.STORE, "pop_prev"),
    (Module.STORE, "push_prev", Module.COMPUTE, "pop_next"),
)


def load(memory, sram_base=0, x_size=1, **fields):
    fields = {"y_size": 1, "x_stride": x_size, **fields}
    return Instruction(Opcode.LOAD, memory_type=memory, sram_base=sram_base, x_size=x_size, **fields)


def load_uops(count=1, **fields):
    return load(Memory.UOP, x_size=count, **{"dram_base": DATA_BYTES // 4, **fields})


def store(sram_base=0, x_size=1, **fields):
    fields = {"dram_base": 4096, "memory_type": Memory.OUT, "y_size": 1, "x_stride": x_size, **fields}
    return Instruction(Opcode.STORE, sram_base=sram_base, x_size=x_size, **fields)


def gemm(**fields):
    return Instruction(Opcode.GEMM, **{"uop_end": 1, "iter_out": 1, "iter_in": 1, **fields})


def alu(operation=AluOp.ADD, **fields):
    return gemm(**{"alu_opcode": operation, "use_imm": 1, **fields})._replace(opcode=Opcode.ALU)


def nop(module, **flags):
    if module is Module.STORE:
        return Instruction(Opcode.STORE, **flags)
    return Instruction(Opcode.LOAD, memory_type=Memory.INP if module is Module.LOAD else Memory.UOP, **flags)


def finish(**flags):
    return Instruction(Opcode.FINISH, **flags)


def record(instructions, hw="pynq", uops=((0, 0, 0),), data=(), sources=()):
    """`data` is int32 values for the start of memory."""
    hw, memory = Hardware.resolve(hw), np.zeros(DATA_BYTES, np.uint8)
    memory.view("<i4")[: len(data)] = data
    segments = [Segment(0, memory), Segment(DATA_BYTES, encode_uops(uops, hw.geometry).view(np.uint8))]
    return Recording(hw, encode(instructions, hw.geometry), segments, [], sources=sources)


def findings(*arguments, **options):
    recording = record(*arguments, **options)
    return check_recording(recording, recording.hw)


def kinds(*arguments, **options):
    return {finding.kind.value for finding in findings(*arguments, **options)}


def edited(recording, edits):
    """A copy with the given (field, instruction, value) changes."""
    stream = decode(recording.instructions, recording.hw.geometry)
    for field, index, value in edits:
        stream[field][index] = value
    return replace(recording, instructions=encode(stream, recording.hw.geometry))


def token_mutants(recording, moves=(-1, 1)):
    """Labelled copies with one token pair removed, or with one of its ends moved within its module."""
    for label, edits in token_edits(decode(recording.instructions, recording.hw.geometry), moves):
        yield label, edited(recording, edits)


def token_edits(stream, moves):
    """Each mutation, as a label and its (flag, instruction, value) edits."""
    modules = np.array([module_of(*kind) for kind in stream[["opcode", "memory_type"]].tolist()])
    for sender, push, receiver, pop in QUEUES:
        senders, receivers = np.flatnonzero(modules == sender), np.flatnonzero(modules == receiver)
        pairs = zip(
            np.flatnonzero(stream[push][senders]), np.flatnonzero(stream[pop][receivers]), strict=False
        )
        for pushed, popped in pairs:
            label = f"{push} of {senders[pushed]} and {pop} of {receivers[popped]}"
            yield f"removed {label}", [(push, senders[pushed], 0), (pop, receivers[popped], 0)]
            for flag, members, place in ((push, senders, pushed), (pop, receivers, popped)):
                for move in moves:
                    if 0 <= place + move < len(members) and not stream[flag][members[place + move]]:
                        edits = [(flag, members[place], 0), (flag, members[place + move], 1)]
                        yield f"moved {flag} by {move} in {label}", edits
