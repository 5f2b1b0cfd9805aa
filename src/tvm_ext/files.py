"""Reading text as people save it, and writing files so that a failure loses nothing."""

import codecs
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tvm_ext.errors import InputError

PathLike = str | os.PathLike[str]

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, with any line ending, to plain text."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: PathLike, what: str, limit_bytes: int) -> str:
    """Read a user's text file; `what` says in errors which kind of file was expected."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    if len(data) > limit_bytes:
        raise InputError(f"{path} is over the {limit_bytes:,}-byte limit for a {what}. Check the path.")
    return decode_text(data)


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and on disk."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        if target.is_char_device() or target.is_fifo():
            # Renaming over /dev/null or a pipe would destroy it.
            with open(target, "wb") as file:
                yield file
            return
        try:
            with open(partial, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, target)
        finally:
            if partial.exists():
                partial.unlink()
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Any earlier file is unchanged; "
            "choose another place or free some space."
        ) from None
