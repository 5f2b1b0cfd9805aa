"""Sort the channels of inner tensors, so that those which need a long chain share the first blocks.

The other blocks then skip steps. A convolution writes and reads channels in any order, since only its
weights move. Additions, pools and depthwise layers pass an order on: the tensors that they link share one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from networkx.utils import UnionFind

from tvm_ext.ir import Call, Layer, Meaning, Network, Node, Operator, Tensor
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.ndarrays import Array
from tvm_ext.numerics import Convolution, Dense, Summand, chain_lengths

Orders = Mapping[Tensor, Array]
"""For each tensor that is sorted, the source's channel at each place."""


def sort_channels(network: Network, shipped: Network, numerics: Numerics) -> Network:
    """`network` is `shipped`, perhaps with more outputs for a check. Those get the source's order again."""
    orders, layers = _choose_orders(shipped, numerics.hw.geometry.block), set(shipped.layers)
    unsorted = {tensor: replace(tensor) for tensor in orders}
    nodes: list[Node] = []
    for node in network.nodes:
        is_touched = not orders.keys().isdisjoint((*node.inputs, *node.outputs))
        if is_touched and node not in layers:
            node = replace(node, inputs=tuple(unsorted.get(it, it) for it in node.inputs))
            node = (
                replace(node, meaning=None, recipe=None, alternatives=()) if isinstance(node, Layer) else node
            )
        elif is_touched and isinstance(node, Layer) and node.meaning:
            meaning = _sorted_meaning(node.meaning, orders, orders.get(node.output))
            node = numerics.fastest(numerics.restate(node, meaning), network.is_on_device)
        nodes.append(node)
        if node.output in orders:
            places = Tensor.of(np.argsort(orders[node.output]))
            nodes.append(Call("take", (node.output, places), (unsorted[node.output],), {"axis": 1}))
    return Network(
        network.inputs, tuple(nodes), tuple(unsorted.get(it, it) for it in network.outputs)
    ).pruned()


def _choose_orders(network: Network, block: int) -> Orders:
    linked: UnionFind[Tensor] = UnionFind()
    fixed = {*network.inputs, *network.outputs}
    for node in network.nodes:
        if (passed := _passed_on(node)) is None:
            fixed.update(node.inputs, node.outputs)
        else:
            linked.union(node.output, *passed)
    orders: dict[Tensor, Array] = {}
    for tensors in linked.to_sets():
        if fixed.isdisjoint(tensors) and all(it.data is None for it in tensors):
            layers = [network.producers[it] for it in sorted(tensors, key=network.places.__getitem__)]
            if (order := _order(layers, block)) is not None:
                orders |= dict.fromkeys(tensors, order)
    return orders


def _mixes_channels(term: Summand) -> bool:
    return term.product == Dense() or (isinstance(term.product, Convolution) and term.product.groups == 1)


def _passed_on(node: Node) -> list[Tensor] | None:
    """The inputs whose order is that of the output. None if the node needs the source's order."""
    if not isinstance(node, Layer) or node.output.dtype != "int8":
        return None
    if node.meaning is None:
        is_pool = [term.operator for term in node.operation.terms] == [Operator.MAX] and len(node.inputs) == 1
        return list(node.inputs) if is_pool else None
    passed = [
        (term, it)
        for term, it in zip(node.meaning.goal.terms, node.meaning.sources, strict=True)
        if not _mixes_channels(term)
    ]
    keeps_apart = all(
        term.weights.shape[1] == 1 and it.shape[1] == node.output.shape[1] for term, it in passed
    )
    return [it for _, it in passed] if keeps_apart else None


def _order(layers: Sequence[Node], block: int) -> Array | None:
    """The step that the fewest channels need is the first key. None if no block could skip a step."""
    takers = sorted(
        (it for it in _takers(layers) if 0 < it.sum() <= (len(it) - 1) // block * block), key=np.sum
    )
    return np.lexsort(~np.array(takers[::-1])) if takers else None


def _takers(layers: Sequence[Node]) -> Iterator[Array]:
    """For each step that a block might skip, which channels need it."""
    for layer in layers:
        if isinstance(layer, Layer) and layer.meaning and layer.recipe and layer.recipe.scheme.has_chain:
            lengths = chain_lengths(layer.meaning.goal)
            yield from (lengths > length for length in range(1, lengths.max()))


def _sorted_meaning(meaning: Meaning, orders: Orders, output: Array | None) -> Meaning:
    goal, terms = meaning.goal, []
    for term, order in zip(goal.terms, map(orders.get, meaning.sources), strict=True):
        weights = _pick(term.weights, output)
        if order is not None and _mixes_channels(term):
            weights = weights[:, order]
        terms.append(
            Summand(term.product, weights, _pick(term.factor, output), _pick(term.zero_point, order))
        )
    bias, zero_point, low, high = (
        _pick(it, output) for it in (goal.bias, goal.zero_point, goal.low, goal.high)
    )
    goal = replace(goal, terms=tuple(terms), bias=bias, zero_point=zero_point, low=low, high=high)
    return meaning._replace(goal=goal)


def _pick(values: Array | int, order: Array | None) -> Array:
    """What all channels share stays as it is."""
    array = np.asarray(values)
    return array if order is None or array.shape[:1] != order.shape else array[order]
