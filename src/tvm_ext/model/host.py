"""Compile with TVM the host functions that are more than NumPy code."""

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import tvm
from tvm import IRModule, ir, relax

from tvm_ext.errors import CompileError
from tvm_ext.runtime.copying import Array
from tvm_ext.runtime.models.host_code import HostFunction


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
