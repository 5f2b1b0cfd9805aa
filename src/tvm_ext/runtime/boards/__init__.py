"""Drivers for VTA's two register maps, over a thin seam that each kind of board fills in."""
