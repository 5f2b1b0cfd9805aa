"""Fill the lanes of the tensors between two convolutions, where the estimate says that this is faster.

Channels that the second one gives no weight are left out. Neighbouring pixels may share a vector, which fills
a ragged block. If the pairs that a 3x3 depthwise layer writes straddle those that it reads, it takes six GEMM
steps for a vector and not nine. Every value keeps its bytes, so a check of the plain layers holds for these.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tvm_ext.hw import Extension
from tvm_ext.ir import Layer, Meaning, Network, Node, Recipe, Tensor
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.numerics import Accumulate, Chain, Convolution, Packing, SchemeStep, repack, repack_columns

_PIXELS = (1, 2, 4)
_LEAST_GAIN = 0.03
"""Of the steps. The estimate could not tell less from a loss."""

_Packings = Mapping[Tensor, Packing]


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

    def ends(self, packings: _Packings) -> tuple[Packing, Packing]:
        source, result = (
            packings.get(it) or Packing(np.arange(it.shape[1])) for it in (self.source, self.layer.output)
        )
        return source, result


def fill_lanes(network: Network, numerics: Numerics) -> Network:
    filler = _Filler(network, numerics)
    for layer in network.layers:
        # Of two runs that end in one layer, only the first is filled.
        if (run := _run_from(layer, network)) and run[-1].layer not in filler.replaced:
            filler.improve(run)
    return network.replacing(filler.replaced)


def _run_from(first: Layer, network: Network) -> list[_Link]:
    """Two convolutions with only depthwise ones between them, and no other reader. Empty if there is none."""
    link = first.recipe and _Link.of(first, first.recipe.sources[0])
    run = [link] if link and link.product.groups == 1 else []
    while run and len(run[-1].recipe.sources) == 1:
        tensor = run[-1].layer.output
        readers = () if tensor in network.outputs else network.readers[tensor]
        if len(readers) != 1 or (link := _Link.of(readers[0], tensor)) is None:
            break
        run.append(link)
        if link.product.groups == 1:
            return run
    return []


class _Filler:
    """Runs are taken in order. One may start with the layer that ends another."""

    def __init__(self, network: Network, numerics: Numerics) -> None:
        self._network, self._numerics, self._block = network, numerics, numerics.hw.geometry.block
        self._packings: dict[Tensor, Packing] = {}
        self._packed: dict[Tensor, Tensor] = {}
        self.replaced: dict[Node, Layer] = {}

    def improve(self, run: Sequence[_Link]) -> None:
        def steps(packings: _Packings) -> float:
            return sum(self._steps(it, packings) for it in run)

        best = min(self._choices(run), key=steps, default=None)
        if best is None or steps(best) > steps(self._packings) * (1 - _LEAST_GAIN):
            return
        inner = [it.source for it in run[1:]]
        self._packed |= {it: replace(it, shape=best[it].shape(it.shape)) for it in inner}
        filled = [self._with_alternatives(it, best) for it in run]
        before = [self.replaced.get(it.layer, it.layer) for it in run]
        if self._cycles(run, filled) < self._cycles(run, before):
            self._packings |= best
            self.replaced.update(zip((it.layer for it in run), filled, strict=True))

    def _choices(self, run: Sequence[_Link]) -> Iterator[_Packings]:
        """Only the last reader may have no padding, so only its input may start before the picture."""
        first, *middle, last = run
        channels = np.flatnonzero(last.recipe.goal.terms[last.term].weights.any(axis=(0, 2, 3)))
        earlier = {it: self._packings[it] for it in self._packings.keys() & {first.source}}
        # Before an output stage, sums at the borders start from a table, which has no form for pairs.
        counts = _PIXELS[:1] if Extension.OUTPUT_STAGE in self._numerics.hw.extensions else _PIXELS
        for pixels in counts if channels.size else ():
            aligned = earlier | {it.source: Packing(channels, pixels) for it in middle}
            for lead in range(pixels):
                packings = aligned | {last.source: Packing(channels, pixels, lead)}
                if all(self._allows(it, packings) for it in run):
                    yield packings

    def _allows(self, link: _Link, packings: _Packings) -> bool:
        """A step of a chain must still be taken or skipped by whole blocks."""
        source, result = link.ends(packings)
        for step in link.recipe.scheme.steps:
            if isinstance(step, Chain) and step.shifts.shape[1] > 1:
                takers = np.isfinite(step.shifts[:, result.channels, 0, 0]).sum(axis=1)
                if np.any(takers[takers < len(result.channels)] * result.pixels % self._block):
                    return False
        return source.suits(link.product.windows[1])

    def _steps(self, link: _Link, packings: _Packings) -> float:
        """About the cycles of the GEMM and the ALU. This is far quicker than the estimate."""
        (source, result), (rows, columns) = link.ends(packings), link.product.windows
        columns, _ = repack_columns(columns, source, result)
        taps = rows.taps * columns.taps / columns.upsample
        blocks = 1 if link.product.groups > 1 else len(source.channels) * source.pixels / self._block
        folds = blocks < 1 and not self._network.is_on_device(link.source)
        products = math.ceil(blocks * taps) if folds else math.ceil(blocks) * taps

        def cycles(step: SchemeStep) -> float:
            if isinstance(step, Accumulate):
                return products if step.term == link.term else 1
            return 4 * len(step.shifts) if isinstance(step, Chain) else 2

        _, channels, *picture = result.shape(link.layer.output.shape)
        vectors = math.ceil(channels / self._block) * math.prod(picture)
        return vectors * (1 + sum(map(cycles, link.recipe.scheme.steps)))

    def _with_alternatives(self, link: _Link, packings: _Packings) -> Layer:
        others = ((_Link.of(first, link.source), rest) for first, *rest in link.layer.alternatives)
        runs = (
            (self._write(it, packings), *rest) for it, rest in others if it and self._allows(it, packings)
        )
        return replace(self._write(link, packings), alternatives=tuple(runs))

    def _write(self, link: _Link, packings: _Packings) -> Layer:
        layer, (source, result) = link.layer, link.ends(packings)
        goal, scheme = repack(link.recipe.goal, link.recipe.scheme, link.term, source, result)
        *sources, output = (
            self._packed[it] if it in packings else it for it in (*link.recipe.sources, layer.output)
        )
        words = [layer.scheme]
        if len(result.channels) < layer.output.shape[1]:
            words.append(f"{len(result.channels)} of {layer.output.shape[1]} channels")
        if result.pixels > 1:
            words.append(f"{result.pixels} pixels a vector")
        written = self._numerics.write(
            Meaning(goal, tuple(sources)), scheme, output, layer.operator, layer.products
        )
        return replace(written, scheme=", ".join(words), meaning=None)

    def _cycles(self, run: Sequence[_Link], layers: Sequence[Layer]) -> float:
        packed = {self._packed.get(it.source) for it in run}

        def is_resident(tensor: Tensor) -> bool:
            return tensor in packed or self._network.is_on_device(tensor)

        return sum(self._numerics.cycles(it, is_resident) for it in layers)
