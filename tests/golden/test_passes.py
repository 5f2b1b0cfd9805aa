"""Each pass's input and output for a tiny program. `TVM_EXT_GOLDEN=write` renews the files."""

import os
from pathlib import Path

import numpy as np
import pytest
from tvm import relax, te

import tvm_ext
from tests.codegen.examples import elementwise, gemm, tile_gemm
from tests.codegen.linking.test_prefetch import before_and_after, tile
from tests.model.test_passes import build_module
from tvm_ext import codegen
from tvm_ext.bridge.relax.reader import read_network
from tvm_ext.bridge.tir.effects import find_effects
from tvm_ext.bridge.tir.phases import assign_phases
from tvm_ext.bridge.tir.queries import top_level
from tvm_ext.bridge.tir.reader import read_function
from tvm_ext.codegen.arithmetic.legalise import legalise
from tvm_ext.codegen.arithmetic.registers import RegisterWriter
from tvm_ext.codegen.emit.dma import plan_bursts
from tvm_ext.codegen.emit.in_place import work_in_place
from tvm_ext.codegen.emit.operations import emit
from tvm_ext.codegen.emit.refresh import refresh_outputs
from tvm_ext.codegen.emit.spacing import space_out
from tvm_ext.codegen.emit.tensors import TensorTable
from tvm_ext.codegen.linking.allocate import Allocator
from tvm_ext.codegen.linking.fold import Repetition, fold
from tvm_ext.codegen.linking.hazards import find_hazards
from tvm_ext.codegen.linking.link import LinkedCall, place_operations
from tvm_ext.codegen.linking.tokens import place_tokens
from tvm_ext.codegen.loops.boxes import Box, cut_into_boxes
from tvm_ext.codegen.loops.distribute import distribute_lane_loops
from tvm_ext.codegen.loops.tiles import find_tiles
from tvm_ext.codegen.loops.unroll import unroll
from tvm_ext.codegen.ops import Axis, StepPattern, Sweep, format_ops
from tvm_ext.hw import PRESETS
from tvm_ext.hw.disassembler import disassemble
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx
from tvm_ext.ir.loops.statements import Assign, nest
from tvm_ext.model.ops import fuse_integer_calls
from tvm_ext.model.placement.memory import plan_memory
from tvm_ext.model.placement.residency import Residency
from tvm_ext.model.placement.scheduling import NetworkScheduler
from tvm_ext.model.placement.stages import describe_step, order_steps
from tvm_ext.model.to_integers import IntegerRewrite
from tvm_ext.model.tracing.schemes import Numerics
from tvm_ext.schedule.recognise import recognise
from tvm_ext.schedule.standalone import scheduler_of
from tvm_ext.schedule.tiling.choices import Tiling

PYNQ = PRESETS["pynq"]
GEOMETRY, op = PYNQ.geometry, relax.op
PASSES = []


def golden(case):
    PASSES.append(case)
    return case


def lines(items):
    return "\n".join(map(str, items))


def shift():
    _, sch = elementwise(lambda x: x >> 2, "int8", rows=2)
    sch.compute_at("x_local.acc_buffer", sch.get_loops("y")[1])
    return sch.mod["main"]


def runs_of(func):
    return unroll(distribute_lane_loops(read_function(func).body, GEOMETRY), GEOMETRY)


def emitted(func):
    return emit(runs_of(func), TensorTable(GEOMETRY), PYNQ)


def listing(ops):
    return format_ops(ops, ["x", "y", "z"])


def dense():
    x, w, k = (
        te.placeholder((4, 16), "int8", "x"),
        te.placeholder((16, 16), "int8", "w"),
        te.reduce_axis((0, 16), "k"),
    )
    total = te.compute(
        (4, 16), lambda i, j: te.sum(x[i, k].astype("int32") * w[j, k].astype("int32"), k), "s"
    )
    return te.create_prim_func(
        [x, w, te.compute((4, 16), lambda i, j: (total[i, j] >> 8).astype("int8"), "y")]
    )


