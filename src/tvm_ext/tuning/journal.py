"""Adding to a tuning database that other jobs may be adding to as well."""

import codecs
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tvm_ext.errors import InputError
from tvm_ext.files import PathLike, decode_text, write_atomically
from tvm_ext.schedule.database import LIMIT_BYTES, Database, check_path
from tvm_ext.schedule.records import Record

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


class Journal:
    """Each record is on disk, as one whole line, before `append` returns."""

    def __init__(self, path: PathLike) -> None:
        check_path(path)
        self._path = os.path.abspath(path)
        self.database = Database(path)
        self._bytes_read = 0
        self._in_line = False
        self.refresh()

    def refresh(self) -> None:
        """Read what other jobs have added."""
        with self._locked() as file:
            self._catch_up(file)

    def append(self, record: Record) -> None:
        with self._locked() as file:
            self._catch_up(file)
            # The last line may be torn, or saved without its end.
            data = ("\n" * self._in_line + record.to_line()).encode()
            self._require_room(self._bytes_read + len(data))
            try:
                while data:
                    data = data[file.write(data) :]
                os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    file.truncate(self._bytes_read)
                raise
            self._catch_up(file)

    def _catch_up(self, file: BinaryIO) -> None:
        size = os.fstat(file.fileno()).st_size
        self._require_room(size)
        if size < self._bytes_read:  # Someone has deleted or pruned it.
            self._bytes_read, self._in_line = 0, False
        file.seek(self._bytes_read)
        data = file.read()
        text = decode_text(data)
        self.database.add_text(text.removeprefix("\n") if self._in_line else text)
        if self._bytes_read == 0 and data.startswith(_WIDE_MARKS):
            # Windows saved it as UTF-16, to which lines of UTF-8 cannot be added.
            data = text.encode()
            with write_atomically(self._path) as replacement:
                replacement.write(data)
        self._bytes_read += len(data)
        self._in_line = not text.endswith("\n") if text else self._in_line

    def _require_room(self, size: int) -> None:
        if size > LIMIT_BYTES:
            raise InputError(
                f"{self.database.path} has reached the {LIMIT_BYTES:,}-byte limit for a tuning database. "
                'Keep only its lines with "checked":true, or tune into another file.'
            )

    @contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        try:
            while True:
                with open(self._path, "a+b", buffering=0) as file:
                    fcntl.flock(file, fcntl.LOCK_EX)
                    # While we waited, the file may have been replaced.
                    if os.path.samestat(os.fstat(file.fileno()), os.stat(self._path)):
                        try:
                            yield file
                        finally:
                            fcntl.flock(file, fcntl.LOCK_UN)  # A worker forked meanwhile shares the lock.
                        return
        except OSError as error:
            raise InputError(
                f"cannot write the tuning database {self.database.path}: {error.strerror}. Its earlier "
                "records are kept; free some space or choose another place, and the same job will resume."
            ) from None
