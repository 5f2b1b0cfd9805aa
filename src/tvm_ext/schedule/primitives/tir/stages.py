"""Stages that are one store under plain loops: recognising them, and writing them."""

from collections.abc import Sequence
from typing import Any

from tvm import ir, s_tir, tirx

from tvm_ext.bridge import find, is_call
from tvm_ext.schedule.primitives.tir import nodes
from tvm_ext.schedule.primitives.tir.nodes import Block, Expr, Stmt, TirBuffer, TirNode


def plain_block(stage: Stmt) -> Block | None:
    """The block of a stage that is one store, under just one serial loop for each of the block's axes."""
    loops = {}
    while isinstance(stage, tirx.For) and stage.kind == tirx.ForKind.SERIAL and stage.step is None:
        loops[stage.loop_var], stage = (nodes.constant(stage.min), nodes.constant(stage.extent)), stage.body
    if not isinstance(stage, s_tir.SBlockRealize) or nodes.constant(stage.predicate) != 1:
        return None
    block = stage.block
    ranges = [loops.pop(value, (nodes.constant(value), 1)) for value in stage.iter_values]
    whole = not loops and ranges == [(0, nodes.constant(axis.dom.extent) or -1) for axis in block.iter_vars]
    stores = isinstance(block.body, tirx.BufferStore) and isinstance(block.init, tirx.BufferStore | None)
    return block if whole and stores and not block.alloc_buffers and not block.match_buffers else None


def plain_stage(
    name: str, axes: Sequence[TirNode], store: Stmt, init: Stmt = None, annotations: Any = None
) -> Stmt:
    """The stage whose `plain_block` has these parts."""
    reads: list[TirNode] = []
    for load in find([store, init], ir.TensorLoad):
        region = nodes.cell(load.source, load.indices)
        # By TVM's convention, a reduction does not list its own result among its reads.
        if not any(nodes.same(region, seen) for seen in reads) and (
            init is None or not load.source.same_as(store.buffer)
        ):
            reads.append(region)
    block = s_tir.SBlock(
        axes, reads, [nodes.cell(store.buffer, store.indices)], name, store, init, annotations=annotations
    )
    loops = [(ir.Var(f"i{n}", nodes.dtype(axis.var)), axis.dom.extent) for n, axis in enumerate(axes)]
    return nodes.nest(loops, s_tir.SBlockRealize([var for var, _ in loops], True, block))


def summed_factors(store: Stmt) -> list[tuple[TirBuffer, list[Expr]]]:
    """For an integer `C[i] = C[i] + a * b * ...`, the factors that are loads, bare or cast."""

    def factors(term: Expr) -> list[tuple[TirBuffer, list[Expr]]]:
        if "int" not in nodes.dtype(term):
            return []
        if isinstance(term, tirx.Mul):
            return factors(term.a) + factors(term.b)
        if isinstance(term, tirx.Cast):
            return factors(term.value)
        return [(term.source, list(term.indices))] if isinstance(term, ir.TensorLoad) else []

    total, value = tirx.BufferLoad(store.buffer, store.indices), store.value
    orders = [(value.a, value.b), (value.b, value.a)] if isinstance(value, tirx.Add) else []
    return next((factors(term) for so_far, term in orders if nodes.same(so_far, total)), [])


def is_padding(block: Block, target: TirBuffer) -> bool:
    """Whether the block fills `target` with another buffer of its rank, or a constant outside that."""
    store = block.body
    if not isinstance(store, tirx.BufferStore) or not store.buffer.same_as(target):
        return False
    choices = list(store.value.args)[1:] if is_call(store.value, "prim.if_then_else") else []
    loads = [choice for choice in choices if isinstance(choice, ir.TensorLoad)]
    constants = [choice for choice in choices if isinstance(choice, tirx.IntImm | tirx.FloatImm)]
    return len(loads) == len(constants) == 1 and len(loads[0].indices) == len(store.indices)
