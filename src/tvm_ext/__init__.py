"""Compile, simulate, check and tune for the VTA accelerator on stock Apache TVM."""

from tvm_ext.errors import Error
from tvm_ext.hw import Hardware

__all__ = ["Error", "Hardware"]
