"""Random graphs of the operators that networks are made of, for the device and for the host."""

import random

import numpy as np

from tests.model.networks import Network
from tests.model.test_functions import FUNCTIONS, number

CHANNELS = (1, 2, 3, 4, 8, 12, 16, 17, 20, 32, 40)
_MOST_ELEMENTS = 6000
_PLAIN_FUNCTIONS = ("Relu", "Relu", "Sigmoid", "HardSigmoid", "HardSwish", "LeakyRelu", "Elu", "Abs", "Neg")


def random_convolution(rng, net, x, outputs, group, strides):
    """With any kernel, dilation and padding, and one of the strides."""
    kernel, dilation = [rng.choice((1, 1, 2, 3, 3, 5)) for _ in "hw"], rng.choice((1, 1, 1, 2))
    reach = [(size - 1) * dilation for size in kernel]
    before = [rng.choice((size // 2, 0, size)) for size in reach]
    pads = before + [size - it for size, it in zip(reach, before, strict=True)]
    window = {"pads": pads, "strides": [rng.choice(strides)] * 2, "dilations": [dilation] * 2}
    return net.conv(x, outputs, kernel, group=group, **window)


class Graph:
    """Each step reads tensors of shape NCHW and returns another, or None where it does not apply."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        shape = rng.choice((1, 1, 1, 2)), rng.choice(CHANNELS), rng.randint(1, 10), rng.randint(1, 10)
        self.net = Network(*shape, seed=seed)
        self.tensors, self.steps = [self.net.x], []
        for _ in range(rng.randint(0, 1)):
            self._grow(Graph.convolution)
        length = len(self.tensors) + rng.randint(1, 5)
        while len(self.tensors) < length:
            self._grow(rng.choices(list(STEPS), list(STEPS.values()))[0])
        last = self.tensors[-1]
        self.outputs = [self.classifier(last) if rng.random() < 0.25 else self.convolution(last)]
        if rng.random() < 0.2:
            self.outputs.append(rng.choice(self.tensors[1:]))

    def _grow(self, step):
        if made := step(self, self.tensors[-1]):
            self.tensors.append(made)
            self.steps.append(step.__name__)

    def shape(self, x):
        return self.net.shapes.get(x) or self.net.inferred_shape(x)

    def _can_grow(self, x, factor):
        return np.prod(self.shape(x)) * factor <= _MOST_ELEMENTS

    def _partner(self, x):
        """A tensor of the same shape: an earlier one, a branch from `x`, or a new input."""
        earlier = [it for it in self.tensors if self.shape(it) == self.shape(x)]
        if (draw := self.rng.random()) < 0.1:
            return self.net.add_input(f"x{len(self.net.shapes)}", self.shape(x))
        if draw < 0.5:
            return self.rng.choice(earlier)
        return self.net.conv(self.rng.choice(earlier), self.shape(x)[1], self.rng.choice((1, 3)))

    def convolution(self, x):
        rng, inputs = self.rng, self.shape(x)[1]
        group = rng.choice([1, 1, 1, inputs, 2 if inputs % 2 == 0 else 1])
        outputs = group * rng.choice((1, 1, 2)) if group == inputs > 1 else group * rng.choice(CHANNELS[:9])
        return random_convolution(rng, self.net, x, outputs, group, strides=(1, 1, 1, 2))

    def transposed_convolution(self, x):
        if self._can_grow(x, 8):
            kernel, channels = self.rng.choice((2, 3, 4)), self.rng.choice(CHANNELS[:7])
            return self.net.conv(
                x, channels, kernel, "ConvTranspose", strides=[2, 2], pads=[(kernel - 1) // 2] * 4
            )
        return None

    def activation(self, x):
        name = self.rng.choice([*_PLAIN_FUNCTIONS, "Clip", *FUNCTIONS])
        if name == "Clip":
            return self.net.node(name, x, number(self.net, self.rng.choice((0, -1))), number(self.net, 6))
        if name == "prelu":
            return self.net.node("PRelu", x, self.net.random(self.shape(x)[1], 1, 1))
        return FUNCTIONS[name](self.net, x) if name in FUNCTIONS else self.net.node(name, x)

    def channel_scales(self, x):
        gains = np.exp(self.net.rng.uniform(-2, 2, (self.shape(x)[1], 1, 1)))
        scaled = self.net.node("Mul", x, self.net.constant(gains, np.float32))
        return self.net.node("Add", scaled, self.net.random(*gains.shape, scale=gains))

    def residual(self, x):
        operands = self.rng.sample([x, self._partner(x)], 2)
        operator = self.rng.choice(("Add", "Add", "Add", "Sub", "Mul", "Max"))
        return (
            None if operator == "Sub" and operands[0] == operands[1] else self.net.node(operator, *operands)
        )

    def excite(self, x):
        vector = self.net.conv(self.net.node("GlobalAveragePool", x), self.shape(x)[1], 1)
        gate = self.net.node(self.rng.choice(("Sigmoid", "HardSigmoid")), vector)
        return self.net.node(self.rng.choice(("Mul", "Mul", "Add")), x, gate)

    def pool(self, x):
        rng, size = self.rng, self.rng.choice((2, 3))
        pad = rng.choice((0, size // 2))
        if min(self.shape(x)[2:]) + 2 * pad < size:
            return None
        options = rng.choice([{}, {"count_include_pad": 0}, {"count_include_pad": 1}])
        window = {"kernel_shape": [size] * 2, "strides": [rng.choice((1, 2))] * 2, "pads": [pad] * 4}
        return self.net.node("AveragePool" if options else "MaxPool", x, **window, **options)

    def reduction(self, x):
        operator = self.rng.choice(("ReduceMean", "ReduceMax"))
        return self.net.node(operator, x, axes=self.rng.choice(([2], [3], [2, 3], [1])))

    def resize(self, x):
        factor, mode = self.rng.choice((2, 2, 3)), self.rng.choice(("nearest", "linear"))
        return self.net.upsample(x, factor, mode) if self._can_grow(x, factor**2) else None

    def shuffle(self, x):
        _, channels, height, width = self.shape(x)
        if channels % 4 == 0:
            return self.net.node("DepthToSpace", x, blocksize=2, mode=self.rng.choice(("DCR", "CRD")))
        return None if height % 2 or width % 2 else self.net.node("SpaceToDepth", x, blocksize=2)

    def concatenation(self, x):
        axis = self.rng.choice((1, 1, 1, 2, 3))
        return self.net.node("Concat", x, self._partner(x), axis=axis) if self._can_grow(x, 2) else None

    def cut(self, x):
        axis = self.rng.randint(1, 3)
        if (size := self.shape(x)[axis]) < 2:
            return None
        start, stop = sorted(self.rng.sample(range(size + 1), 2))
        return self.net.node("Slice", x, *map(self.net.integers, (start, stop, axis)))

    def padding(self, x):
        top, left, bottom, right = (self.rng.randint(0, 2) for _ in range(4))
        return self.net.node("Pad", x, self.net.integers(0, 0, top, left, 0, 0, bottom, right))

    def transposition(self, x):
        return self.net.node("Transpose", x, perm=[0, *self.rng.sample((1, 2, 3), 3)])

    def pointwise_dense(self, x):
        pixels = self.net.dense(self.net.node("Transpose", x, perm=[0, 2, 3, 1]), self.rng.choice(CHANNELS))
        return self.net.node("Transpose", pixels, perm=[0, 3, 1, 2])

    def normalisation(self, x):
        axis = self.rng.choice((1, 3))
        if (size := self.shape(x)[axis]) < 4:
            return None
        if axis == 1:
            return self.net.node("Softmax", x, axis=1)
        return self.net.node("LayerNormalization", x, self.net.random(size), self.net.random(size))

    def attention(self, x):
        keys = self.net.node("Transpose", self._partner(x), perm=[0, 1, 3, 2])
        scores = self.net.node("Mul", self.net.node("MatMul", x, keys), number(self.net, 0.2))
        return self.net.node("MatMul", self.net.node("Softmax", scores, axis=-1), x)

    def rare_operator(self, x):
        return self.net.node("LRN", x, size=3)

    def classifier(self, x):
        pooled = self.net.node("GlobalAveragePool", x) if self.rng.random() < 0.6 else x
        return self.net.dense(self.net.node("Flatten", pooled), self.rng.choice(CHANNELS))


STEPS = {
    Graph.convolution: 8,
    Graph.activation: 7,
    Graph.residual: 5,
    Graph.pool: 3,
    Graph.concatenation: 2,
    Graph.channel_scales: 2,
    Graph.excite: 1,
    Graph.transposed_convolution: 1,
    Graph.reduction: 1,
    Graph.resize: 1,
    Graph.shuffle: 1,
    Graph.cut: 1,
    Graph.padding: 1,
    Graph.transposition: 0.5,
    Graph.pointwise_dense: 1,
    Graph.normalisation: 1,
    Graph.attention: 0.5,
    Graph.rare_operator: 0.3,
}


def graph_within_the_list(seed):
    """One that needs no onnxruntime to run."""
    graph = Graph(seed)
    while "rare_operator" in graph.steps:
        graph = Graph(graph.rng.getrandbits(32))
    return graph
