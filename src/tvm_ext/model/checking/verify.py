"""Compare a compiled model with its quantised source layer by layer, and with its float source."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tvm_ext.hw import printable
from tvm_ext.model.checking.accuracy import Comparison, compare
from tvm_ext.model.frontends import ImportedModel
from tvm_ext.model.progress import Counted, Progress, track
from tvm_ext.ndarrays import BYTE_TYPES, Array
from tvm_ext.runtime.models import Model, Sample
from tvm_ext.runtime.profiler import align

_FLOAT_STEPS = 255
_ROUNDING = 0.01


@dataclass(frozen=True)
class Difference:
    """How far one tensor is from the source's, when both are computed from the same inputs."""

    layer: str
    tensor: str
    steps: float
    """The largest difference in LSB. For a wider tensor, one step is 1/255 of its range."""
    share: float
    """Of the elements that are more than half a step off."""

    @property
    def strays(self) -> bool:
        return not self.steps <= 1


@dataclass(frozen=True)
class Verification:
    """Print it for a table and a verdict."""

    differences: tuple[Difference, ...]
    """In the order of the source."""
    is_repeatable: bool
    """Whether the model gave the same outputs as its copy that keeps every tensor."""
    with_float: Comparison | None
    """If the model was quantised here."""
    accept_loss: bool

    @property
    def ok(self) -> bool:
        is_exact = self.is_repeatable and not any(difference.strays for difference in self.differences)
        return is_exact and (self.accept_loss or not self._is_ruined)

    @property
    def _is_ruined(self) -> bool:
        """A few inputs can be noisier than a calibration set, which does no harm if their classes stand."""
        comparison = self.with_float
        return comparison is not None and comparison.is_ruined and comparison.agreement.same_class != 1

    def __str__(self) -> str:
        rows = [(printable(it.layer), f"{it.steps:.3g}", f"{it.share:.2%}") for it in self.differences]
        lines = [*align([("layer", "worst LSB", "differ"), *rows], "<>>"), self._verdict()]
        if self.with_float:
            verdict = "Loss accepted" if self.accept_loss else "FAILED"
            claim = f"{verdict}: quantising ruins these answers" if self._is_ruined else "Quantising holds"
            lines.append(f"{claim}. Against the float model, {self.with_float.agreement}.")
        return "\n".join(lines)

    def _verdict(self) -> str:
        if first := next((difference for difference in self.differences if difference.strays), None):
            return (
                f"FAILED: {printable(first.layer)} is the first layer that strays, by {first.steps:.3g} LSB."
            )
        if not self.is_repeatable:
            return "FAILED: each layer is right, but the outputs change when layers share memory."
        within = f"all {len(self.differences)} tensors are within 1 LSB"
        if self.with_float:
            return f"The device's arithmetic holds: {within} of the quantised model's."
        return f"Verified: {within} of the source's."


def verify(
    source: ImportedModel,
    layers: Mapping[str, str],
    exposed: Model,
    samples: Iterable[Sample],
    results: Counted[Sample],
    progress: Progress,
    accept_loss: bool,
) -> Verification:
    """`exposed` returns the inner tensors too; `results` are what the ordinary model gave for `samples`.

    `samples` is read twice. `layers` has, for an inner tensor, the variable that names its layer.
    """
    worst: dict[str, list[tuple[float, float]]] = {}
    is_repeatable = True
    for sample, result in zip(samples, track(results, "Verifying", progress), strict=True):
        ours, _ = exposed.measure(sample)
        is_repeatable &= all(_measure(ours[name], array)[0] <= _ROUNDING for name, array in result.items())
        for name, expected in source.run_source(sample, given=ours).items():
            if name in ours:
                worst.setdefault(name, []).append(_measure(ours[name], expected))
    differences = tuple(
        Difference(
            source.layer_name(layers.get(name, name)),
            name,
            float(np.max(figures, 0)[0]),
            float(np.mean(figures, 0)[1]),
        )
        for name, figures in worst.items()
    )
    floats = source.float_source
    with_float = compare(floats.model, zip(samples, results, strict=True)) if floats else None
    return Verification(differences, is_repeatable, with_float, accept_loss)


def _measure(ours: Array, expected: Array) -> tuple[float, float]:
    wanted = expected.astype(np.float64)
    same = (ours == expected) | (np.isnan(ours) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        gaps = np.where(same, 0, np.abs(ours - wanted))
    if expected.dtype.name not in BYTE_TYPES:
        finite = wanted[np.isfinite(wanted)]
        gaps /= max(np.ptp(np.append(finite, 0)), np.finfo(np.float32).tiny) / _FLOAT_STEPS
    return float(gaps.max(initial=0)), float(np.count_nonzero(gaps > 0.5) / max(gaps.size, 1))
