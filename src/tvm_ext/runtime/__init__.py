"""Device memory, command queues, launches and devices. Nothing here needs TVM."""

from tvm_ext.runtime.arrays import DeviceArray
from tvm_ext.runtime.assembler import Loop
from tvm_ext.runtime.capturing import capture
from tvm_ext.runtime.command_queue import CommandQueue
from tvm_ext.runtime.cost import Cost
from tvm_ext.runtime.device import Device
from tvm_ext.runtime.devices import open_device
from tvm_ext.runtime.driver import LaunchTimeoutError, OutOfMemoryError
from tvm_ext.runtime.kernel import Kernel
from tvm_ext.runtime.sharing import share
from tvm_ext.runtime.verify import UnsafeProgramError

__all__ = [
    "CommandQueue",
    "Cost",
    "Device",
    "DeviceArray",
    "Kernel",
    "LaunchTimeoutError",
    "Loop",
    "OutOfMemoryError",
    "UnsafeProgramError",
    "capture",
    "open_device",
    "share",
]
