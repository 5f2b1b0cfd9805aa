"""Tokens, finite queues and the orders in which the modules run."""

import pytest

from tests.hw.sim.bench import COMPUTE_NOP, LOAD_NOP, STORE_NOP, Bench, alu, gemm
from tests.hw.streams import FINISH
from tvm_ext.hw import AluOp, Memory
from tvm_ext.hw.sim import ORDERS, DeadlockError, SimulationError

PUSH, POP = LOAD_NOP._replace(push_next=1), COMPUTE_NOP._replace(pop_prev=1)


def product(engine, order, seed=0, token=1):
    """Multiply, with or without the token that makes the GEMM wait for its weights."""
    bench = Bench("pynq", engine, order=order, seed=seed)
    bench.launch(
        bench.load(Memory.INP, [2]),
        bench.load(Memory.WGT, [3], push_next=token),
        bench.load(Memory.ACC, [0]),
        bench.uops((0, 0, 0)),
        gemm(pop_prev=token, push_next=1),
        bench.store(1, pop_prev=1, push_prev=1),
        FINISH._replace(pop_next=1),
    )
    return bench.output[0, 0]


def test_a_missing_token_shows_when_compute_goes_first(engine):
    assert all(product(engine, order) == 96 for order in ORDERS)
    wrong = {order for order in ORDERS[:-1] if product(engine, order, token=0) != 96}
    assert wrong == {"compute-load-store", "compute-store-load", "store-compute-load"}


def test_the_random_order_depends_only_on_its_seed():
    native, numpy = ([product(e, "random", seed, token=0) for seed in range(12)] for e in ("native", "numpy"))
    assert native == numpy
    assert 96 in native
    assert set(native) != {96}


def test_a_deadlock_names_each_wait(engine):
    with pytest.raises(DeadlockError) as error:
        Bench("fsim", engine).launch(PUSH._replace(pop_next=1), POP._replace(push_prev=1), FINISH)
    assert str(error.value).startswith(
        "deadlock: load waits at instruction 0 for a token from compute; "
        "compute waits at instruction 1 for a token from load."
    )


def test_a_full_command_queue_can_deadlock(engine):
    def stream(ahead):
        return POP, *[COMPUTE_NOP] * (ahead - 1), PUSH, FINISH

    Bench("chisel", engine).launch(*stream(512))
    Bench("fsim", engine).launch(*stream(513))
    with pytest.raises(DeadlockError, match="fetch waits at instruction 512 for room in a command queue"):
        Bench("chisel", engine).launch(*stream(513))


def test_chisel_loses_tokens_when_a_module_runs_far_ahead(engine):
    stream = *[PUSH, POP] * 256, FINISH
    Bench("chisel", engine).launch(*stream)
    with pytest.raises(SimulationError, match=r"instruction 510 .* already holds 255, so chisel loses it"):
        Bench("chisel", engine, order="load-compute-store").launch(*stream)


def test_a_full_token_queue_blocks_its_sender(engine):
    Bench("pynq", engine, order="load-compute-store").launch(*[PUSH] * 1100, *[POP] * 1100, FINISH)
    with pytest.raises(DeadlockError, match="load waits at instruction 1025 for room in its token queue"):
        Bench("pynq", engine).launch(*[PUSH] * 1026, FINISH)


def test_leftover_tokens_last_until_an_error(engine):
    bench = Bench("pynq", engine)
    bench.launch(PUSH, PUSH, FINISH)
    bench.launch(POP, FINISH)
    with pytest.raises(SimulationError, match="no MUL"):
        bench.launch(alu(AluOp.MUL), FINISH)
    with pytest.raises(DeadlockError):
        bench.launch(POP, FINISH)


def test_finish_must_come_and_must_follow_the_stores(engine):
    bench = Bench("pynq", engine, order="compute-load-store")
    bench.launch(STORE_NOP, FINISH)
    with pytest.raises(SimulationError, match="ends the launch before the STORE at 0 has run"):
        bench.launch(bench.store(1), FINISH)
    with pytest.raises(SimulationError, match="has no FINISH"):
        bench.launch(COMPUTE_NOP)
