"""Small ONNX models, and the comparison of an imported model with onnxruntime."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from tvm import relax

from tvm_ext.bridge.relax import nodes
from tvm_ext.model.frontends.from_onnx import convert, loading
from tvm_ext.model.host.translation import translate


class Net:
    """`net.Conv(x, weights, strides=...)` adds a node. Arrays among its inputs become constants."""

    def __init__(self, opset=17, seed=0):
        self.random = np.random.default_rng(seed)
        self.samples = {}
        self._graph = onnx.GraphProto(name="net")
        self._opset = opset

    def array(self, *shape, dtype="float32"):
        if "float" in dtype:
            return self.random.normal(size=shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def input(self, *shape, dtype="float32", declared=None, sample=None):
        name = f"x{len(self.samples)}"
        self.samples[name] = self.array(*shape, dtype=dtype) if sample is None else sample
        kind = helper.np_dtype_to_tensor_dtype(self.samples[name].dtype)
        self._graph.input.append(
            helper.make_tensor_value_info(name, kind, declared or self.samples[name].shape)
        )
        return name

    def calibration(self, count=8):
        """The samples, and more like them."""
        more = ({name: self.array(*it.shape) for name, it in self.samples.items()} for _ in range(count - 1))
        return [self.samples, *more]

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            node = f"{operator.lower()}{len(self._graph.node)}"
            names = [f"{node}_out{index}" for index in range(outputs)]
            self._graph.node.append(
                helper.make_node(operator, map(self._name, inputs), names, node, **attributes)
            )
            return names[0] if outputs == 1 else names

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if type(value) is float else None)
        name = f"c{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self._graph, opset_imports=opsets, ir_version=10)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return onnx.shape_inference.infer_shapes(model)


def converted(model, sizes=None):
    """The model in Relax, left in floating point if it is a float model."""
    return convert.convert(loading.prepared(model, sizes or {}))


def run_imported(imported, samples):
    assert relax.analysis.check_well_formed(imported.module)
    return translate(imported.network)(*(samples[spec.name] for spec in imported.inputs))


def needs_recent_onnxruntime(fault):
    """Python 3.10 has none after 1.23."""
    is_old = onnxruntime.__version__.startswith("1.23.")
    return pytest.mark.skipif(is_old, reason=f"onnxruntime 1.23 cannot judge this: {fault}")


def run_onnxruntime(model, samples):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, samples)


def assert_close(actual, expected, lsb=0):
    assert len(actual) == len(expected)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), f"output {index}"
        relative, absolute = (1e-4, max(1e-4, lsb)) if ours.dtype.kind == "f" else (0, lsb)
        np.testing.assert_allclose(ours * 1.0, theirs * 1.0, relative, absolute, err_msg=f"output {index}")


def check(net, *outputs, lsb=0):
    """Import the outputs, and compare them with onnxruntime's."""
    model = net.model(*outputs)
    imported, expected = converted(model), run_onnxruntime(model, net.samples)
    assert_close(run_imported(imported, net.samples), expected, lsb)
    tensors = imported.run_source(net.samples)
    assert_close([tensors[name] for name in outputs], expected, lsb)
    return imported


def calls(imported, operator):
    values = (value for _, value in nodes.bindings_of(imported.module["main"]))
    return [value for value in values if nodes.operator_of(value) == operator]


def operators(imported):
    return Counter(nodes.operator_of(value) for _, value in nodes.bindings_of(imported.module["main"]))


def assert_canonical(imported):
    """Every layer is NCHW, reads dequantised tensors, and has integer constants for weights."""
    producers = dict(nodes.bindings_of(imported.module["main"]))
    for call in producers.values():
        operator = nodes.operator_of(call)
        if operator.startswith(("nn.conv", "matmul")):
            weights = producers[call.args[1]]
            assert nodes.operator_of(weights) == "dequantize"
            assert nodes.is_constant(weights.args[0])
        if operator.startswith("nn.conv"):
            assert call.attrs.data_layout == "NCHW"
        if operator.startswith(("nn.conv", "matmul")) or "pool" in operator:
            assert nodes.operator_of(producers[call.args[0]]) == "dequantize"
