"""ONNX's own test cases for single operators, through the compiler."""

import warnings
from copy import deepcopy

import numpy as np
from onnx import ModelProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tvm_ext
from tests.model.frontends.onnx_models import converted, run_onnxruntime
from tvm_ext.model.host.translation import translate
from tvm_ext.runtime.models.host.code import DTYPES


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def matches(case, actual, expected):
    def is_close(ours, theirs):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        if ours.dtype.kind != "f":
            return np.array_equal(ours, theirs)
        # The cases' own absolute tolerance is below one rounding of a result near 1.
        slack = max(case.atol, 4 * np.finfo(ours.dtype).eps)
        return np.allclose(ours, theirs, case.rtol, slack, equal_nan=True)

    return len(actual) == len(expected) and all(map(is_close, actual, expected))


def outcome(case, fixed=False):
    """ "list" or "piece" if it is right, by what computes it; else "refused" or "wrong".

    None if its tensors are not plain, or onnxruntime itself fails it. With `fixed`, every input but the
    first is a constant, as weights and settings are in a real model.
    """
    (inputs, expected), *_ = case.data_sets
    if not all(
        isinstance(it, np.ndarray | np.generic) and it.dtype.name in DTYPES for it in (*inputs, *expected)
    ):
        return None
    samples = {port.name: np.asarray(it) for port, it in zip(case.model.graph.input, inputs, strict=True)}
    model = ModelProto.FromString(case.model.SerializeToString())
    if fixed:
        for port in model.graph.input[1:]:
            model.graph.initializer.append(numpy_helper.from_array(samples.pop(port.name), port.name))
        del model.graph.input[1:]
    model.ir_version = min(max(model.ir_version, 4), 10)
    try:
        if not matches(case, run_onnxruntime(model, deepcopy(samples)), expected):
            return None
    except Exception:
        return None
    try:
        code = translate(converted(model).network)
        actual = code(*samples.values())
    except tvm_ext.Error:
        return "refused"
    if not matches(case, actual, expected):
        return "wrong"
    return "piece" if any(it.operator == "onnx" for it in code.operations) else "list"
