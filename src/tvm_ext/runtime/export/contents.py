"""The files of an exported folder."""

import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from tvm_ext.errors import InputError, InstallError
from tvm_ext.runtime.export import cores
from tvm_ext.runtime.export.header import MemoryNeeds, model_header
from tvm_ext.runtime.export.image import ArenaImage
from tvm_ext.runtime.export.steps import write_steps
from tvm_ext.runtime.export.tables import model_source
from tvm_ext.runtime.models import ModelParts
from tvm_ext.runtime.models.kernels.scratch import place_in_scratch
from tvm_ext.runtime.models.kernels.views import size_of

_HERE = Path(__file__).parent
_SHIPPED = _HERE / "folder"
_SUFFIXES = (".c", ".h", ".cpp", ".md", ".txt")
# Where a wheel has the simulator's sources, and where a checkout has them.
_ENGINES = (_HERE / "engine", _HERE.parents[2] / "native")
_ONLY_FOR_X86 = ("kernels/avx2.cpp", "kernels/vnni.cpp")
_LIMIT_BYTES = (1 << 31) - 1  # Offsets are 32-bit integers.


class ExportedFiles(NamedTuple):
    files: dict[str, bytes]
    needs: MemoryNeeds


def exported_files(name: str, parts: ModelParts) -> ExportedFiles:
    model = model_files(name, parts)
    return ExportedFiles(runtime_files(name) | model.files, model.needs)


def model_files(name: str, parts: ModelParts) -> ExportedFiles:
    image = ArenaImage(parts.program)
    steps = write_steps(image)
    views = [view for step in steps for call in step.calls for view in call.operands]
    for storage in dict.fromkeys(it.storage for it in views):
        if storage.data is not None:
            storage.offset = image.add_for_host(storage.data)
    weights = bytes(image.weights) or b"\0"  # C has no empty arrays.
    sizes = image.arena_bytes, image.alignment, place_in_scratch(steps), len(weights)
    needs = MemoryNeeds(*sizes, zlib.crc32(weights))
    tensors = (math.prod(it.shape) * size_of(it.dtype) for it in (*parts.inputs, *parts.outputs))
    if (largest := max(*sizes, *tensors, *(it.size for it in views))) > _LIMIT_BYTES:
        raise InputError(
            f"the model needs {largest:,} bytes in one piece, and the C runtime's limit is {_LIMIT_BYTES:,}. "
            "Split the model, or use a smaller batch."
        )
    texts = {
        f"{name}_model.h": model_header(name, parts, needs),
        f"{name}_model.c": model_source(name, parts, image, steps),
        f"{name}_sim.h": cores.simulator_header(name, parts.program.hw),
    }
    return ExportedFiles(
        {path: it.encode() for path, it in texts.items()} | {f"{name}_weights.bin": weights}, needs
    )


def runtime_files(name: str) -> dict[str, bytes]:
    """All that is the same for every model, but for its name."""
    shipped = _sources_in(_SHIPPED)
    runtime = "\n    ".join(it for it in shipped if it.startswith("runtime/") and it.endswith(".c"))
    words = {"modelname": name, "MODELNAME": name.upper(), "RUNTIME_SOURCES": runtime}

    def filled(text: str) -> str:
        return re.sub("|".join(words), lambda it: words[it[0]], text)

    texts = {filled(path): filled(text) for path, text in shipped.items()}
    texts["runtime/vta_registers.h"] = cores.registers_header()
    return {path: text.encode() for path, text in (texts | _simulator()).items()}


def _simulator() -> dict[str, str]:
    folder = next((it for it in _ENGINES if (it / "machine.cpp").is_file()), None)
    if folder is None:
        raise InstallError("this installation lacks the simulator's sources. Install tvm-ext again.")
    engine = {
        path: it
        for path, it in _sources_in(folder).items()
        if not path.startswith(("copy/", "host/", "module."))
    }
    units = (f"engine/{it}" for it in engine if it.endswith(".cpp") and it not in _ONLY_FOR_X86)
    whole = "".join(f'#include "{it}"\n' for it in ("../ports/vta_sim.cpp", *units))
    heading = "// The simulator and its port as one unit, which compiles in half the time.\n"
    return {"sim/simulator.cpp": heading + whole} | {f"sim/engine/{path}": it for path, it in engine.items()}


def _sources_in(folder: Path) -> dict[str, str]:
    paths = (it for it in sorted(folder.rglob("*")) if it.suffix in _SUFFIXES or it.name == "Makefile")
    return {it.relative_to(folder).as_posix(): it.read_text("utf-8") for it in paths}
