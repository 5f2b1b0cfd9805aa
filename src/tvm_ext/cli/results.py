"""Keeping the results of any number of runs on disk, and saving them joined."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO
from zipfile import ZipFile

import numpy as np

from tvm_ext.files import explaining_write_errors, write_atomically
from tvm_ext.ndarrays import Shape
from tvm_ext.runtime.models import InputSpec, Sample

_IN_MEMORY_BYTES = 32 << 20


class Results:
    """`path` is where they will be saved, if anywhere. Close it afterwards."""

    def __init__(self, specs: Sequence[InputSpec], path: str | None) -> None:
        self._specs, self._path, self._count = specs, path, 0
        self._starts = np.cumsum([0, *map(_size_bytes, specs)]).tolist()
        # Beside the output, since the folder for temporary files may itself be in memory.
        is_file = path is not None and (os.path.isfile(path) or not os.path.exists(path))
        folder = os.path.dirname(os.path.realpath(path)) if path and is_file else None
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder)  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Sample]:
        for run in range(self._count):
            yield {
                spec.name: np.frombuffer(self._read(run, index), spec.dtype).reshape(spec.shape)
                for index, spec in enumerate(self._specs)
            }

    def append(self, result: Sample) -> None:
        with explaining_write_errors(self._path or "the results to a temporary file"):
            self._spool.seek(self._count * self._starts[-1])
            for spec in self._specs:
                self._spool.write(result[spec.name].tobytes())
        self._count += 1

    def close(self) -> None:
        self._spool.close()

    def save(self, files: Sequence[str]) -> None:
        """One output as .npy, unless the name asks for .npz. An .npz also lists several `files`."""
        assert self._path is not None
        with write_atomically(self._path) as file:
            if len(self._specs) == 1 and not self._path.lower().endswith(".npz"):
                self._write(file, 0)
                return
            with ZipFile(file, "w") as archive:
                for index, spec in enumerate(self._specs):
                    with archive.open(f"{spec.name}.npy", "w", force_zip64=True) as member:
                        self._write(member, index)
                if len(files) > 1:
                    with archive.open(f"{self._key_for_files()}.npy", "w") as member:
                        np.save(member, np.array(files))

    def _key_for_files(self) -> str:
        key = "files"
        while any(spec.name == key for spec in self._specs):
            key += "_"
        return key

    def _write(self, file: IO[bytes], index: int) -> None:
        spec = self._specs[index]
        shape, kind = joined_shape(spec, self._count), np.lib.format.dtype_to_descr(np.dtype(spec.dtype))
        np.lib.format.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": shape})
        for piece in self._pieces(index):
            file.write(piece)

    def _pieces(self, index: int) -> Iterator[bytes]:
        """For each position on the axes before the batch's, every run's part."""
        spec = self._specs[index]
        positions = math.prod(spec.shape[: spec.batch_axis or 0])
        for position in range(positions):
            for run in range(self._count):
                yield self._read(run, index, position, positions)

    def _read(self, run: int, index: int, part: int = 0, parts: int = 1) -> bytes:
        size_bytes = _size_bytes(self._specs[index]) // parts
        self._spool.seek(run * self._starts[-1] + self._starts[index] + part * size_bytes)
        return self._spool.read(size_bytes)


def joined_shape(spec: InputSpec, runs: int) -> Shape:
    if runs > 1 and spec.batch_axis is None:
        return (runs, *spec.shape)
    return tuple(size * runs if axis == spec.batch_axis else size for axis, size in enumerate(spec.shape))


def _size_bytes(spec: InputSpec) -> int:
    return math.prod(spec.shape) * np.dtype(spec.dtype).itemsize
