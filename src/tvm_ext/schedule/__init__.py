"""Schedule primitives for VTA, and the rules that schedule operators automatically."""
