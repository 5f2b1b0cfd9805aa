"""Running the core's Verilog under Verilator."""

from tvm_ext.hw.rtl.verilator.harness import Harness

__all__ = ["Harness"]
