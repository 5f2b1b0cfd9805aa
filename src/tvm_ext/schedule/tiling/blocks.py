"""An operation measured in whole SRAM elements."""

import math
from dataclasses import dataclass
from functools import cached_property

from tvm_ext.hw import TABLE_SLOTS, Hardware, Memory
from tvm_ext.ir import INT8, INT32, Operation, Operator, Read, TailOperand, Term, Value
from tvm_ext.ir import values as vx
from tvm_ext.numerics import Window


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@dataclass(frozen=True, eq=False)
class Blocked:
    """Groups too narrow to fill the lanes are merged into wider ones, with block-diagonal weights."""

    operation: Operation
    hw: Hardware

    @cached_property
    def merged(self) -> int:
        """How many of the operation's groups make one here."""
        block, terms = self.hw.geometry.block, self.operation.terms
        groups = terms[0].groups if terms else 1
        widths = (source.shape[2] // groups for source in (self.operation.output, *(t.data for t in terms)))
        return min(math.lcm(*(block // math.gcd(block, width) for width in widths)), groups)

    @property
    def is_stacked(self) -> bool:
        """Whether the groups are separate problems, as in a batched matmul, and not ranges of channels."""
        return self.operation.output.shape[0] > 1

    @cached_property
    def extents(self) -> dict[str, int]:
        stack, batch, channels, rows, columns = self.operation.output.shape
        groups = self.operation.terms[0].groups if self.operation.terms else 1
        return {
            "group": stack * ceil_div(groups, self.merged),
            "channel": self.blocks(channels // groups * self.merged),
            "batch": ceil_div(batch, self.hw.geometry.batch),
            "row": rows,
            "column": columns,
        }

    @property
    def output_order(self) -> tuple[str, ...]:
        """The dimensions of a tile of output, as they lie in DRAM."""
        return (*(("group", "batch") if self.is_stacked else ("batch", "group")), "channel", "row", "column")

    @property
    def channel_blocks(self) -> int:
        return self.extents["group"] * self.extents["channel"]

    @property
    def has_holes(self) -> bool:
        """Whether the last merged group reaches past the output's channels."""
        return not self.is_stacked and self.channel_blocks > self.blocks(self.operation.output.shape[2])

    @property
    def lead_dimension(self) -> str:
        return "row" if self.extents["row"] > 1 else "batch"

    @cached_property
    def shared_operands(self) -> dict[Read, TailOperand]:
        """The tail's operands that serve many outputs, such as biases, and so are staged in ACC."""
        _, _, _, rows, columns = output = self.operation.summed_shape

        def is_shared(operand: TailOperand) -> bool:
            _, batch, _, *image = operand.source.shape
            table = math.prod(image) * 4 <= rows * columns and math.prod(image) <= 64
            return batch == 1 and (table or image == [1, 1]) and operand.source.shape[1:] != output[1:]

        return {read: operand for read, operand in self.operation.operands.items() if is_shared(operand)}

    def shared_entries(self, channel_blocks: int) -> int:
        """The ACC entries that the shared operands take for so many blocks of channels."""
        shapes = [operand.source.shape for operand in self.shared_operands.values()]
        return sum(
            math.prod(shape[3:]) * (channel_blocks if max(shape[0], shape[2]) > 1 else 1) for shape in shapes
        )

    @cached_property
    def keeps_shared(self) -> bool:
        """Whether the shared operands are few enough to be loaded once, at the start."""
        return self.shared_entries(self.channel_blocks) <= self.hw.geometry.depth(Memory.ACC) // 10

    @cached_property
    def tables(self) -> dict[Read, TailOperand]:
        """The operands in which the tail looks up its result."""
        return {read: self.operation.operands[read] for read in vx.tables_of(self.operation.tail)}

    @cached_property
    def table_slots(self) -> int:
        return sum(self.blocks(operand.source.shape[2]) for operand in self.tables.values())

    @property
    def keeps_tables(self) -> bool:
        return self.table_slots <= TABLE_SLOTS

    def blocks(self, channels: int) -> int:
        return ceil_div(channels, self.hw.geometry.block)

    def reduced_extents(self, term: Term) -> dict[str, int]:
        inputs = self.blocks(term.data.shape[2] // term.groups * self.merged)
        return {"input": inputs, "kernel_row": term.rows.taps, "kernel_column": term.columns.taps}

    def data_order(self, term: Term) -> tuple[str, ...]:
        """The dimensions of a tile of data, as they lie in DRAM."""
        if term.data.buffer not in self.operation.pinned:
            return "batch", "row", "group", "input", "column"
        return (*self.output_order[:2], "input", "row", "column")

    def row_step(self, term: Term) -> int:
        """Above 1 if the rows that a stride skips are long enough to be worth a burst for each other row."""
        window, costs = term.rows, self.hw.core.costs
        step = window.stride if window.taps == 1 else math.gcd(window.stride, window.dilation)
        skipped = (
            (step - 1) * term.columns.size * self.hw.geometry.element_bytes(Memory.INP) * costs.load_byte
        )
        return step if window.upsample == 1 and skipped > costs.load_row else 1


def shares_data(term: Term, other: Term) -> bool:
    """Whether two sums of products read the same tiles."""
    same = all(getattr(term, name) == getattr(other, name) for name in ("data", "rows", "columns", "padding"))
    return same and term.weights is not None and other.weights is not None


def skipping_taps(term: Term) -> list[str]:
    """The kernel's dimensions along which some outputs skip taps, because those fall on padding."""
    windows = {"kernel_row": term.rows, "kernel_column": term.columns}
    return [name for name, window in windows.items() if term.padding is None and window.is_padded]


def widened(scalar: Value) -> Value:
    """What a pool holds in ACC. A narrow type would be wrapped again for each tap, in a tile of its own."""
    return vx.cast(scalar, INT32) if scalar.dtype.bits < INT32.bits else scalar


def sums_bytes(term: Term) -> bool:
    """Whether a pooling term is int8 data times a small constant, which the GEMM adds straight from INP."""
    value = term.scalar
    if (
        isinstance(value, vx.Binary)
        and value.operator is Operator.MULTIPLY
        and isinstance(value.right, vx.Constant)
    ):
        value = value.left if abs(value.right.value) <= INT8.highest else None
    value = value.value if isinstance(value, vx.Cast) and value.dtype.signed else value
    return term.operator is Operator.ADD and isinstance(value, Read) and value.dtype == INT8


def span(window: Window, outputs: int, taps: int) -> int:
    """The inputs between the first and the last that so many neighbouring outputs and taps read."""
    return (window.stride * (outputs - 1) + abs(window.dilation) * (taps - 1)) // window.upsample + 1


def int8_digits(value: int) -> list[int]:
    """The fewest int8 values that add up to `value`."""
    digits = []
    while value:
        digits.append(min(max(value, INT8.lowest), INT8.highest))
        value -= digits[-1]
    return digits
