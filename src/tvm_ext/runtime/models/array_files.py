"""Reading .npy and .npz files without pickle, and without believing their headers."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.runtime.copying import Array

MAX_BYTES = 4 << 30
_NPY, _ZIP = b"\x93NUMPY", b"PK"
_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    RuntimeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_arrays(path: Path) -> Array | dict[str, Array] | None:
    """The array of an .npy file, the named arrays of an .npz file, or None for another kind of file."""
    try:
        with open(path, "rb") as file:
            magic = file.read(len(_NPY))
            file.seek(0)
            if magic.startswith(_ZIP):
                return _read_archive(file, path)
            if magic == _NPY or path.suffix.lower() in (".npy", ".npz"):
                return _read_array(file, path.stat().st_size, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Check the path.") from None
    except _DAMAGE:
        raise InputError(f"{path} is truncated, or is not a NumPy file. Save it again with NumPy.") from None
    return None


def _read_archive(file: IO[bytes], path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(file) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError(f"{path} is a zip archive with no arrays in it. Unpack it and give its files.")
        _check_size(sum(member.file_size for member in members), str(path))
        arrays = {}
        for member in members:
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as content:
                arrays[name] = _read_array(content, member.file_size, f"{name!r} in {path}")
    return arrays


def _read_array(file: IO[bytes], size_bytes: int, label: str) -> Array:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise InputError(f"{label} holds {dtype} values, not plain numbers. Save a numeric array.")
    needed_bytes = math.prod(shape) * dtype.itemsize
    _check_size(needed_bytes, label)
    if needed_bytes > size_bytes:
        raise EOFError
    file.seek(0)
    try:
        return npy.read_array(file, allow_pickle=False)
    except MemoryError:
        raise InputError(
            f"{label} holds {needed_bytes:,} bytes, which do not fit in memory. Split it."
        ) from None


def _check_size(size_bytes: int, label: str) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(f"{label} holds {size_bytes:,} bytes; the limit is {MAX_BYTES:,}. Split it.")
