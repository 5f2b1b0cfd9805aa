"""Holds the checker against the simulator, which runs the modules in their most hostile orders."""

import numpy as np

from tests.hw.checker.launches import token_mutants
from tests.hw.streams import simulate
from tvm_ext.hw.checker import check_recording
from tvm_ext.hw.sim import ORDERS, SimulationError


def goes_wrong(recording):
    for order in ORDERS:
        try:
            memory, _ = simulate(recording, order=order)
        except SimulationError:
            return True
        if not all(np.array_equal(memory[address], data) for address, data in recording.after):
            return True
    return False


def assert_no_mutant_escapes(recording):
    """Whatever the checker passes must give the recorded result in all orders."""
    assert not check_recording(recording, recording.hw)
    reported = 0
    for label, mutant in token_mutants(recording):
        if check_recording(mutant, mutant.hw):
            reported += 1
        else:
            assert not goes_wrong(mutant), f"the checker missed: {label}"
    assert reported
