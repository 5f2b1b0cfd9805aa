"""The forked workers."""

import os
import signal
import time

import pytest

from tests.tuning.examples import exit_status, in_another_process
from tvm_ext.tuning.workers import Failure
from tvm_ext.tuning.workers.processes import Processes


def test_a_hang_is_stopped_at_the_timeout():
    def hang_outside_python():
        return sum(range(1 << 60))

    assert list(Processes(1, 0.05).run([hang_outside_python])) == [
        (0, Failure("it was stopped at the timeout of 0.05 s"))
    ]


def test_results_come_as_they_end_and_closing_stops_the_rest():
    def close_early():
        results = Processes(2, 60).run([lambda: time.sleep(60), lambda: bytes(1 << 20)])
        assert next(results) == (1, bytes(1 << 20))
        results.close()
        with pytest.raises(ChildProcessError):
            os.wait()

    with in_another_process(close_early) as pid:
        assert exit_status(pid) == 0


def test_ctrl_c_during_a_fork_is_not_swallowed():
    def interrupt_the_fork():
        os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            list(Processes(1, 60).run([int]))
        with pytest.raises(ChildProcessError):
            os.wait()

    with in_another_process(interrupt_the_fork) as pid:
        assert exit_status(pid) == 0
