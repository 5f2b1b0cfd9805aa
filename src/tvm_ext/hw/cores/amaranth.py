"""The core in `hw/rtl`."""

from dataclasses import replace

from tvm_ext.hw.core import Design
from tvm_ext.hw.cores.upstream import FSIM

AMARANTH = replace(FSIM, name="amaranth", design=Design.AMARANTH, command_queue_depth=512, token_limit=1024)
