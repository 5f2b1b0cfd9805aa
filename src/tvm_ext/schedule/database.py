"""Reading a tuning database, and choosing from it."""

import copy
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TypeVar

from tvm_ext.errors import CompileError, InputError
from tvm_ext.files import PathLike, read_text
from tvm_ext.hw import Hardware, printable
from tvm_ext.runtime.devices import DeviceLike
from tvm_ext.schedule.records import (
    LINE_START,
    MODELLED,
    Key,
    Record,
    UnusableRecordError,
    identity,
    measured_on,
)

LIMIT_BYTES = 256 << 20
_LONGEST_LINE = 1 << 20
_MOST_DAMAGED_LINES = 100_000
_PADDING = "\ufeff\0\x1a \t"  # What joining files, or a power cut, leaves around a line.


class TuningWarning(UserWarning):
    """Part of a tuning database was passed over."""


Built = TypeVar("Built")


class Database:
    """The records of one file. A later record of the same choices replaces the earlier one."""

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.trials: dict[Key, dict[str, Record]] = {}
        """For each key, the records by the identity of their choices, in the order of their first trial."""
        self.measured = MODELLED
        """The device that `winners` chooses for."""
        self._lines = 0
        self._said = frozenset[str]()

    def add_text(self, text: str) -> None:
        """Take the next lines of the file, and report those that are not records."""
        reasons, first_line = Counter[str](), 0
        has_record, all_torn = bool(self.trials), True
        for line in self._content(text):
            has_record = has_record or line.startswith(LINE_START)
            all_torn = all_torn and LINE_START.startswith(line)
            try:
                if len(line) > _LONGEST_LINE:
                    raise UnusableRecordError(f"it is longer than {_LONGEST_LINE:,} characters")
                self._add(Record.from_line(line))
            except UnusableRecordError as reason:
                reasons[str(reason)] += 1
                first_line = first_line or self._lines
                if reasons.total() > _MOST_DAMAGED_LINES:
                    break
        if not (has_record or all_torn or self.trials) or reasons.total() > _MOST_DAMAGED_LINES:
            raise InputError(
                f"{self.path} is not a tuning database: it should hold one record on each line. AutoTVM's "
                "and MetaSchedule's logs cannot be used. Name a file that `tvm-ext tune` wrote."
            )
        if reasons:
            others = f", and {reasons.total() - 1:,} more" if reasons.total() > 1 else ""
            self.warn(f"passed over line {first_line} because {next(iter(reasons))}{others}")

    def warn(self, message: str) -> None:
        if message not in self._said:  # Each layer of a model may have the same to say.
            self._said |= {message}
            warnings.warn(printable(f"{self.path}: {message}."), TuningWarning, stacklevel=2)

    def winners(self, workload: str, hw: Hardware) -> list[Record]:
        """The checked records of the device that is built for, then modelled ones. Never another device's."""
        kinds = dict.fromkeys((self.measured, MODELLED))
        # The first release stored every timing under the hardware's plain name.
        keys = dict.fromkeys(
            key for it in kinds for key in (Key.of(workload, hw, it), Key(workload, hw.short_name, it))
        )
        found = [one for key in keys for one in ranked(self.trials.get(key, {}).values()) if one.checked]
        if not found:
            self._explain_no_winner(workload, hw)
        return found

    def first_usable(
        self, records: Iterable[Record], apply: Callable[[Record], Built]
    ) -> tuple[Record, Built] | None:
        """The first record that `apply` takes, and what it gives. Those before it are reported as stale."""
        for record in records:
            try:
                return record, apply(record)
            except (UnusableRecordError, CompileError) as reason:
                self.warn(stale(record, reason))
        return None

    def _explain_no_winner(self, workload: str, hw: Hardware) -> None:
        ours = [key for key in self.trials if key.hardware.startswith(hw.short_name)]
        if self.trials and not ours:
            found = ", ".join(sorted({key.hardware for key in self.trials})[:3])
            self.warn(f"no record is for {hw.short_name}, so nothing is tuned. Its records are for {found}")
        elif others := {key.measured for key in ours if key.workload == workload} - {self.measured, MODELLED}:
            self.warn(
                f"passed over records that were measured on {', '.join(sorted(others)[:3])}. "
                "To build for such a device, name it with device= or --device"
            )

    def _content(self, text: str) -> Iterator[str]:
        start = 0
        while start < len(text):
            end = text.find("\n", start) + 1 or len(text)
            self._lines += 1
            if line := text[start:end].strip(_PADDING + "\n"):
                yield line
            start = end

    def _add(self, record: Record) -> None:
        trials, name = self.trials.setdefault(record.key, {}), identity(record.choices)
        earlier = trials.get(name)
        # Two jobs can time the same choices, and that must not undo the check that one of them made.
        if not (earlier and earlier.checked and record.cycles and not record.checked):
            trials[name] = record


def ranked(records: Iterable[Record]) -> list[Record]:
    """Those that ran, fastest first. Among equals a checked one leads."""
    timed = (record for record in records if record.cycles)
    return sorted(timed, key=lambda record: (record.cycles, not record.checked, identity(record.choices)))


def for_device(path: PathLike | None, device: DeviceLike) -> Database | None:
    """The database at `path`, if one is named, with the winners for `device`."""
    if path is None:
        return None
    database = read_database(path)
    database.measured = measured_on(device)
    return database


def read_database(path: PathLike) -> Database:
    """Parsed once for as long as the file is unchanged, since each function of a program may ask."""
    check_path(path)
    try:
        status = os.stat(path)
    except OSError as error:
        raise InputError(
            f"cannot read the tuning database {path}: {error.strerror}. Check the path, or tune first."
        ) from None
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
    return copy.copy(_read(os.fspath(path), version))


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"the tuning database is {path!r}. Give the path of a file.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"the tuning database {path} is not a regular file. Name one, such as tuning.jsonl.")


@lru_cache(maxsize=1)
def _read(path: str, version: object) -> Database:
    database = Database(path)
    database.add_text(read_text(path, "tuning database", LIMIT_BYTES))
    return database


def stale(record: Record, reason: Exception) -> str:
    cause = str(reason).partition("\n")[0].rstrip(".")
    name = record.name[:80]
    return f"passed over a record of {name} that no longer applies: {cause}. Tune again, or delete its line"
