import numpy as np
import pytest

from tvm_ext.schedule.automatic import Scheduler


@pytest.fixture
def database(tmp_path):
    return tmp_path / "tuning.jsonl"


@pytest.fixture
def poor_rule(monkeypatch):
    """The rule's own choice is often the best there is, which would hide whether tuning did anything."""

    def untuned(scheduler):
        cycles = scheduler.space.estimates.cycles
        return scheduler.apply(scheduler.space[int(np.argmax(cycles > 1.2 * cycles[0]))])

    monkeypatch.setattr(Scheduler, "untuned", untuned)
