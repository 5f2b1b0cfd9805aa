"""Fused layers and short tails, against onnxruntime."""

import numpy as np
import pytest

from tests.model.networks import Network, compile_and_verify, operators_on
from tvm_ext.hw import AluOp, Hardware, Opcode
from tvm_ext.hw.encoding import decode
from tvm_ext.model.compiler import Compilation
from tvm_ext.runtime.arrays.layout import Spread

HARDWARE = {name: name for name in ("pynq", "de10nano", "amaranth", "amaranth-plus")}
HARDWARE["4x8"] = Hardware.resolve("pynq").with_geometry(batch=4, block=8)


def layers(source, sample, hw="pynq"):
    return operators_on("device", compile_and_verify(source, sample, hw))


@pytest.mark.parametrize("hw", HARDWARE)
@pytest.mark.parametrize(("kernel", "stride", "pool"), [(7, 2, 3), (3, 1, 2)])
def test_a_padded_convolution_pools_its_sums(hw, kernel, stride, pool):
    net = Network(1, 3, 45, 38)
    x = net.relu(net.conv(net.x, 20, kernel, strides=[stride] * 2))
    y = net.node("MaxPool", x, kernel_shape=[pool] * 2, strides=[2, 2], pads=[pool // 3] * 4)
    assert layers(net.quantized(y), net.sample(), HARDWARE[hw]) == ["conv2d+max_pool2d"]


@pytest.mark.parametrize("is_last", [True, False])
def test_a_pool_that_the_source_computes_in_float_can_still_be_verified(is_last):
    net = Network(1, 3, 16, 16)
    y = net.node("MaxPool", net.relu(net.conv(net.x, 16)), kernel_shape=[2, 2], strides=[2, 2])
    y = y if is_last else net.node("Exp", y)
    source = net.quantized(y, form="qoperator", op_types_to_quantize=["Conv", "Relu"])
    assert layers(source, net.sample())[0] == "conv2d"


def test_a_result_that_another_layer_reads_is_not_fused_away():
    net = Network(1, 16, 24, 24)
    x = net.conv(net.x, 16)
    pooled = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    assert "max_pool2d" in layers(net.quantized(pooled, net.conv(x, 16, 1)), net.sample())


@pytest.mark.parametrize("hw", ["pynq", "4x8"])
def test_a_residual_joins_its_convolution(hw):
    net = Network(1, 16, 20, 20)
    x = net.conv(net.x, 24, 1)
    y = net.node("Add", x, net.conv(net.relu(net.conv(x, 32, 1)), 24, 1))
    assert layers(net.quantized(y), net.sample(), HARDWARE[hw]) == ["conv2d", "conv2d", "conv2d+add"]


@pytest.mark.parametrize("hw", ["pynq", "4x8"])
@pytest.mark.parametrize(("kernel", "group"), [(1, 1), (3, 1), (3, 24)])
def test_a_small_bias_needs_no_addition_in_the_alu(hw, kernel, group):
    net = Network(1, 24 if group > 1 else 8, 40, 40)
    source, sample = net.quantized(net.conv(net.x, 24, kernel, group=group)), net.sample()
    compilation = Compilation(source, HARDWARE[hw])
    model = compilation.build()
    assert compilation.verify([sample], model.run([sample])).ok
    stream = decode(model.program.streams[0].instructions, model.hw.geometry)
    assert not np.any((stream["opcode"] == Opcode.ALU) & (stream["alu_opcode"] == AluOp.ADD))


@pytest.mark.parametrize("count", [2, 8, 16, 32])
def test_spread_bytes_add_up_to_their_value(count):
    spread = Spread(count)
    values = np.arange(-spread.reach, spread.reach + 1, dtype=np.int32)
    assert np.array_equal(spread.apply(values).astype(int) @ spread.places.astype(int), values)
