"""Channels sorted by the length of their chains, against onnxruntime."""

import numpy as np
import pytest

from tests.model.networks import Network, compile_and_verify, host_work, run_in_onnxruntime
from tvm_ext.hw import Hardware
from tvm_ext.model.compiler import Compilation

HARDWARE = {"pynq": "pynq", "4x8": Hardware.resolve("pynq").with_geometry(batch=4, block=8)}


def grouped(report):
    """For each layer with a chain, whether some of its channels skip steps."""
    schemes = (layer["scheme"] for layer in report["layers"] if layer["placement"] == "device")
    return ["-" in it.split()[0] for it in schemes if "shift-add" in it]


@pytest.mark.parametrize("hw", HARDWARE)
@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_an_order_passes_through_pools_additions_and_depthwise_layers(hw, form):
    net = Network(1, 48, 12, 12)
    x = net.node("MaxPool", net.relu(net.conv(net.x, 72)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.relu(net.node("Add", x, net.conv(net.relu(net.conv(x, 56)), 72)))
    y = net.conv(net.conv(x, 72, group=72), 10, 1)
    report = compile_and_verify(net.quantized(y, form=form), net.sample(), HARDWARE[hw])
    assert grouped(report)[:2] == [True, True]
    assert not host_work(report)


def test_dense_layers_are_sorted_too():
    net = Network(96, 400)
    y = net.dense(net.relu(net.dense(net.x, 80)), 10)
    assert grouped(compile_and_verify(net.quantized(y), net.sample()))[0]


@pytest.mark.parametrize("reader", ["output", "grouped", "concat", "flatten", "sigmoid"])
def test_a_reader_that_needs_the_order_of_the_source_gets_it(reader):
    net = Network(1, 48, 8, 8)
    x = net.conv(net.x, 64)
    other = {
        "output": lambda: x,
        "grouped": lambda: net.conv(x, 8, group=2),
        "concat": lambda: net.node("Concat", x, x, axis=1),
        "flatten": lambda: net.dense(net.node("Flatten", x), 8),
        "sigmoid": lambda: net.node("Sigmoid", x),
    }[reader]()
    source, sample = net.quantized(other, net.conv(x, 8)), net.sample()
    model = Compilation(source, "pynq").build()
    assert "take" not in host_work(model.report().to_dict())
    for ours, expected in zip(
        model.run([sample])[0].values(), run_in_onnxruntime(source, sample), strict=True
    ):
        assert np.abs(ours - expected).max() <= np.ptp(expected) * 3 / 255


def test_a_check_also_computes_the_layers_that_no_output_needs():
    net = Network(1, 48, 8, 8)
    x = net.conv(net.x, 64)
    source = net.quantized(net.conv(x, 8), net.conv(x, 8, group=2), net.node("Sigmoid", x))
    del source.graph.output[1:]
    assert grouped(compile_and_verify(source, net.sample()))[0]
