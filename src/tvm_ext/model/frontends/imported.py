"""What importing a model gives."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tvm

from tvm_ext.bridge import called_function, read_network, uses_sram
from tvm_ext.ir import GRID_OPERATORS, PRODUCT_OPERATORS, Call, Network, Node, Tensor
from tvm_ext.model.ops.reductions import reductions_as_pools
from tvm_ext.ndarrays import BYTE_TYPES, Array, Shape
from tvm_ext.runtime.models import InputSpec, Sample

Arrays = Mapping[str, Array]
RunSource = Callable[[Arrays, Arrays, Sequence[str]], Sequence[Array]]
"""From inputs, tensors to substitute and names, to the source's tensors of those names."""


class Origin(NamedTuple):
    """Where a tensor of the source comes from, and its shape there."""

    node: str
    shape: Shape
    axes: Shape | None = None
    """The view of the module's variable that gives the source's tensor, if their layouts differ."""
    operator: str = ""
    """What ONNX or TFLite calls the node's operator."""


@dataclass(frozen=True)
class ImportedModel:
    """A model in canonical form. Its variables are named after the source's tensors."""

    module: tvm.IRModule
    output_names: tuple[str, ...]
    origins: Mapping[str, Origin] = field(repr=False)
    runner: RunSource = field(repr=False)
    known_inputs: tuple[InputSpec, ...] = ()
    """The inputs with all that `ports/` has found out about them."""
    output_axes: tuple[int | None, ...] = ()
    """Each output's batch axis."""
    float_source: "FloatSource | None" = field(default=None, repr=False)
    known_network: Network | None = field(default=None, repr=False)

    @cached_property
    def inputs(self) -> tuple[InputSpec, ...]:
        return self.known_inputs or tuple(
            InputSpec(it.name, it.shape, it.dtype, one_grid(self._dequantizers(it)))
            for it in self.network.inputs
        )

    @cached_property
    def network(self) -> Network:
        """The module as the compiler holds it."""
        return self.known_network or reductions_as_pools(read_network(self.module))

    @property
    def outputs(self) -> tuple[InputSpec, ...]:
        axes = dict(zip(self.output_names, self.output_axes, strict=False))
        return tuple(
            InputSpec(name, it.shape, it.dtype, one_grid([self.network.producer(it, "quantize")]))._replace(
                batch_axis=axes.get(name)
            )
            for name, it in zip(self.output_names, self.network.outputs, strict=True)
        )

    @property
    def output_shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.network.outputs]

    @property
    def is_float(self) -> bool:
        """Whether the model computes in floating point throughout, whatever its weights are stored as."""
        calls = self.network.nodes
        return not any(map(_is_quantized, calls)) and any("float" in call.output.dtype for call in calls)

    @cached_property
    def comparable(self) -> dict[str, Shape]:
        """The 8-bit tensors that the source has too. The importer may have added others."""
        tensors = (it for it in self.network.producers if it.dtype in BYTE_TYPES and it.name in self.origins)
        return {tensor.name: tensor.shape for tensor in tensors}

    def layer_name(self, var_name: str) -> str:
        """The name of the source's node that a variable came from."""
        return re.sub(r"#\d+", "", self._origin(var_name).node)

    def source_operator(self, var_name: str) -> str:
        """That node's operator, if the source has names of its own for them."""
        return self._origin(var_name).operator

    def run_source(self, inputs: Arrays, given: Arrays | None = None) -> dict[str, Array]:
        """Run the source model for its 8-bit tensors, in order, and its outputs.

        Whatever reads a tensor in `given` sees that value, so each layer can be compared on equal inputs.
        """
        substitutes = {
            name: _as_in_source(array, self.origins[name])
            for name, array in (given or {}).items()
            if name in self.comparable
        }
        names = list(dict.fromkeys([*self.comparable, *self.output_names]))
        results = dict(zip(names, self.runner(inputs, substitutes, names), strict=True))
        for name, shape in self.comparable.items():
            results[name] = self.as_in_module(name, results[name], shape)
        return results

    def as_in_module(self, name: str, array: Array, shape: Shape) -> Array:
        """One of the source's tensors in the layout of the module's variable."""
        axes = self.origins[name].axes
        return (array.transpose(np.argsort(axes)) if axes else array).reshape(shape)

    def _origin(self, var_name: str) -> Origin:
        tensor = var_name if var_name in self.origins else re.sub(r"#\d+$", "", var_name)
        return self.origins.get(tensor, Origin(tensor, ()))

    def _dequantizers(self, tensor: Tensor) -> list[Node]:
        return [node for node in self.network.readers.get(tensor, ()) if node.operator == "dequantize"]


class FloatSource(NamedTuple):
    """What a model was quantised from."""

    model: ImportedModel
    calibration: Sequence[Sample]
    """Some of the samples."""


def one_grid(nodes: Iterable[Node | None]) -> tuple[float, int] | None:
    """The one scale and zero point with which these nodes quantise or dequantise, if there is only one."""
    parameters = ([it.data for it in node.inputs[1:]] for node in nodes if node)
    found = {
        (float(scale.item()), int(zero_point.item()))
        for scale, zero_point in parameters
        if scale is not None and zero_point is not None and scale.size == zero_point.size == 1
    }
    return found.pop() if len(found) == 1 else None


def _is_quantized(node: Node) -> bool:
    if node.operator in GRID_OPERATORS:
        return node.inputs[0].data is None
    if isinstance(node, Call) and (function := called_function(node)):
        return uses_sram(function)
    return node.operator in PRODUCT_OPERATORS and "int" in node.output.dtype


def _as_in_source(array: Array, origin: Origin) -> Array:
    if origin.axes:
        array = array.transpose([*(a for a in range(array.ndim) if a not in origin.axes), *origin.axes])
    return np.asarray(array.reshape(origin.shape), order="C")
