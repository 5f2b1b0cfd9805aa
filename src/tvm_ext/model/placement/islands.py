"""Layers without products that the host would have to feed and collect, and so had better compute."""

from networkx.utils import UnionFind

from tvm_ext.hw import Hardware
from tvm_ext.ir import Network, Node
from tvm_ext.model.placement.residency import Residency

_REASON = "it lies between operators of the host, and is too light to be worth the trip to the device"


def idle_islands(network: Network, hw: Hardware) -> dict[str, str]:
    """The reason for each such layer, by name. A network with no products at all keeps its layers."""
    working = {it for it in network.layers if it.products}
    if not working or any(it.operator == "call_tir" for it in network.nodes):
        return {}
    residency = Residency(network, hw)
    linked: UnionFind[Node] = UnionFind(network.layers)
    for layer in network.layers:
        for home in filter(None, map(residency.home, layer.inputs)):
            linked.union(layer, *(network.producers[it] for it in residency.results_in(home)))
    kept = {it.output.name for group in linked.to_sets() if not working.isdisjoint(group) for it in group}
    return {layer.output.name: _REASON for layer in network.layers if layer.output.name not in kept}
