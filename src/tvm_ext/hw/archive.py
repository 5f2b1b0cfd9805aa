"""Reading arrays from an .npz file that may be damaged or hostile.

`numpy.load` trusts the sizes that a file declares, so a few bytes can make it allocate terabytes.
"""

import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from tvm_ext.errors import InputError
from tvm_ext.files import PathLike

Array = npt.NDArray[Any]

_HEADER_BYTES = 4096
# What zipfile, zlib and NumPy's header parser raise on damaged bytes.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    ArithmeticError,
    EOFError,
    LookupError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


def read_arrays(path: PathLike, limits_bytes: Mapping[str, int]) -> dict[str, Array]:
    """Read those of the named arrays that the file has. None may unpack to more than its limit."""
    try:
        if os.stat(path).st_size > 2 * sum(limits_bytes.values()) or not os.path.isfile(path):
            raise InputError("it is not an ordinary file of a plausible size")
        with zipfile.ZipFile(path) as archive:
            present = set(archive.namelist())
            return {
                name: _read_member(archive, name, limit)
                for name, limit in limits_bytes.items()
                if f"{name}.npy" in present
            }
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror or error})") from None
    except _DAMAGE as error:
        raise InputError(f"it is damaged, or not an .npz archive ({str(error)!r:.100})") from None


def _read_member(archive: zipfile.ZipFile, name: str, limit_bytes: int) -> Array:
    member = archive.getinfo(f"{name}.npy")
    if member.file_size > limit_bytes + _HEADER_BYTES:
        raise InputError(f"{name} unpacks to {member.file_size:,} bytes, and the limit is {limit_bytes:,}")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile unpacks the other methods without any bound.
        raise InputError(f"{name} is compressed by a method that NumPy does not write")
    with archive.open(member) as file:
        shape, by_columns, dtype = _read_header(file)
        if dtype.hasobject:
            raise InputError(f"{name} holds pickled Python objects, which are never loaded")
        size = member.file_size - file.tell()
        if math.prod(shape) * dtype.itemsize != size:
            raise InputError(f"{name} claims the shape {shape!s:.60} but holds {size:,} bytes")
        return np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if by_columns else "C")


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, "np.dtype[Any]"]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)
