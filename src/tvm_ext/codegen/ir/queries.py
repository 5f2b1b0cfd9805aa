"""Questions about TIR that need no translation, and so also hold for code that only the host can run."""

from typing import Any, NamedTuple

import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_ext.codegen.ir.statements import Refusal
from tvm_ext.codegen.ir.values import SCOPES
from tvm_ext.errors import InputError


class Store(NamedTuple):
    node: Any
    read: set[Any]
    written: Any
    functional: bool

    @property
    def on_device(self) -> bool:
        return any(map(in_sram, (self.written, *self.read)))


def prim_func_of(source: Any) -> Any:
    """The one PrimFunc in whatever a user hands over."""
    module = source.mod if isinstance(source, s_tir.Schedule) else source
    functions = list(module.functions.values()) if isinstance(module, ir.IRModule) else [module]
    if len(functions) > 1:
        names = ", ".join(sorted(name.name_hint for name in module.functions))
        raise InputError(f'the module has several functions ({names}). Pass one of them, as module["name"].')
    if not functions or not isinstance(functions[0], tirx.PrimFunc):
        found = type(functions[0]).__name__ if functions else "empty module"
        raise InputError(
            f"expected a PrimFunc, an IRModule or a Schedule, not this {found}. Make one with "
            "te.create_prim_func or TVMScript; for a whole network, use tvm_ext.compile."
        )
    return functions[0]


def find(root: Any, kind: type) -> list[Any]:
    """Every node of one kind under `root`."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, lambda node: found.append(node)))
    return found


def stores(root: Any) -> list[Store]:
    """Every store under `root`, in order, with the buffers behind any `match_buffer`."""
    sources = {match.buffer: match.source.source for match in find(root, s_tir.MatchBufferRegion)}

    def resolve(buffer: Any) -> Any:
        return resolve(sources[buffer]) if buffer in sources else buffer

    bound = {bind.var: bind.value for bind in find(root, tirx.Bind)}

    def loads(node: Any) -> set[Any]:
        indirect = (loads(bound[name]) for name in find(node, ir.Var) if name in bound) if bound else ()
        return {resolve(load.source) for load in find(node, ir.TensorLoad)}.union(*indirect)

    # A reduction's initial value is judged with its update.
    blocks = {part: block for block in find(root, s_tir.SBlock) for part in (block.init, block.body) if part}
    return [
        Store(
            node,
            loads(node),
            resolve(node.buffer),
            node in blocks and is_functional(blocks[node].body, blocks[node]),
        )
        for node in find(root, tirx.BufferStore)
    ]


def in_sram(buffer: Any) -> bool:
    return buffer.scope() in SCOPES


def uses_sram(root: Any) -> bool:
    return any(store.on_device for store in stores(root))


def buffers_used(root: Any) -> set[Any]:
    return {var for var in find(root, ir.Var) if tirx.is_buffer_var(var)}


def top_level(func: Any) -> tuple[list[Any], list[Any]]:
    """The buffers that all of a function's stages can see, parameters first, and those stages."""
    buffers, body = list(func.params), func.body
    if isinstance(body, s_tir.SBlockRealize) and not len(body.block.iter_vars) + len(
        body.block.match_buffers
    ):
        buffers += body.block.alloc_buffers
        body = body.block.body
    statements = list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]
    buffers += [statement.buffer for statement in statements if isinstance(statement, tirx.AllocBuffer)]
    statements = [statement for statement in statements if not isinstance(statement, tirx.AllocBuffer)]
    if any(isinstance(statement, tirx.Bind) for statement in statements):
        return buffers, [tirx.SeqStmt(statements)]  # What follows a name cannot be parted from it.
    return buffers, statements


def static_shape(buffer: Any) -> tuple[int, ...]:
    if not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
        raise Refusal(
            f"buffer {buffer.name} has the symbolic shape {buffer.shape}, but a VTA stream is built ahead "
            "of time. Give it fixed sizes, for example with PrimFunc.specialize."
        )
    return tuple(int(size) for size in buffer.shape)


def buffer_parameters(func: Any) -> list[Any]:
    for parameter in func.params:
        if not tirx.is_buffer_var(parameter):
            raise Refusal(
                f"parameter {parameter.name} is not a buffer, but a VTA stream is built ahead of time. "
                "Fix its value with PrimFunc.specialize."
            )
    return list(func.params)


def function_name(func: Any) -> str:
    return str(func.attrs.get("global_symbol", "main"))


def is_functional(store: Any, block: Any) -> bool:
    """Whether the store is its block's whole body, and its indices determine every spatial block variable."""
    if block is None or not len(block.iter_vars) or not store.same_as(block.body):
        return False
    if not isinstance(store, tirx.BufferStore):
        return False
    determined = {index for index in store.indices if isinstance(index, ir.Var)}
    parts = {
        kind: {(index.a, str(index.b)) for index in store.indices if isinstance(index, kind)}
        for kind in (tirx.FloorDiv, tirx.FloorMod)
    }
    determined |= {var for var, _ in parts[tirx.FloorDiv] & parts[tirx.FloorMod]}
    return all(
        axis.var in determined
        or (axis.iter_type == tirx.IterVar.CommReduce and block.init is not None)
        or (isinstance(axis.dom.extent, tirx.IntImm) and axis.dom.extent.value == 1)
        for axis in block.iter_vars
    )
