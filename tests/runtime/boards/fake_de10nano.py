"""A folder that stands in for the root of a DE10-Nano's Linux, and the kernel's answers to writes in it."""

from pathlib import Path

import numpy as np

from tests.runtime.boards.cores import CachedMemory
from tvm_ext.runtime.devices import de10nano

PHYSICAL, POOL_BYTES = 0x3E000000, 1 << 20
SETTINGS = "sys/class/u-dma-buf/udmabuf0"
STATE = "sys/class/fpga_manager/fpga0/state"
OVERLAY = "sys/kernel/config/device-tree/overlays/tvm-ext"


class FakeDe10Nano:
    def __init__(self, core, root, monkeypatch):
        self.core, self.root = core, root
        self.state, self.overlay = "operating", None
        files = {
            "proc/device-tree/compatible": b"terasic,de10-nano\0altr,socfpga-cyclone5\0altr,socfpga\0",
            "proc/device-tree/soc/base_fpga_region/compatible": b"fpga-region\0",
            f"{SETTINGS}/phys_addr": f"{PHYSICAL:#018x}\n".encode(),
            f"{SETTINGS}/size": f"{POOL_BYTES}\n".encode(),
            "dev/udmabuf0": bytes(POOL_BYTES),
            STATE: b"power off\n",
            "lib/firmware/other.bin": b"",
            f"{OVERLAY}/dtbo": b"",  # As an earlier run leaves it.
        }
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        self._memory = CachedMemory(np.asarray(np.memmap(root / "dev/udmabuf0", np.uint8)))
        core.memory[0x80000000 + PHYSICAL] = self._memory.dram
        self._settings = {}
        monkeypatch.setattr(de10nano, "ROOT", self._path_type()(root))
        monkeypatch.setattr(de10nano, "map_registers", self._map_registers)

    def __getitem__(self, word):
        return self.core.read(word * 4)

    def __setitem__(self, word, value):
        self.core.write(word * 4, int(value))

    def _map_registers(self, path, base):
        assert (path, base) == (self.root / "dev/mem", 0xFF220000)
        return self

    def _path_type(self):
        board = self

        class KernelPath(type(Path())):
            def write_text(self, text):
                board._set(self.name, int(text))

            def write_bytes(self, data):
                board._apply(data)

            def rmdir(self):
                for attribute in self.iterdir():
                    attribute.unlink()
                super().rmdir()

        return KernelPath

    def _set(self, name, value):
        settings = self._settings
        settings[name] = value
        if name.startswith("sync_for_"):
            part = slice(settings["sync_offset"], settings["sync_offset"] + settings["sync_size"])
            (self._memory.flush if name == "sync_for_device" else self._memory.invalidate)(part)

    def _apply(self, overlay):
        self.overlay = overlay
        (self.root / OVERLAY / "status").write_text("applied\n")
        (self.root / STATE).write_text(self.state + "\n")
        self.core.program()
