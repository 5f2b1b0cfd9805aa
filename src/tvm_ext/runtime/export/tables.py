"""NAME_model.c: the tables of vta_program.h for one model."""

from collections.abc import Iterable, Sequence

from tvm_ext.hw import Design, Memory
from tvm_ext.runtime.boards import identify
from tvm_ext.runtime.export import c_text, cores
from tvm_ext.runtime.export.header import named_ports, run_signature
from tvm_ext.runtime.export.image import ArenaImage
from tvm_ext.runtime.models import ModelParts
from tvm_ext.runtime.models.kernels.loops import CStep, KernelUse
from tvm_ext.runtime.models.kernels.views import Space, View, size_of

PROGRAM_VERSION = 2
_DRIVERS = {Design.HLS: "hls", Design.CHISEL: "chisel", Design.CHISEL_UNPIPELINED: "chisel"}


class _StepTables:
    """Calls and operands lie in the order of their steps. Equal lists of numbers are kept once."""

    def __init__(self, steps: Sequence[CStep]) -> None:
        self._places: dict[tuple[int, ...], int] = {}
        self._number_count = self._operand_count = 0
        self.operands: list[str] = []
        self.calls: list[str] = []
        self.steps = [self._step(it) for it in steps]
        self.numbers = [", ".join(map(str, it)) + "," for it in self._places]

    def _pooled(self, numbers: tuple[int, ...]) -> str:
        if not numbers:
            return "NULL"
        if numbers not in self._places:
            self._places[numbers] = self._number_count
            self._number_count += len(numbers)
        return f"numbers + {self._places[numbers]}"

    def _step(self, step: CStep) -> str:
        loops, first = len(step.numbers), f"calls + {len(self.calls)}" if step.calls else "NULL"
        numbers = self._pooled((loops, *step.numbers) if step.calls else step.numbers)
        self.calls += [self._call(it, loops) for it in step.calls]
        return f"{{VTA_{step.action}, {numbers}, {len(step.calls)}, {first}}}, {c_text.comment(step.label)}"

    def _call(self, call: KernelUse, loops: int) -> str:
        first, count = self._operand_count, len(call.operands)
        self.operands.append(" ".join(self._operand(it, loops) for it in call.operands))
        self._operand_count += count
        return f"{{vta_{call.kernel}, {count}, operands + {first}, {self._pooled(call.settings)}}},"

    def _operand(self, view: View, loops: int) -> str:
        space = view.storage.space
        name = (
            f"VTA_{Space(space).name}" if space < Space.TENSORS else f"VTA_TENSORS + {space - Space.TENSORS}"
        )
        offset = view.storage.offset + view.start if view.size else 0
        return f"{{{name}, {offset}, {self._pooled(view.strides[:loops])}}},"


def _array(kind: str, name: str, rows: Iterable[str]) -> str:
    """Nothing if it has no rows, since C has no empty arrays."""
    lines = "".join(f"    {row}\n" for row in rows)
    return f"static const {kind} {name}[] = {{\n{lines}}};\n\n" if lines else ""


def _counted(name: str, rows: Sequence[object]) -> str:
    return f"{len(rows)}, {name if rows else 'NULL'}"


def _core(image: ArenaImage) -> str:
    hw = image.plan.program.hw
    fields: dict[str, object] = {"driver": f"&vta_{_DRIVERS.get(hw.core.design, 'amaranth')}_driver"}
    if image.has_identity:
        fields |= {key: f"{value:#x}u" for key, value in cores.identity_registers(hw).items()}
    else:
        fields |= {
            "store_offset": image.store_offset,
            "store_count": len(identify.ONE_STORE),
            "target": image.workspace,
            "target_bytes": identify.TARGET_BYTES,
            "stored_element": identify.STORED_ELEMENT[hw.geometry.isa],
            "element_bytes": hw.geometry.lanes(Memory.OUT),
            "probe_count": len(image.probes),
            "probes": "probes",
            "idle_offset": image.idle_offset,
        }
    return "{" + ",\n     ".join(f".{key} = {value}" for key, value in fields.items()) + "}"


def model_source(name: str, parts: ModelParts, image: ArenaImage, steps: Sequence[CStep]) -> str:
    prefix, tables, ports = name.upper(), _StepTables(steps), named_ports(parts)
    kernels = sorted({call.kernel for step in steps for call in step.calls})
    tensors = (
        f'{{{prefix}_{port.upper()}_NAME, "{it.dtype}", {prefix}_{port.upper()}_BYTES, {size_of(it.dtype)}}},'
        for port, it in ports
    )
    arrays = (
        *(f"extern vta_kernel vta_{kernel};\n" for kernel in kernels),
        "\n",
        _array("int32_t", "numbers", tables.numbers),
        _array("vta_operand", "operands", tables.operands),
        _array("vta_call", "calls", tables.calls),
        _array("vta_step", "steps", tables.steps),
        _array("vta_stream", "streams", (c_text.braces(it) + "," for it in image.streams)),
        _array("vta_probe", "probes", (c_text.braces(it) + "," for it in image.probes)),
        _array("vta_tensor", "tensors", tensors),
    )
    count, names = len(parts.inputs), [port for port, _ in ports]
    return f"""\
/* An exported model's steps. Export it again rather than edit this file. */
#include "{name}_model.h"

#include "runtime/vta_program.h"

#if VTA_PROGRAM_VERSION != {PROGRAM_VERSION}
#error "This model and this runtime come from different releases. Export all of a program's models again."
#endif

{"".join(arrays)}\
static const vta_program program = {{
    {_core(image)},
    {prefix}_WEIGHTS_CHECKSUM,
    {image.image_bytes},
    {parts.program.hw.geometry.fields.transfer["dram_base"].first_bit},
    {_counted("streams", image.streams)},
    {_counted("steps", steps)},
}};

const vta_model {name}_model = {{
    {prefix}_INPUT_COUNT, {prefix}_OUTPUT_COUNT, tensors, tensors + {prefix}_INPUT_COUNT,
    {prefix}_ARENA_BYTES, {prefix}_ARENA_ALIGNMENT, {prefix}_SCRATCH_BYTES, {prefix}_WEIGHTS_BYTES,
    &program,
}};

vta_status {name}_init(vta_instance* instance, vta_port* port, const vta_memory* memory) {{
  return vta_init(instance, &{name}_model, port, memory);
}}

{run_signature(name, parts)} {{
  const void* const inputs[] = {c_text.braces(names[:count] or ["NULL"])};
  void* const outputs[] = {c_text.braces(names[count:])};
  if (instance && instance->model && instance->model != &{name}_model) return VTA_ERROR_ARGUMENT;
  return vta_run(instance, inputs, outputs);
}}
"""
