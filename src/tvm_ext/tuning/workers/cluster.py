"""The same calls on a Dask cluster."""

import asyncio
import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from tvm_ext.errors import Error, InputError, InstallError
from tvm_ext.schedule import TuningWarning
from tvm_ext.tuning.workers import Failure, R, describe
from tvm_ext.tuning.workers.processes import Processes, forking

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
_FETCH_SECONDS = 10.0


@contextmanager
def connect(address: str, timeout: float) -> Iterator["Cluster"]:
    try:
        from distributed import Client
    except ImportError:
        raise InstallError("working on a cluster needs Dask. Run: pip install 'tvm-ext[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r}: {describe(error).rstrip('.')}. "
            "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    try:
        try:
            client.wait_for_workers(1, timeout)
        except (TimeoutError, asyncio.TimeoutError):  # They differ before Python 3.11.
            raise InputError(
                f"the Dask scheduler at {address} got no worker in {timeout:g} s. "
                "Start one with `dask worker`."
            ) from None
        yield Cluster(client, address, timeout)
    finally:
        client.close()


class Cluster:
    """Dask moves the calls of a lost worker to the others."""

    def __init__(self, client: Any, address: str, timeout: float) -> None:
        self._client, self._address, self._timeout = client, address, timeout

    def run(self, calls: Sequence[Callable[[], R]]) -> Generator[tuple[int, R | Failure], None, None]:
        import cloudpickle
        from distributed import KilledWorker

        try:
            payloads = [cloudpickle.dumps(call) for call in calls]
        except Exception as error:
            raise InputError(
                f"cannot send the schedule function to the cluster: {describe(error).rstrip('.')}. "
                "Let it refer only to values that can be pickled."
            ) from None
        futures: dict[Any, int] = {}
        ended: SimpleQueue[Any] = SimpleQueue()
        try:
            for position, payload in enumerate(payloads):
                future = self._client.submit(_run_apart, payload, self._timeout, pure=False)
                futures[future] = position
                future.add_done_callback(ended.put)
            while futures:
                try:
                    future = ended.get(timeout=_POLL_SECONDS)
                    result = future.result(_FETCH_SECONDS)
                except Empty:
                    self._require_a_worker()
                    continue
                except (TimeoutError, asyncio.TimeoutError):  # The result was lost with its worker.
                    future.add_done_callback(ended.put)
                    self._require_a_worker()
                    continue
                except KilledWorker:
                    result = Failure("each Dask worker that took it died")
                yield futures.pop(future), result
        except Error:
            raise
        except (Exception, CancelledError) as error:
            raise Error(
                f"the cluster at {self._address} failed: {describe(error).rstrip('.')}. Finished trials "
                "are kept. Check that it runs, and that its workers have this tvm_ext and the schedule "
                "function's module."
            ) from None
        finally:
            with suppress(Exception):
                self._client.cancel(list(futures))

    def _require_a_worker(self) -> None:
        if self._client.nthreads():
            return
        news = f"the cluster at {self._address} has lost all its workers"
        warnings.warn(f"{news}; waiting {self._timeout:g} s for one.", TuningWarning, stacklevel=2)
        deadline = time.monotonic() + self._timeout
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                raise Error(
                    f"{news}, and none came in {self._timeout:g} s. Finished trials are kept. "
                    "Start one with `dask worker`, and the same job will resume."
                )
            time.sleep(_POLL_SECONDS)


def _run_apart(payload: bytes, timeout: float) -> object:
    """Dask cannot stop a thread that hangs, so the call gets a process of its own here too."""
    with forking:  # Unpickling takes TVM's locks.
        call = pickle.loads(payload)
    ((_, result),) = Processes(1, timeout).run([call])
    return result
