"""The ways to compute each layer of a scheduled network: as it is, by another scheme, or not fused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from tvm_ext.hw import Hardware
from tvm_ext.ir import Layer, Node, Operation
from tvm_ext.model.placement.steps import PackedTensor, ScheduledLayer, ScheduledNetwork
from tvm_ext.schedule import Scheduled, Scheduler, Tiling, layer_key


class PlacedLayer(NamedTuple):
    layer: Layer
    operation: Operation
    """As the scheduler gets it."""
    key: str


class Route(NamedTuple):
    """One of a layer's ways, by number, and a tiling for each layer on that way."""

    way: int
    tilings: tuple[Tiling, ...]


Routes = Mapping[Layer, Route]


class Alternatives:
    """Way 0 of each layer is that of the `untuned` network. Nothing is lowered twice."""

    def __init__(self, untuned: ScheduledNetwork, hw: Hardware) -> None:
        self.untuned, self.hw = untuned, hw
        self.ways = {layer: list(_ways(it, hw)) for layer, it in untuned.layers.items()}
        self.defaults = {layer: Route(0, (it.schedule.tiling,)) for layer, it in untuned.layers.items()}
        operations = {it.key: it.operation for ways in self.ways.values() for way in ways for it in way}
        self.scheduler = cache(lambda key: Scheduler(operations[key], hw))
        self._schedules: dict[tuple[str, Tiling], Scheduled] = {
            (self.ways[layer][0][0].key, it.schedule.tiling): it.schedule
            for layer, it in untuned.layers.items()
        }

    def schedule(self, key: str, tiling: Tiling) -> Scheduled:
        if (key, tiling) not in self._schedules:
            self._schedules[key, tiling] = self.scheduler(key).apply(tiling)
        return self._schedules[key, tiling]

    def keep_only(self, routes: Routes) -> None:
        """Free the schedules that lost."""
        kept = {
            (member.key, tiling)
            for layer, route in (*routes.items(), *self.defaults.items())
            for member, tiling in zip(self.ways[layer][route.way], route.tilings, strict=True)
        }
        self._schedules = {key: it for key, it in self._schedules.items() if key in kept}

    def steps(self, layer: Layer, route: Route) -> list[ScheduledLayer]:
        """What takes the layer's place. Resident tensors stay where its neighbours expect them."""
        arguments = zip(layer.inputs, self.untuned.layers[layer].arguments, strict=False)
        held = {tensor: packed for tensor, packed in arguments if not packed.from_host}
        steps = []
        for (member, _, key), tiling in zip(self.ways[layer][route.way], route.tilings, strict=True):
            schedule = self.schedule(key, tiling)
            inputs = [
                held.get(tensor) or PackedTensor(tensor, layout, from_host=True)
                for tensor, layout in zip(member.inputs, schedule.layouts, strict=False)
            ]
            held[member.output] = PackedTensor(member.output, schedule.layouts[-1], from_host=False)
            steps.append(ScheduledLayer(member, schedule, (*inputs, held[member.output])))
        return steps

    def network(self, routes: Routes) -> ScheduledNetwork:
        runs: Mapping[Node, Sequence[ScheduledLayer]] = {
            layer: self.steps(layer, routes.get(layer, default)) for layer, default in self.defaults.items()
        }
        nodes: list[Node] = []
        for node in self.untuned.network.nodes:
            nodes += [it.layer for it in runs[node]] if node in runs else [node]
        return self.untuned._replace(
            network=replace(self.untuned.network, nodes=tuple(nodes)),
            layers={it.layer: it for run in runs.values() for it in run},
        )

    def following(self, model: ScheduledNetwork) -> ScheduledNetwork:
        """With the schemes and tilings of `model`, which is this network with other outputs."""
        chosen = {_signature(layer, layer_key(it.operation)): it for layer, it in model.layers.items()}
        schemes = {(it.output.name, it.plain.scheme) for it in model.layers if it.plain}
        routes = {}
        for layer, ways in self.ways.items():
            for number, way in enumerate(ways):
                twins = [chosen.get(_signature(it.layer, it.key)) for it in way]
                if all(twins):
                    routes[layer] = Route(number, tuple(it.schedule.tiling for it in twins if it))
                    break
            else:  # A plain copy of a layer with filled lanes has no twin, but must round as that does.
                for number, (first, *rest) in enumerate(ways):
                    if number and not rest and (first.layer.output.name, first.layer.scheme) in schemes:
                        routes[layer] = Route(number, (self.scheduler(first.key).space[0],))
        return self.network(routes)


def _signature(layer: Layer, key: str) -> tuple[str, ...]:
    return layer.output.name, layer.scheme, key


def _ways(step: ScheduledLayer, hw: Hardware) -> Iterator[tuple[PlacedLayer, ...]]:
    layer, operation = step.layer, step.operation
    yield (PlacedLayer(layer, operation, layer_key(operation)),)
    pairs = zip((*layer.inputs, layer.output), operation.parameters, strict=True)
    resident = {tensor for tensor, buffer in pairs if buffer in operation.resident}
    for run in layer.alternatives:
        passed, way = resident | {it.output for it in run[:-1]}, []
        # A layer's alternatives also tell that it is fused.
        for one in run if run[1:] else [replace(run[0], alternatives=layer.alternatives)]:
            tensors = enumerate((*one.inputs, one.output))
            placed = one.as_placed([number for number, it in tensors if it in passed], hw)
            way.append(PlacedLayer(one, placed, layer_key(placed)))
        yield tuple(way)
