"""The sparse address space that a simulated device sees."""

from bisect import bisect_left, bisect_right, insort

from tvm_ext.errors import InputError
from tvm_ext.hw.encoding import Bytes
from tvm_ext.hw.recording import ADDRESS_SPACE_BYTES


class Dram:
    """Segments of host memory, each at a physical address."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._segments: dict[int, Bytes] = {}

    def map(self, address: int, data: Bytes) -> None:
        end = address + data.size
        refusal = f"cannot map {data.size:,} bytes at {address:#x}"
        if address < 0 or end > ADDRESS_SPACE_BYTES:
            raise InputError(f"{refusal}: the device sees only the lowest 4 GiB. Choose another address.")
        position = bisect_left(self._addresses, address)
        for other in self._addresses[max(position - 1, 0) : position + 1]:
            if other == address or (other < end and address < other + self._segments[other].size):
                raise InputError(f"{refusal}: they overlap the segment at {other:#x}. Unmap that first.")
        self._segments[address] = data
        insort(self._addresses, address)

    def unmap(self, address: int) -> None:
        if self._segments.pop(address, None) is None:
            raise InputError(f"no segment starts at {address:#x}. Unmap an address that was mapped.")
        del self._addresses[bisect_left(self._addresses, address)]

    def find(self, address: int, size_bytes: int) -> Bytes | None:
        """A view of these bytes, if one segment holds them all."""
        position = bisect_right(self._addresses, address)
        if position == 0:
            return None
        start = self._addresses[position - 1]
        view = self._segments[start][address - start : address - start + size_bytes]
        return view if view.size == size_bytes else None