def quantised_module(layers=1, softmax=False):
    def real(data):
        return op.dequantize(data, relax.const(0.125), relax.const(0, "int8"))

    def body(x):
        for number in range(layers):
            y = op.nn.relu(op.matmul(real(x), real(relax.const(np.full((16, 16), 3, np.int8)))))
            x = op.quantize(y, relax.const(0.25), relax.const(0, "int8"))
            if softmax and number == 1:
                x = op.quantize(op.nn.softmax(real(x)), relax.const(0.25), relax.const(0, "int8"))
        return x

    return build_module([relax.Var("x", relax.TensorType((1, 16), "int8"))], body)


def layers_of(module):
    return IntegerRewrite(read_network(module), Numerics.choose(PYNQ, "exact"), {}).finish()


def steps_of(network):
    return order_steps(NetworkScheduler(PYNQ, None).schedule(network))


@golden
def read_relax():
    module = quantised_module()
    return module["main"].body.blocks[0].script().split("\n", 1)[1], read_network(module)


@golden
def to_integers():
    return read_network(quantised_module()), layers_of(quantised_module())


@golden
def fuse_integers():
    def body(x):
        sums = op.matmul(x, relax.const(np.ones((16, 16), np.int8)), "int32")
        return op.astype(op.right_shift(sums, relax.const(4)), "int8")

    network = read_network(build_module([relax.Var("x", relax.TensorType((1, 16), "int8"))], body))
    return network, fuse_integer_calls(network, {})


@golden
def residency():
    network = layers_of(quantised_module(3, softmax=True))
    found = Residency(network, PYNQ)
    return network, lines(f"{it.output.name}: parameters {found.positions(it)} stay" for it in network.layers)


@golden
def stages():
    network = layers_of(quantised_module(3, softmax=True))
    return network, lines(map(describe_step, steps_of(network)))


@golden
def memory():
    steps = steps_of(layers_of(quantised_module(3)))
    offsets = plan_memory(steps, {}, GEOMETRY)
    return lines(map(describe_step, steps)), lines(f"{it.tensor.name} at {at}" for it, at in offsets.items())


@golden
def recognition():
    return read_function(dense()), recognise(read_function(dense()))


@golden
def tiled_loops():
    scheduler = scheduler_of(dense(), PYNQ)
    return scheduler.operation, scheduler.apply(Tiling(batch=2)).loops


@golden
def read_tir():
    return "def " + shift().script().partition("def ")[2], read_function(shift())


@golden
def phases():
    sch = tvm_ext.Schedule(dense())
    sch.pack("s", {0: 1, 1: 16, 2: 16})
    sch.set_scope("s", 0, "local.acc_buffer")
    buffers, statements = top_level(sch.mod["main"])
    effects = find_effects(statements)
    found = assign_phases(effects, buffers[3:])
    return lines(f"write {it.written[0].name}" for it in effects), lines(
        f"phase {found[it]}" for it in effects
    )


@golden
def distribution():
    function = read_function(shift())
    return function, lines(distribute_lane_loops(function.body, GEOMETRY))


@golden
def unrolling():
    return lines(distribute_lane_loops(read_function(shift()).body, GEOMETRY)), lines(runs_of(shift()))


@golden
def boxes():
    i, (a, x) = ix.Var("i", 8), (vx.Buffer(name, (8,), vx.INT8) for name in "ax")
    at = ix.Index.of(i)
    assign = Assign(
        "pad", vx.Read(a, (at,)), vx.where(ix.at_least(at, 1), vx.Read(x, (at - 1,)), vx.Constant(0, vx.INT8))
    )
    return lines(nest([i], assign)), lines(
        it for box in cut_into_boxes(Box((i,), assign)) for it in nest(*box)
    )


@golden
def tiles():
    runs = runs_of(shift())
    places = ({slot: view.place for slot, view in it.items()} for it in find_tiles(runs, GEOMETRY))
    return lines(runs), lines(places)


def times_five():
    x = vx.Read(vx.Buffer("x", (1,), vx.INT32), (ix.Index(1),))
    value = vx.binary(vx.Operator.MULTIPLY, x, 5)
    return value, legalise(value, {}, PYNQ).node


@golden
def legalising():
    return times_five()


@golden
def registers():
    _, node = times_five()
    return node, lines(RegisterWriter(node, PYNQ, in_dram=[1], spent=[]).into_dram(planes=1))


