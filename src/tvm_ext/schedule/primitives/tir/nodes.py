"""Small questions about TVM's IR nodes and small edits of them, which change with each TVM release."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from numbers import Integral
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, sym, tirx

from tvm_ext.bridge import find, is_call

# TVM's nodes carry no usable static types. These names say which kind is meant.
TirNode = Any
Expr = Any
TirVar = Any
TirBuffer = Any
Stmt = Any
Block = Any

INDEX_TYPES = ("int32", "int64")
_BLOCK_PARTS = ("iter_vars", "reads", "writes", "body", "init", "alloc_buffers", "match_buffers")
_BLOCK_LABELS = ("name_hint", "annotations", "span")
_PURE_CALLS = ("prim.if_then_else", "prim.likely")


def rewrite(root: TirNode, kind: Any, change: Callable[[Any], Any]) -> TirNode:
    """Put `change(node)` for each node of a class, children first."""
    return tvm_ffi.structural_map(root, (kind, change))


def replace(root: TirNode, old: TirNode, new: TirNode) -> TirNode:
    def visit(node: TirNode, mutator: Any) -> TirNode:
        return new if node.same_as(old) else mutator.default_mutate(node)

    return tvm_ffi.structural_mutate(root, (type(old), visit))


def substitute(root: TirNode, values: Mapping[TirVar, Expr | int]) -> TirNode:
    typed = {var: new if tirx.is_buffer_var(var) else cast(new, dtype(var)) for var, new in values.items()}
    return rewrite(root, ir.Var, lambda var: typed.get(var, var)) if typed else root


def same(a: TirNode, b: TirNode) -> bool:
    """TVM's structural equality alone takes the regions of two buffers of one shape for the same."""
    return bool(tvm_ffi.structural_equal(a, b)) and variables(a) == variables(b)


def dtype(expr: Expr) -> str:
    return str(expr.ty.dtype)


def cast(value: Expr | int, to: str) -> Expr:
    if isinstance(value, int | tirx.IntImm) and to in INDEX_TYPES:
        return tirx.IntImm(to, int(value))
    return value if dtype(value) == to else tirx.Cast(to, value)


def constant(expr: Expr) -> int | None:
    return int(expr) if isinstance(expr, tirx.IntImm) else None


def is_integer(argument: object) -> bool:
    return isinstance(argument, Integral | tirx.IntImm) and not isinstance(argument, bool)


def variables(root: TirNode) -> set[TirVar]:
    return set(find(root, ir.Var))


def loaded_buffers(root: TirNode) -> list[TirBuffer]:
    return list(dict.fromkeys(load.source for load in find(root, ir.TensorLoad)))


def stored_buffers(root: TirNode) -> list[TirBuffer]:
    return list(dict.fromkeys(store.buffer for store in find(root, tirx.BufferStore)))


def buffers_of(regions: Iterable[TirNode]) -> list[TirBuffer]:
    return [region.source for region in regions]


def is_pure(expr: Expr) -> bool:
    return all(any(is_call(call, name) for name in _PURE_CALLS) for call in find(expr, ir.Call))


def jumps(stmt: Stmt) -> bool:
    """Whether there is a return, break or continue in the statement."""
    calls = find(stmt, ir.Call)
    by_call = any(is_call(call, name) for call in calls for name in ("tirx.break_loop", "tirx.continue_loop"))
    return by_call or bool(find(stmt, (tirx.Return, tirx.Break, tirx.Continue)))


def divisors(root: TirNode) -> list[Expr]:
    return [node.b for node in find(root, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod))]


def all_of(conditions: Sequence[Expr]) -> Expr:
    return reduce(tirx.And, conditions) if conditions else tirx.const(True)


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, tirx.And):
        return conjuncts(condition.a) + conjuncts(condition.b)
    return [condition]


def excesses(condition: Expr) -> list[Expr] | None:
    """Expressions that are all at most zero just when a comparison of indices holds."""
    comparisons = tirx.LT | tirx.LE | tirx.GT | tirx.GE | tirx.EQ
    if not isinstance(condition, comparisons) or dtype(condition.a) not in INDEX_TYPES:
        return None
    low, high = condition.a, condition.b
    if isinstance(condition, tirx.EQ):
        return [low - high, high - low]
    if isinstance(condition, tirx.GT | tirx.GE):
        low, high = high, low
    return [low - high + int(isinstance(condition, tirx.LT | tirx.GT))]


