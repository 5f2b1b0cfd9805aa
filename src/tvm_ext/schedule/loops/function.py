"""Write the tiled loops of an operation, with its buffers in SRAM scopes: what a person would do by hand.

for each tile of the output:
  sum = 0
  for each chunk of the inputs: load weights; load data; sum += data * weights
  output = tail(sum)
"""

from collections.abc import Iterator

from tvm_ext.hw import Memory
from tvm_ext.ir import Assign, Function, Read, Statement, nest
from tvm_ext.runtime import Layout
from tvm_ext.schedule.loops.bias import add_bias
from tvm_ext.schedule.loops.operands import Operands
from tvm_ext.schedule.loops.output_tile import OutputTile, on_chip
from tvm_ext.schedule.loops.partial_steps import take_partial_steps
from tvm_ext.schedule.loops.pooling import pool_in_place
from tvm_ext.schedule.loops.reduction import ReductionLoops
from tvm_ext.schedule.tiling.blocks import Blocked
from tvm_ext.schedule.tiling.choices import ROW_DIMENSIONS, Tiling


def write_loops(blocked: Blocked, tiling: Tiling) -> tuple[Function, tuple[Layout, ...]]:
    """The loops, and the layout that they need of each parameter."""
    tile = OutputTile(blocked, tiling)
    body = _body(tile)
    operation = blocked.operation
    parameters = [tile.packer.parameter(buffer) for buffer in operation.parameters]
    function = Function(operation.name, tuple(one.buffer for one in parameters), body, tiling.depth)
    return function, tuple(one.layout for one in parameters)


def _body(tile: OutputTile) -> tuple[Statement, ...]:
    pooling = tile.blocked.operation.pooling
    summed = tile.before_pooling(pooling.windows) if pooling else tile
    operands = Operands(summed)
    blocked, before, each = tile.blocked, list[Statement](), list[Statement]()
    for shared, memory, whole in (
        (blocked.shared_operands, Memory.ACC, blocked.keeps_shared),
        (blocked.tables, Memory.TABLE, blocked.keeps_tables),
    ):
        for read, operand in shared.items():
            (before if whole else each).extend(operands.load_shared(read, operand, memory, whole))
    work = [
        *_reductions(summed, operands),
        *pool_in_place(summed, tile, operands),
        *_epilogue(tile, operands),
    ]
    groups, channels, rows = tile.tiles("group"), tile.tiles("channel"), tile.tiles(*ROW_DIMENSIONS)
    if tile.tiling.channels_outside:
        return (*before, *nest([*groups, *channels], *each, *nest(rows, *work)))
    return (*before, *nest([*groups, *rows, *channels], *each, *work))


def _reductions(tile: OutputTile, operands: Operands) -> Iterator[Statement]:
    reductions: list[ReductionLoops] = []
    for number, term in enumerate(tile.blocked.operation.terms):
        name = f"sum{number + 1}" if number else "sum"
        total = on_chip(name, Memory.ACC, term.result.dtype, tile.inner)
        yield from nest(
            tile.inner, Assign(f"{name}_init", total, operands.restate(term.initial), tile.exists)
        )
        reductions.append(ReductionLoops(tile, term, total, reductions))
        yield from reductions[-1].body()
        if term.bias:
            yield from add_bias(tile, term.bias, total)
        operands.staged[Read(term.result, ())] = total


def _epilogue(tile: OutputTile, operands: Operands) -> Iterator[Statement]:
    operation = tile.blocked.operation
    output = tile.packer.image(operation.output).at(tile.image_point)
    steps, rest = take_partial_steps(tile, operands)
    yield from steps
    value = operands.restate(rest)
    if not operation.terms:
        # Alone, the stage would not be tiled, and would run on the host if it touched no SRAM.
        result = on_chip("result", Memory.ACC, value.dtype, tile.inner)
        yield from nest(tile.inner, Assign("result", result, value, tile.exists))
        value = result
    yield from nest(tile.inner, Assign("epilogue", output, value, tile.exists))
