"""From the files and arrays that a user gives to exactly the arrays that a model takes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.models import pictures
from tvm_ext.runtime.models.array_files import read_arrays
from tvm_ext.runtime.models.pictures import Preprocessing

__all__ = ["InputSpec", "read_samples"]

Sample = dict[str, Array]
_DEFAULTS = Preprocessing()


class InputSpec(NamedTuple):
    """One input of a model. An integer input may say which real numbers it stands for."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: tuple[float, int] | None = None


class _Given(NamedTuple):
    """An array or a picture file, and the input that it is meant for if the user said so."""

    name: str | None
    label: str
    content: Array | Path


def read_samples(
    sources: Any,
    specs: Sequence[InputSpec],
    preprocessing: Preprocessing = _DEFAULTS,
    *,
    max_pictures: int | None = None,
) -> list[Sample]:
    """One dict of arrays for each run of the model.

    `sources` is a source or a list of them. Each is a path (.npy, .npz, a picture or a folder of
    pictures), "NAME=PATH", an array, or a mapping from input names to paths or arrays. Sources without
    a name go to the remaining inputs in order. `max_pictures` thins a larger folder evenly.
    """
    listed = sources if isinstance(sources, list | tuple) else [sources]
    groups = [group for source in listed for group in _open(source, None, specs, max_pictures)]
    columns = {
        spec.name: _batches(given, spec, preprocessing)
        for spec, given in zip(specs, _assign(groups, specs), strict=True)
    }
    if len({len(column) for column in columns.values()}) > 1:
        counts = ", ".join(f"{len(column)} for {name!r}" for name, column in columns.items())
        raise InputError(f"the inputs hold different numbers of samples: {counts}. Give as many of each.")
    return [dict(zip(columns, arrays, strict=True)) for arrays in zip(*columns.values(), strict=True)]


def _open(
    source: Any, name: str | None, specs: Sequence[InputSpec], max_pictures: int | None
) -> Iterator[list[_Given]]:
    """Yield groups, each of which belongs to one input."""
    if isinstance(source, Mapping):
        for key, value in source.items():
            yield from _open(value, key, specs, max_pictures)
    elif not isinstance(source, str | os.PathLike):
        yield [_Given(name, "the array", _as_array(source))]
    elif name is None and "=" in str(source) and not os.path.exists(source):
        name, _, file = str(source).partition("=")
        yield from _open(file, name, specs, max_pictures)
    elif os.path.isdir(source):
        yield [_Given(name, str(path), path) for path in _pictures_in(Path(source), max_pictures)]
    elif isinstance(content := read_arrays(Path(source)), dict):
        yield from _archive_groups(content, name, str(source), specs)
    else:
        yield [_Given(name, str(source), Path(source) if content is None else content)]


def _as_array(source: Any) -> Array:
    try:
        array = np.asarray(source)
        if array.dtype == object and hasattr(source, "__dlpack__"):
            array = np.from_dlpack(source)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"cannot use a {type(source).__name__} as an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"cannot use a {type(source).__name__} as data. Give a numeric array or a path.")
    return array


def _archive_groups(
    arrays: dict[str, Array], name: str | None, path: str, specs: Sequence[InputSpec]
) -> Iterator[list[_Given]]:
    wanted = [name] if name else [spec.name for spec in specs]
    if matches := [key for key in wanted if key in arrays]:
        # Other arrays, such as the labels of a test set, are not the model's concern.
        yield from ([_Given(key, f"{key!r} in {path}", arrays[key])] for key in matches)
    elif len(arrays) == 1 or list(arrays) == [f"arr_{index}" for index in range(len(wanted))]:
        yield from ([_Given(name, path, array)] for array in arrays.values())
    else:
        raise InputError(f"{path} holds {list(arrays)}, but the model takes {wanted}. Rename the arrays.")


