import random
from dataclasses import replace

import pytest

from tests.hw.checker.launches import QUEUES, alu, findings, finish, kinds, load, load_uops, nop, store
from tvm_ext.hw import PRESETS, Memory, Module
from tvm_ext.hw.checker import Kind
from tvm_ext.hw.isa import module_of

LOAD, COMPUTE, STORE = Module
ONE_RESULT = [load_uops(), load(Memory.ACC), alu(push_next=1)]


def test_a_pop_without_a_push_is_a_deadlock():
    (finding,) = findings([nop(COMPUTE, pop_prev=1), finish()])
    assert str(finding) == (
        "deadlock: instruction 0 (NOP) waits for a load-to-compute token that nothing pushes. "
        "The load-to-compute queue has 0 pushes and 1 pop: add the missing push_next."
    )


def test_a_deadlock_names_its_cycle():
    (finding,) = findings(
        [nop(LOAD, pop_next=1, push_next=1), nop(COMPUTE, pop_prev=1, push_prev=1), finish()]
    )
    assert finding.instructions == (0, 1)
    assert finding.message == (
        "instruction 0 (NOP) waits for the compute-to-load token of instruction 1; instruction 1 (NOP) waits "
        "for the load-to-compute token of instruction 0. Put each push before its pop in the stream."
    )


def sender_behind(count):
    return [nop(COMPUTE, pop_prev=1), *[nop(COMPUTE)] * (count - 1), nop(LOAD, push_next=1), finish()]


def test_a_full_command_queue_can_hide_the_sender():
    assert not findings(sender_behind(512), "chisel")
    assert not findings(sender_behind(513), "fsim")
    (finding,) = findings(sender_behind(513), "chisel")
    assert finding.kind is Kind.DEADLOCK
    assert "513 (NOP) is never fetched, because the compute module's command queue is full" in finding.message


def pairs(count):
    return [*[nop(LOAD, push_next=1), nop(COMPUTE, pop_prev=1)] * count, finish()]


def test_a_sender_that_can_run_ahead_overflows_its_queue():
    assert not findings(pairs(255), "chisel")
    (finding,) = findings(pairs(400), "chisel")
    assert str(finding) == (
        "token_overflow: up to 400 load-to-compute tokens can be outstanding, and chisel holds 255; "
        "instruction 510 (NOP) pushes the first too many. Hold the sender back with compute-to-load tokens."
    )


def test_fetch_holds_a_sender_back():
    assert not findings(pairs(1500), "pynq")


def test_returned_tokens_hold_a_sender_back():
    exchange = [nop(LOAD, pop_next=1, push_next=1), nop(COMPUTE, pop_prev=1, push_prev=1)]
    assert not findings(
        [nop(COMPUTE, push_prev=1), *exchange * 400, nop(LOAD, pop_next=1), finish()], "chisel"
    )


def test_a_token_left_over():
    (finding,) = findings([nop(STORE, push_prev=1), finish()], "fsim")
    assert finding.kind is Kind.TOKEN_LEFT_OVER
    assert "instruction 0 (NOP) pushes a store-to-compute token that nothing pops" in finding.message


def test_finish_must_wait_for_the_last_transfers():
    (finding,) = findings([*ONE_RESULT, store(pop_prev=1), finish()])
    assert str(finding) == (
        "finish: instruction 4 (FINISH) can signal the end before instruction 3 (STORE) is complete. "
        "Add a store-to-compute token: push_prev on 3, pop_next on 4."
    )
    assert kinds([load(Memory.INP), finish()]) == {"finish"}
    assert not findings([*ONE_RESULT, store(pop_prev=1, push_prev=1), nop(STORE), finish(pop_next=1)])


@pytest.mark.parametrize(
    ("stream", "text"), [([nop(LOAD)], "has no FINISH"), ([finish(), finish()], "the stream goes on to 1")]
)
def test_a_stream_ends_in_its_one_finish(stream, text):
    (finding,) = findings(stream)
    assert text in finding.message


def explore(stream, depth):
    """Visit every state of the modules. Returns whether the stream can end, and the longest token queue."""
    modules = [module_of(insn.opcode, insn.memory_type) for insn in stream]
    members = {module: [i for i, own in enumerate(modules) if own is module] for module in Module}
    seen, pending, longest = set(), [frozenset()], 0
    while pending:
        done = pending.pop()
        if done in seen:
            continue
        seen.add(done)

        def count(module, flag, done=done):
            return sum(getattr(stream[index], flag) for index in done if modules[index] is module)

        tokens = {(to, pop): count(sender, push) - count(to, pop) for sender, push, to, pop in QUEUES}
        longest = max(longest, *tokens.values())
        waiting = [[index for index in indices if index not in done] for indices in members.values()]
        fetched = min([rest[depth] for rest in waiting if len(rest) > depth], default=len(stream))
        for head in (rest[0] for rest in waiting if rest and rest[0] < fetched):
            if all(
                n or not getattr(stream[head], pop) for (to, pop), n in tokens.items() if to is modules[head]
            ):
                pending.append(done | {head})
    return frozenset(range(len(stream))) in seen, longest


def test_deadlocks_and_leads_are_exactly_those_of_an_exhaustive_search():
    outcomes = set()
    for seed in range(200):
        rng, stream = random.Random(seed), []
        for sender, push, receiver, pop in rng.choices(QUEUES, [3, 1, 2, 1], k=7):
            place = rng.randint(0, len(stream))
            stream.insert(place, nop(sender, **{push: 1}))
            stream.insert(rng.randint(max(place - 1, 0), len(stream)), nop(receiver, **{pop: 1}))
        stream.append(finish())
        depth, limit = rng.randint(1, 4), rng.randint(1, 3)
        core = replace(PRESETS["chisel"].core, command_queue_depth=depth, token_limit=limit)
        ends, longest = explore(stream, depth)
        expected = {"deadlock"} if not ends else set()
        expected |= {"token_overflow"} if longest > limit else set()
        assert kinds(stream, replace(PRESETS["chisel"], core=core)) == expected, seed
        outcomes.add(frozenset(expected))
    assert len(outcomes) == 4
