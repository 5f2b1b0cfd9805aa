"""From a source model to a `Model`."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tvm_ext import debug
from tvm_ext.errors import InputError
from tvm_ext.files import PathLike
from tvm_ext.hw import Hardware, HardwareLike
from tvm_ext.ir import Call, Network, Operation, Tensor
from tvm_ext.model.checking.accuracy import check_accuracy
from tvm_ext.model.checking.verify import Verification, verify
from tvm_ext.model.collection import collector_paused
from tvm_ext.model.filling import fill_lanes
from tvm_ext.model.frontends import ImportedModel, import_model
from tvm_ext.model.fusing import fuse_layers
from tvm_ext.model.host.beyond_list import find_beyond_list
from tvm_ext.model.ops import fuse_integer_calls
from tvm_ext.model.ordering import sort_channels
from tvm_ext.model.placement.alternatives import Alternatives, Routes
from tvm_ext.model.placement.assemble import assemble
from tvm_ext.model.placement.islands import idle_islands
from tvm_ext.model.placement.neighbours import modelled_cycles
from tvm_ext.model.placement.recorded import RecordedChoice
from tvm_ext.model.placement.scheduling import NetworkScheduler, Unschedulable
from tvm_ext.model.placement.steps import ScheduledNetwork
from tvm_ext.model.progress import Counted, Progress, announce
from tvm_ext.model.to_integers import IntegerRewrite
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.runtime import Program, check_program
from tvm_ext.runtime.devices import DeviceLike
from tvm_ext.runtime.models import Model, ModelParts, Preprocessing, Sample, is_model_file
from tvm_ext.schedule import for_device


class Compilation:
    """A model that has been imported and rewritten to integers, and can now be built."""

    def __init__(
        self,
        source: Any,
        hw: HardwareLike = "pynq",
        *,
        requantize: str = "exact",
        calibration: Any = None,
        sizes: Mapping[str, int] | None = None,
        preprocessing: Preprocessing | None = None,
        outputs: str | Sequence[str] | None = None,
        on_host: str | Sequence[str] | None = None,
        accept_loss: bool = False,
        progress: Progress = None,
    ) -> None:
        self.hw, self._accept_loss, self._progress = Hardware.resolve(hw), accept_loss, progress
        self._requantize, self._numerics = requantize, Numerics.choose(self.hw, requantize)
        is_file = isinstance(source, str | os.PathLike)
        if is_file and is_model_file(source):
            raise InputError(f"{source} is compiled already. Use tvm_ext.load, or give the source model.")
        self.name = Path(source).stem if is_file else "model"
        announce("Importing", progress)
        self.source: ImportedModel = import_model(
            source,
            calibration=calibration,
            sizes=sizes,
            preprocessing=preprocessing,
            outputs=outputs,
            on_host=on_host,
            hw=self.hw,
            progress=progress,
        )
        debug.show("network", self.name, self.source.network)
        named = (it for it in self.source.network.nodes if isinstance(it, Call) and it.reason)
        self._declined = {call.output.name: call.reason for call in named}
        with collector_paused():
            self._rewrite = IntegerRewrite(self.source.network, self._numerics, self._declined, progress)
        self._scheduler = NetworkScheduler(self.hw, progress)
        self._alternatives: Alternatives | None = None
        if idle := idle_islands(fuse_integer_calls(self._rewrite.finish(), self._declined), self.hw):
            self._decline(idle)

    def workloads(self, alternatives: bool = False) -> list[tuple[str, Operation]]:
        """Each layer's name and its operation as the scheduler gets it, perhaps with the other ways to it."""
        ways = (it if alternatives else it[:1] for it in self.alternatives().ways.values())
        members = (member for some in ways for way in some for member in way)
        return [(self.source.layer_name(it.layer.output.name), it.operation) for it in members]

    def alternatives(self) -> Alternatives:
        self._alternatives = self._alternatives or Alternatives(self._schedule(), self.hw)
        return self._alternatives

    def program(self, routes: Routes) -> Program:
        return self._assemble(self.alternatives().network(routes)).program

    def cycles(self, routes: Routes) -> int:
        return modelled_cycles(self.program(routes))

    def cycles_if_fast(self) -> int | None:
        """The untuned model's with `requantize="fast"`. None if that is how it is compiled already."""
        if self._requantize == "fast" or self.hw.has_mul:
            return None
        other = copy.copy(self)
        other._numerics, other._declined = Numerics.choose(self.hw, "fast"), dict(self._declined)
        other._scheduler = NetworkScheduler(self.hw, self._progress)  # What this one knows would help it.
        other._rewrite = IntegerRewrite(self.source.network, other._numerics, other._declined, self._progress)
        return modelled_cycles(other._assemble(other._schedule()).program)

    def build(
        self, *, database: PathLike | None = None, device: DeviceLike = None, check: bool = True
    ) -> Model:
        with collector_paused():
            scheduled, tuning = self._choose(database, device)
            parts = self._assemble(scheduled)
            parts = replace(parts, tuning=tuning, beyond_list=find_beyond_list(self.source, parts))
            model = self._checked(parts, device, check)
        return check_accuracy(model, self.source, device, self._accept_loss, self._progress)

    def verify(
        self,
        samples: Iterable[Sample],
        results: Counted[Sample],
        *,
        database: PathLike | None = None,
        device: DeviceLike = None,
    ) -> Verification:
        """Compare every 8-bit tensor with the source's. `results` are the built model's for `samples`."""
        chosen, _ = self._choose(database, device)
        checkpoints = self._rewrite.checkpoints_in(chosen.network)
        extra = [tensor for tensor in checkpoints if tensor.name not in self.source.output_names]
        with collector_paused():
            scheduled = Alternatives(self._schedule(extra), self.hw).following(chosen)
            exposed = self._checked(self._assemble(scheduled, extra), device, check=True)
        layers = {tensor.name: maker for tensor, maker in checkpoints.items()}
        return verify(self.source, layers, exposed, samples, results, self._progress, self._accept_loss)

    def _choose(self, database: PathLike | None, device: DeviceLike) -> tuple[ScheduledNetwork, str]:
        """The network to build, and what became of the database's records."""
        if (records := for_device(database, device)) is None:
            return self._schedule(), ""
        choice = RecordedChoice(self.alternatives(), records, self.cycles)
        return self.alternatives().network(choice.routes), str(choice)

    def _checked(self, parts: ModelParts, device: DeviceLike, check: bool) -> Model:
        if check:
            announce("Checking", self._progress)
            check_program(parts.program)
        return Model(parts, device)

    def _layers(self, extra: Sequence[Tensor]) -> Network:
        network = sort_channels(self._rewrite.finish(extra), self._rewrite.finish(), self._numerics)
        network = fuse_integer_calls(network, self._declined)
        network = fuse_layers(network, self._numerics, self._rewrite.holders(self.source.comparable))
        return fill_lanes(network, len(self.source.output_names), self._numerics)

    def _schedule(self, extra: Sequence[Tensor] = ()) -> ScheduledNetwork:
        """Untuned, and also returning the `extra` tensors."""
        while True:
            network = self._layers(extra)
            debug.show("layers", self.name, network)
            try:
                return self._scheduler.schedule(network)
            except Unschedulable as failure:
                self._decline(failure.reasons)

    def _decline(self, reasons: Mapping[str, str]) -> None:
        self._declined |= reasons
        self._rewrite = IntegerRewrite(self.source.network, self._numerics, self._declined, self._progress)

    def _assemble(self, scheduled: ScheduledNetwork, extra: Sequence[Tensor] = ()) -> ModelParts:
        return assemble(self.name, scheduled, self.source, extra, self.hw, self._progress)
