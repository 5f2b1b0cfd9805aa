"""Test benches for Amaranth's own simulator, which needs no Verilator."""

import random

import numpy as np
from amaranth import Value
from amaranth.sim import Simulator

from tvm_ext.hw import Geometry, Instruction, Memory, Opcode
from tvm_ext.hw.encoding import encode

SMALL = Geometry(batch=2, block=8, uop_bytes=256, inp_bytes=1024, wgt_bytes=2048, acc_bytes=2048)
"""64 uops, 64 INP elements, 32 of WGT and 32 of ACC; every element but a uop takes several words."""

_PATIENCE_CYCLES = 20_000


def simulate(design, main, *background):
    """Run `main` to its end and return its result, with the other benches beside it."""
    results = []

    async def keep_result(ctx):
        results.append(await main(ctx))

    async def watchdog(ctx):
        await wait(ctx, _PATIENCE_CYCLES)
        raise AssertionError("the design hangs")

    simulator = Simulator(design)
    simulator.add_clock(1e-8)
    simulator.add_testbench(keep_result)
    for bench in (*background, watchdog):
        simulator.add_testbench(bench, background=True)
    simulator.run()
    return results[0]


# Amaranth's own `repeat` and `until` complain when a background bench is dropped inside them.
async def wait(ctx, cycles):
    for _ in range(cycles):
        await ctx.tick()


async def until(ctx, condition):
    while not (await ctx.tick().sample(condition))[-1]:
        pass


def bits_of(instruction, geometry=SMALL):
    return int.from_bytes(encode([instruction], geometry).tobytes(), "little")


def load(memory, **fields):
    return Instruction(Opcode.LOAD, memory_type=memory, **{"y_size": 1, **fields})


def store(**fields):
    return Instruction(Opcode.STORE, **{"memory_type": Memory.OUT, "y_size": 1, **fields})


def words_of(array):
    return np.ascontiguousarray(array).ravel().view("<u8").tolist()


async def send(ctx, stream, payloads, idle=0.0):
    """Offer each payload until it is taken, pausing before one with probability `idle`."""
    rng = random.Random(1)
    for payload in payloads:
        while rng.random() < idle:
            await ctx.tick()
        if isinstance(payload, Instruction):
            payload = bits_of(payload)
        ctx.set(Value.cast(stream.payload) if isinstance(payload, int) else stream.payload, payload)
        ctx.set(stream.valid, 1)
        await until(ctx, stream.ready)
        ctx.set(stream.valid, 0)


def sender(stream, payloads, idle=0.0):
    async def bench(ctx):
        await send(ctx, stream, payloads, idle)

    return bench


async def receive(ctx, stream, count, busy=0.0):
    """Take `count` payloads, refusing in any cycle with probability `busy`."""
    rng, taken = random.Random(2), []
    while len(taken) < count:
        ctx.set(stream.ready, rng.random() >= busy)
        _, _, moves, payload = await ctx.tick().sample(stream.valid & stream.ready, stream.payload)
        if moves:
            taken.append(payload)
    ctx.set(stream.ready, 0)
    return taken


def recorder(log, when, *values):
    """A bench that appends `values` to `log` in each cycle in which `when` holds."""

    async def bench(ctx):
        async for _, _, holds, *sampled in ctx.tick().sample(when, *values):
            if holds:
                log.append(tuple(sampled) if len(sampled) > 1 else sampled[0])

    return bench


async def settle(ctx, busy):
    """Wait until `busy` has been clear for a few cycles."""
    quiet = 0
    while quiet < 10:
        quiet = 0 if ctx.get(busy) else quiet + 1
        await ctx.tick()


def reading_memory(port, data, latency=1, idle=0.0):
    """The benches that answer a module's reads from the bytes `data`."""
    words, due, clock = data.view("<u8"), [], [0]

    async def take_bursts(ctx):
        ctx.set(port.bursts.ready, 1)
        async for _, _, valid, burst in ctx.tick().sample(port.bursts.valid, port.bursts.payload):
            clock[0] += 1
            if valid:
                first = burst.address // 8
                due.extend(
                    (clock[0] + latency, int(words[first + beat])) for beat in range(burst.last_beat + 1)
                )

    async def give_words(ctx):
        rng = random.Random(3)
        while True:
            if due and due[0][0] <= clock[0] and rng.random() >= idle:
                await send(ctx, port.words, [due.pop(0)[1]])
            else:
                await ctx.tick()

    return take_bursts, give_words


def writing_memory(port, data, busy=0.0):
    """A bench that applies a module's writes to the bytes `data`."""

    async def bench(ctx):
        while True:
            (burst,) = await receive(ctx, port.bursts, 1, busy)
            words = await receive(ctx, port.words, burst.last_beat + 1, busy)
            data.view("<u8")[burst.address // 8 :][: len(words)] = words

    return bench


async def fill(ctx, port, memory, elements):
    """Write whole elements from index 0 on, as a LOAD would."""
    for index, element in enumerate(elements):
        for part, word in enumerate([int(element)] if memory == Memory.UOP else words_of(element)):
            ctx.set(port, {"valid": 1, "memory": memory, "index": index, "part": part, "word": word})
            await ctx.tick()
    ctx.set(port.valid, 0)


def alu_reference(name, left, right):
    """The ALU's operations on Python integers."""
    if name == "SHR":
        exact = left >> right if right >= 0 else left << -right
    else:
        exact = {"MIN": min(left, right), "MAX": max(left, right), "ADD": left + right, "MUL": left * right}[
            name
        ]
    return (exact + 2**31) % 2**32 - 2**31
