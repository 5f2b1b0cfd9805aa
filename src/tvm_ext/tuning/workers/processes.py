"""A forked process for each call.

A crash or a leak in one candidate cannot reach the next. A fork costs milliseconds where a new interpreter
costs seconds, takes any function, and needs no `__main__` guard in the user's script.
"""

import faulthandler
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, cast

from tvm_ext.errors import Error
from tvm_ext.tuning.workers import Failure, R, describe

forking = threading.Lock()
"""Held while forking, and during any work that a child must not inherit half done, such as making a pipe."""


class Processes:
    """At most `count` at once, each for at most `timeout` seconds."""

    def __init__(self, count: int | None, timeout: float) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._count, self._timeout = count or cores or 1, timeout

    def run(self, calls: Sequence[Callable[[], R]]) -> Generator[tuple[int, R | Failure], None, None]:
        waiting = list(enumerate(calls))[::-1]
        running: dict[Connection, tuple[int, int]] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self._count:
                    position, call = waiting.pop()
                    with _putting_off_ctrl_c():
                        pipe, pid = self._start(call)
                        running[pipe] = position, pid
                for ready in cast(list[Connection], wait(list(running))):
                    with _putting_off_ctrl_c():  # Or this worker would be neither listed nor ended.
                        position, pid = running.pop(ready)
                        result = self._collect(ready, pid)
                    yield position, result
        finally:
            for pipe, (_, pid) in running.items():
                _end(pipe, pid)

    def _start(self, call: Callable[[], object]) -> tuple[Connection, int]:
        _flush()  # Or the child would write the same text again.
        try:
            with forking, warnings.catch_warnings():
                # The warning is of other threads, which the child never waits for.
                warnings.simplefilter("ignore", DeprecationWarning)
                reader, writer = Pipe(duplex=False)
                with writer:
                    if (pid := os.fork()) == 0:
                        _work(call, reader, writer, self._timeout)
        except OSError as error:
            raise Error(f"cannot start a worker: {error.strerror}. Use fewer workers.") from None
        return reader, pid

    def _collect(self, pipe: Connection, pid: int) -> Any:
        try:
            return pipe.recv()
        except (EOFError, OSError):
            pass
        finally:
            status = _end(pipe, pid)
        if status == -signal.SIGALRM:
            return Failure(f"it was stopped at the timeout of {self._timeout:g} s")
        cause = f"status {status}" if status >= 0 else f"signal {-status}, {signal.strsignal(-status)}"
        return Failure(f"its worker died ({cause})")


@contextmanager
def _putting_off_ctrl_c() -> Iterator[None]:
    """Python swallows a KeyboardInterrupt that is raised in the hooks around a fork."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    pressed: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _work(call: Callable[[], object], reader: Connection, writer: Connection, timeout: float) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is no fault of the candidate.
        # The kernel ends this process, also one that is stuck in C++ or whose parent has been killed.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, timeout)
        faulthandler.disable()
        gc.freeze()  # The parent's garbage, such as an open device, is the parent's to close.
        reader.close()
        try:
            result = call()
        except Exception as error:
            result = Failure(describe(error))
        signal.setitimer(signal.ITIMER_REAL, 0)  # The parent may be busy with a device for a long time.
        _flush()
        writer.send(result)
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    finally:
        os._exit(status)


def _end(pipe: Connection, pid: int) -> int:
    """The child's exit code. One that is dying already keeps its own."""
    pipe.close()
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
