"""Space out reductions onto very few accumulators with idle steps onto spare ones.

Some cores need a few steps between a write of an accumulator and its next read. At a distance of 3, eight
steps onto one accumulator become 24: each is followed by two onto spare ones. An instruction for each would
be far slower.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from tvm_ext.codegen.ops import DST, Action, Axis, Compute, Op, Place, StepPattern, Sweep, Tile
from tvm_ext.hw import AluOp, Core, Hardware, Memory


def least_distance(action: Action | AluOp, core: Core) -> int:
    return 1 if action is Action.RESET else core.gemm_distance if action is Action.GEMM else core.alu_distance


def space_out(ops: Sequence[Op], hw: Hardware) -> Iterator[Op]:
    spares: dict[Tile, int] = {}  # Where each tile's spare entries start.
    spare_count = 2 * max(hw.core.gemm_distance, hw.core.alu_distance)
    with_idle_steps = cache(_with_idle_steps)
    for op in ops:
        if isinstance(op, Compute) and _is_crowded(op, hw):
            tile = op.dst.tile
            if tile not in spares:
                spares[tile] = tile.size
                tile.size += spare_count
                spare = StepPattern([Sweep((0, 0, 0), (Axis(spare_count, (1, 0, 0)),))])
                yield Compute(op.source, Action.RESET, spare, Place(tile, spares[tile]))
            distance = least_distance(op.action, hw.core)
            op = op._replace(pattern=with_idle_steps(op.pattern, spares[tile] - op.dst.offset, distance))
        yield op


def _is_crowded(op: Compute, hw: Hardware) -> bool:
    first, end = op.pattern.span(DST)
    return (
        end - first < least_distance(op.action, hw.core)
        and op.pattern.steps > 2 * len(op.pattern.entries(DST))
        and op.dst.tile.size <= hw.geometry.depth(Memory.ACC) // 4
    )


def _with_idle_steps(pattern: StepPattern, spare: int, distance: int) -> StepPattern:
    entries = pattern.entries(DST)
    shifts = [
        0,
        *(spare - int(entries[0]) + done for done in range(0, distance - len(entries), len(entries))),
    ]
    return StepPattern(
        Sweep((sweep.starts[0] + shift, *sweep.starts[1:]), sweep.axes)
        for shift in shifts
        for sweep in pattern.sweeps
    )
