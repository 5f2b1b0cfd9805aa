"""From quantise, float operator, dequantise to integer PrimFuncs that VTA can run."""
