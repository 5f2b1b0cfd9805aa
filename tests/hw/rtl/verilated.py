"""What the tests that run Verilator share. Each geometry costs a build, so they keep to two."""

import shutil
from dataclasses import replace

import pytest

from tvm_ext.hw import PRESETS, Geometry

needs_verilator = pytest.mark.skipif(shutil.which("verilator") is None, reason="Verilator is not installed")

DEFAULT = PRESETS["amaranth"]
TINY = replace(DEFAULT, geometry=Geometry(2, 4, uop_bytes=256, inp_bytes=256, wgt_bytes=512, acc_bytes=2048))
"""The narrowest elements that the core allows, and ACC deeper than INP. It is built only with tracing."""
