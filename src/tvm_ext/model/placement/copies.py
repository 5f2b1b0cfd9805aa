"""Host stages of a user's function that only move values, and so may be left to a layout."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tvm_ext.bridge import PrimFunc, build_primitive, read_function
from tvm_ext.errors import CompileError
from tvm_ext.hw import Geometry
from tvm_ext.ir import Assign, Buffer, Function, Read, Tensor, Value, assignments, map_assignments
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.runtime import forms, pack, unpack
from tvm_ext.schedule import plain_element, resident_layout
from tvm_ext.schedule.recognise import bare_variable


def run_stage(
    stage: PrimFunc, inputs: Sequence[Sequence[Array]], outputs: Sequence[Tensor]
) -> Iterator[list[Array]]:
    """The stage's results for each set of inputs. Cells that it does not write hold 1."""
    built = build_primitive(stage, lambda cause: CompileError(f"TVM cannot compile a host stage: {cause}."))
    for arrays in inputs:
        results = [np.ones(it.shape, it.dtype) for it in outputs]
        built(*(np.array(it, order="C") for it in arrays), *results)
        yield results


def read_copy(stage: PrimFunc) -> Assign | None:
    """The stage's one statement, if each value that it writes is a constant or a cell of its one input."""
    try:
        function = read_function(stage)
    except CompileError:
        return None
    copy, *others = assignments(function.body)
    moves = all(isinstance(it, Read | vx.Where | vx.Constant) for it in vx.walk(copy.value))
    one_way = len(function.parameters) == 2 and all(
        it.buffer is not copy.target.buffer for it in vx.reads(copy.value)
    )
    return copy if moves and one_way and not others and copy.initial is None else None


def can_be_resident(tensor: Tensor) -> bool:
    return tensor.dtype == "int8" and len(tensor.shape) in (2, 4)


def is_laid_out(tensor: Tensor, geometry: Geometry) -> bool:
    """Whether a plain tensor's bytes are in the layers' common layout as they are."""
    cells = np.arange(math.prod(tensor.shape))
    return np.array_equal(
        pack(cells.reshape(tensor.shape), resident_layout(tensor.shape, geometry)).ravel(), cells
    )


def packs(stage: PrimFunc, plain: Tensor, packed: Tensor, geometry: Geometry) -> bool:
    """Whether a copy gives the layers' common layout, with zeros for padding."""
    layout, probes = resident_layout(plain.shape, geometry), _probes(plain.shape)
    results = run_stage(stage, [[probe] for probe in probes], [packed])
    return math.prod(_resident_shape(plain.shape, geometry)) == math.prod(packed.shape) and all(
        np.array_equal(result.ravel(), pack(probe, layout).ravel())
        for probe, (result,) in zip(probes, results, strict=True)
    )


def unpacks(stage: PrimFunc, packed: Tensor, plain: Tensor, geometry: Geometry) -> bool:
    """Whether a copy undoes the layers' common layout."""
    layout, probes = resident_layout(plain.shape, geometry), _probes(packed.shape)
    results = run_stage(stage, [[probe] for probe in probes], [plain])
    return math.prod(_resident_shape(plain.shape, geometry)) == math.prod(packed.shape) and all(
        np.array_equal(result, unpack(probe, layout, plain.shape, "int8"))
        for probe, (result,) in zip(probes, results, strict=True)
    )


def reading_through(loops: Function, position: int, copy: Assign, geometry: Geometry) -> Function | None:
    """`loops`, taking the source of `copy` in the common layout, and not the copy as a parameter."""
    variables = [bare_variable(index) for index in copy.target.indices]
    is_whole = [var.extent if var else 1 for var in variables] == list(copy.target.buffer.shape)
    is_plain = all(var or not index.terms for var, index in zip(variables, copy.target.indices, strict=True))
    named = [var for var in variables if var]
    is_function = len(set(named)) == len(named) and all(it.variables() <= set(named) for it in copy.indices())
    if not (is_whole and is_plain and is_function and copy.condition == ix.TRUE and vx.reads(copy.value)):
        return None
    plain, packed = vx.reads(copy.value)[0].buffer, loops.parameters[position]
    resident = Buffer(plain.name, _resident_shape(plain.shape, geometry), plain.dtype)
    layout = resident_layout(plain.shape, geometry)

    def through(read: Read) -> Value:
        if read.buffer is not packed:
            return read
        binding = {var: index for var, index in zip(variables, read.indices, strict=True) if var}
        value = vx.substitute(copy.value, binding)
        return vx.replace_reads(value, lambda it: plain_element(it, layout, resident))

    parameters = tuple(resident if it is packed else it for it in loops.parameters)
    body = map_assignments(loops.body, lambda it: it.replace_reads(through))
    return replace(loops, parameters=parameters, body=body)


def _resident_shape(shape: Shape, geometry: Geometry) -> Shape:
    return forms(resident_layout(shape, geometry), shape, "int8")[-1][0]


def _probes(shape: Shape) -> list[Array]:
    """Each cell's number, a byte at a time, and then zeros. Copies that agree on these agree on anything."""
    numbers = np.arange(1, math.prod(shape) + 1).reshape(shape)
    return [(numbers >> shift).astype(np.int8) for shift in range(0, numbers.size.bit_length() + 8, 8)]
