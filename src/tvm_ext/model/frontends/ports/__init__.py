"""What an imported model learns about its inputs and outputs: ranges, pictures and batch axes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.ir import Network, Node, Tensor
from tvm_ext.model.frontends.imported import ImportedModel, one_grid
from tvm_ext.model.frontends.ports import batches
from tvm_ext.model.frontends.ports.batches import BatchAxes, Runnable
from tvm_ext.model.frontends.sizes import BATCH_FACTOR
from tvm_ext.model.quantise import Calibration
from tvm_ext.runtime.models import InputSpec, Preprocessing, ValueRange, conventions, frame_of

Resize = Callable[[Mapping[str, int]], Runnable]
"""Gives the source at other sizes."""

# Larger inputs are not worth running to learn whether they could be cut from a still larger array.
_MOST_ELEMENTS_TRIED = 1 << 26


def read_scales(model: ImportedModel, preprocessing: Preprocessing | None) -> ImportedModel:
    """Give each input the range that its scale covers, and its pictures: the user's, or else that range's."""
    network = model.network
    is_symmetric, specs = _is_symmetric(network), []
    for spec, tensor in zip(model.inputs, network.inputs, strict=True):
        covered = _covered_range(spec, tensor, network)
        spec = spec._replace(value_range=covered).preferring(conventions.usual_fit(model.output_shapes))
        if covered and (frame := frame_of(spec.shape)):
            is_hidden = is_symmetric and spec.quantization is None
            spec = spec.preferring(conventions.stated_by_scale(covered, frame, is_hidden))
        specs.append(spec.preferring(preprocessing))
    return replace(model, known_inputs=tuple(specs), known_network=network)


def read_calibration(spec: InputSpec, calibration: Calibration) -> InputSpec:
    """The input with the calibration data's range, and with the pictures that it shows if none are known."""
    if spec.name not in calibration.ranges:
        return spec
    arrays = [sample[spec.name] for sample in calibration.kept]
    spec = spec._replace(value_range=ValueRange(*calibration.ranges[spec.name], is_calibrated=True))
    if (known := spec.preprocessing) and not known.is_normalized and (frame := frame_of(spec.shape)):
        return spec._replace(preprocessing=known.over(conventions.stated_by_arrays(arrays, frame)))
    return spec


def find_batch_axes(
    model: ImportedModel, own: Runnable, resize: Resize, sizes: Mapping[str, int]
) -> ImportedModel:
    """Refuse a model whose open size was taken for a batch, but is not one."""
    axes, was_resized = _try_out(model, own, resize, sizes)
    if axes is None:
        try:
            if was_resized:
                resize({**sizes, BATCH_FACTOR: 0})
        except InputError as error:
            raise InputError(f"rows affect each other, so they cannot be run one by one: {error}") from None
        axes = BatchAxes((None,) * len(model.inputs), (None,) * len(model.output_names))
    specs = (spec._replace(batch_axis=axis) for spec, axis in zip(model.inputs, axes.inputs, strict=True))
    return replace(model, known_inputs=tuple(specs), output_axes=axes.outputs)


def _try_out(
    model: ImportedModel, own: Runnable, resize: Resize, sizes: Mapping[str, int]
) -> tuple[BatchAxes | None, bool]:
    specs, rows = model.inputs, batches.leading_size(model.inputs)
    if sum(np.prod(spec.shape) for spec in specs) <= _MOST_ELEMENTS_TRIED:
        # Many exports call their batch open and then reshape to a fixed one. They fail at another size,
        # with any exception of onnxruntime's or TVM's, and count as fixed.
        with suppress(Exception):
            if (doubled := resize({**sizes, BATCH_FACTOR: 2})).input_shapes != own.input_shapes:
                return batches.compare_sizes(specs, own, doubled, model.is_float), True
        with suppress(Exception):
            if rows > 1:
                return batches.shift_rows(specs, own, model.is_float), False
    if rows > 1:
        return None, False
    shapes = [spec.shape for spec in specs], model.output_shapes
    return BatchAxes(*(batches.first_axes(group, rows) for group in shapes)), False


def _covered_range(spec: InputSpec, tensor: Tensor, network: Network) -> ValueRange | None:
    if spec.quantization:
        return ValueRange.of_grid(*spec.quantization, spec.dtype)
    found = set(_ranges_read(tensor, network))
    return found.pop() if len(found) == 1 else None


def _ranges_read(tensor: Tensor, network: Network) -> Iterator[ValueRange | None]:
    """For each reader of a float input, behind any change of layout: the range that it quantises, or None."""
    for reader in network.readers.get(tensor, ()):
        if reader.operator in ("reshape", "permute_dims"):
            yield from _ranges_read(reader.output, network)
        else:
            grid = one_grid([reader]) if _quantizes(reader) else None
            yield grid and ValueRange.of_grid(*grid, reader.output.dtype)


def _is_symmetric(network: Network) -> bool:
    """Whether every activation has its zero point in the middle, whatever its values' signs."""
    middles = {"int8": (0,), "uint8": (127, 128)}
    calls = (it for it in network.nodes if _quantizes(it) and it.output.dtype in middles)
    return all(np.isin(np.asarray(it.inputs[2].data), middles[it.output.dtype]).all() for it in calls)


def _quantizes(node: Node) -> bool:
    """Whether it rounds to integers, on a grid that is known now."""
    is_fixed = all(it.data is not None for it in node.inputs[1:])
    return node.operator == "quantize" and is_fixed and "int" in node.output.dtype
