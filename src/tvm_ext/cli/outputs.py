"""Showing a command's results, and writing them without harming its inputs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.files import write_atomically
from tvm_ext.hw.disassembler import printable
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.models.labels import Prediction


def check_destination(path: str | None, sources: Sequence[str | None]) -> None:
    """Refuse, before any long work, a place that cannot take the result or that holds an input."""
    if path is None:
        return
    if os.path.isdir(path or ".") or not Path(path).parent.is_dir():
        raise InputError(f"cannot write {path!r}: it is a folder, or in none that exists. Name a file.")
    # An input may be given as NAME=FILE.
    files = [file for source in filter(None, sources) for file in (source, source.partition("=")[2])]
    if os.path.isfile(path) and any(os.path.exists(file) and os.path.samefile(file, path) for file in files):
        raise InputError(f"{path} is also an input, and would be lost. Choose another name for the output.")


def save_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """One array as .npy, unless the name asks for .npz; several as .npz, under their names."""
    with write_atomically(path) as file:
        if len(arrays) == 1 and not path.lower().endswith(".npz"):
            np.save(file, next(iter(arrays.values())))
            return
        # Unlike savez, this takes any name, even "file".
        with ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def show_predictions(predictions: Sequence[Prediction]) -> None:
    for index, label, _, probability in predictions:
        number = "" if label == f"class {index}" else f" ({index})"
        print(f"  {probability:6.1%}  {printable(label)}{number}")
