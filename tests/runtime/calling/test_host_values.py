"""How long the values of host steps live."""

import weakref

import numpy as np

from tvm_ext.hw import PRESETS
from tvm_ext.runtime import HostStep, Kernel, Program, Role
from tvm_ext.runtime.program import ProgramTensor


def test_a_value_lives_until_its_last_step_even_if_that_repeats():
    seen, alive = [], []

    def count(value):
        value += 1
        seen.append(weakref.ref(value))

    def gather(value, total):
        total += value

    counting, gathering = HostStep("count", count, (0,), (0,)), HostStep("gather", gather, (0, 1), (1,))
    looking = HostStep("look", lambda: alive.extend(it() is not None for it in seen), (), ())
    roles = {"value": Role.WORKSPACE, "total": Role.OUTPUT}
    tensors = tuple(ProgramTensor(name, (1,), "int32", role, 0) for name, role in roles.items())
    steps = (counting, gathering, counting, gathering, looking)
    Kernel(Program("host", PRESETS["pynq"], tensors, (1,), steps))(total := np.zeros(1, np.int32))
    assert (total.tolist(), alive) == ([1 + 2], [False, False])
