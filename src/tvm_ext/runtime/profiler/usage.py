"""The figures of a profile, for a whole program and for each of its layers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from tvm_ext.hw import Hardware, Memory, Module, Opcode
from tvm_ext.hw.analysis import Indices, Ranges, work
from tvm_ext.runtime.profiler.launch import TimedLaunch

_TRAFFIC = (Memory.INP, Memory.WGT, Memory.ACC, Memory.UOP, Memory.OUT)
_ROWS_AT_ONCE = 1 << 20
_TENSOR_SPACING = 1 << 40
"""Addresses in different tensors are compared this far apart."""


class Activity(Enum):
    """What the compute module is doing. Each cycle of a launch belongs to exactly one of these."""

    GEMM = "GEMM"
    RESET = "reset"
    ALU = "ALU"
    ACC_LOAD = "loading ACC"
    UOP_LOAD = "loading uops"
    LOAD_WAIT = "waiting for loads"
    STORE_WAIT = "waiting for stores"
    OVERHEAD = "instruction overhead"
    LAUNCH = "launch"


@dataclass(frozen=True)
class Usage:
    """The modelled cost of a program, a layer or a block."""

    name: str
    instructions: int
    spent: Mapping[Activity, int]
    """Cycles, by activity."""
    macs: int
    """The source's own multiply-adds if they are known, or else all that GEMM performs."""
    moved_bytes: Mapping[Memory, int]
    """DRAM traffic, for INP, WGT, ACC, UOP and OUT. Tables count as WGT."""
    bound_cycles: int
    """Those multiply-adds at the core's peak, or reading each operand once, whichever takes longer."""
    hw: Hardware = field(repr=False)

    @property
    def cycles(self) -> int:
        return sum(self.spent.values())

    @property
    def gemm_utilisation(self) -> float:
        return self.macs / peak_macs_per_cycle(self.hw) / max(self.cycles, 1)

    @property
    def loaded_bytes(self) -> int:
        return sum(self.moved_bytes.values()) - self.moved_bytes[Memory.OUT]

    def counting(self, products: int, read_bytes: int) -> "Usage":
        """With the source's own work in place of what the instructions do."""
        bound = max(products / peak_macs_per_cycle(self.hw), read_bytes * self.hw.core.costs.load_byte)
        return replace(self, macs=products, bound_cycles=round(bound))


def peak_macs_per_cycle(hw: Hardware) -> float:
    return hw.geometry.batch * hw.geometry.block**2 / hw.core.costs.gemm_step


def combine(name: str, usages: Sequence[Usage], hw: Hardware) -> Usage:
    return Usage(
        name,
        sum(usage.instructions for usage in usages),
        {activity: sum(usage.spent[activity] for usage in usages) for activity in Activity},
        sum(usage.macs for usage in usages),
        {memory: sum(usage.moved_bytes[memory] for usage in usages) for memory in _TRAFFIC},
        sum(usage.bound_cycles for usage in usages),
        hw,
    )


