"""The loops of the steps of a tail that only some blocks of channels take.

`(a >> d) + b if channel < 16 else a` becomes `t = a`, and then `t = (t >> d) + b` for the first block. So the
rest of the tail stays one run of instructions for the whole tile.
"""

from dataclasses import replace

from tvm_ext.hw import Memory
from tvm_ext.ir import Assign, Buffer, Read, Statement, Value, nest
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx
from tvm_ext.schedule.loops.operands import Operands
from tvm_ext.schedule.loops.output_tile import OutputTile, on_chip


def take_partial_steps(tile: OutputTile, operands: Operands) -> tuple[list[Statement], Value]:
    """Their loops, and the tail that is left. `operands` has the results that it reads."""
    operation, loops, done = tile.blocked.operation, list[Statement](), dict[Value, Value]()

    def keep(value: Value) -> Read:
        kept = on_chip(f"step{len(loops)}", Memory.ACC, value.dtype, tile.inner)
        loops.extend(nest(tile.inner, Assign(kept.buffer.name, kept, operands.restate(value), tile.exists)))
        stand_in = Read(Buffer(kept.buffer.name, (), value.dtype), ())
        operands.staged[stand_in] = kept
        return stand_in

    def tests_channel(choice: vx.Where) -> bool:
        return any(test.variables() & set(operation.roles.channel) for test in ix.tests(choice.condition))

    def visit(value: Value) -> Value:
        if value not in done and isinstance(value, vx.Where) and tests_channel(value):
            done[value] = take(value)
        return done.get(value) or vx.rebuild(value, visit)

    def take(step: vx.Where) -> Read:
        if not isinstance(before := visit(step.otherwise), Read):
            before = done[step.otherwise] = keep(before)
        stepped, after = visit(step.then), keep(before)
        update = operands.restate(_starting_from(stepped, before, after))
        is_taken = ix.all_of([tile.exists, ix.substitute_condition(step.condition, tile.position)])
        loops.extend(nest(tile.inner, Assign(after.buffer.name, operands.staged[after], update, is_taken)))
        return after

    return loops, visit(operation.tail)


def _starting_from(value: Value, old: Read, new: Read) -> Value:
    """The first operand is the one that the ALU overwrites."""
    if isinstance(value, vx.Binary):
        return replace(value, left=_starting_from(value.left, old, new))
    return new if value == old else value
