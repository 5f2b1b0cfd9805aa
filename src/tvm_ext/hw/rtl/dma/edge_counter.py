"""Counting along the sides of a LOAD's padded rectangle."""

from amaranth import Cat, Mux, Signal, Value, signed

from tvm_ext.hw.rtl.common.idioms import Statements, sign_extended


class EdgeCounter:
    """A position along one side of the padded rectangle. It counts from 0 at the first element of data."""

    # What is taken off a length to give the position at which its end is noticed.
    _ENDS_BACK = 1

    def __init__(self, name: str) -> None:
        self.position, self._first, self._last_inside, self._last = (
            Signal(signed(18), name=f"{name}_{role}", reset_less=True)
            for role in ("position", "first", "last_inside", "last")
        )
        # A register, because the bus's `ready` depends on it.
        self.inside, self._has_data = (
            Signal(name=f"{name}_{role}", reset_less=True) for role in ("inside", "has_data")
        )
        self.at_last_inside = self.position == self._last_inside
        self.at_last = self.position == self._last

    def start(self, before: Value, size: Value, after: Value) -> Statements:
        first = sign_extended(-before, len(self.position))
        ends = [self._last_inside.eq(size - self._ENDS_BACK), self._last.eq(size + after - self._ENDS_BACK)]
        flags = [self.inside.eq(size.any() & ~before.any()), self._has_data.eq(size.any())]
        return [self.position.eq(first), self._first.eq(first), *ends, *flags]

    def advance(self) -> Statements:
        onward = Mux(self.inside, ~self.at_last_inside, self.position == -1)
        return [
            self.position.eq(Mux(self.at_last, self._first, self.position + 1)),
            self.inside.eq(self._has_data & Mux(self.at_last, ~self._first[-1], onward)),
        ]


class EarlyEdgeCounter(EdgeCounter):
    """The same count, with its ends compared a step ahead, since every enable of the filler waits for them.

    `at_last_inside` holds only while `inside`.
    """

    _ENDS_BACK = 2

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._nears_last_inside, self._nears_last = self.at_last_inside, self.at_last
        self.at_last_inside, self.at_last, self._one_inside, self._one_in_all = (
            Signal(name=f"{name}_{role}", reset_less=True)
            for role in ("at_last_inside", "at_last", "one_inside", "one_in_all")
        )

    def start(self, before: Value, size: Value, after: Value) -> Statements:
        one_in_all = Mux(size.any(), (size == 1) & ~Cat(before, after).any(), before + after == 1)
        return [
            *super().start(before, size, after),
            *(flag.eq(size == 1) for flag in (self.at_last_inside, self._one_inside)),
            *(flag.eq(one_in_all) for flag in (self.at_last, self._one_in_all)),
        ]

    def advance(self) -> Statements:
        goes_on_inside = self.inside & ~self.at_last
        return [
            *super().advance(),
            self.at_last_inside.eq(Mux(goes_on_inside, self._nears_last_inside, self._one_inside)),
            self.at_last.eq(Mux(self.at_last, self._one_in_all, self._nears_last)),
        ]
