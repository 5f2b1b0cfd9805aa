"""Seeded ways to spoil a launch or its file."""

import io
import zipfile
from dataclasses import replace

import numpy as np

from tvm_ext.hw.recording import Segment

_ODD_ARRAYS = (
    np.zeros(0),
    np.array(7),
    np.array([-1]),
    np.array([2**64 - 1], np.uint64),
    np.array([np.nan]),
    np.zeros((0, 16), np.uint8),
    np.zeros((3, 5), np.uint8),
    np.zeros(2, "i1,f4"),
    np.array([None]),
    np.array(b"\xff\xfe{"),
    np.array("[" * 5000),
    np.array('{"LOG_BLOCK": 40}'),
    np.array('{"LOG_BLOCK": 5, "HW_VER": "0.0.1"}'),
    np.array('{"sources": [1], "format_version": 1}'),
    np.array([0xFFFFFFFF], np.uint32).view("<U1"),
)


def damage_stream(recording, rng):
    """The launch with a few fields, bits, instructions or uops changed."""
    for spoil in rng.choices(
        [_set_field, _flip_bit, _move, _flip_uop, _randomise], [12, 4, 2, 3, 1], k=rng.randint(1, 3)
    ):
        recording = spoil(recording, rng)
    return recording


def damage_file(data, rng):
    """The bytes of an .npz file, spoilt as a whole or inside one member whose checksum is still right."""
    if rng.random() < 0.3:
        return _spoil_bytes(data, rng)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name, choice = rng.choice(sorted(members)), rng.random()
    if choice < 0.05:
        del members[name]
    elif choice < 0.3:
        np.save(buffer := io.BytesIO(), rng.choice(_ODD_ARRAYS))
        members[name] = buffer.getvalue()
    else:
        members[name] = _spoil_bytes(members[name], rng)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return buffer.getvalue()


def _spoil_bytes(data, rng):
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    spoilt = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        near_an_end = rng.randrange(min(len(data), 700))  # Where the headers and the directory are.
        position = rng.choice([near_an_end // 5, -1 - near_an_end, rng.randrange(len(data))])
        spoilt[position] = rng.choice([0, 255, rng.randrange(256), rng.choice(b"0123456789-(,)")])
    return bytes(spoilt)


def _set_field(recording, rng):
    table, instructions = recording.hw.geometry.fields, recording.instructions.copy()
    row = instructions[rng.randrange(len(instructions))]
    bits = int.from_bytes(row.tobytes(), "little")
    first_bit, width, _ = rng.choice(list(table.format_of(bits & table.common["opcode"].highest).values()))
    old = (bits >> first_bit) % (1 << width)
    new = rng.choice([0, 1, -1, old - 1, old + 1, old + 16, rng.getrandbits(width)]) % (1 << width)
    row[...] = list((bits ^ (old ^ new) << first_bit).to_bytes(len(row), "little"))
    return replace(recording, instructions=instructions)


def _flip_bit(recording, rng):
    return replace(recording, instructions=_with_a_bit_flipped(recording.instructions, rng))


def _flip_uop(recording, rng):
    *others, (address, uops) = recording.before
    return replace(recording, before=[*others, Segment(address, _with_a_bit_flipped(uops, rng))])


def _move(recording, rng):
    order = list(range(len(recording.instructions)))
    moved = order.pop(rng.randrange(len(order)))
    for _ in range(rng.randint(0 if order else 1, 2)):
        order.insert(rng.randint(0, len(order)), moved)
    return replace(recording, instructions=recording.instructions[order], sources=())


def _randomise(recording, rng):
    instructions = recording.instructions.copy()
    tail = instructions[rng.randrange(len(instructions)) :]
    tail[...] = np.frombuffer(rng.randbytes(tail.size), np.uint8).reshape(tail.shape)
    return replace(recording, instructions=instructions)


def _with_a_bit_flipped(array, rng):
    flipped = array.copy()
    flipped.reshape(-1)[rng.randrange(flipped.size)] ^= 1 << rng.randrange(8)
    return flipped
