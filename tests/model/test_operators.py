"""Each operator, quantised by onnxruntime, runs on the device and is within 1 LSB of onnxruntime."""

import numpy as np
import pytest

from tests.model.networks import Network, compile_and_verify, host_work, operators_on


def pool(kind, kernel, **attributes):
    return lambda net: net.node(kind, net.x, kernel_shape=[kernel, kernel], **attributes)


def transposed(channels, kernel, **attributes):
    return lambda net: net.conv(net.x, channels, kernel, "ConvTranspose", strides=[2, 2], **attributes)


def concatenation(*widths):
    def build(net):
        return net.conv(net.node("Concat", *(net.conv(net.x, width, 1) for width in widths), axis=1), 8, 1)

    return build


def concatenation_of_one_tensor_twice(net):
    x = net.conv(net.x, 16, 1)
    return net.conv(net.node("Concat", x, x, axis=1), 8, 1)


def padding(pads, value=0.0):
    def build(net):
        padded = net.node("Pad", net.conv(net.x, 8, 1), net.integers(*pads), net.constant(value, np.float32))
        return net.conv(padded, 8, pads=[0] * 4)

    return build


def normalisation(net):
    scaled = net.node("Mul", net.x, net.random(1, 20, 1, 1))
    return net.relu(net.node("Add", scaled, net.random(1, 20, 1, 1)))


def halves(net):
    x = net.conv(net.x, 24, 1)
    first, second = (
        net.node("Slice", x, net.integers(start), net.integers(start + 12), net.integers(1))
        for start in (0, 12)
    )
    return net.node("Add", first, second)


def relu6(net):
    bounds = (net.constant(bound, np.float32) for bound in (0, 0.6))
    return net.node("Clip", net.conv(net.x, 20, group=20), *bounds)


def channels_last_classifier(net):
    x = net.node("Transpose", net.conv(net.x, 5), perm=[0, 2, 3, 1])
    return net.dense(net.node("Flatten", x), 7)


def shuffle(net):
    groups = net.node("Reshape", net.conv(net.x, 18, 1), net.integers(1, 3, 6, 9, 8))
    mixed = net.node(
        "Reshape", net.node("Transpose", groups, perm=[0, 2, 1, 3, 4]), net.integers(1, 18, 9, 8)
    )
    return net.conv(mixed, 6, 1, group=3)


def prelu(net):
    return net.conv(net.node("PRelu", net.conv(net.x, 8, 1), net.random(8, 1, 1, scale=0.3)), 8, 1)


def batch_norm(net):
    variance = net.constant(net.rng.uniform(0.5, 2, 20), np.float32)
    return net.node("BatchNormalization", net.x, net.random(20), net.random(20), net.random(20), variance)


