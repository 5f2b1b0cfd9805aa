"""Recognising a source, and quantising it if it is a float model."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tvm

from tvm_ext.bridge import nodes
from tvm_ext.errors import InputError
from tvm_ext.hw import Hardware, HardwareLike
from tvm_ext.model.collection import collector_paused
from tvm_ext.model.frontends import from_relax, from_torch, ports
from tvm_ext.model.frontends.foreign import require
from tvm_ext.model.frontends.from_torch import pt2
from tvm_ext.model.frontends.imported import FloatSource, ImportedModel
from tvm_ext.model.frontends.on_host import keep_on_host
from tvm_ext.model.frontends.ports.batches import Runnable
from tvm_ext.model.frontends.quantised import with_network
from tvm_ext.model.frontends.sizes import MAX_FILE_BYTES
from tvm_ext.model.progress import Progress
from tvm_ext.model.quantise import Calibration, Quantiser
from tvm_ext.runtime.models import Preprocessing, Samples

MAX_CALIBRATION_PICTURES = 256


def import_model(
    source: Any,
    *,
    calibration: Any = None,
    sizes: Mapping[str, int] | None = None,
    preprocessing: Preprocessing | None = None,
    outputs: str | Sequence[str] | None = None,
    on_host: str | Sequence[str] | None = None,
    hw: HardwareLike = "pynq",
    progress: Progress = None,
) -> ImportedModel:
    """Import a model as a static, quantised Relax module.

    Parameters
    ----------
    source
        The path of an .onnx, .tflite or .pt2 file, an `onnx.ModelProto`, a `torch.export.ExportedProgram`
        or a Relax `IRModule`.
    calibration
        Typical inputs, from which a float model is quantised: an .npy or .npz file, a folder of pictures,
        an array, a mapping from input names to those, or a list of any of them.
    sizes
        A number for each symbolic size, by name. A batch size is 1 unless it is given.
    preprocessing
        How pictures become the model's input, now for calibration and later when it runs.
    outputs
        The names of tensors at which to cut the model. They become its outputs.
    on_host
        Shell patterns for the names of layers that are to stay in float on the host.
    hw
        The core that a float model is quantised for.
    """
    cut = [outputs] if isinstance(outputs, str) else list(dict.fromkeys(outputs or ()))
    with collector_paused():
        model = keep_on_host(_import(source, sizes or {}, preprocessing, cut), on_host)
    quantiser = Quantiser(model.network) if model.is_float else None
    if quantiser is None or not quantiser.has_work:
        if calibration is not None:
            state = "has no float32 product to quantise" if quantiser else "is already quantised"
            warnings.warn(f"the model {state}, so the calibration data is not used", stacklevel=2)
        return model
    if calibration is None:
        subject = source if _is_path(source) else "this"
        raise InputError(
            f"{subject} is a float model, and the accelerator computes in 8 bits. Give typical inputs to "
            "quantise it from, with --calibration or calibration=: an .npy or .npz file, "
            "or a folder of pictures."
        )
    samples = Samples(calibration, model.inputs, MAX_CALIBRATION_PICTURES, streams=True)
    data = Calibration(samples, model.inputs, progress)
    try:
        network = quantiser.quantise(data, Hardware.resolve(hw), progress)
    except MemoryError:
        raise InputError(
            "the model's tensors do not fit in memory for calibration. Give it smaller inputs, with --size."
        ) from None
    return replace(
        with_network(model, network),
        known_inputs=tuple(ports.read_calibration(spec, data) for spec in model.inputs),
        float_source=FloatSource(model, data.kept),
    )


def _import(
    source: Any, sizes: Mapping[str, int], preprocessing: Preprocessing | None, cut: Sequence[str]
) -> ImportedModel:
    if isinstance(source, tvm.IRModule):
        return _import_relax(source, sizes, preprocessing, cut)
    at_sizes = _read(Path(source), cut) if _is_path(source) else partial(_static, _as_onnx(source), cut)
    static = at_sizes(sizes)
    from tvm_ext.model.frontends.from_onnx import convert, trying

    model, own = ports.read_scales(convert.convert(static), preprocessing), trying.as_runnable(static)
    return ports.find_batch_axes(model, own, lambda it: trying.as_runnable(at_sizes(it)), sizes)


def _import_relax(
    source: tvm.IRModule, sizes: Mapping[str, int], preprocessing: Preprocessing | None, cut: Sequence[str]
) -> ImportedModel:
    model = ports.read_scales(from_relax.convert(source, sizes, cut), preprocessing)
    own = _as_runnable(model)
    functions = [it for it in source.functions.values() if isinstance(it, tvm.relax.Function)]
    is_fixed = all(nodes.is_static(parameter) for it in functions for parameter in it.params)

    def resize(other_sizes: Mapping[str, int]) -> Runnable:
        return own if is_fixed else _as_runnable(from_relax.convert(source, other_sizes, cut))

    return ports.find_batch_axes(model, own, resize, sizes)


def _as_runnable(model: ImportedModel) -> Runnable:
    shapes = {spec.name: spec.shape for spec in model.inputs}
    return Runnable(shapes, lambda sample: model.runner(sample, {}, model.output_names))


def _static(model: Any, cut: Sequence[str], sizes: Mapping[str, int]) -> Any:
    from tvm_ext.model.frontends.from_onnx import loading

    return loading.prepared(model, sizes, cut)


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _as_onnx(source: Any) -> Any:
    # By name, since these packages are optional and slow to import.
    kinds = {kind.__name__ for kind in type(source).__mro__}
    if "ModelProto" in kinds:
        return source
    if "ExportedProgram" in kinds:
        return from_torch.to_onnx(source)
    remedy = (
        "Export it first, with torch.export.export(module.eval(), example_inputs)."
        if "Module" in kinds and hasattr(source, "state_dict")
        else "Give an .onnx, .tflite or .pt2 file, a ModelProto, an ExportedProgram or a Relax IRModule."
    )
    raise InputError(f"cannot import a {type(source).__name__} as a model. {remedy}")


def _read(path: Path, cut: Sequence[str]) -> Callable[[Mapping[str, int]], Any]:
    """Gives the file, whatever it is called, as an ONNX model of the sizes that are asked for."""
    content = _content(path)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model itself. Fetch it with git lfs pull.")
    if content[4:8] == b"TFL3":
        require("importing a TFLite model", "tflite", "tflite", "onnx", "onnxruntime")
        from tvm_ext.model.frontends import from_tflite

        return from_tflite.to_onnx(path, content, cut)
    if content.startswith(b"PK\x03\x04"):
        return partial(_static, from_torch.to_onnx(pt2.load(path, content)), cut)
    from tvm_ext.model.frontends.from_onnx import loading

    return partial(_static, loading.load(path, content), cut)


def _content(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Give an .onnx, .tflite or .pt2 file.")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit for a model is {MAX_FILE_BYTES:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}. Check the path.") from None
