"""Choosing a network's fusions, schemes and tilings from a tuning database."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from tvm_ext.errors import CompileError
from tvm_ext.ir import Layer
from tvm_ext.model.placement.alternatives import Alternatives, PlacedLayer, Route, Routes
from tvm_ext.model.placement.neighbours import Neighbourhoods
from tvm_ext.schedule import (
    MODELLED,
    Choices,
    Database,
    Record,
    Tiling,
    UnusableRecordError,
    choices_of,
    digest,
    fingerprint,
)

_USED = "used"
_NO_GAIN = "the untuned schedule is as fast between its neighbours"
_NO_GAIN_IN_ALL = "the whole model is as fast untuned"
_OTHER_WAY = "they are for another scheme or for unfused layers, and that is slower"
_STALE = "they no longer apply"


def network_key(alternatives: Alternatives) -> str:
    """Covers every way, since a record names them by number, and which layer feeds which."""
    network = alternatives.untuned.network
    layers = [
        ([network.places.get(it) for it in layer.inputs], [[it.key for it in way] for way in ways])
        for layer, ways in alternatives.ways.items()
    ]
    return digest(repr(layers))


def choices_of_routes(routes: Routes) -> Choices:
    return {"layers": [{"way": it.way, "steps": list(map(choices_of, it.tilings))} for it in routes.values()]}


def stored_routes(alternatives: Alternatives, record: Record) -> Routes:
    """The choices in the record of a whole model, each built to see that it still applies."""
    entries, routes = record.choices.get("layers", ()), {}
    if len(entries) != len(alternatives.ways):
        raise UnusableRecordError("it has another number of layers")
    for (layer, ways), entry in zip(alternatives.ways.items(), entries, strict=True):
        if not 0 <= entry["way"] < len(ways) or len(way := ways[entry["way"]]) != len(entry["steps"]):
            raise UnusableRecordError("it names a scheme that the layer does not have")
        steps = zip(way, entry["steps"], strict=True)
        routes[layer] = Route(entry["way"], tuple(_stored_tiling(alternatives, *it) for it in steps))
    return routes


class RecordedChoice:
    """The `routes` that a database gives. `cycles` times the whole model by the timing model.

    A record of the whole model is followed as it is. Without one, layers' records are judged one by one.
    """

    def __init__(
        self, alternatives: Alternatives, database: Database, cycles: Callable[[Routes], int]
    ) -> None:
        self._alternatives, self._database = alternatives, database
        self._verdicts: dict[Layer, str] = {}
        self._is_measured = False
        self._best: dict[str, tuple[Record, Tiling] | None] = {}
        self.routes = self._of_whole() or self._of_layers()
        defaults = alternatives.defaults
        if not self._is_measured and self.routes != defaults and cycles(defaults) <= cycles(self.routes):
            self.routes = defaults
            self._verdicts |= {it: _NO_GAIN_IN_ALL for it, why in self._verdicts.items() if why == _USED}
        if defaults and not self._verdicts:
            database.warn(
                "it has no record of any layer of this model, which is compiled untuned. "
                "Tune it with the same --hw and --requantize"
            )

    def __str__(self) -> str:
        counts, total = Counter(self._verdicts.values()), len(self.routes)
        lines = [f"Tuning records are used for {counts.pop(_USED, 0)} of {total} layers."]
        lines += (f"Left out for {count}, because {reason}." for reason, count in counts.most_common())
        if missing := total - len(self._verdicts):
            lines.append(f"There are none for {missing}.")
        return " ".join(lines)

    def _of_whole(self) -> Routes | None:
        alternatives, database = self._alternatives, self._database

        def counts(record: Record) -> bool:
            """Layers that the device has measured outrank a modelled record of the whole."""
            layers = (ways[0][0] for ways in alternatives.ways.values())
            return record.key.measured == database.measured or not any(map(self._has_measurement, layers))

        records = filter(counts, database.winners(network_key(alternatives), alternatives.hw))
        if (found := database.first_usable(records, partial(stored_routes, alternatives))) is None:
            return None
        record, routes = found
        self._is_measured = record.key.measured != MODELLED
        self._verdicts = {
            layer: _NO_GAIN if route == alternatives.defaults[layer] else _USED
            for layer, route in routes.items()
        }
        return routes

    def _of_layers(self) -> Routes:
        stream = Neighbourhoods(self._alternatives)
        for layer in stream.layers:
            default, offers = stream.routes[layer], dict(self._offers(layer))
            measured = {route: cycles for route, cycles in offers.items() if cycles}
            if any(route.way == 0 for route in measured):  # The timing model cannot overrule a measurement.
                self._is_measured, best = True, min(measured, key=measured.__getitem__)
            elif offers:
                best = min((default, *offers), key=lambda route: stream.cycles(layer, route))
            else:
                if any(self._records(it) for way in self._alternatives.ways[layer] for it in way):
                    self._verdicts[layer] = _STALE
                continue
            reason = _NO_GAIN if any(route.way == 0 for route in offers) else _OTHER_WAY
            stream.routes[layer], self._verdicts[layer] = best, reason if best == default else _USED
        return stream.routes

    def _offers(self, layer: Layer) -> Iterator[tuple[Route, int | None]]:
        """Each way that has a record, and its cycles if a device has measured all of it."""
        for number, way in enumerate(self._alternatives.ways[layer]):
            found = list(map(self._winner, way))
            if any(found):
                with suppress(CompileError):
                    tilings = (
                        best[1] if best else self._alternatives.scheduler(member.key).space[0]
                        for member, best in zip(way, found, strict=True)
                    )
                    route = Route(number, tuple(tilings))
                    self._alternatives.steps(layer, route)
                    timed = [it[0].cycles or 0 for it in found if it and it[0].key.measured != MODELLED]
                    yield route, sum(timed) if len(timed) == len(way) else None

    def _winner(self, member: PlacedLayer) -> tuple[Record, Tiling] | None:
        if member.key not in self._best:
            self._best[member.key] = self._database.first_usable(
                self._records(member), lambda it: _stored_tiling(self._alternatives, member, it.choices)
            )
        return self._best[member.key]

    def _has_measurement(self, member: PlacedLayer) -> bool:
        return any(it.key.measured != MODELLED for it in self._records(member))

    def _records(self, member: PlacedLayer) -> list[Record]:
        """Its own, and then those of the same layer with larger biases."""
        keys = dict.fromkeys((member.key, fingerprint(member.operation)))
        found = (it for key in keys for it in self._database.winners(key, self._alternatives.hw))
        return sorted(
            (it for it in found if "tiling" in it.choices), key=lambda it: it.key.measured == MODELLED
        )


def _stored_tiling(alternatives: Alternatives, member: PlacedLayer, choices: Choices) -> Tiling:
    tiling = alternatives.scheduler(member.key).stored_tiling(choices)
    alternatives.schedule(member.key, tiling)
    return tiling