def _pictures_in(folder: Path, limit: int | None) -> list[Path]:
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in pictures.SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    )
    if not paths:
        raise InputError(f"the folder {folder} holds no pictures. Give one with JPEG or PNG files in it.")
    if limit is not None and len(paths) > limit:
        return [paths[index * len(paths) // limit] for index in range(limit)]
    return paths


def _assign(groups: list[list[_Given]], specs: Sequence[InputSpec]) -> list[list[_Given]]:
    assigned: dict[str, list[_Given]] = {spec.name: [] for spec in specs}
    for group in groups:
        if (name := group[0].name) is not None:
            if name not in assigned:
                raise InputError(f"the model has no input {name!r}. Its inputs are {list(assigned)}.")
            assigned[name] += group
    unnamed = [group for group in groups if group[0].name is None]
    vacant = [name for name, given in assigned.items() if not given]
    targets = list(assigned) * len(unnamed) if len(specs) == 1 else vacant
    if len(unnamed) > len(targets):
        raise InputError(f"there are more files than inputs. The model takes {list(assigned)}.")
    for name, group in zip(targets, unnamed, strict=False):
        assigned[name] += group
    if missing := [name for name, given in assigned.items() if not given]:
        raise InputError(f"there is no data for {missing}. Give each input as NAME=FILE, or all in one .npz.")
    return list(assigned.values())


def _batches(group: list[_Given], spec: InputSpec, preprocessing: Preprocessing) -> list[Array]:
    """Cut the data for one input into arrays of its shape."""
    parts = []
    for _, label, content in group:
        array = _picture(content, spec, preprocessing) if isinstance(content, Path) else content
        _check_shape(array, spec, label)
        parts.append(_convert(array, spec, label).reshape(-1, *spec.shape[1:]))
    rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if spec.shape and len(rows) % spec.shape[0]:
        raise InputError(
            f"the input {spec.name!r} takes batches of {spec.shape[0]}, and {len(rows)} samples do not "
            "fill them. Add or remove samples."
        )
    batches = np.ascontiguousarray(rows).reshape(-1, *spec.shape)
    return [batches[index, ...] for index in range(len(batches))]


def _check_shape(array: Array, spec: InputSpec, label: str) -> None:
    fits = spec.shape in (array.shape, array.shape[1:])
    if len(spec.shape) > 1:
        fits = fits or spec.shape[1:] in (array.shape, array.shape[1:])
    if fits and array.size:
        return
    remedy = "Give that shape, or several such arrays stacked."
    if array.size and array.ndim > 2 and sorted(array.shape[-3:]) == sorted(spec.shape[-3:]):
        remedy = "Transpose it: the channels seem to be on another axis."
    raise InputError(
        f"{label} has shape {array.shape}, but the input {spec.name!r} takes {spec.shape}. {remedy}"
    )


def _convert(array: Array, spec: InputSpec, label: str) -> Array:
    """Change the type only where the meaning is beyond doubt."""
    target = np.dtype(spec.dtype)
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise InputError(f"{label} contains NaN, which has no quantised value. Replace those elements.")
    if array.dtype.kind == target.kind == "f":
        return array.astype(target, copy=False)
    if array.dtype.kind == "f" and spec.quantization:
        scale, zero_point = spec.quantization
        limits = np.iinfo(target)
        steps = np.rint(array.astype(np.float32) / np.float32(scale))
        return np.asarray(np.clip(steps + zero_point, limits.min, limits.max), target)
    # Pixels saved as uint8 are not yet what a float input or an int8 one expects.
    other_bytes = {array.dtype.name, target.name} == {"int8", "uint8"}
    if "f" not in (array.dtype.kind, target.kind) and not other_bytes:
        converted = array.astype(target, copy=False)
        if np.array_equal(converted, array):
            return converted
    raise InputError(
        f"{label} holds {array.dtype.name} values, but the input {spec.name!r} takes {target}. "
        "Scale and convert them as the model expects."
    )


def _picture(path: Path, spec: InputSpec, preprocessing: Preprocessing) -> Array:
    frame = pictures.frame_of(spec.shape)
    if frame is None:
        raise InputError(
            f"{path} is not an .npy or .npz file, and the input {spec.name!r}, of shape {spec.shape}, "
            "is not a picture with 1 or 3 channels. Give an array."
        )
    pixels: Array = pictures.read_picture(path, frame, preprocessing)
    if preprocessing.is_normalized or np.dtype(spec.dtype).kind == "f":
        pixels = preprocessing.normalized(pixels)
    elif spec.dtype == "int8":
        pixels = (pixels.astype(np.int16) - 128).astype(np.int8)
    if preprocessing.bgr:
        pixels = pixels[..., ::-1]
    return pixels.transpose(2, 0, 1) if frame.channels_first else pixels
