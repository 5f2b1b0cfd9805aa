"""One launch as a file: its instructions, and DRAM before and after. See docs/formats/captures.md."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.files import PathLike, decode_text, write_atomically
from tvm_ext.hw.archive import read_arrays
from tvm_ext.hw.config.file import LIMIT_BYTES as CONFIG_LIMIT_BYTES
from tvm_ext.hw.encoding import Bytes
from tvm_ext.hw.hardware import Hardware
from tvm_ext.hw.isa import INSTRUCTION_BYTES
from tvm_ext.ndarrays import Array

__all__ = ["Recording", "Segment"]

FORMAT_VERSION = 1
ADDRESS_SPACE_BYTES = 1 << 32

_MOST_SEGMENTS = 1 << 16
_MEMORY_BYTES = 1 << 29
_LIMITS_BYTES = {
    "config": 4 * CONFIG_LIMIT_BYTES,
    "insns": 1 << 25,
    "before_addr": 8 * _MOST_SEGMENTS,
    "before_size": 8 * _MOST_SEGMENTS,
    "before_data": _MEMORY_BYTES,
    "after_addr": 8 * _MOST_SEGMENTS,
    "after_size": 8 * _MOST_SEGMENTS,
    "after_data": _MEMORY_BYTES,
    "meta": 1 << 26,
}


class Segment(NamedTuple):
    """A run of DRAM bytes at a physical address."""

    address: int
    data: Bytes

    @property
    def end(self) -> int:
        return self.address + self.data.size


@dataclass(frozen=True, eq=False)
class Recording:
    """Put `before` in DRAM and run `instructions`: `after` must result, and nothing else may change."""

    hw: Hardware
    instructions: Bytes
    """N x 16 bytes."""
    before: Sequence[Segment]
    after: Sequence[Segment]
    meta: Mapping[str, object] = field(default_factory=dict)
    """Free-form JSON."""
    sources: Sequence[str] = ()
    """For each instruction, the block that it came from; or empty."""

    def __post_init__(self) -> None:
        shape = self.instructions.shape
        if self.instructions.dtype != np.uint8 or shape[1:] != (INSTRUCTION_BYTES,) or not shape[0]:
            raise InputError(
                f"insns is {self.instructions.dtype} of shape {shape}, not uint8 of shape (N, 16) with N > 0"
            )
        if self.sources and len(self.sources) != shape[0]:
            raise InputError(f"there are {len(self.sources)} sources for {shape[0]} instructions")
        _check_apart(self.before, "before")
        _check_apart(self.after, "after")
        sizes = {segment.address: segment.data.size for segment in self.before if segment.data.size}
        for address, data in self.after:
            if data.size and sizes.get(address) != data.size:
                raise InputError(
                    f"the after segment of {data.size} bytes at {address:#x} is not a before segment"
                )

    @classmethod
    def load(cls, path: PathLike) -> "Recording":
        """Read and validate a file. Whatever is wrong with it, the result is an `InputError`."""
        if Path(path).suffix.lower() == ".vta":
            raise InputError(
                f"{path} is a compiled model, not a recorded launch. Run it inside "
                "`with tvm_ext.capture(FOLDER):`, and give a file from that folder."
            )
        try:
            arrays = read_arrays(path, _LIMITS_BYTES)
            meta = _parse_meta(_text(arrays, "meta")) if "meta" in arrays else {}
            if missing := [name for name in _LIMITS_BYTES if name not in arrays and name != "meta"]:
                raise InputError(f"it lacks {', '.join(missing)}")
            sources = tuple(meta.pop("sources", ()))
            before, after = _split(arrays, "before"), _split(arrays, "after")
            return cls(_parse_hardware(arrays), arrays["insns"], before, after, meta, sources)
        except InputError as error:
            raise InputError(
                f"cannot use {path} as a recorded launch: {str(error).rstrip('.')}. "
                "Check the path, or capture the launch again."
            ) from None

    def save(self, path: PathLike) -> None:
        """Write the file, replacing any earlier one only once it is complete."""
        meta = {**self.meta, "format_version": FORMAT_VERSION}
        if self.sources:
            meta["sources"] = list(self.sources)
        arrays: dict[str, Any] = {
            "config": np.array(self.hw.to_config()),
            "insns": self.instructions,
            **_join(self.before, "before"),
            **_join(self.after, "after"),
            "meta": np.array(json.dumps(meta)),
        }
        for name, array in arrays.items():
            if array.nbytes > _LIMITS_BYTES[name]:
                raise InputError(
                    f"cannot save {path}: {name} takes {array.nbytes:,} bytes, and the format's limit is "
                    f"{_LIMITS_BYTES[name]:,}. Record a smaller launch."
                )
        with write_atomically(path) as file:
            np.savez_compressed(file, **arrays)


def _check_apart(segments: Sequence[Segment], when: str) -> None:
    for segment in segments:
        if segment.address < 0 or segment.end > ADDRESS_SPACE_BYTES:
            raise InputError(f"the {when} segment at {segment.address:#x} lies outside the lowest 4 GiB")
    spans = sorted((segment.address, segment.end) for segment in segments if segment.data.size)
    for (first, end), (second, _) in pairwise(spans):
        if second < end:
            raise InputError(f"the {when} segments at {first:#x} and {second:#x} overlap")


def _text(arrays: Mapping[str, Array], name: str) -> str:
    array = arrays[name]
    if array.size != 1 or array.dtype.kind not in "SU":
        raise InputError(f"{name} is not one string")
    if array.dtype.kind == "S":
        return decode_text(array.tobytes().rstrip(b"\0"))
    # NumPy's own conversion fails inside the interpreter on an invalid code point.
    return array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le", "replace").rstrip("\0")


def _parse_hardware(arrays: Mapping[str, Array]) -> Hardware:
    text = _text(arrays, "config")
    try:
        return Hardware.from_config(text)
    except InputError as error:
        raise InputError(f"in its config, {error}") from None


def _parse_meta(text: str) -> dict[str, Any]:
    try:
        meta = json.loads(text or "{}")
    except (ValueError, RecursionError):
        meta = None
    if not isinstance(meta, dict):
        raise InputError("meta is not a JSON object")
    version = meta.pop("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"it has format version {version!r:.20} and this release reads {FORMAT_VERSION}; upgrade tvm-ext"
        )
    sources = meta.get("sources", [])
    if not isinstance(sources, list) or not all(isinstance(source, str) for source in sources):
        raise InputError("the sources in meta are not a list of strings")
    return meta


def _split(arrays: Mapping[str, Array], when: str) -> tuple[Segment, ...]:
    addresses, sizes = _integers(arrays, f"{when}_addr"), _integers(arrays, f"{when}_size")
    data = arrays[f"{when}_data"]
    if len(addresses) != len(sizes):
        raise InputError(f"{when}_addr has {len(addresses)} entries and {when}_size has {len(sizes)}")
    if data.ndim != 1 or (data.size and data.dtype != np.uint8):
        raise InputError(f"{when}_data is not a flat uint8 array")
    if sum(sizes) != data.size:
        raise InputError(f"{when}_size adds up to {sum(sizes):,} bytes and {when}_data has {data.size:,}")
    parts = np.split(data, np.cumsum(sizes[:-1], dtype=np.int64))
    return tuple(Segment(address, part) for address, part in zip(addresses, parts, strict=False))


def _integers(arrays: Mapping[str, Array], name: str) -> list[int]:
    array = arrays[name]
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise InputError(f"{name} is not a flat array of whole numbers from 0 up")
    return [int(value) for value in array]


def _join(segments: Sequence[Segment], when: str) -> dict[str, Array]:
    return {
        f"{when}_addr": np.array([segment.address for segment in segments], np.uint64),
        f"{when}_size": np.array([segment.data.size for segment in segments], np.uint64),
        f"{when}_data": np.concatenate([np.zeros(0, np.uint8), *(segment.data for segment in segments)]),
    }
