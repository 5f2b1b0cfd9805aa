"""Telling the caller how far a compilation has come."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None] | None
"""Takes the name of a stage, the items done, and their total."""


def track(items: Sequence[Item], stage: str, progress: Progress) -> Iterator[Item]:
    for done, item in enumerate(items):
        if progress:
            progress(stage, done, len(items))
        yield item


def announce(stage: str, progress: Progress) -> None:
    if progress:
        progress(stage, 0, 1)
