"""The shape of a VTA build: what upstream keeps in vta_config.json."""

from dataclasses import dataclass
from functools import cached_property

from tvm_ext.errors import ConfigError
from tvm_ext.hw.extensions import TABLE_ROWS, TABLE_SLOTS
from tvm_ext.hw.fields import ISA_VERSIONS, FieldTable, bits_used, field_table
from tvm_ext.hw.isa import Memory

_SRAMS = (Memory.UOP, Memory.INP, Memory.WGT, Memory.ACC)
_LARGEST_ELEMENT_BYTES = 4096
_DEEPEST_SRAM = 1 << 16


@dataclass(frozen=True)
class Geometry:
    """GEMM shape, SRAM sizes and ISA version. Inputs and weights are int8, accumulators int32."""

    batch: int = 1
    block: int = 16
    uop_bytes: int = 1 << 15
    inp_bytes: int = 1 << 15
    wgt_bytes: int = 1 << 18
    acc_bytes: int = 1 << 17
    isa: str = "0.0.2"

    def __post_init__(self) -> None:
        if self.isa not in ISA_VERSIONS:
            raise ConfigError(f"ISA version {self.isa!r:.40} is unknown. Use {' or '.join(ISA_VERSIONS)}.")
        for name in ("batch", "block", "uop_bytes", "inp_bytes", "wgt_bytes", "acc_bytes"):
            value = getattr(self, name)
            if type(value) is not int or value < 1 or value & (value - 1):
                raise ConfigError(f"{name} is {value!r}. Use a power of two.")
        for memory in _SRAMS:
            self._check_sram(memory)
        self._check_encodable()

    def lanes(self, memory: Memory) -> int:
        """Scalars in one element of `memory`."""
        if memory == Memory.UOP:
            return 1
        return self.block * (self.block if memory == Memory.WGT else self.batch)

    def element_bytes(self, memory: Memory) -> int:
        """Size of one element, the unit of every address, size and stride in DRAM."""
        return self._element_bytes[memory]

    def depth(self, memory: Memory) -> int:
        """Elements in the SRAM behind `memory`. OUT and ACC_8BIT are indexed like ACC."""
        return self._depths[memory]

    @cached_property
    def _element_bytes(self) -> dict[Memory, int]:
        return {it: self.lanes(it) * (4 if it in (Memory.UOP, Memory.ACC) else 1) for it in Memory}

    @cached_property
    def _depths(self) -> dict[Memory, int]:
        sizes = zip(_SRAMS, (self.uop_bytes, self.inp_bytes, self.wgt_bytes, self.acc_bytes), strict=True)
        depths = {memory: size // self.element_bytes(memory) for memory, size in sizes}
        return dict.fromkeys(Memory, depths[Memory.ACC]) | depths | {Memory.TABLE: TABLE_SLOTS * TABLE_ROWS}

    @cached_property
    def fields(self) -> FieldTable:
        return field_table(self.isa, *(self.depth(memory).bit_length() - 1 for memory in _SRAMS))

    @property
    def name(self) -> str:
        """Upstream's name for the geometry, which is also that of its bitstream."""
        sizes = (self.uop_bytes, self.inp_bytes, self.wgt_bytes, self.acc_bytes)
        return f"{self.batch}x{self.block}_i8w8a32_" + "_".join(str(size.bit_length() - 1) for size in sizes)

    def _check_sram(self, memory: Memory) -> None:
        element, depth = self.element_bytes(memory), self.depth(memory)
        if element > _LARGEST_ELEMENT_BYTES:
            raise ConfigError(
                f"a {self.batch}x{self.block} geometry has {memory.name} elements of {element} bytes, and "
                f"the limit is {_LARGEST_ELEMENT_BYTES}. Lower LOG_BLOCK or LOG_BATCH."
            )
        if not 2 <= depth <= _DEEPEST_SRAM:
            raise ConfigError(
                f"the {memory.name} SRAM would hold {depth} elements of {element} bytes; it must hold 2 to "
                f"{_DEEPEST_SRAM}. Change LOG_{memory.name}_BUFF_SIZE."
            )

    def _check_encodable(self) -> None:
        table = self.fields
        for what, fields, limit in (
            ("a GEMM instruction", table.gemm, 128),
            ("an ALU instruction", table.alu, 128),
            ("a uop", table.uop, 32),
        ):
            if bits_used(fields) > limit:
                raise ConfigError(
                    f"geometry {self.name} cannot be encoded: {what} would need {bits_used(fields)} bits and "
                    f"has {limit}. Lower a LOG_*_BUFF_SIZE, or raise LOG_BLOCK or LOG_BATCH."
                )
