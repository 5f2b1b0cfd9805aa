"""A multiplier array that needs no factor wider than 18 bits."""

from amaranth import Cat, Const, Module, Mux, Value

from tvm_ext.hw.rtl.common.idioms import registered
from tvm_ext.hw.rtl.compute.gemm import OFFSET_BIT, Gemm, tree_sum

_FACTOR_BITS = 18
_PRODUCT_BITS = 16
_HIGH_AT = _FACTOR_BITS - 8
_OVERLAP_BITS = _PRODUCT_BITS - _HIGH_AT


class NarrowGemm(Gemm):
    """The same dot products at the same latency, with two products in each 18 x 18 multiplier.

    An FPGA with such multipliers splits each of `Gemm`'s into two and an adder. Beside those of the output
    stage they then lie too far apart for the clock.

    In `((high << 10) + low + 128) * x`, the top six bits of the low product spill into the high one. LUTs
    work out the six lowest bits of `high * x`, and the difference is the spill.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        weights = self._offset_weights(m)
        for b, inputs in enumerate(self._rows([registered(m, word, "inp") for word in self.inp])):
            input_sum = registered(m, tree_sum(inputs), f"input_sum_{b}")
            excess = registered(m, input_sum << OFFSET_BIT, f"excess_{b}")
            for j in range(0, self._block, 2):
                factors = enumerate(zip(inputs, weights[j], weights[j + 1], strict=True))
                products = [_multiply(m, *three, f"{b}_{j}_{k}") for k, three in factors]
                low = _sum_in_two_stages(m, [low for low, _ in products], f"low_{b}_{j}")
                high = _sum_in_two_stages(m, [high for _, high in products], f"high_{b}_{j}")
                self._deliver(m, b * self._block + j, (low - excess, high))
        return m


def _multiply(m: Module, x: Value, low: Value, high: Value, name: str) -> tuple[Value, Value]:
    """One stage. Returns the low product and the high one."""
    both = registered(m, x * Cat(low, Const(0, _HIGH_AT - 8), high).as_signed(), f"product_{name}")
    lowest = registered(m, _product_in_luts(x[:_OVERLAP_BITS], high[:_OVERLAP_BITS]), f"lowest_{name}")
    above = both[_HIGH_AT:].as_signed()
    spill = (above[:_OVERLAP_BITS] - lowest)[:_OVERLAP_BITS].as_signed()
    return Cat(both[:_HIGH_AT], spill).as_signed(), (above - spill)[:_PRODUCT_BITS].as_signed()


def _product_in_luts(left: Value, right: Value) -> Value:
    """The low half. Synthesis would spend a DSP block on a `*`."""
    bits = len(left)
    return tree_sum([Mux(right[n], left[: bits - n], 0) << n for n in range(bits)])[:bits]


def _sum_in_two_stages(m: Module, terms: list[Value], name: str) -> Value:
    """The second stage is left open, for the caller to add to."""
    return tree_sum([registered(m, terms[k] + terms[k + 1], f"{name}_{k}") for k in range(0, len(terms), 2)])
