"""The entry points that tie the stages together. Each imports TVM only once it is called."""

from typing import Any

from tvm_ext.files import PathLike
from tvm_ext.hw import Hardware, HardwareLike
from tvm_ext.runtime.devices import DeviceLike
from tvm_ext.runtime.kernel import Kernel
from tvm_ext.runtime.verify import check_program


def build(
    func: Any,
    hw: HardwareLike = "pynq",
    *,
    database: PathLike | None = None,
    device: DeviceLike = None,
    check: bool = True,
) -> Kernel:
    """Compile a PrimFunc, an IRModule of one function, or a Schedule.

    A function with SRAM scopes is lowered as written; any other is scheduled automatically, with the
    best choices in `database` if it has some. `check=False` skips the proof that the stream is safe.
    """
    from tvm_ext import codegen
    from tvm_ext.codegen.ir import queries

    hardware, function = Hardware.resolve(hw), queries.prim_func_of(func)
    program = codegen.link_alone(codegen.lower(function, hardware), hardware)
    if check:
        check_program(program)
    return Kernel(program, device)
