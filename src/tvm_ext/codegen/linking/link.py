"""Join lowered functions and host steps into a `Program`, with neighbouring functions in one launch."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tvm_ext import debug
from tvm_ext.codegen.linking.allocate import Allocator
from tvm_ext.codegen.linking.assemble import assemble
from tvm_ext.codegen.linking.clearing import clear_by_stores
from tvm_ext.codegen.linking.hazards import find_hazards
from tvm_ext.codegen.linking.placed import Placed, busy_cycles
from tvm_ext.codegen.linking.prefetch import depth_for_prefetch, prefetch_weights
from tvm_ext.codegen.linking.tokens import place_tokens
from tvm_ext.codegen.ops import Lowered, Op, Transfer, operand_places
from tvm_ext.errors import CompileError
from tvm_ext.hw import Extension, Hardware, Memory, disassemble
from tvm_ext.runtime import HostStep, Program, ProgramTensor, Role, Stream

_OPS_PER_LAUNCH = 200_000
"""Functions stop joining a launch here, well before its stream outgrows a board's largest allocation."""


@dataclass(frozen=True)
class LinkedCall:
    """A lowered function applied to tensors of the program. `name` goes before its blocks' names."""

    lowered: Lowered
    arguments: tuple[int, ...]
    name: str = ""


@dataclass(frozen=True)
class _LaunchPart:
    call: LinkedCall
    ops: tuple[Op, ...]
    numbers: list[int]


def link(
    name: str,
    hw: Hardware,
    tensors: Sequence[ProgramTensor],
    parameters: Sequence[int],
    steps: Sequence[LinkedCall | HostStep],
) -> Program:
    """The functions' own intermediates and constants are added after `tensors`."""
    table = _ProgramTensors(tensors, hw)
    parts = [part for step in steps for part in table.expand(step)]
    linked: list[Stream | HostStep] = []
    for on_host, group in itertools.groupby(parts, key=lambda part: isinstance(part, HostStep)):
        neighbours = list(group)
        if on_host:
            linked += (part for part in neighbours if isinstance(part, HostStep))
        else:
            launches = _launches([part for part in neighbours if isinstance(part, _LaunchPart) and part.ops])
            linked += (_link_launch(launch, table.tensors, hw) for launch in launches)
    return Program(name, hw, tuple(table.tensors), tuple(parameters), tuple(linked))


def link_alone(lowered: Lowered, hw: Hardware, parameters: Sequence[ProgramTensor] | None = None) -> Program:
    """A program of one function. `parameters` replaces its own, to give them other layouts."""
    numbers = tuple(range(lowered.parameter_count))
    tensors = lowered.tensors[: len(numbers)] if parameters is None else parameters
    return link(lowered.name, hw, tensors, numbers, [LinkedCall(lowered, numbers)])


def show_streams(program: Program) -> None:
    for stream in program.streams:
        debug.show(
            "stream",
            program.name,
            partial(disassemble, stream.instructions, program.hw.geometry, sources=stream.sources),
        )


def _launches(parts: list[_LaunchPart]) -> Iterator[list[_LaunchPart]]:
    launch: list[_LaunchPart] = []
    for part in parts:
        if launch and sum(len(one.ops) for one in (*launch, part)) > _OPS_PER_LAUNCH:
            yield launch
            launch = []
        launch.append(part)
    if launch:
        yield launch


def place_operations(
    allocator: Allocator, call: LinkedCall, ops: Sequence[Op], numbers: Sequence[int], depth: int = 0
) -> list[Placed]:
    """`numbers` gives the program's tensor for each of the function's."""
    addresses, placed = allocator.allocate(ops, depth or call.lowered.buffer_depth), []
    prefix = f"{call.name}/" if call.name else ""
    for op in ops:
        where = tuple(addresses[it.tile] + it.offset if it else 0 for it in operand_places(op))
        tensor = numbers[op.tensor] if isinstance(op, Transfer) else -1
        placed.append(Placed(op, prefix + op.source, where, tensor))
    return placed


def _link_launch(parts: list[_LaunchPart], tensors: list[ProgramTensor], hw: Hardware) -> Stream:
    allocator = Allocator(hw.geometry)
    depths = [0, *(depth_for_prefetch(part.ops, hw) for part in parts[1:])]
    functions = [
        place_operations(allocator, part.call, part.ops, part.numbers, depth)
        for part, depth in zip(parts, depths, strict=True)
    ]
    placed = [it for function in functions for it in function]
    if len(functions) > 1:
        placed = prefetch_weights(functions, find_hazards(placed, tensors, hw.geometry), hw)
    if Extension.CLEARING_STORE in hw.extensions:
        placed = clear_by_stores(placed, hw.geometry)
    hazards = find_hazards(placed, tensors, hw.geometry)
    modules, cycles = [one.module for one in placed], [busy_cycles(one.op, hw) for one in placed]
    return assemble(placed, place_tokens(hazards, modules, hw.core.token_limit, cycles), hw)


class _ProgramTensors:
    """The program's tensors, growing as calls bring their own."""

    def __init__(self, tensors: Sequence[ProgramTensor], hw: Hardware) -> None:
        self.tensors = list(tensors)
        self._alignment = max(map(hw.geometry.element_bytes, Memory))
        self._constants: dict[bytes, int] = {}
        # Calls run one after another, so their intermediates can all start at the same place.
        ends = (tensor.offset + tensor.size_bytes for tensor in tensors if tensor.role is Role.WORKSPACE)
        self._scratch_start = max(ends, default=0)

    def expand(self, step: LinkedCall | HostStep) -> Iterator[_LaunchPart | HostStep]:
        if isinstance(step, HostStep):
            yield step
            return
        numbers = self._bind(step)
        for inner in step.lowered.steps:
            if isinstance(inner, HostStep):
                tensors, writes = (
                    tuple(numbers[n] for n in group) for group in (inner.tensors, inner.writes)
                )
                yield replace(inner, tensors=tensors, writes=writes)
            else:
                yield _LaunchPart(step, inner, numbers)

    def _bind(self, call: LinkedCall) -> list[int]:
        count = call.lowered.parameter_count
        for parameter, number in zip(call.lowered.tensors[:count], call.arguments, strict=True):
            self._check_argument(call, parameter, self.tensors[number])
        numbers, offset = list(call.arguments), self._scratch_start
        for tensor in call.lowered.tensors[count:]:
            number = len(self.tensors)
            if tensor.data is not None:
                number = self._constants.setdefault(tensor.data.tobytes(), number)
            else:
                tensor = replace(tensor, offset=offset + -offset % self._alignment)
                offset = tensor.offset + tensor.size_bytes
            if number == len(self.tensors):
                self.tensors.append(tensor)
            numbers.append(number)
        return numbers

    def _check_argument(self, call: LinkedCall, parameter: ProgramTensor, argument: ProgramTensor) -> None:
        has_layout = not parameter.layout or argument.layout[-len(parameter.layout) :] == parameter.layout
        if argument.size_bytes != parameter.size_bytes or not (has_layout or argument.data is not None):
            raise CompileError(
                f"{call.name or call.lowered.name} takes {parameter.name} as {parameter.size_bytes} bytes "
                f"with the layout {parameter.layout}, but {argument.name} is {argument.size_bytes} bytes "
                f"with {argument.layout}. Give the tensor the parameter's size and layout."
            )
