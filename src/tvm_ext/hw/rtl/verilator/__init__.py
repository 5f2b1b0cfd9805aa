"""Running the core's Verilog under Verilator."""

from tvm_ext.hw.rtl.verilator.harness import DEFAULT_LATENCY, Harness

__all__ = ["DEFAULT_LATENCY", "Harness"]
