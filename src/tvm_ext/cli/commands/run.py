"""`tvm-ext run`."""

import math
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from tvm_ext.cli import EXIT_FINDING, models
from tvm_ext.cli.outputs import check_destination, save_arrays, show_predictions
from tvm_ext.errors import InputError
from tvm_ext.hw.disassembler import printable
from tvm_ext.runtime import capturing
from tvm_ext.runtime.cost import Cost
from tvm_ext.runtime.models.inputs import InputSpec, Sample, read_samples
from tvm_ext.runtime.models.labels import read_labels, top_k
from tvm_ext.runtime.models.model import Model
from tvm_ext.runtime.models.pictures import Preprocessing

if TYPE_CHECKING:
    from tvm_ext.model.verify import Verification

_USUAL_TOP = 5


def command(
    model: Annotated[
        str, typer.Argument(help="A .vta file, or an .onnx, .tflite or .pt2 file to compile first.")
    ],
    inputs: Annotated[
        list[str],
        typer.Option(
            "--input", "-i", metavar="[NAME=]FILE", help="An .npy or .npz file, a picture or a folder."
        ),
    ],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Save as .npy, or several as .npz.")
    ] = None,
    hw: models.HardwareOption = None,
    device: Annotated[str, typer.Option(help="Where to run: sim, numpy, rtl, a board or ssh://...")] = "sim",
    capture: Annotated[str | None, typer.Option(metavar="FOLDER", help="Record each launch there.")] = None,
    top: Annotated[
        int | None, typer.Option("--top", "--top-k", min=1, help="List this many classes.")
    ] = None,
    labels: Annotated[str | None, typer.Option(metavar="FILE", help="Class names, as text or JSON.")] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare each layer with the source model.")
    ] = False,
    requantize: models.RequantizeOption = None,
    calibration: models.CalibrationOption = None,
    size: models.SizeOption = None,
    database: models.DatabaseOption = None,
    normalize: models.NormalizeOption = None,
    mean: models.MeanOption = None,
    std: models.StdOption = None,
    resize: models.ResizeOption = Preprocessing.resize,
    crop_fraction: models.CropOption = Preprocessing.crop_fraction,
    bgr: models.BgrOption = False,
) -> None:
    """Run a model. Several stacked inputs or pictures give stacked outputs."""
    check_destination(output, [model, labels, database, *inputs, *(calibration or ())])
    preprocessing = models.read_preprocessing(normalize, mean, std, resize, crop_fraction, bgr)
    names = None if labels is None else read_labels(labels)
    options = {"requantize": requantize, "calibration": calibration, "size": size, "database": database}
    verification = None
    with models.showing_progress() as progress:
        if compiled := models.load_compiled(model, hw, device, verify=verify, to_run=True, **options):
            samples = read_samples(inputs, compiled.inputs, preprocessing)
        else:
            compilation = models.start_compilation(
                model,
                hw,
                progress,
                requantize=requantize,
                calibration=calibration,
                size=size,
                preprocessing=preprocessing,
            )
            samples = read_samples(inputs, compilation.source.inputs, preprocessing)
            compiled = compilation.build(database=database, device=device)
        _check_output(output, compiled.outputs)
        with nullcontext() if capture is None else capturing.capture(capture):
            results, cost = _run(compiled, samples, progress)
        if verify:
            verification = compilation.verify(samples, results, database=database, device=device)
    if output is not None:
        save_arrays(output, compiled.stack(results))
    _show_cost(compiled, len(samples), cost)
    if top or names or (output is None and _is_classifier(compiled.outputs)):
        _show_classes(compiled.outputs[0], results, top or _USUAL_TOP, names)
    else:
        _show_outputs(compiled.stack(results), output)
    if verification:
        _show_verification(verification)


def _check_output(path: str | None, outputs: Sequence[InputSpec]) -> None:
    if path is not None and len(outputs) > 1 and path.lower().endswith(".npy"):
        raise InputError(f"the model has {len(outputs)} outputs, and {path} can hold one. Name an .npz file.")


def _run(model: Model, samples: Sequence[Sample], progress: models.Progress) -> tuple[list[Sample], Cost]:
    results = []
    for done, sample in enumerate(samples):
        progress("Running", done, len(samples))
        result, cost = model.measure(sample)
        results.append(result)
    return results, cost


def _show_cost(model: Model, runs: int, cost: Cost) -> None:
    clock, basis = model.hw.core.clock_mhz, "measured" if cost.cycles_measured else "modelled"
    print(
        f"{runs} run{'s' * (runs != 1)} on {model.hw.core.name}: {cost.cycles:,} cycles a run "
        f"({basis}), or {cost.cycles / clock / 1000:.3f} ms at {clock:g} MHz"
    )
    if not cost.launches:
        print("warning: no layer runs on the device; tvm-ext compile lists why.", file=sys.stderr)


def _is_classifier(outputs: Sequence[InputSpec]) -> bool:
    shape = outputs[0].shape
    return len(outputs) == 1 and len(shape) > 1 and math.prod(shape[1:]) == shape[1] > 1


def _show_classes(
    spec: InputSpec, results: Sequence[Sample], count: int, names: Sequence[str] | None
) -> None:
    scale, zero_point = spec.quantization or (1.0, 0)
    rows = [row for result in results for row in np.atleast_2d(result[spec.name])]
    for number, row in enumerate(rows):
        predictions = top_k(scale * (row.astype(np.float64) - zero_point), count, names)
        if len(rows) > 1:
            print(f"sample {number}:")
        show_predictions(predictions)


def _show_outputs(outputs: Sample, path: str | None) -> None:
    for name, array in outputs.items():
        spread = f", from {array.min():g} to {array.max():g}" if array.size else ""
        print(f"{printable(name)}: {array.dtype}{list(array.shape)}{spread}")
    print("Give --output FILE to keep the results." if path is None else f"Saved to {printable(path)}")


def _show_verification(verification: "Verification") -> None:
    print(f"\n{verification}")
    if not verification.ok:
        raise typer.Exit(EXIT_FINDING)
