"""The multiplier array."""

from amaranth import Cat, Const, Module, Shape, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory
from tvm_ext.hw.rtl.common.idioms import registered
from tvm_ext.hw.rtl.layouts import WORD_BITS, WORD_BYTES, words_per_element

_LOW_BITS = 17
OFFSET_BIT = 7
# Makes the sum of two products of an int8 and a uint8 an unsigned number of `_LOW_BITS` bits.
_BIAS = 2 * 128 * 255


class Gemm(wiring.Component):
    """`dots[b * block + j]` is the sum over k of `inp[b][k] * wgt[j][k]`, `LATENCY` cycles later.

    Two output channels share each multiplier, which then just fits a 25 x 18 DSP block:
    `((high << 17) + low + 128) * x` holds both products. The offset of 128 makes packing free of carries.
    Neighbours along k are added while still packed, with a bias that keeps the low half from borrowing from
    the high one. Offset and bias are taken off the low channel's sum at the end.
    """

    LATENCY = 4

    def __init__(self, geometry: Geometry) -> None:
        self._block = geometry.block
        super().__init__(
            {
                "inp": In(WORD_BITS).array(words_per_element(geometry, Memory.INP)),
                "wgt": In(WORD_BITS).array(words_per_element(geometry, Memory.WGT)),
                "dots": Out(dot_shape(geometry)).array(geometry.lanes(Memory.ACC)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        packed = self._pack_weights(m)
        for b, inputs in enumerate(self._rows([registered(m, word, "inp") for word in self.inp])):
            input_sum = registered(m, tree_sum(inputs), f"input_sum_{b}")
            excess = registered(m, (input_sum << OFFSET_BIT) + _BIAS * self._block // 2, f"excess_{b}")
            for j, channels in packed.items():
                pairs = _multiply(m, inputs, channels, f"{b}_{j}")
                low = tree_sum([pair[:_LOW_BITS] for pair in pairs]) - excess
                high = tree_sum([pair[_LOW_BITS:].as_signed() for pair in pairs])
                self._deliver(m, b * self._block + j, (low, high))
        return m

    def _deliver(self, m: Module, first_lane: int, totals: tuple[Value, Value]) -> None:
        """The last stage."""
        for lane, total in enumerate(totals, start=first_lane):
            dot = self.dots[lane]
            m.d.comb += dot.eq(registered(m, total[: len(dot)], f"dot_{lane}"))

    def _pack_weights(self, m: Module) -> dict[int, list[Value]]:
        """One stage. Returns, for each even output channel, its weights packed with the next channel's."""
        rows, gap = self._offset_weights(m), Const(0, _LOW_BITS - 8)
        return {
            j: [Cat(low, gap, high).as_signed() for low, high in zip(rows[j], rows[j + 1], strict=True)]
            for j in range(0, self._block, 2)
        }

    def _offset_weights(self, m: Module) -> list[list[Value]]:
        """One stage. Returns each output channel's weights; an even channel's bits are those of `w + 128`."""
        words = []
        for number, word in enumerate(self.wgt):
            channels = ((number * WORD_BYTES + byte) // self._block for byte in range(WORD_BYTES))
            offsets = bytes(0 if channel % 2 else 1 << OFFSET_BIT for channel in channels)
            words.append(registered(m, word ^ int.from_bytes(offsets, "little"), "wgt"))
        return self._rows(words)

    def _rows(self, words: list[Value]) -> list[list[Value]]:
        lanes = [word.word_select(byte, 8).as_signed() for word in words for byte in range(WORD_BYTES)]
        return [lanes[first : first + self._block] for first in range(0, len(lanes), self._block)]


def dot_shape(geometry: Geometry) -> Shape:
    return signed(15 + geometry.block.bit_length())


def _multiply(m: Module, inputs: list[Value], packed: list[Value], name: str) -> list[Signal]:
    """Two stages: the products, then the biased sums of neighbours."""
    products = [
        registered(m, x * weights, f"product_{name}_{k}")
        for k, (x, weights) in enumerate(zip(inputs, packed, strict=True))
    ]
    pairs = [products[k] + products[k + 1] + _BIAS for k in range(0, len(products), 2)]
    return [registered(m, pair[: 2 * _LOW_BITS], f"pair_{name}_{k}") for k, pair in enumerate(pairs)]


def tree_sum(terms: list[Value]) -> Value:
    half = len(terms) // 2
    return tree_sum(terms[:half]) + tree_sum(terms[half:]) if half else terms[0]
