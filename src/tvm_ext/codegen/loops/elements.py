"""From scalars to SRAM elements: which loops run over the lanes of an element, and which over elements."""

import math
from collections.abc import Mapping

from tvm_ext.hw import Geometry, Memory
from tvm_ext.ir import Assign, Buffer, Index, Read, Refusal, Var
from tvm_ext.ir import indices as ix

_PACK = "give the buffer that block layout, with padded channels, as Schedule.pack does."


def lanes_of(assign: Assign, geometry: Geometry) -> int:
    """Scalars in each element that the statement writes."""
    return geometry.lanes(assign.target.buffer.memory or Memory.OUT)


def element_shape(buffer: Buffer, geometry: Geometry) -> tuple[int, ...]:
    """The shape of an SRAM buffer, counted in elements."""
    assert buffer.memory is not None
    lanes = geometry.lanes(buffer.memory)
    for first in reversed(range(len(buffer.shape))):
        tail = math.prod(buffer.shape[first:])
        if tail % lanes == 0:
            return (*buffer.shape[:first], tail // lanes)
    raise Refusal(
        f"buffer {buffer.name} of shape {buffer.shape} does not divide into the {lanes}-lane elements of the "
        f"{buffer.memory.name} SRAM, which are {_lane_shape(buffer.memory, geometry)}. To fill them, {_PACK}"
    )


def locate(access: Read, geometry: Geometry) -> tuple[Index, ...]:
    """An element's coordinates and then the lane for SRAM; one flat index of scalars for DRAM."""
    buffer = access.buffer
    if buffer.memory is None:
        return (ix.flatten(access.indices, buffer.shape),)
    first, lanes = len(element_shape(buffer, geometry)) - 1, geometry.lanes(buffer.memory)
    tail = ix.flatten(access.indices[first:], buffer.shape[first:])
    return (*access.indices[:first], tail // lanes, tail % lanes)


def lane_variables(assign: Assign, geometry: Geometry) -> set[Var]:
    sram = (access for access in assign.accesses() if access.buffer.memory is not None)
    return {var for access in sram for var in locate(access, geometry)[-1].variables()}


def strip_lanes(
    accesses: Mapping[int, Read], geometry: Geometry
) -> tuple[set[Var], dict[int, tuple[Index, ...]]]:
    """Check that located, linear accesses move whole elements in step; slot 0 is the one written.

    Returns the lane variables and each access's element coordinates.
    """
    target = accesses[0].buffer
    lanes = geometry.lanes(target.memory or Memory.OUT)
    in_sram = [access for access in accesses.values() if access.buffer.memory is not None]
    leader = in_sram[0] if in_sram else accesses[0]
    lane = leader.indices[-1]
    if not _covers(lane, lanes):
        memory = leader.buffer.memory or Memory.OUT
        raise Refusal(
            f"it touches only some lanes of {leader.buffer.name}, but VTA works on whole elements "
            f"({_lane_shape(memory, geometry)}). Keep the loops over the lanes whole and inside the loop at "
            f"which stages attach, and treat all lanes alike. If the data does not fill them, {_PACK}"
        )
    expected = dict.fromkeys(accesses, lane)
    if target.memory == Memory.ACC and any(access.buffer.memory == Memory.WGT for access in in_sram):
        expected |= _gemm_lanes(accesses, lane, geometry)
    variables = {var for index in expected.values() for var in index.variables()}
    coordinates: dict[int, tuple[Index, ...]] = {}
    for slot, access in accesses.items():
        if access.buffer.memory is None:
            whole = access.indices[0] - lane
            coordinates[slot], aligned = (whole // lanes,), whole % lanes == Index()
        else:
            coordinates[slot], aligned = access.indices[:-1], access.indices[-1] == expected[slot]
        if not aligned or any(variables & index.variables() for index in coordinates[slot]):
            memory = access.buffer.memory or target.memory or Memory.OUT
            raise Refusal(
                f"the lanes of {access.buffer.name} do not line up with those of {leader.buffer.name}. VTA "
                f"cannot move data between lanes, so {access.buffer.name} must end in aligned, contiguous "
                f"blocks of {_lane_shape(memory, geometry)}. Leave this stage to the host, outside the SRAM "
                f"scopes, or {_PACK}"
            )
    return variables, coordinates


def _gemm_lanes(accesses: Mapping[int, Read], lane: Index, geometry: Geometry) -> dict[int, Index]:
    block = geometry.block
    weight = next(access for access in accesses.values() if access.buffer.memory == Memory.WGT)
    reduced = weight.indices[-1] % block
    if not _covers(reduced, block) or reduced.variables() & lane.variables():
        raise Refusal(
            f"a GEMM step sums over the last {block} lanes of {weight.buffer.name}, whose elements are "
            f"{_lane_shape(Memory.WGT, geometry)}. Keep that loop whole and inside the loop at which stages "
            f"attach. If the layout differs, {_PACK}"
        )
    operands = {Memory.INP: lane // block * block + reduced, Memory.WGT: lane % block * block + reduced}
    return {
        slot: operands[access.buffer.memory]
        for slot, access in accesses.items()
        if access.buffer.memory is not None and access.buffer.memory in operands
    }


def _covers(lane: Index, lanes: int) -> bool:
    """Whether `lane` takes each value below `lanes` exactly once."""
    reach = 1
    for var, weight in sorted(lane.terms.items(), key=lambda term: abs(term[1])):
        if not isinstance(var, Var) or abs(weight) != reach:
            return False
        reach *= var.extent
    return lane.low == 0 and reach == lanes


def _lane_shape(memory: Memory, geometry: Geometry) -> str:
    if memory == Memory.WGT:
        return f"{geometry.block} outputs x {geometry.block} inputs"
    return f"{geometry.batch} batch x {geometry.block} channels"
