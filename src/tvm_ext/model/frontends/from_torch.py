"""A torch.export program, turned into ONNX by PyTorch's own exporter."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from typing import Any

from tvm_ext.errors import CompileError, InputError
from tvm_ext.model.frontends.foreign import require, summary_of

_OPSET = 18


def to_onnx(program: Any) -> Any:
    require("importing a torch.export program", "torch", "torch", "onnx", "onnxruntime", "onnxscript")
    import torch

    _check_inference_mode(program)
    try:
        with quiet():
            return torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False).model_proto
    except Exception as error:  # The exporter passes on whatever its many stages raise.
        cause = error.__cause__ or error
        raise CompileError(
            f"PyTorch cannot turn the program into ONNX: {summary_of(cause)}. "
            "Export it without that operator."
        ) from error


def _check_inference_mode(program: Any) -> None:
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        names = [argument.name for argument in schema.arguments] if schema else []
        arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
        if arguments.get("training") or (
            arguments.get("train") and arguments.get("p", arguments.get("dropout"))
        ):
            raise InputError(
                f"the program was exported in training mode, in which {node.name!r} gives other results. "
                "Call eval() on the module before torch.export.export."
            )


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hold back PyTorch's notes about its own internals."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)
