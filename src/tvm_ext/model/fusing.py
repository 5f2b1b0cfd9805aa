"""Fuse a layer with the only one that reads it, where the estimate says that this is faster.

    a = layer conv2d+relu(x, w); y = layer max_pool2d(a)

becomes `y = layer conv2d+relu+max_pool2d(x, w)`, which pools the sums and requantises a quarter of them.
An addition likewise joins the layer that computes one of its sides, and an activation the one that feeds it.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from tvm_ext.ir import (
    Declined,
    Layer,
    Meaning,
    Network,
    Node,
    Operator,
    PiecesOutline,
    Tensor,
    fuse_pooling,
    outline_pieces,
)
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.model.tracing.tables import attach_tables
from tvm_ext.numerics import propose_with_residual

_MOST_FUSED_PIECES = 3
"""Apart, a piece's slope is one GEMM step. Fused, it is several ALU steps, so only a few pieces can gain."""


def fuse_layers(network: Network, numerics: Numerics, rounded: Collection[Tensor]) -> Network:
    """`rounded` are the results that the source has as 8-bit tensors too."""
    fuser = _Fuser(network, numerics, rounded)
    replaced: dict[Node, Node] = {}
    for last in network.layers:
        if (fused := fuser.best(last, [it for it in fuser.feeders(last) if it not in replaced])) is not None:
            replaced[last] = fused
    result = attach_tables(network.replacing(replaced))
    result.check()
    return result


class _Fuser:
    def __init__(self, network: Network, numerics: Numerics, rounded: Collection[Tensor]) -> None:
        self._network, self._numerics, self._rounded = network, numerics, rounded

    def feeders(self, layer: Layer) -> Iterator[Layer]:
        """The layers with products whose result nothing else needs."""
        for tensor in layer.inputs:
            producer, is_private = (
                self._network.producers.get(tensor),
                self._network.is_private(tensor, layer),
            )
            if isinstance(producer, Layer) and producer.products and is_private and tensor.dtype == "int8":
                yield producer

    def best(self, last: Layer, feeders: list[Layer]) -> Layer | None:
        best, most = None, 0.0
        ways = self._with_pool, self._with_residual, self._with_function
        for first in feeders:
            if options := [it for way in ways for it in way(first, last)]:
                fused = self._numerics.fastest(options, self._network.is_on_device)
                cycles = [
                    self._numerics.cycles(it, self._network.is_on_device) for it in (fused, first, last)
                ]
                if (gain := sum(cycles[1:]) - cycles[0]) > most:
                    apart = ((before, after) for before in _schemes(first) for after in _schemes(last))
                    best, most = replace(fused, alternatives=(*fused.alternatives, *apart)), gain
        return best

    def _with_pool(self, first: Layer, pool: Layer) -> Iterator[Layer]:
        terms = pool.operation.terms
        if [term.operator for term in terms] != [Operator.MAX] or pool.inputs != (first.output,):
            return
        # With neither tensor to compare, the next layer would magnify this one's LSB unchecked.
        if first.output in self._rounded and pool.output not in self._rounded:
            return
        # A scheme's factors are positive, and it is proved not to wrap.
        keeps_order = first.meaning is not None
        for layer in self._with_even_tail(first):
            try:
                operation = self._numerics.shared(fuse_pooling, layer.operation, pool.operation, keeps_order)
            except Declined:
                return
            operator = f"{first.operator}+{pool.operator}"
            yield Layer(operator, layer.inputs, pool.outputs, operation, layer.scheme, first.products)

    def _with_even_tail(self, layer: Layer) -> list[Layer]:
        """The layer by each scheme, with the same tail at every position if that can be had."""
        if layer.meaning is None:
            return [layer]
        meaning = layer.meaning._replace(goal=replace(layer.meaning.goal, borders_first=True))
        return self._numerics.restate(layer, meaning) or [layer]

    def _with_function(self, first: Layer, last: Layer) -> Iterator[Layer]:
        pieces = last.function and last.function.pieces
        if not pieces or pieces.number > _MOST_FUSED_PIECES:
            return
        if pieces.bias.size > 1 and not self._numerics.hw.has_mul:
            return
        steps, tables = outline_pieces(pieces)
        operation = self._numerics.shared(PiecesOutline.after, steps, first.operation)
        inputs = (*first.inputs, *(Tensor.of(it.astype("int32").ravel()) for it in tables))
        operator, scheme = f"{first.operator}+{last.operator}", f"{first.scheme}, {last.scheme}"
        yield Layer(operator, inputs, last.outputs, operation, scheme, first.products)

    def _with_residual(self, first: Layer, addition: Layer) -> Iterator[Layer]:
        if first.meaning is None or addition.meaning is None or addition.output.dtype != "int8":
            return
        sources, numerics = addition.meaning.sources, self._numerics
        if len(set(sources)) != 2 or len(sources) != 2:
            return
        position, reach = (
            sources.index(first.output),
            numerics.bias_reach(first.meaning.goal, first.output.shape),
        )
        goal, schemes = propose_with_residual(
            first.meaning.goal, addition.meaning.goal, position, has_mul=numerics.hw.has_mul, bias_reach=reach
        )
        meaning = Meaning(goal, (*first.meaning.sources, sources[position - 1]))
        operator = f"{first.operator}+{addition.operator}"
        for scheme in schemes:
            # The joined goal names the terms, but does not say what the pair computes.
            yield replace(
                numerics.write(meaning, scheme, addition.output, operator, first.products), meaning=None
            )


def _schemes(layer: Layer) -> list[Layer]:
    return [replace(layer, alternatives=()), *(run[0] for run in layer.alternatives)]
