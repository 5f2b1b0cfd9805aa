"""TFLite, translated to ONNX in QDQ form so that onnxruntime can verify it.

The translation keeps TFLite's NHWC tensors and transposes around each NCHW operator. The canonical
form then cancels all but the outermost transpositions.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import onnx

from tvm_ext.errors import CompileError, InputError
from tvm_ext.model.frontends.cutting import Wiring, advise_cut
from tvm_ext.model.frontends.from_onnx.loading import prepared
from tvm_ext.model.frontends.from_tflite import detection, layers, operators, recurrent, resampling
from tvm_ext.model.frontends.from_tflite.dilation import join_dilations
from tvm_ext.model.frontends.from_tflite.reading import LiteGraph, read
from tvm_ext.model.frontends.from_tflite.writing import LiteWriter, Step
from tvm_ext.model.frontends.sizes import resolve_sizes
from tvm_ext.ndarrays import Shape

__all__ = ["TRANSLATORS", "to_onnx"]

TRANSLATORS = {
    kind: translator
    for family in (detection, layers, operators, recurrent, resampling)
    for kind, translator in family.TRANSLATORS.items()
}
_REMEDIES = {
    **dict.fromkeys(
        ("LSTM", "RNN", "WHILE"), "Build its recurrent layers with unroll=True, and convert it again."
    ),
    "edgetpu": "This file is compiled for an Edge TPU; give the one that it was compiled from.",
}


def to_onnx(
    path: Path, content: bytes, outputs: Sequence[str]
) -> Callable[[Mapping[str, int]], onnx.ModelProto]:
    """Gives the file's default signature, cut at any `outputs`, at the sizes that are asked for."""
    with _blaming(path):
        graph = join_dilations(read(content, outputs))
    declared = {it.name: it.declared_shape for it in graph.inputs}

    @cache  # Most files have no open size, so a second batch size gives the same model.
    def at_shapes(*shapes: Shape) -> onnx.ModelProto:
        with _blaming(path):
            model = _translate(graph, dict(zip(declared, shapes, strict=True)))
        return prepared(model, {})

    return lambda sizes: at_shapes(*resolve_sizes(declared, sizes).values())


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """A flatbuffer is read lazily and unchecked, so damage shows only as nonsense further on."""
    try:
        yield
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"the TFLite model {path} is truncated or damaged. Convert or download it again."
        ) from error


def _translate(graph: LiteGraph, shapes: Mapping[str, Shape]) -> onnx.ModelProto:
    """It goes on past a refused operator, to find the cut that avoids them all."""
    writer, lost = LiteWriter(graph, shapes), set[str]()
    wiring = [
        Wiring([it.name for it in one.inputs if it], [it.name for it in one.outputs])
        for one in graph.operators
    ]
    refused: dict[int, str] = {}
    for place, operator in enumerate(graph.operators):
        try:
            if operator.kind not in TRANSLATORS:
                refused[place] = ""
            elif lost.isdisjoint(wiring[place].reads):
                step = Step(writer, operator)
                step.finish(TRANSLATORS[operator.kind](step))
                continue
        except CompileError as error:
            refused[place] = str(error)
        lost.update(wiring[place].writes)
    if refused:
        reason = _unknown(graph) if "" in refused.values() else refused[min(refused)]
        ends = [it.name for it in graph.inputs], [it.name for _, it in graph.outputs]
        raise CompileError(f"{reason} {advise_cut(wiring, refused, *ends)}".rstrip())
    return writer.finish()


def _unknown(graph: LiteGraph) -> str:
    missing = sorted({it.kind for it in graph.operators} - set(TRANSLATORS))
    remedies = dict.fromkeys(it for word, it in _REMEDIES.items() if any(word in kind for kind in missing))
    return f"the model uses the TFLite operators {missing}, which are not supported. " + " ".join(
        remedies or ["Convert it without them."]
    )
