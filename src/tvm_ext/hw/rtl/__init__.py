"""An open VTA core in Amaranth. This package and `register_map` import without Amaranth."""
