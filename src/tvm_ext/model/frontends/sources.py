"""Recognising a source, and quantising it if it is a float model."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from tvm_ext.errors import InputError
from tvm_ext.model.frontends import from_relax, from_torch, pt2, relax_quantizer
from tvm_ext.model.frontends.foreign import require
from tvm_ext.model.frontends.imported import ImportedModel
from tvm_ext.runtime.models.inputs import Sample, read_samples
from tvm_ext.runtime.models.pictures import Preprocessing

MAX_FILE_BYTES = (1 << 31) - 1
MAX_CALIBRATION_PICTURES = 256

_Quantizer = Callable[[Sequence[Sample]], ImportedModel]


def import_model(
    source: Any,
    *,
    calibration: Any = None,
    sizes: Mapping[str, int] | None = None,
    preprocessing: Preprocessing | None = None,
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
        How calibration pictures are fitted to the model's input.
    """
    model, quantize = _import(source, sizes or {})
    if not model.is_float:
        if calibration is not None:
            warnings.warn("the model is already quantised, so the calibration data is not used", stacklevel=2)
        return model
    if calibration is None:
        subject = source if _is_path(source) else "this"
        raise InputError(
            f"{subject} is a float model, and the accelerator computes in 8 bits. Give typical inputs to "
            "quantise it from, with --calibration or calibration=: an .npy or .npz file, "
            "or a folder of pictures."
        )
    samples = read_samples(
        calibration, model.inputs, preprocessing or Preprocessing(), max_pictures=MAX_CALIBRATION_PICTURES
    )
    _check_calibration(samples)
    return quantize(samples)


def _check_calibration(samples: Sequence[Sample]) -> None:
    arrays = [array for sample in samples for array in sample.values()]
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError("the calibration data contains infinities. Give inputs like the real ones.")
    if not any(array.any() for array in arrays):
        raise InputError(
            "the calibration data is all zeros, which shows no range. Give inputs like the real ones."
        )


def _import(source: Any, sizes: Mapping[str, int]) -> tuple[ImportedModel, _Quantizer]:
    if isinstance(source, tvm.IRModule):
        model = from_relax.convert(source, sizes)
        return model, lambda samples: relax_quantizer.quantize(model, samples)
    proto, open_sizes = _read(Path(source), sizes) if _is_path(source) else (_as_onnx(source), sizes)
    from tvm_ext.model.frontends.from_onnx import convert, loading

    static = loading.prepared(proto, open_sizes)

    def quantize(samples: Sequence[Sample]) -> ImportedModel:
        from tvm_ext.model.frontends.from_onnx import quantizer

        return convert.convert(loading.prepared(quantizer.quantize(static, samples), {}))

    return convert.convert(static), quantize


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


def _read(path: Path, sizes: Mapping[str, int]) -> tuple[Any, Mapping[str, int]]:
    """The file as an ONNX model, whatever it is called, and the sizes that are still to be applied."""
    content = _content(path)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the model itself. Fetch it with git lfs pull.")
    if content[4:8] == b"TFL3":
        require("importing a TFLite model", "tflite", "tflite", "onnx", "onnxruntime")
        from tvm_ext.model.frontends import from_tflite

        return from_tflite.to_onnx(path, content, sizes), {}
    if content.startswith(b"PK\x03\x04"):
        return from_torch.to_onnx(pt2.load(path, content)), sizes
    from tvm_ext.model.frontends.from_onnx import loading

    return loading.load(path, content), sizes


def _content(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file. Give an .onnx, .tflite or .pt2 file.")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"{path} has {size:,} bytes; the limit for a model is {MAX_FILE_BYTES:,}.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the model {path}: {error.strerror}. Check the path.") from None
