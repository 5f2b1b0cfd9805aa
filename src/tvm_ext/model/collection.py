"""Pause Python's cycle collector, which takes a tenth of a compilation and finds almost nothing."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled and not gc.get_freeze_count():
            # This ages all that was made meanwhile, which the next collection would otherwise walk.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