class Ledger:
    """What each instruction of one launch costs, so that any set of them can be added up."""

    def __init__(self, launch: TimedLaunch) -> None:
        self._launch, stream = launch, launch.stream
        opcode, memory = stream["opcode"], stream["memory_type"]
        self._element_bytes = work.element_bytes(stream, launch.hw.geometry)
        self._bytes = work.dram_elements(stream) * self._element_bytes
        self._memory = np.where(memory == int(Memory.ACC_8BIT), int(Memory.ACC), memory)
        self._memory[opcode == int(Opcode.STORE)] = Memory.OUT
        self._memory[self._memory == int(Memory.TABLE)] = Memory.WGT
        self._is_gemm = (opcode == int(Opcode.GEMM)) & (stream["reset"] == 0)
        self._gemm_steps = work.steps(stream) * self._is_gemm
        self._spent = self._attribute_cycles()

    def whole(self, name: str) -> Usage:
        return self._add_up(name, np.arange(len(self._launch.stream)))

    def parts(self, by_layer: bool) -> Iterator[Usage]:
        members: dict[str, list[int]] = {}
        for index, part in enumerate(self._launch.parts(by_layer)):
            members.setdefault(part, []).append(index)
        # A layer's weights may load before the layers ahead of it begin.
        in_order = sorted(members.items(), key=lambda it: it[1][-1]) if by_layer else members.items()
        return (self._add_up(part, np.array(indices)) for part, indices in in_order)

    def _attribute_cycles(self) -> dict[Activity, Indices]:
        """Charge each compute instruction with the time since the one before it ended."""
        launch, costs = self._launch, self._launch.hw.core.costs
        timeline, rows, opcode = launch.timeline, launch.critical, launch.stream["opcode"]
        start, end = np.rint(timeline.start).astype(np.int64), np.rint(timeline.end).astype(np.int64)
        elapsed, idle, busy = np.zeros((3, len(opcode)), np.int64)
        elapsed[rows] = np.diff(end[rows], prepend=0)
        busy[rows] = end[rows] - start[rows]
        idle[rows] = elapsed[rows] - busy[rows]
        working = np.maximum(busy - round(costs.instruction + costs.pipeline_fill), 0)
        loaded, stored = (np.append(end, 0)[senders] for senders in timeline.tokens.senders.values())
        is_load = (opcode == int(Opcode.LOAD)) & (work.sram_elements(launch.stream) > 0)
        spent = {
            Activity.GEMM: working * self._is_gemm,
            Activity.RESET: working * ((opcode == int(Opcode.GEMM)) & ~self._is_gemm),
            Activity.ALU: working * (opcode == int(Opcode.ALU)),
            Activity.ACC_LOAD: busy * (is_load & (self._memory == int(Memory.ACC))),
            Activity.UOP_LOAD: busy * (is_load & (self._memory == int(Memory.UOP))),
            Activity.LOAD_WAIT: idle * (loaded >= start),
            Activity.STORE_WAIT: idle * ((stored >= start) & (loaded < start)),
        }
        spent[Activity.OVERHEAD] = elapsed - sum(spent.values())
        spent[Activity.LAUNCH] = np.zeros_like(elapsed)
        spent[Activity.LAUNCH][0] = timeline.cycles - elapsed.sum()
        return spent

    def _add_up(self, name: str, rows: Indices) -> Usage:
        geometry, costs = self._launch.hw.geometry, self._launch.hw.core.costs
        spent = {activity: int(cycles[rows].sum()) for activity, cycles in self._spent.items()}
        memory, moved = self._memory[rows], self._bytes[rows]
        by_load_module = self._launch.timeline.tokens.module[rows] == int(Module.LOAD)
        computing = spent[Activity.GEMM] + spent[Activity.RESET] + spent[Activity.ALU]
        bound = max(
            computing + costs.load_byte * self._distinct_bytes(rows[memory == int(Memory.ACC)]),
            costs.load_byte * self._distinct_bytes(rows[by_load_module]),
        )
        return Usage(
            name,
            len(rows),
            spent,
            int(self._gemm_steps[rows].sum()) * geometry.batch * geometry.block**2,
            {kind: int(moved[memory == int(kind)].sum()) for kind in _TRAFFIC},
            round(bound) + spent[Activity.LAUNCH],
            self._launch.hw,
        )

    def _distinct_bytes(self, loads: Indices) -> int:
        """The bytes that some loads read, counting each address once."""
        loads = loads[self._bytes[loads] > 0]
        fields, size = self._launch.stream[loads], self._element_bytes[loads]
        base = self._launch.tensors[loads].astype(np.int64) * _TENSOR_SPACING + fields["dram_base"] * size
        shapes = np.stack(
            [base, fields["x_stride"] * size, fields["x_size"] * size, fields["y_size"]], axis=1
        )
        shapes = np.unique(shapes, axis=0)
        read = Ranges.covering(base[:0], base[:0])
        for some in np.array_split(shapes, shapes[:, 3].sum() // _ROWS_AT_ONCE + 1):
            heights = some[:, 3].astype(np.intp)
            first, stride, width, _ = np.repeat(some, heights, axis=0).T
            starts = first + stride * (
                np.arange(len(first)) - np.repeat(np.cumsum(heights) - heights, heights)
            )
            read = Ranges.covering(np.append(read.starts, starts), np.append(read.stops, starts + width))
        return read.size