PICTURE = (1, 20, 9, 8)
CASES = {
    "stem": ((1, 3, 18, 18), lambda net: net.relu(net.conv(net.x, 16, 7, strides=[2, 2]))),
    "deep convolution": ((1, 96, 5, 5), lambda net: net.conv(net.x, 17)),
    "uneven padding": (PICTURE, lambda net: net.conv(net.x, 8, (2, 4), pads=[0, 3, 2, 0], strides=[2, 1])),
    "dilation": (PICTURE, lambda net: net.conv(net.x, 8, dilations=[3, 2], pads=[3, 2, 3, 2])),
    "kernel as large as the picture": ((1, 16, 7, 8), lambda net: net.conv(net.x, 16, 7, group=16)),
    "groups": (PICTURE, lambda net: net.conv(net.x, 12, group=4)),
    "depthwise with relu6": (PICTURE, relu6),
    "batch": ((3, 5, 6, 6), lambda net: net.conv(net.conv(net.x, 8), 8, 1)),
    "1-d": (
        (1, 4, 40),
        lambda net: net.conv(net.relu(net.conv(net.x, 16, 5, strides=[2])), 8, dilations=[2]),
    ),
    "transposed 2x2": (PICTURE, transposed(8, 2, pads=[0] * 4)),
    "transposed 3x3": (PICTURE, transposed(8, 3, output_padding=[1, 1])),
    "dense": ((1, 70), lambda net: net.dense(net.relu(net.dense(net.x, 33)), 5)),
    "dense on sequences": ((1, 7, 40), lambda net: net.dense(net.dense(net.x, 24), 9)),
    "flatten": (PICTURE, lambda net: net.dense(net.node("Flatten", net.conv(net.x, 5)), 7)),
    "flatten channels last": (PICTURE, channels_last_classifier),
    "max pool": (PICTURE, pool("MaxPool", 3, strides=[2, 2], pads=[1] * 4)),
    "max pool rounding up": (PICTURE, pool("MaxPool", 2, strides=[2, 2], ceil_mode=1)),
    "average pool": (PICTURE, pool("AveragePool", 3, pads=[1] * 4, count_include_pad=1)),
    "average pool without padding": (PICTURE, pool("AveragePool", 3, pads=[1] * 4)),
    "global pool": (PICTURE, lambda net: net.node("GlobalAveragePool", net.x)),
    "residual": (PICTURE, lambda net: net.relu(net.node("Add", net.conv(net.x, 20, 1), net.x))),
    "constant of any shape": (PICTURE, lambda net: net.node("Add", net.x, net.random(*PICTURE))),
    "normalisation": (PICTURE, normalisation),
    "padding": (PICTURE, padding([0, 0, 0, 2, 0, 0, 1, 0])),
    "channel padding": (PICTURE, padding([0, 3, 0, 0, 0, 2, 0, 1])),
    "upsampling": (PICTURE, lambda net: net.upsample(net.conv(net.x, 8, 1), 3)),
    "concatenation": (PICTURE, concatenation(16, 32, 5)),
    "ragged concatenation": (PICTURE, concatenation(5, 18)),
    "one tensor twice": (PICTURE, concatenation_of_one_tensor_twice),
    "slices": (PICTURE, halves),
    "shuffle": (PICTURE, shuffle),
    "batch norm": (PICTURE, batch_norm),
    "leaky relu": (PICTURE, lambda net: net.node("LeakyRelu", net.x, alpha=0.1)),
    "prelu": (PICTURE, prelu),
}


def check(case, form="qdq", hw="pynq"):
    shape, build = CASES[case]
    net = Network(*shape)
    report = compile_and_verify(net.quantized(build(net), form=form), net.sample(), hw)
    assert host_work(report) == {}
    assert report["launches"] == 1
    assert not report["needs_tvm"]
    return operators_on("device", report)


@pytest.mark.parametrize("case", CASES)
def test_operator(case):
    check(case)


@pytest.mark.parametrize("case", ["deep convolution", "residual", "average pool without padding"])
def test_a_core_with_mul(case):
    check(case, "qoperator uint8", "fsim")


def test_a_three_dimensional_convolution():
    net = Network(2, 4, 7, 5, 6)
    y = net.conv(
        net.x, 6, (3, 2, 3), group=2, strides=[2, 1, 2], dilations=[2, 1, 1], pads=[2, 0, 1, 1, 1, 1]
    )
    report = compile_and_verify(net.quantized(net.relu(y), form="qdq uint8"), net.sample())
    assert operators_on("device", report) == ["conv2d"]
    assert set(host_work(report)) == {"pad", "take"}


def test_padding_joins_the_convolution_after_it():
    assert check("padding", "qoperator") == ["conv2d", "conv2d"]


def test_a_relu_that_the_quantiser_left_joins_the_layer_before_it():
    assert check("dense", "qdq symmetric") == ["dense+relu", "dense"]


def test_a_relu_that_is_kept_on_the_host_leaves_its_convolution_whole():
    net = Network(1, 16, 8, 8)
    source = net.quantized(net.node("Relu", net.conv(net.x, 16), name="act"), form="qdq symmetric")
    report = compile_and_verify(source, net.sample(), on_host="act*")
    assert operators_on("device", report) == ["conv2d"]
    assert host_work(report) == {"relu": "--on-host names it"}