@golden
def emitting():
    return lines(runs_of(shift())), listing(emitted(shift()))


@golden
def bursts():
    sram, dram = np.arange(6), np.array([10, 11, 12, 20, 21, 22])
    return f"SRAM {sram} from DRAM {dram}", lines(plan_bursts(sram, dram, GEOMETRY))


@golden
def in_place():
    ops = emitted(shift())
    return listing(ops), listing(work_in_place(ops))


@golden
def spacing():
    ops = work_in_place(emitted(tile_gemm(gemm(1, 1, 8), size=8).sch.mod["main"]))
    return listing(ops), listing(space_out(ops, PYNQ))


@golden
def refreshing():
    ops = work_in_place(emitted(elementwise(lambda x: x, "int8", rows=2)[1].mod["main"]))
    return listing(ops), listing(refresh_outputs(ops))


@golden
def allocation():
    (ops,) = codegen.lower(shift(), PYNQ).steps
    return listing(ops), lines(
        f"{tile.buffer} at {at}" for tile, at in Allocator(GEOMETRY).allocate(ops, None).items()
    )


def waits():
    lowered = codegen.lower(shift(), PYNQ)
    placed = place_operations(Allocator(GEOMETRY), LinkedCall(lowered, (0, 1)), lowered.steps[0], [0, 1])
    hazards = find_hazards(placed, lowered.tensors, GEOMETRY)
    text = lines(f"{a.name} to {b.name}: {pairs}" for (a, b), pairs in hazards.items() if pairs)
    return placed, hazards, text


@golden
def hazards():
    placed, _, text = waits()
    return listing(it.op for it in placed), text


@golden
def prefetching():
    functions = [[*tile(0, 0, 4, 1000), *tile(4, 0, 4, 1000)], tile(8, 100, 100, 1)]
    return tuple(listing(it.op for it in ops) for ops in before_and_after(functions))


@golden
def tokens():
    placed, hazards, text = waits()
    found = place_tokens(hazards, [it.module for it in placed], None)
    return text, lines(f"{a.name} to {b.name}: {sent}" for (a, b), sent in found.items() if sent)


@golden
def folding():
    pattern = StepPattern([Sweep((0, 0, 0), (Axis(8, (8, 10, 0)), Axis(8, (1, 1, 0)), Axis(3, (0, 1, 1))))])
    return pattern, lines(
        (it.uops.tolist(), it.outer, it.inner) for it in fold(pattern, 1, Repetition(1, 1), PYNQ)
    )


@golden
def linking():
    lowered = codegen.lower(shift(), PYNQ)
    (stream,) = codegen.link_alone(lowered, PYNQ).streams
    return lowered, disassemble(stream.instructions, GEOMETRY)


@pytest.mark.parametrize("case", PASSES, ids=lambda case: case.__name__)
def test_pass(case):
    before, after = case()
    path = Path(__file__).with_name(f"{case.__name__}.txt")
    text = f"{before}\n\n-- becomes --\n\n{after}\n".replace("_local.acc_buffer", ".acc").replace(
        "_local_acc_buffer", ".acc"
    )
    if os.environ.get("TVM_EXT_GOLDEN") == "write":
        path.write_text(text)
    assert text == path.read_text()


def test_the_debug_switch_prints_the_stages_that_it_names(monkeypatch, capsys):
    monkeypatch.setenv("TVM_EXT_DEBUG", "all")
    tvm_ext.compile(quantised_module())
    titles = [line.split()[1] for line in capsys.readouterr().err.splitlines() if line.startswith("== ")]
    assert titles == ["network:", "layers:", "operation:", "loops:", "ops:", "steps:", "stream:"]
    monkeypatch.setenv("TVM_EXT_DEBUG", "ops")
    tvm_ext.build(shift())
    assert capsys.readouterr().err == f"== ops: main\n{codegen.lower(shift(), PYNQ)}\n"
    monkeypatch.setenv("TVM_EXT_DEBUG", "loop")
    with pytest.raises(tvm_ext.Error, match="'loop', which is no stage"):
        tvm_ext.build(shift())
