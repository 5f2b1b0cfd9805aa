"""Placing the host's values in scratch memory, where those that are never live together share bytes."""

from collections.abc import Sequence

from tvm_ext.runtime.driver import round_up
from tvm_ext.runtime.models.kernels.loops import CStep
from tvm_ext.runtime.models.kernels.views import Space, Storage
from tvm_ext.runtime.program.memory_plan import lowest_gap

ALIGNMENT_BYTES = 64


def place_in_scratch(steps: Sequence[CStep]) -> int:
    """Give each storage there its offset, and return the bytes that they take."""
    lives: dict[Storage, tuple[int, int]] = {}
    start = 0
    for step in steps:
        end = start + len(step.calls)
        for moment, call in enumerate(step.calls, start):
            for storage in (it.storage for it in call.operands if it.storage.space == Space.SCRATCH):
                first, last = (moment, moment) if storage.is_register else (start, end - 1)
                lives[storage] = lives.get(storage, (first,))[0], last
        start = end
    live: list[Storage] = []
    size_bytes = ALIGNMENT_BYTES  # C has no empty arrays.
    for storage, (first, _) in sorted(lives.items(), key=lambda it: (it[1][0], -it[0].size_bytes)):
        live = [it for it in live if lives[it][1] >= first]
        taken = ((it.offset, it.size_bytes) for it in live)
        storage.offset = lowest_gap(storage.size_bytes, taken, ALIGNMENT_BYTES)
        live.append(storage)
        size_bytes = max(size_bytes, round_up(storage.offset + storage.size_bytes, ALIGNMENT_BYTES))
    return size_bytes
