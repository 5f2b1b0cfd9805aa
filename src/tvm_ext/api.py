"""The entry points that tie the stages together. Each imports TVM only once it is called."""

from collections.abc import Callable, Mapping
from typing import Any

from tvm_ext.files import PathLike
from tvm_ext.hw import Hardware, HardwareLike
from tvm_ext.runtime.devices import DeviceLike
from tvm_ext.runtime.kernel import Kernel
from tvm_ext.runtime.model import Model
from tvm_ext.runtime.model_file import read_model
from tvm_ext.runtime.pictures import Preprocessing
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
    from tvm_ext.schedule.automatic import schedule_operator

    hardware, function = Hardware.resolve(hw), queries.prim_func_of(func)
    if queries.uses_sram(function):
        program = codegen.link_alone(codegen.lower(function, hardware), hardware)
    else:
        program = schedule_operator(function, hardware, database=database).program
    if check:
        check_program(program)
    return Kernel(program, device)


def compile(
    source: Any,
    hw: HardwareLike = "pynq",
    *,
    requantize: str = "exact",
    calibration: Any = None,
    sizes: Mapping[str, int] | None = None,
    preprocessing: Preprocessing | None = None,
    database: PathLike | None = None,
    device: DeviceLike = None,
    check: bool = True,
    progress: Callable[..., None] | None = None,
) -> Model:
    """Compile an ONNX or TFLite file, a `torch.export` program or a Relax IRModule.

    A float model is quantised from `calibration`. `sizes` fixes symbolic dimensions by name.
    `requantize="fast"` trades exactness for cycles on cores without MUL.
    """
    from tvm_ext.model.compiler import Compilation

    compilation = Compilation(
        source,
        hw,
        requantize=requantize,
        calibration=calibration,
        sizes=sizes,
        preprocessing=preprocessing,
        progress=progress,
    )
    return compilation.build(database=database, device=device, check=check)


def load(path: PathLike, hw: HardwareLike | None = None, *, device: DeviceLike = None) -> Model:
    """Open a `.vta` file. If `hw` is given, a file for other hardware is refused."""
    return Model(read_model(path, hw, _build_host), device)


def _build_host(text: str) -> Any:
    from tvm_ext.model.host import build_host

    return build_host(text)
