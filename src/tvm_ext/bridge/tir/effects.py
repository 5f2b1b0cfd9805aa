"""What the statements of a TIR function read and write, including those that only the host can run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, s_tir, tirx

from tvm_ext.bridge.tir.queries import buffers_used, find, in_sram, is_call, is_functional, viewed_buffer
from tvm_ext.ir import Refusal


@dataclass(frozen=True, eq=False)
class Effect:
    """A store, or an opaque statement such as a call. Buffers are those behind any view."""

    node: Any
    statement: int
    """The position of the top-level statement that holds it."""
    read: frozenset[Any]
    """Including what decides whether and where it runs."""
    written: tuple[Any, ...]
    is_store: bool
    functional: bool = False
    """Whether it computes one function of its indices and inputs, or one step of such a reduction."""

    @property
    def buffers(self) -> frozenset[Any]:
        return self.read.union(self.written)

    @property
    def uses_sram(self) -> bool:
        return any(map(in_sram, self.buffers))


def find_effects(statements: Sequence[Any]) -> list[Effect]:
    """In the order of the text."""
    walker = _Walker()
    return [
        effect
        for position, statement in enumerate(statements)
        for effect in walker.visit(statement, position, frozenset(), None)
    ]


class _Walker:
    def __init__(self) -> None:
        self._sources: dict[Any, Any] = {}
        self._behind_names: dict[Any, frozenset[Any]] = {}

    def visit(self, node: Any, position: int, guards: frozenset[Any], block: Any) -> Iterator[Effect]:
        """`guards` are the buffers that the enclosing loops and conditions read."""
        children: Sequence[Any] = ()
        match node:
            case tirx.SeqStmt():
                children = node.seq
            case tirx.For():
                children, guards = [node.body], guards | self._loads(node.min, node.extent)
            case tirx.While():
                children, guards = [node.body], guards | self._loads(node.condition)
            case tirx.IfThenElse():
                children, guards = [node.then_case, node.else_case], guards | self._loads(node.condition)
            case tirx.AttrStmt():
                children = [node.body]
            case s_tir.SBlockRealize():
                block = node.block
                children, guards = (
                    [block.init, block.body],
                    guards | self._loads(node.predicate, *node.iter_values),
                )
                self._sources |= {match.buffer: match.source.source for match in block.match_buffers}
            case tirx.Bind():
                self._behind_names[node.var] = self._loads(node.value) | set(self._escaped(node.value))
            case tirx.DeclBuffer() if viewed_buffer(node) is not None:
                self._sources[node.buffer] = viewed_buffer(node)
            case tirx.DeclBuffer():
                raise Refusal(
                    f"buffer {node.buffer.name} is declared on a bare pointer, so its memory is "
                    "unknown. Make it a view of a parameter, or allocate it.",
                    node,
                )
            case tirx.Return():
                raise Refusal("a return could skip a launch, which is built ahead of time. Remove it.", node)
            case tirx.AllocBuffer() | tirx.Evaluate(value=tirx.IntImm()):
                pass
            case tirx.BufferStore():
                escaped = self._escaped(node.value)
                whole = block is not None and (node.same_as(block.body) or node.same_as(block.init))
                functional = whole and not escaped and is_functional(block.body, block, initialised=True)
                read = guards.union(self._loads(node), escaped)
                yield Effect(node, position, read, (self._resolve(node.buffer), *escaped), True, functional)
            case _:
                touched = self._loads(node).union(map(self._resolve, buffers_used(node)))
                written = tuple(sorted(touched, key=lambda buffer: str(buffer.name)))
                yield Effect(node, position, guards | touched, written, is_store=False)
        for child in children:
            if child is not None:
                yield from self.visit(child, position, guards, block)

    def _resolve(self, buffer: Any) -> Any:
        return self._resolve(self._sources[buffer]) if buffer in self._sources else buffer

    def _loads(self, *nodes: Any) -> frozenset[Any]:
        unknown = [node for node in nodes if not isinstance(node, tirx.IntImm)]
        if not unknown:
            return frozenset()
        names = find(unknown, ir.Var) if self._behind_names else ()
        direct = frozenset(self._resolve(load.source) for load in find(unknown, ir.TensorLoad))
        return direct.union(*(self._behind_names.get(name, ()) for name in names))

    def _escaped(self, value: Any) -> list[Any]:
        """The buffers whose address is taken, which a call may then write."""
        pointers = [
            argument.source
            if is_call(call, "tirx.address_of") and isinstance(argument, ir.TensorLoad)
            else argument
            for call in find(value, ir.Call)
            for argument in call.args
        ]
        return [self._resolve(pointer) for pointer in pointers if tirx.is_buffer_var(pointer)]
