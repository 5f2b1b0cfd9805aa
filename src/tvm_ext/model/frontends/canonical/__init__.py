"""The one form in which every source reaches the compiler; docs/importing.md describes it."""

from tvm_ext.model.frontends.canonical import (
    activations,
    constants,
    layouts,
    lookups,
    movement,
    qdq,
    volumes,
    windows,
)
from tvm_ext.model.frontends.canonical.graph import Graph

__all__ = ["canonical_graph"]


# The first rule that applies wins: constants are folded before a layout is chosen, and so on.
_FAMILIES = (constants, windows, volumes, layouts, activations, qdq, movement, lookups)


def canonical_graph() -> Graph:
    """An empty graph that puts whatever is added to it into canonical form."""
    return Graph([family.RULES for family in _FAMILIES], movement.realize)
