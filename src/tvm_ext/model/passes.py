"""The stages of `tvm_ext.compile` as Relax passes, to be mixed with a user's own.

Each takes and returns a module whose `main` is one dataflow block with static shapes, and which still
computes the same on the CPU. They are listed in the order in which they run.
"""

from collections.abc import Callable

import tvm
import tvm_ffi
from tvm import IRModule

from tvm_ext.files import PathLike
from tvm_ext.hw import Hardware, HardwareLike
from tvm_ext.model.frontends import canonicalize
from tvm_ext.model.fusion import fuse_integer_ops
from tvm_ext.model.integer.lowering import Lowering
from tvm_ext.model.integer.rewrite import IntegerRewrite
from tvm_ext.model.memory import plan_memory
from tvm_ext.model.packing import pack_constants, propagate_layouts
from tvm_ext.model.partition import partition
from tvm_ext.model.progress import Progress
from tvm_ext.model.scheduling import schedule_layers

__all__ = [
    "Canonicalize",
    "FuseIntegerOps",
    "PackConstants",
    "Partition",
    "PlanMemory",
    "PropagateLayouts",
    "RewriteToIntegers",
    "ScheduleLayers",
]

# Otherwise Ctrl-C would come out of a pass as a RuntimeError.
tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)


def Canonicalize() -> tvm.transform.Pass:
    """Bring any straight-line module into the form that the other passes expect."""
    return _as_pass("Canonicalize", canonicalize)


def RewriteToIntegers(hw: HardwareLike = "pynq", requantize: str = "exact") -> tvm.transform.Pass:
    """Make one integer PrimFunc of each run of float operators between `dequantize` and `quantize`."""
    lowering = Lowering.choose(Hardware.resolve(hw), requantize)
    return _as_pass("RewriteToIntegers", lambda module: IntegerRewrite(module, lowering).finish())


def FuseIntegerOps() -> tvm.transform.Pass:
    """Make one PrimFunc of each int8 product that the model already had, and its element-wise epilogue."""
    return _as_pass("FuseIntegerOps", fuse_integer_ops)


def ScheduleLayers(
    hw: HardwareLike = "pynq", database: PathLike | None = None, progress: Progress = None
) -> tvm.transform.Pass:
    """Schedule those PrimFuncs for VTA, packing their inputs and unpacking their results.

    One that every rule declines stays as it is, for the host.
    """
    hardware = Hardware.resolve(hw)
    return _as_pass(
        "ScheduleLayers", lambda module: schedule_layers(module, hardware, database, progress, {})
    )


def PropagateLayouts(hw: HardwareLike = "pynq") -> tvm.transform.Pass:
    """Hand packed tensors straight from layer to layer, also through flattening and concatenation."""
    hardware = Hardware.resolve(hw)
    return _as_pass("PropagateLayouts", lambda module: propagate_layouts(module, hardware))


def PackConstants() -> tvm.transform.Pass:
    """Lay out weights and biases now rather than in every run."""
    return _as_pass("PackConstants", pack_constants)


def Partition() -> tvm.transform.Pass:
    """Order the layers into as few launches as possible, and outline the host's work between them."""
    return _as_pass("Partition", partition)


def PlanMemory(hw: HardwareLike = "pynq") -> tvm.transform.Pass:
    """Note on `main` where each packed tensor lies in the workspace. Run it last: it counts bindings."""
    hardware = Hardware.resolve(hw)
    return _as_pass("PlanMemory", lambda module: plan_memory(module, hardware))


def _as_pass(name: str, change: Callable[[IRModule], IRModule]) -> tvm.transform.Pass:
    return tvm.transform.module_pass(lambda module, _: change(module), opt_level=0, name=f"tvm_ext.{name}")