def linear(expr: Expr, var: TirVar) -> tuple[int, Expr] | None:
    """The constant `slope` and the `rest` for which `expr` is `slope * var + rest`, if there are such."""
    if var not in variables(expr):
        return 0, expr
    terms = sym.detect_linear_equation(expr, [var])
    slope = constant(terms[0]) if terms else None
    return None if slope is None else (slope, terms[1])


def sequence(*statements: Stmt) -> Stmt:
    flat = [part for stmt in statements for part in parts(stmt)]
    return flat[0] if len(flat) == 1 else tirx.SeqStmt(flat)


def parts(stmt: Stmt) -> list[Stmt]:
    if isinstance(stmt, tirx.SeqStmt):
        return [part for child in stmt.seq for part in parts(child)]
    return [stmt]


def nest(loops: Sequence[tuple[TirVar, Expr | int]], body: Stmt) -> Stmt:
    for var, extent in reversed(loops):
        body = tirx.For(var, cast(0, dtype(var)), cast(extent, dtype(var)), tirx.ForKind.SERIAL, body)
    return body


def axis(name: str, extent: Expr, kind: int = tirx.IterVar.DataPar) -> TirNode:
    return tirx.IterVar(span_of(cast(0, dtype(extent)), extent), ir.Var(name, dtype(extent)), kind)


def span_of(start: Expr, extent: Expr | int = 1) -> TirNode:
    return ir.Range.from_min_extent(start, cast(extent, dtype(start)))


def cell(buffer: TirBuffer, indices: Sequence[Expr]) -> TirNode:
    return tirx.BufferRegion(buffer, [span_of(index) for index in indices])


def new_buffer(
    like: TirBuffer, name: str, scope: str, shape: Sequence[Expr] | None = None, **more: int
) -> TirBuffer:
    return tirx.decl_buffer(
        like.shape if shape is None else shape, like.dtype, name, scope=scope, layout=None, **more
    )


def with_fields(block: Block, **changes: Any) -> Block:
    return s_tir.SBlock(**{name: getattr(block, name) for name in _BLOCK_PARTS + _BLOCK_LABELS} | changes)


def blocks(root: TirNode) -> list[Block]:
    return find(root, s_tir.SBlock)


def child_blocks(parent: Block) -> list[Block]:
    inside = blocks(parent)[1:]
    deeper = {descendant for block in inside for descendant in blocks(block)[1:]}
    return [block for block in inside if block not in deeper]


def realize_of(root: TirNode, block: Block) -> Stmt:
    return next(realize for realize in find(root, s_tir.SBlockRealize) if realize.block.same_as(block))


def views(root: TirNode) -> list[tuple[TirBuffer, TirBuffer]]:
    """Each buffer that `match_buffer` defines, with the one that it is a window on; outer ones first."""
    return [(match.buffer, match.source.source) for match in find(root, s_tir.MatchBufferRegion)]


def aliases(root: TirNode, buffers: Iterable[TirBuffer]) -> set[TirVar]:
    """`buffers`, and each buffer or pointer that may share memory with one of them."""
    links = [set(pair) for pair in views(root)]
    for definition in find(root, (tirx.DeclBuffer, tirx.Bind)):
        if isinstance(definition, tirx.DeclBuffer) or isinstance(definition.var.ty, ir.PointerType):
            links.append({var for var in variables(definition) if not isinstance(var.ty, ir.PrimType)})
    family = set(buffers)
    while joined := [link for link in links if link & family and link - family]:
        family.update(*joined)
    return family


def indexings(root: TirNode) -> list[tuple[TirBuffer, list[Expr]]]:
    """The buffer and indices of each load and store."""
    accesses = find(root, (ir.TensorLoad, tirx.BufferStore))
    return [(n.source if isinstance(n, ir.TensorLoad) else n.buffer, list(n.indices)) for n in accesses]


def reindexed(
    root: TirNode, change: Callable[[TirBuffer, list[Expr]], tuple[TirBuffer, list[Expr]]]
) -> TirNode:
    """With another buffer and indices in each load and store."""

    def move(node: TirNode) -> TirNode:
        if isinstance(node, ir.TensorLoad):
            return tirx.BufferLoad(*change(node.source, list(node.indices)))
        buffer, indices = change(node.buffer, list(node.indices))
        return tirx.BufferStore(buffer, node.value, indices)

    return rewrite(root, (ir.TensorLoad, tirx.BufferStore), move)
