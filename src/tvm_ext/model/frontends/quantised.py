"""A float model and its quantised network, as one imported model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tvm_ext.bridge import write_network
from tvm_ext.ir import Network
from tvm_ext.model.frontends.imported import Arrays, ImportedModel, Origin
from tvm_ext.model.host.evaluation import run
from tvm_ext.model.quantise.emitter import SUFFIX
from tvm_ext.ndarrays import Array


def with_network(model: ImportedModel, network: Network) -> ImportedModel:
    """The model as `network` computes it. That is then the source with which each layer is verified."""
    origins = {
        it.name: Origin(model.layer_name(name), it.shape, operator=model.source_operator(name))
        for it in network.producers
        for name in it.name.split(SUFFIX)[:1]
    }
    return replace(
        model,
        module=write_network(network, like=model.module),
        known_network=network,
        origins=origins,
        runner=partial(_run, network, model.output_names),
    )


def _run(
    network: Network, output_names: Sequence[str], inputs: Arrays, given: Arrays, names: Sequence[str]
) -> list[Array]:
    tensors = {it.name: it for it in network.producers if not it.dtype.startswith("float")}
    tensors.update(zip(output_names, network.outputs, strict=True))
    substitutes = {tensors[name]: array for name, array in given.items()}
    cut = replace(network, outputs=tuple(tensors[name] for name in names))
    return run(cut, [inputs[it.name] for it in network.inputs], substitutes)
