"""Compare a compiled model with its source, layer by layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tvm_ext.hw.disassembler import printable
from tvm_ext.model.frontends import ImportedModel
from tvm_ext.model.frontends.nodes import BYTE_TYPES
from tvm_ext.model.progress import Progress, track
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.models.inputs import Sample
from tvm_ext.runtime.models.model import Model
from tvm_ext.runtime.profiler.table import align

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

    @property
    def ok(self) -> bool:
        return self.is_repeatable and not any(difference.strays for difference in self.differences)

    def __str__(self) -> str:
        rows = [(printable(it.layer), f"{it.steps:.3g}", f"{it.share:.2%}") for it in self.differences]
        return "\n".join([*align([("layer", "worst LSB", "differ"), *rows], "<>>"), self._verdict()])

    def _verdict(self) -> str:
        if first := next((difference for difference in self.differences if difference.strays), None):
            return (
                f"FAILED: {printable(first.layer)} is the first layer that strays, by {first.steps:.3g} LSB."
            )
        if not self.is_repeatable:
            return "FAILED: each layer is right, but the outputs change when layers share memory."
        return f"Verified: all {len(self.differences)} tensors are within 1 LSB of the source's."


def verify(
    source: ImportedModel,
    layers: Mapping[str, str],
    exposed: Model,
    samples: Sequence[Sample],
    results: Sequence[Sample],
    progress: Progress,
) -> Verification:
    """`exposed` returns the inner tensors too; `results` are what the ordinary model gave for `samples`.

    `layers` has, for an inner tensor, the variable that names its layer.
    """
    worst: dict[str, list[tuple[float, float]]] = {}
    is_repeatable = True
    for sample, result in track(list(zip(samples, results, strict=True)), "Verifying", progress):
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
    return Verification(differences, is_repeatable)


def _measure(ours: Array, expected: Array) -> tuple[float, float]:
    wanted = expected.astype(np.float64)
    same = (ours == expected) | (np.isnan(ours) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        gaps = np.where(same, 0, np.abs(ours - wanted))
    if expected.dtype.name not in BYTE_TYPES:
        finite = wanted[np.isfinite(wanted)]
        gaps /= max(np.ptp(np.append(finite, 0)), np.finfo(np.float32).tiny) / _FLOAT_STEPS
    return float(gaps.max(initial=0)), float(np.count_nonzero(gaps > 0.5) / max(gaps.size, 1))
