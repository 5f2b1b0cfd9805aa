"""Turn a model's host functions into code: NumPy where that will do, so that no TVM is needed to run."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, ir, relax

from tvm_ext.errors import CompileError
from tvm_ext.model.frontends.nodes import dtype_of, is_static, operator_of, shape_of
from tvm_ext.model.graph import Graph, constant_of
from tvm_ext.runtime.host_code import OPERATORS, HostFunction, NumpyCode, Operation
from tvm_ext.runtime.layout import Array

_NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def translate_to_numpy(graph: Graph) -> NumpyCode | None:
    """The function as NumPy code, or None if it does more than the runtime knows."""
    if not all(operator_of(value) in OPERATORS for value in graph.values.values()):
        return None
    arguments = {var: _tensor_arguments(call) for var, call in graph.values.items()}
    read = [*(argument for some in arguments.values() for argument in some), *graph.outputs]
    if not all(is_static(it) and dtype_of(it) in _NUMPY_TYPES for it in (*read, *graph.values)):
        return None
    constants = {it: array for it in read if (array := constant_of(it)) is not None}
    numbers = {it: number for number, it in enumerate([*graph.function.params, *constants, *graph.values])}
    operations = tuple(
        Operation(
            operator_of(call),
            tuple(numbers[argument] for argument in arguments[var]),
            _axes(call),
            shape_of(var),
            dtype_of(var),
        )
        for var, call in graph.values.items()
    )
    return NumpyCode(tuple(constants.values()), operations, tuple(numbers[it] for it in graph.outputs))


def export_host(module: IRModule, names: Sequence[str]) -> str:
    """The named functions and all that they call, as TVM's JSON."""
    functions = {
        var: function.with_attr("global_symbol", var.name_hint) if var.name_hint in names else function
        for var, function in module.functions_items()
        if var.name_hint != "main"
    }
    return str(ir.save_json(relax.transform.DeadCodeElimination()(IRModule(functions))))


def build_host(text: str) -> dict[str, HostFunction]:
    """Compile what `export_host` wrote, for this CPU."""
    transform = relax.transform
    try:
        module = transform.DecomposeOpsForInference()(ir.load_json(text))
        names = [var.name_hint for var, it in module.functions_items() if isinstance(it, relax.Function)]
        fuse = [
            transform.LegalizeOps(),
            transform.AnnotateTIROpPattern(),
            transform.FuseOps(),
            transform.FuseTIR(),
        ]
        target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
        with target:
            module = tvm.transform.Sequential([relax.backend.DispatchSortScan(), *fuse])(module)
        machine = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())
    except (RuntimeError, ValueError, TypeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise CompileError(
            f"TVM cannot compile the host's part of the model: {cause:.300}. "
            "Export the model without that operator."
        ) from error
    # The machine has one stack, and several devices may each run the model on a thread of their own.
    lock = threading.Lock()
    return {name: partial(_call, machine[name], lock) for name in names}


def _call(function: Any, lock: AbstractContextManager[Any], *inputs: Array) -> list[Array]:
    tensors = [tvm.runtime.tensor(np.asarray(it, order="C")) for it in inputs]
    with lock:
        return [result.numpy() for result in function(*tensors)]


def _tensor_arguments(call: ir.Call) -> list[ir.Expr]:
    first = call.args[0]
    arguments = first.fields if isinstance(first, ir.Tuple) else call.args
    return [argument for argument in arguments if not isinstance(argument, relax.ShapeExpr)]


def _axes(call: ir.Call) -> tuple[int, ...]:
    axis = getattr(call.attrs, "axis", None)
    return tuple(map(int, getattr(call.attrs, "axes", None) or ())) if axis is None else (int(axis),)
