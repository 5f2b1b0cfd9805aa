"""The multiplier array."""

from typing import Any

from amaranth import Module, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Memory
from tvm_ext.hw.rtl.idioms import registered
from tvm_ext.hw.rtl.layouts import WORD_BITS, WORD_BYTES, words_per_element

_LOW_BITS = 16
# The sum of two int8 products lies in -32512..32768, so this makes it an unsigned 16-bit number.
_BIAS = 2 * 128 * 127


class Gemm(wiring.Component):
    """`dots[b * block + j]` is the sum over k of `inp[b][k] * wgt[j][k]`, `LATENCY` cycles later.

    Two output channels share each multiplier, which then fits one 25 x 18 DSP block:
    `((high << 16) + low) * x` holds both products. Neighbours along k are added while still packed, with a
    bias that keeps the low half from borrowing from the high one.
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

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        inputs = [
            [registered(m, x, f"inp_{b}_{k}") for k, x in enumerate(row)]
            for b, row in enumerate(self._rows(self.inp))
        ]
        weights = self._rows(self.wgt)
        for j in range(0, self._block, 2):
            packed = [
                _narrowed(m, (high << _LOW_BITS) + low, 25, f"wgt_{j}_{k}")
                for k, (low, high) in enumerate(zip(weights[j], weights[j + 1], strict=True))
            ]
            for b, row in enumerate(inputs):
                lane = b * self._block + j
                low, high = _two_dots(m, row, packed, f"{b}_{j}")
                m.d.sync += [self.dots[lane].eq(low), self.dots[lane + 1].eq(high)]
        return m

    def _rows(self, words: list[Any]) -> list[list[Any]]:
        lanes = [word.word_select(byte, 8).as_signed() for word in words for byte in range(WORD_BYTES)]
        return [lanes[first : first + self._block] for first in range(0, len(lanes), self._block)]


def dot_shape(geometry: Geometry) -> Any:
    return signed(15 + geometry.block.bit_length())


def _two_dots(m: Module, inputs: list[Any], packed: list[Any], name: str) -> tuple[Any, Any]:
    products = [
        _narrowed(m, x * weights, 32, f"product_{name}_{k}")
        for k, (x, weights) in enumerate(zip(inputs, packed, strict=True))
    ]
    pairs = [
        _narrowed(m, products[k] + products[k + 1] + _BIAS, 33, f"pair_{name}_{k}")
        for k in range(0, len(products), 2)
    ]
    low = _sum([pair[:_LOW_BITS] for pair in pairs]) - _BIAS * len(pairs)
    return low, _sum([pair[_LOW_BITS:].as_signed() for pair in pairs])


def _narrowed(m: Module, value: Any, bits: int, name: str) -> Signal:
    return registered(m, value[:bits].as_signed(), name)


def _sum(terms: list[Any]) -> Any:
    half = len(terms) // 2
    return _sum(terms[:half]) + _sum(terms[half:]) if half else terms[0]
