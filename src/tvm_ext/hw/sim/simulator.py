"""The simulator as its users see it, whichever engine runs behind."""

import math
import operator
import threading

import numpy as np

from tvm_ext.errors import ConfigError, InputError
from tvm_ext.hw.encoding import Bytes
from tvm_ext.hw.hardware import Hardware, HardwareLike
from tvm_ext.hw.isa import INSTRUCTION_BYTES
from tvm_ext.hw.sim.dram import Dram
from tvm_ext.hw.sim.engine import Counters, Engine
from tvm_ext.hw.sim.faults import Fault, SimulationError, explain
from tvm_ext.hw.sim.native_engine import NativeEngine
from tvm_ext.hw.sim.numpy_engine import NumpyEngine
from tvm_ext.hw.sim.orders import rank_table


class Simulator:
    """One VTA device, without timing. SRAM and unclaimed tokens survive from one launch to the next.

    `engine` is "native" or "numpy". `kernel` is one of `kernels()`, by default the fastest.
    `order` is one of `ORDERS`, and `seed` varies the "random" one.
    """

    def __init__(
        self,
        hw: HardwareLike = "pynq",
        engine: str = "native",
        kernel: str | None = None,
        order: str = "stream",
        seed: int = 0,
    ) -> None:
        self.hw = Hardware.resolve(hw)
        if self.hw.mismatch:
            raise ConfigError(f"{self.hw.mismatch}. Choose another core, such as fsim, or another geometry.")
        self._engine = _create_engine(self.hw, engine, kernel, order, seed)
        self._dram = Dram()
        # A launch runs without the GIL, and its memory must stay mapped meanwhile.
        self._lock = threading.RLock()

    def map(self, address: int, data: Bytes) -> None:
        """Let the device see `data` at a physical address. The memory is shared, not copied."""
        is_bytes = isinstance(data, np.ndarray) and data.dtype == np.uint8
        if not (is_bytes and data.flags.c_contiguous and data.flags.writeable):
            raise InputError(
                f"the memory for {address:#x} is not a contiguous, writable uint8 array. Map a copy that is."
            )
        address, flat = operator.index(address), data.reshape(-1)
        with self._lock:
            self._dram.map(address, flat)
            self._engine.map(address, flat)

    def unmap(self, address: int) -> None:
        with self._lock:
            self._dram.unmap(address)
            self._engine.unmap(operator.index(address))

    def run(self, address: int, count: int, timeout: float | None = None) -> Counters:
        """Execute the `count` instructions at `address`, for at most `timeout` seconds.

        After a `SimulationError` the device is usable again, with empty token queues.
        """
        with self._lock:
            instructions = self._fetch(operator.index(address), operator.index(count))
            try:
                return self._engine.run(instructions, math.inf if timeout is None else timeout)
            except Fault as fault:
                raise explain(fault, instructions, self.hw) from None

    def _fetch(self, address: int, count: int) -> Bytes:
        data = self._dram.find(address, count * INSTRUCTION_BYTES)
        if data is None or count < 1 or address % INSTRUCTION_BYTES:
            raise SimulationError(
                f"cannot fetch {count} instructions at {address:#x}. "
                "Put one or more in a mapped buffer, at a multiple of 16 bytes."
            )
        return data.reshape(count, INSTRUCTION_BYTES).copy()  # A STORE may overwrite the original.


def _create_engine(hw: Hardware, engine: str, kernel: str | None, order: str, seed: int) -> Engine:
    ranks = rank_table(order, seed)
    if engine == "native":
        return NativeEngine(hw, ranks, kernel)
    if engine != "numpy":
        raise InputError(f"simulator engine {engine!r} is unknown. Use native or numpy.")
    if kernel is not None:
        raise InputError(f"the numpy engine has no kernels. Leave out {kernel!r}, or use the native engine.")
    return NumpyEngine(hw, ranks)
