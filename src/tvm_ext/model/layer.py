"""How passes mark a PrimFunc as a layer for the device."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from tvm import ir, tirx

from tvm_ext.hw import Hardware
from tvm_ext.model.frontends.nodes import operator_of
from tvm_ext.model.graph import Graph
from tvm_ext.runtime.layout import Shape

LONGEST_SHIFT = 15
"""Every core shifts this far by a tensor."""
_NOTE = "tvm_ext.layer"
_PATTERN, _OPAQUE = "op_pattern", 8


@dataclass(frozen=True)
class Note:
    """What the report says about a layer."""

    tensor: str
    """The variable of the source model that names it."""
    operator: str
    scheme: str


def mark(function: tirx.PrimFunc, note: Note) -> tirx.PrimFunc:
    return keep_whole(function).with_attr(_NOTE, asdict(note))


def keep_whole(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Stop TVM's own fusion from merging a layer with its neighbours."""
    return function.with_attr(_PATTERN, _OPAQUE)


def unmark(function: tirx.PrimFunc) -> tirx.PrimFunc:
    return function.without_attr(_NOTE).without_attr(_PATTERN)


def find_layer(graph: Graph, value: ir.Expr | None) -> tuple[tirx.PrimFunc, Note] | None:
    """The function that `value` calls and its note, if it is a layer."""
    if operator_of(value) != "call_tir":
        return None
    assert value is not None
    function = graph.module[value.args[0]]
    if _NOTE not in function.attrs:
        return None
    return unmark(function), Note(**{str(key): str(text) for key, text in function.attrs[_NOTE].items()})


def promise_shifts(function: tirx.PrimFunc, arguments: Sequence[object]) -> tirx.PrimFunc:
    """Tell the codegen which constants are small enough to shift by in one instruction."""
    bounds = {
        parameter.name: [0, LONGEST_SHIFT]
        for parameter, values in zip(function.params, arguments, strict=False)
        if isinstance(values, np.ndarray) and values.dtype == np.int32
        if values.min() >= 0 and values.max() <= LONGEST_SHIFT
    }
    return function.with_attr("tvm_ext.bounds", bounds) if bounds else function


def can_join_in_place(shapes: list[Shape], hw: Hardware) -> bool:
    """Whether these tensors, one after another on the device, are their concatenation along axis 1."""
    geometry = hw.geometry
    whole_blocks = all(shape[1] % geometry.block == 0 for shape in shapes[:-1])
    return whole_blocks and shapes[0][0] <= geometry.batch
