"""On a core with tables, a function of one byte is a lookup in the stores of the layer that feeds it.

    a = layer conv2d(x, w); y = layer sigmoid+multiply(a)

becomes `y = layer conv2d+sigmoid+multiply(x, w, table)`. The values do not change, and the lookup is exact.
"""

from functools import lru_cache

import numpy as np

from tvm_ext.ir import Layer, Network, Node, Tensor, copying, with_table
from tvm_ext.ir import values as vx
from tvm_ext.numerics import ByteFunction

_TABLE = "table"
# Layers of one shape and scheme go on sharing their operation.
_copying, _with_table = lru_cache(maxsize=256)(copying), lru_cache(maxsize=256)(with_table)


def table_layer(function: ByteFunction, source: Tensor, output: Tensor, operator: str) -> Layer:
    rows = function.table if np.ptp(function.table.astype(int), axis=0).any() else function.table[:1]
    table = Tensor.of(np.roll(rows, 128, axis=1))
    return Layer(operator, (source, table), (output,), _with_table(_copying(output.shape), len(rows)), _TABLE)


def attach_tables(network: Network) -> Network:
    replaced: dict[Node, Node] = {}
    for lookup in (it for it in network.layers if it.scheme == _TABLE):
        first = network.producers.get(source := lookup.inputs[0])
        if isinstance(first, Layer) and network.is_private(source, lookup) and _has_room(first, lookup):
            replaced[lookup] = _attach(first, lookup)
    return network.replacing(replaced)


def _has_room(first: Layer, lookup: Layer) -> bool:
    """Whether it has no table yet, and its channels are those of the lookup."""
    is_alike = first.operation.output[1:] == lookup.operation.output[1:]
    return is_alike and not vx.tables_of(first.operation.tail)


def _attach(first: Layer, lookup: Layer) -> Layer:
    table = lookup.inputs[1]
    return Layer(
        f"{first.operator}+{lookup.operator}",
        (*first.inputs, table),
        lookup.outputs,
        _with_table(first.operation, table.shape[0]),
        ", ".join(filter(None, (first.scheme, _TABLE))),
        first.products,
        alternatives=tuple((*run[:-1], _attach(run[-1], lookup)) for run in first.alternatives),
    )
