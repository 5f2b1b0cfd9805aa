"""ResNet-18 as an ONNX model, built from its weights alone."""

from collections.abc import Mapping

import onnx

from tvm_ext.model.frontends.from_onnx.authoring import Author
from tvm_ext.ndarrays import Array

INPUT_SHAPE = (1, 3, 224, 224)


def build_resnet(weights: Mapping[str, Array]) -> onnx.ModelProto:
    """The weights have torchvision's names."""
    net = _ResNet(weights)
    stem = net.node("Relu", net.convolution(net.input("input", "float32", INPUT_SHAPE), "conv1", "bn1", 2))
    x = net.node("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, name="maxpool")
    for stage in range(1, 5):
        for index in range(2):
            x = net.block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
    x = net.node("Flatten", net.node("GlobalAveragePool", x, name="avgpool"), name="flatten")
    net.output(
        net.node("Gemm", x, net.weight("fc.weight"), net.weight("fc.bias"), transB=1, name="logits"),
        "float32",
    )
    for node in net.model.graph.node:
        node.name = node.output[0]
    return net.model


class _ResNet(Author):
    def __init__(self, weights: Mapping[str, Array]) -> None:
        super().__init__(opset=17)
        self._weights = weights

    def weight(self, name: str) -> str:
        return self.constant(self._weights[name], name=name)

    def convolution(self, x: str, name: str, norm: str, stride: int) -> str:
        self.scope = name
        pads = [self._weights[f"{name}.weight"].shape[-1] // 2] * 4
        x = self.node("Conv", x, self.weight(f"{name}.weight"), strides=[stride] * 2, pads=pads, name=name)
        statistics = (
            self.weight(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")
        )
        return self.node("BatchNormalization", x, *statistics, name=norm)

    def block(self, x: str, name: str, stride: int) -> str:
        y = self.node("Relu", self.convolution(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = self.convolution(y, f"{name}.conv2", f"{name}.bn2", 1)
        if f"{name}.downsample.0.weight" in self._weights:
            x = self.convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", self.node("Add", y, x, name=f"{name}.add"), name=name)
