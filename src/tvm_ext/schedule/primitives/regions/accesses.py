"""The loads and stores that a statement really performs, whatever regions its blocks declare."""

from dataclasses import dataclass, field, replace

import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_ext.bridge import is_call
from tvm_ext.schedule.primitives.regions.cells import CellLoop, Cells
from tvm_ext.schedule.primitives.tir import nodes
from tvm_ext.schedule.primitives.tir.nodes import Block, Expr, Stmt, TirBuffer, TirNode, TirVar


@dataclass(frozen=True)
class Access:
    """A load or a store. One through a view made inside the statement is given on the viewed buffer."""

    buffer: TirBuffer
    writes: bool
    blocks: tuple[Block, ...]  # around it, outermost first
    cells: Cells


@dataclass(frozen=True)
class _Place:
    """What is known at one point of the statement."""

    values: dict[TirVar, Expr] = field(default_factory=dict)
    views: dict[TirBuffer, tuple[TirBuffer, list[Expr]]] = field(default_factory=dict)
    loops: tuple[CellLoop, ...] = ()
    conditions: tuple[Expr, ...] = ()
    blocks: tuple[Block, ...] = ()

    def value(self, expr: Expr) -> Expr:
        return nodes.substitute(expr, self.values)

    def given(self, condition: Expr) -> "_Place":
        return replace(self, conditions=(*self.conditions, *nodes.conjuncts(self.value(condition))))

    def knowing(self, var: TirVar, value: Expr) -> "_Place":
        return replace(self, values={**self.values, var: value})

    def locate(self, buffer: TirBuffer, indices: list[Expr]) -> tuple[TirBuffer, list[Expr]]:
        indices = [self.value(index) for index in indices]
        if buffer not in self.views:
            return buffer, indices
        source, origin = self.views[buffer]
        fixed = len(origin) - len(indices)
        return source, origin[:fixed] + [a + b for a, b in zip(origin[fixed:], indices, strict=True)]


class Survey:
    """What a statement does to memory."""

    def __init__(self, stmt: Stmt) -> None:
        self.accesses: list[Access] = []
        #: Buffers and pointers that are used other than by a load or store, and so in unknown ways.
        self.escaped: set[TirVar] = set()
        #: Variables and buffers that have no meaning outside the statement.
        self.private: set[TirVar] = set()
        self.jumps = nodes.jumps(stmt)
        self._placements: dict[TirVar, TirBuffer] = {}
        self._visit(stmt, _Place())

    def _visit(self, root: TirNode, place: _Place) -> None:
        handlers = {
            tirx.SeqStmt: self._sequence,
            tirx.For: self._loop,
            tirx.While: self._while,
            tirx.IfThenElse: lambda n, at: self._branch(n.condition, n.then_case, n.else_case, at),
            tirx.Select: lambda n, at: self._branch(n.condition, n.true_value, n.false_value, at),
            s_tir.SBlockRealize: self._block,
            tirx.BufferStore: self._store,
            ir.TensorLoad: lambda load, at: self._access(load.source, load.indices, False, at),
            ir.Call: self._call,
            ir.Var: self._variable,
        }

        def dispatch(node: TirNode) -> tvm_ffi.WalkResult:
            handlers[type(node)](node, place)
            return tvm_ffi.WalkResult.SKIP

        def define(node: TirNode) -> None:
            self.private.add(node.var if isinstance(node, tirx.Let | tirx.Bind) else node.buffer)

        definitions = (tirx.Let, tirx.Bind, tirx.AllocBuffer, tirx.DeclBuffer)
        tvm_ffi.structural_walk(root, [(tuple(handlers), dispatch), (definitions, define)], order="pre")

    def _sequence(self, sequence: Stmt, place: _Place) -> None:
        for stmt in nodes.parts(sequence):
            self._visit(stmt, place)
            if isinstance(stmt, tirx.Bind) and isinstance(stmt.var.ty, ir.PrimType):
                place = place.knowing(stmt.var, place.value(stmt.value))

    def _loop(self, loop: Stmt, place: _Place) -> None:
        step = nodes.cast(1, nodes.dtype(loop.loop_var)) if loop.step is None else loop.step
        self._visit([loop.min, loop.extent, step], place)
        count = CellLoop.of(place.value(tirx.floordiv(loop.extent + (step - 1), step)))
        place = place.knowing(loop.loop_var, place.value(loop.min + count.var * step))
        self._visit(loop.body, replace(place, loops=(*place.loops, count)))

    def _while(self, loop: Stmt, place: _Place) -> None:
        entered = ir.Var("entered", "bool")
        self.private.add(entered)
        self._visit([loop.condition, loop.body], place.given(entered))

    def _branch(self, condition: Expr, then: TirNode, otherwise: TirNode, place: _Place) -> None:
        self._visit(condition, place)
        self._visit(then, place.given(condition))
        self._visit(otherwise, place.given(tirx.Not(condition)))

    def _block(self, realize: Stmt, place: _Place) -> None:
        block = realize.block
        place = replace(place, blocks=(*place.blocks, block))
        self._visit(realize.predicate, place)
        place = place.given(realize.predicate)
        self._visit(realize.iter_values, place)
        for axis, value in zip(block.iter_vars, realize.iter_values, strict=True):
            place = place.knowing(axis.var, place.value(value))
        self.private.update(block.alloc_buffers)
        for match in block.match_buffers:
            place = self._view(match.buffer, match.source, place)
        if block.init is not None:
            reduced = [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
            first = nodes.all_of([tirx.EQ(axis.var, axis.dom.min) for axis in reduced])
            self._visit(block.init, place.given(first))
        self._visit(block.body, place)

    def _view(self, view: TirBuffer, window: TirNode, place: _Place) -> _Place:
        self._visit(window.region, place)
        self.private.add(view)
        self._placements.update(dict.fromkeys(nodes.variables([view.elem_offset, *view.strides]), view))
        for size, side in zip(reversed(view.shape), reversed(window.region), strict=False):
            if isinstance(size, ir.Var) and size not in place.values:
                place = place.knowing(size, place.value(side.extent))
        origin = place.locate(window.source, [side.min for side in window.region])
        return replace(place, views={**place.views, view: origin})

    def _store(self, store: Stmt, place: _Place) -> None:
        self._visit(store.value, place)
        self._access(store.buffer, store.indices, True, place)

    def _access(self, buffer: TirBuffer, indices: list[Expr], writes: bool, place: _Place) -> None:
        self._visit(indices, place)
        indices, loops = list(indices), place.loops
        if indices and isinstance(ramp := indices[-1], tirx.Ramp):
            lane = CellLoop.of(nodes.cast(ramp.lanes, nodes.dtype(ramp.base)))
            indices[-1], loops = ramp.base + lane.var * ramp.stride, (*loops, lane)
        buffer, indices = place.locate(buffer, indices)
        self.accesses.append(
            Access(buffer, writes, place.blocks, Cells(loops, place.conditions, tuple(indices)))
        )

    def _call(self, call: Expr, place: _Place) -> None:
        if is_call(call, "prim.if_then_else"):
            self._branch(call.args[0], call.args[1], call.args[2], place)
            return
        if is_call(call, "tirx.address_of") and isinstance(call.args[0], ir.TensorLoad):
            self._variable(call.args[0].source, place)
        self._visit(call.args, place)

    def _variable(self, var: TirVar, place: _Place) -> None:
        var = self._placements.get(var, var)  # a view's offset or stride is as good as its address
        if not isinstance(var.ty, ir.PrimType):
            self.escaped.add(var)
