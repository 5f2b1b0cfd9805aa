"""Questions about TIR that need no translation, and so also hold for code that only the host can run."""

from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, s_tir, tirx

from tvm_ext.errors import InputError
from tvm_ext.ir import SCOPES, Refusal

PrimFunc: TypeAlias = tirx.PrimFunc


def prim_func_of(source: Any) -> PrimFunc:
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


def find(root: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Every node of a class (or tuple of classes) under `root`, parents first."""
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append), order="pre")
    return found


def in_sram(buffer: Any) -> bool:
    return buffer.scope() in SCOPES


def uses_sram(root: Any) -> bool:
    return any(map(in_sram, buffers_used(root)))


def buffers_used(root: Any) -> set[Any]:
    return {var for var in find(root, ir.Var) if tirx.is_buffer_var(var)}


def is_call(node: Any, name: str) -> bool:
    return isinstance(node, ir.Call) and getattr(node.op, "name", None) == name


def viewed_buffer(declaration: Any) -> Any:
    """The buffer whose memory a `decl_buffer` shares, or None if it is given a bare pointer."""
    return declaration.data.args[0] if is_call(declaration.data, "tirx.buffer_data") else None


def is_declaration(statement: Any) -> bool:
    return isinstance(statement, tirx.DeclBuffer)


def top_level(func: PrimFunc) -> tuple[list[Any], list[Any]]:
    """The buffers that all of a function's stages can see, parameters first, and those stages."""
    buffers, statements, pending = list(func.params), [], [func.body]
    while pending:
        match node := pending.pop():
            case tirx.SeqStmt():
                pending += reversed(node.seq)
            case tirx.AllocBuffer():
                buffers.append(node.buffer)
            case s_tir.SBlockRealize() if _only_groups(node):
                buffers += node.block.alloc_buffers
                pending.append(node.block.body)
            case _:
                statements.append(node)
    if any(isinstance(statement, tirx.Bind) for statement in statements):
        return buffers, [tirx.SeqStmt(statements)]  # What follows a name cannot be parted from it.
    return buffers, statements


def _only_groups(realize: Any) -> bool:
    block = realize.block
    always = isinstance(realize.predicate, tirx.IntImm) and bool(realize.predicate.value)
    return always and block.init is None and not len(block.iter_vars) + len(block.match_buffers)


def static_shape(buffer: Any) -> tuple[int, ...]:
    if not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
        raise Refusal(
            f"buffer {buffer.name} has the symbolic shape {buffer.shape}, but a VTA stream is built ahead "
            "of time. Give it fixed sizes, for example with PrimFunc.specialize."
        )
    return tuple(int(size) for size in buffer.shape)


def buffer_parameters(func: PrimFunc) -> list[Any]:
    for parameter in func.params:
        if not tirx.is_buffer_var(parameter):
            raise Refusal(
                f"parameter {parameter.name} is not a buffer, but a VTA stream is built ahead of time. "
                "Fix its value with PrimFunc.specialize."
            )
    return list(func.params)


def structural_hash(func: PrimFunc) -> int:
    return int(tvm_ffi.structural_hash(func.without_attr("global_symbol")))


def function_name(func: PrimFunc) -> str:
    return str(func.attrs.get("global_symbol", "main"))


def is_functional(store: Any, block: Any, initialised: bool = False) -> bool:
    """Whether the store is its block's whole body, and its indices determine every spatial block variable.

    A reduction must have an `init`, unless the caller sees to it that it is `initialised`.
    """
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
        or (axis.iter_type == tirx.IterVar.CommReduce and (initialised or block.init is not None))
        or (isinstance(axis.dom.extent, tirx.IntImm) and axis.dom.extent.value == 1)
        for axis in block.iter_vars
    )
