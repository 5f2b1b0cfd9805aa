"""Tiles that are live together never overlap, and spare SRAM becomes multi-buffering."""

import itertools
import random

import pytest

import tvm_ext
from tests.codegen.examples import gemm, tile_gemm
from tvm_ext.codegen.linking.allocate import Allocator
from tvm_ext.codegen.ops import (
    Action,
    Axis,
    Compute,
    Place,
    Rectangle,
    StepPattern,
    Sweep,
    Tile,
    Transfer,
    lifetimes,
)
from tvm_ext.hw import AluOp, Geometry, Memory

GEOMETRY = Geometry()
ROOM = GEOMETRY.depth(Memory.INP)


def use(tile):
    return Transfer(tile.buffer, tile.memory, Place(tile), 0, 0, Rectangle(tile.size))


def addresses(size, depth):
    tiles = [Tile("x", Memory.INP, size) for _ in range(6)]
    return list(map(Allocator(GEOMETRY).allocate(list(map(use, tiles)), depth).get, tiles))


@pytest.mark.parametrize(
    ("size", "depth", "slots"),
    [(100, None, 2), (100, 1, 1), (100, 3, 3), (ROOM // 2, 3, 2), (ROOM // 2 + 1, None, 1)],
)
def test_tiles_rotate_through_as_many_slots_as_are_wanted_and_fit(size, depth, slots):
    assert addresses(size, depth) == [size * (number % slots) for number in range(6)]


def test_random_lifetimes():
    for seed in range(100):
        rng = random.Random(seed)
        tiles = [Tile(rng.choice("abc"), Memory.INP, rng.randint(1, ROOM // 4)) for _ in range(12)]
        ops = [use(rng.choice(tiles[time // 4 : time // 4 + 3])) for time in range(40)]
        lives, starts = lifetimes(ops), Allocator(GEOMETRY).allocate(ops, None)
        assert all(0 <= starts[tile] <= ROOM - tile.size for tile in lives), seed
        for a, b in itertools.combinations(lives, 2):
            together = lives[a][0] <= lives[b][1] and lives[b][0] <= lives[a][1]
            apart = starts[a] + a.size <= starts[b] or starts[b] + b.size <= starts[a]
            assert apart or not together, seed


def test_a_second_slot_saves_cycles():
    func = tile_gemm(gemm(16, 8, 8), size=4).sch.mod["main"]
    assert tvm_ext.build(func).cycles < tvm_ext.build(func.with_attr("tvm_ext.buffer_depth", 1)).cycles


def test_a_stored_tile_with_no_second_slot_takes_turns_with_its_temporary():
    size, ops, sums = 1000, [], []
    whole = StepPattern([Sweep((0, 0, 0), (Axis(size, (1, 1, 0)),))])
    for _ in range(4):
        total, temporary = (Place(Tile(name, Memory.ACC, size)) for name in ("sum", "temporary"))
        ops += [Compute("", Action.RESET, whole, total), Compute("", AluOp.ADD, whole, total, temporary)]
        ops.append(Transfer("", Memory.OUT, total, 0, 0, Rectangle(size)))
        sums.append(total.tile)
    starts = list(map(Allocator(GEOMETRY).allocate(ops, None).get, sums))
    assert all(first != second for first, second in itertools.pairwise(starts))
