"""The DRAM contents that the checker may rely on."""

from bisect import bisect_right
from collections.abc import Container, Mapping

import numpy as np

from tvm_ext.hw.encoding import Bytes
from tvm_ext.hw.geometry import Geometry
from tvm_ext.hw.isa import Instruction, Memory


class KnownMemory:
    """`unknown_loads` are the instructions that read what the launch itself stores, or no valid address."""

    def __init__(
        self, contents: Mapping[int, Bytes], geometry: Geometry, unknown_loads: Container[int]
    ) -> None:
        self._contents = {
            int(start): np.ascontiguousarray(data) for start, data in contents.items() if data.size
        }
        self._starts = sorted(self._contents)
        self._element_bytes = {int(memory): geometry.element_bytes(memory) for memory in Memory}
        self._unknown_loads = unknown_loads

    def read(self, index: int, load: Instruction) -> Bytes | None:
        """The bytes of a LOAD that reads something, indexed by row, element and byte; None if unknown."""
        size = self._element_bytes[load.memory_type]
        address = load.dram_base * size
        position = bisect_right(self._starts, address)
        if not position or index in self._unknown_loads:
            return None
        start = self._starts[position - 1]
        data, stride = self._contents[start], load.x_stride * size
        if address - start + (load.y_size - 1) * stride + load.x_size * size > data.nbytes:
            return None
        return np.ndarray(
            (load.y_size, load.x_size, size), np.uint8, data, address - start, (stride, size, 1)
        )
