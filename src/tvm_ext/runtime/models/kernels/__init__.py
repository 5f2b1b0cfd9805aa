"""The host's work as loops around calls of the C runtime's kernels."""
