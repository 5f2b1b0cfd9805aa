"""Fill the lanes of the tensors between two convolutions, where the estimate says that this is faster.

Channels that the second one gives no weight are left out. Neighbouring pixels may share a vector, which fills
a ragged block. If the pairs that a 3x3 depthwise layer writes straddle those that it reads, it takes six GEMM
steps for a vector and not nine. Every value keeps its bytes.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_ext.hw import Extension
from tvm_ext.ir import Layer, Meaning, Network, Node, Recipe, Tensor
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.numerics import Accumulate, Chain, Convolution, Filling, SchemeStep, refill, refill_columns

_PIXELS = (1, 2, 4)
_LEAST_GAIN = 0.03
"""The estimate could not tell less from a loss."""


class _Filled(NamedTuple):
    tensor: Tensor
    filling: Filling

    @staticmethod
    def of(plain: Tensor, filling: Filling) -> "_Filled":
        return _Filled(replace(plain, shape=filling.shape(plain.shape)), filling)


_Plan = Mapping[Tensor, _Filled]
"""What stands for each plain tensor that is filled."""


class _Link(NamedTuple):
    """A layer, and its one term that reads `source`: a convolution that is depthwise or has one group."""

    layer: Layer
    recipe: Recipe
    source: Tensor
    term: int
    product: Convolution

    @staticmethod
    def of(layer: Node, source: Tensor) -> "_Link | None":
        if not isinstance(layer, Layer) or not layer.recipe or layer.recipe.sources.count(source) != 1:
            return None
        number = layer.recipe.sources.index(source)
        term = layer.recipe.goal.terms[number]
        if not isinstance(product := term.product, Convolution):
            return None
        columns = product.windows[1]
        slides = columns.upsample == 1 and min(columns.stride, columns.dilation) > 0
        is_simple = product.groups == 1 or term.weights.shape[:2] == (product.groups, 1)
        return _Link(layer, layer.recipe, source, number, product) if slides and is_simple else None

    def ends(self, plan: _Plan) -> tuple[Filling, Filling]:
        """Of its source and of its result."""
        source, result = (
            plan[it].filling if it in plan else Filling(np.arange(it.shape[1]))
            for it in (self.source, self.layer.output)
        )
        return source, result


def fill_lanes(network: Network, outputs: int, numerics: Numerics) -> Network:
    """The model ships with only so many of the network's outputs. Any others are for a check.

    Those get the inner tensors of a run from plain copies of its layers, and its result from the filled ones.
    """
    shipped = replace(network, outputs=network.outputs[:outputs]).pruned()
    filler = _Filler(shipped, numerics)
    for layer in shipped.layers:
        # Of two runs that end in one layer, only the first is filled.
        if (run := _run_from(layer, shipped)) and run[-1].layer not in filler.replaced:
            filler.improve(run)
    nodes: list[Node] = []
    for node in network.nodes:
        new = filler.replaced.get(node, node)
        nodes += [new] if new.outputs == node.outputs else [new, node]
    return replace(network, nodes=tuple(nodes)).pruned()


def _run_from(first: Layer, network: Network) -> list[_Link]:
    """Two convolutions with only depthwise ones between them, and no other reader. Empty if there is none."""
    link = first.recipe and _Link.of(first, first.recipe.sources[0])
    run = [link] if link and link.product.groups == 1 else []
    while run and len(run[-1].recipe.sources) == 1:
        tensor = run[-1].layer.output
        link = next((_Link.of(it, tensor) for it in network.readers.get(tensor, ())), None)
        if link is None or not network.is_private(tensor, link.layer):
            break
        run.append(link)
        if link.product.groups == 1:
            return run
    return []


class _Filler:
    """Runs are taken in order. One may start with the layer that ends another."""

    def __init__(self, network: Network, numerics: Numerics) -> None:
        self._network, self._numerics, self._block = network, numerics, numerics.hw.geometry.block
        self._plan: dict[Tensor, _Filled] = {}
        self.replaced: dict[Node, Layer] = {}

    def improve(self, run: Sequence[_Link]) -> None:
        def rough(plan: _Plan) -> float:
            return sum(self._rough_cycles(it, plan) for it in run)

        best, limit = min(self._choices(run), key=rough, default=None), 1 - _LEAST_GAIN
        if best is None or rough(best) > limit * rough(self._plan):
            return
        filled = [self._write(it, best) for it in run]
        before = [self.replaced.get(it.layer, it.layer) for it in run]
        if self._cycles(filled, best) < limit * self._cycles(before, best):
            self._plan |= best
            for link, layer in zip(run, filled, strict=True):
                self.replaced[link.layer] = replace(layer, alternatives=self._alternatives(link, best))

    def _choices(self, run: Sequence[_Link]) -> Iterator[_Plan]:
        """A lead suits only a reader without padding, so it is tried only before the last one."""
        first, *middle, last = run
        channels = np.flatnonzero(last.recipe.goal.terms[last.term].weights.any(axis=(0, 2, 3)))
        earlier = {first.source: self._plan[first.source]} if first.source in self._plan else {}
        # Before an output stage, sums at the borders start from a table, which has no form for pairs.
        counts = _PIXELS[:1] if Extension.OUTPUT_STAGE in self._numerics.hw.extensions else _PIXELS
        for pixels in counts if channels.size else ():
            aligned = earlier | {it.source: _Filled.of(it.source, Filling(channels, pixels)) for it in middle}
            for lead in range(pixels):
                plan = aligned | {last.source: _Filled.of(last.source, Filling(channels, pixels, lead))}
                if all(self._allows(it, plan) for it in run):
                    yield plan

    def _allows(self, link: _Link, plan: _Plan) -> bool:
        """A step of a chain must still be taken or skipped by whole blocks."""
        source, result = link.ends(plan)
        for step in link.recipe.scheme.steps:
            if isinstance(step, Chain) and step.shifts.shape[1] > 1:
                takers = np.isfinite(step.shifts[:, result.channels, 0, 0]).sum(axis=1)
                if np.any(takers[takers < len(result.channels)] * result.pixels % self._block):
                    return False
        return source.suits(link.product.windows[1])

    def _rough_cycles(self, link: _Link, plan: _Plan) -> float:
        """Those of the GEMM and the ALU alone. This is far quicker than the estimate."""
        (source, result), (rows, columns) = link.ends(plan), link.product.windows
        columns, _ = refill_columns(columns, source, result)
        taps = rows.taps * columns.taps / columns.upsample
        blocks = 1 if link.product.groups > 1 else len(source.channels) * source.pixels / self._block
        folds = blocks < 1 and not self._network.is_on_device(link.source)
        products = math.ceil(blocks * taps) if folds else math.ceil(blocks) * taps
        costs = self._numerics.hw.core.costs

        def cycles(step: SchemeStep) -> float:
            if isinstance(step, Accumulate):
                return costs.gemm_step * (products if step.term == link.term else 1)
            return costs.alu_tensor_step * (2 * len(step.shifts) if isinstance(step, Chain) else 1)

        _, channels, *picture = result.shape(link.layer.output.shape)
        vectors, reset = math.ceil(channels / self._block) * math.prod(picture), costs.gemm_step
        return vectors * sum(map(cycles, link.recipe.scheme.steps), reset)

    def _cycles(self, layers: Sequence[Layer], plan: _Plan) -> float:
        def is_resident(tensor: Tensor) -> bool:
            return self._network.is_on_device(tensor) or any(tensor is it.tensor for it in plan.values())

        return sum(self._numerics.cycles(it, is_resident) for it in layers)

    def _alternatives(self, link: _Link, plan: _Plan) -> tuple[tuple[Layer, ...], ...]:
        others = ((_Link.of(first, link.source), rest) for first, *rest in link.layer.alternatives)
        return tuple((self._write(it, plan), *rest) for it, rest in others if it and self._allows(it, plan))

    def _write(self, link: _Link, plan: _Plan) -> Layer:
        (layer, recipe, *_), (source, result) = link, link.ends(plan)
        goal, scheme = refill(recipe.goal, recipe.scheme, link.term, source, result)
        *sources, output = (plan[it].tensor if it in plan else it for it in (*recipe.sources, layer.output))
        meaning, words = Meaning(goal, tuple(sources)), [layer.scheme]
        if len(result.channels) < layer.output.shape[1]:
            words.append(f"{len(result.channels)} of {layer.output.shape[1]} channels")
        if result.pixels > 1:
            words.append(f"{result.pixels} pixels a vector")
        written = self._numerics.write(meaning, scheme, output, layer.operator, layer.products)
        return replace(written, scheme=", ".join(words), meaning=None, recipe=None, plain=layer)
