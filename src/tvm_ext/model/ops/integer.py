"""Operators that the source has in integers already, and PrimFuncs of its own.

    a = nn.conv2d(x, w); b = right_shift(a, 8); c = clip(b, 0, 127); y = astype(c, "int8")

becomes `y = layer conv2d+right_shift+clip(x, w)`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tvm_ext.bridge import LABEL_ATTRIBUTE, called_function, called_name, read_function, uses_sram
from tvm_ext.errors import CompileError
from tvm_ext.ir import (
    INT8,
    INT32,
    PRODUCT_OPERATORS,
    Buffer,
    Call,
    Declined,
    Layer,
    Network,
    Node,
    OperationBuilder,
    Operator,
    Read,
    Tensor,
    Value,
    shift_bounds,
)
from tvm_ext.ir import values as vx
from tvm_ext.model.ops.geometry import count_products, outputs_first, read_windows
from tvm_ext.schedule.recognise import recognise

_BINARY = {
    "add": Operator.ADD,
    "subtract": Operator.SUBTRACT,
    "multiply": Operator.MULTIPLY,
    "left_shift": Operator.SHIFT_LEFT,
    "right_shift": Operator.SHIFT_RIGHT,
    "minimum": Operator.MIN,
    "maximum": Operator.MAX,
}


def fuse_integer_calls(network: Network, declined: Mapping[str, str]) -> Network:
    """`declined` gives, by name, the reason for each layer that must stay on the host."""
    replaced: dict[Node, Node] = {}
    for group in _find_groups(network):
        first, last = group[0], group[-1]
        try:
            if names := [it.output.name for it in group if it.output.name in declined]:
                raise CompileError(declined[names[-1]])
            replaced[last] = (
                _called_layer(first) if called_function(first) else _Fusion(network, group).layer()
            )
        except (CompileError, Declined) as reason:
            replaced[first] = replace(first, reason=" ".join(str(reason).split()))
    fused = network.replacing(replaced)
    fused.check()
    return fused


def _find_groups(network: Network) -> Iterator[list[Call]]:
    """Each int8 product, with the int32 operators after it if they lead back to int8; and each max pool."""
    taken: set[Call] = set()
    for call in (node for node in network.nodes if isinstance(node, Call) and 0 not in node.output.shape):
        if (function := called_function(call)) and uses_sram(function):
            continue  # The user's own schedule stands.
        reads_bytes = all(_narrow(network, tensor).dtype == "int8" for tensor in call.inputs)
        if call.operator == "call_tir" or (call.operator == "nn.max_pool2d" and call.output.dtype == "int8"):
            yield [call]
        elif call.operator in PRODUCT_OPERATORS and call.output.dtype == "int32" and reads_bytes:
            group = _follow_tail(network, call)
            yield [call] if taken.intersection(group) else group
            taken.update(group)


def _follow_tail(network: Network, product: Call) -> list[Call]:
    group = [product]
    while reader := network.sole_reader(group[-1].output, "astype", "clip", "nn.relu", *_BINARY):
        if reader.operator == "astype" or reader.output.shape != product.output.shape:
            return [*group, reader] if reader.output.dtype == "int8" else [product]
        group.append(reader)
    return [product]


def _narrow(network: Network, tensor: Tensor) -> Tensor:
    """The int8 tensor that `tensor` only widens, or else `tensor`."""
    cast = network.producer(tensor, "astype")
    return cast.inputs[0] if cast and cast.inputs[0].dtype == "int8" else tensor


def _called_layer(call: Call) -> Layer:
    """An unscheduled PrimFunc is worth a launch if it multiplies, or if it was a layer before."""
    function = called_function(call)
    assert function is not None
    label = function.attrs.get(LABEL_ATTRIBUTE, {})
    passed = [number for number, tensor in enumerate((*call.inputs, call.output)) if tensor.data is None]
    operation = recognise(read_function(function), passed if label else ()).with_resident(())
    if len(call.outputs) > 1 or not (label or any(term.weights for term in operation.terms)):
        raise CompileError("it has no products for the device")
    operator, products = (
        str(label.get("operator", called_name(call))),
        int(label.get("products", operation.products)),
    )
    return Layer(
        operator, call.inputs, (call.output,), operation, str(label.get("scheme", "integer")), products
    )


class _Fusion:
    def __init__(self, network: Network, group: list[Call]) -> None:
        self._network, self._group = network, group
        self._builder = OperationBuilder(group[0].output.shape)
        self._inputs: list[Tensor] = []
        self._values: dict[Tensor, Read] = {}

    def layer(self) -> Layer:
        first, *tail = self._group
        self._values[first.output] = self._reduce(first)
        for call in tail:
            self._values[call.output] = self._elementwise(call)
        result = self._group[-1].output
        names = "+".join(it.operator.removeprefix("nn.") for it in self._group if it.operator != "astype")
        products = count_products(first) if first.operator in PRODUCT_OPERATORS else 0
        operation = self._builder.finish_with(self._values[result])
        return Layer(names, tuple(self._inputs), (result,), operation, "integer", products)

    def _reduce(self, call: Call) -> Read:
        builder, (data, *others) = self._builder, (_narrow(self._network, tensor) for tensor in call.inputs)
        if call.operator == "matmul":
            return builder.matmul(self._parameter(data), self._parameter(others[0]))
        windows = read_windows(call, data.shape)
        if not others:
            return builder.max_pool(self._parameter(data), windows, pad_apart=True)
        (weights,), groups, is_plain = others, call.integer("groups"), call.operator == "nn.conv2d"
        if not is_plain:
            if weights.data is None:
                raise CompileError("its weights are not constants")
            weights = Tensor.of(outputs_first(weights.data, groups))
        return builder.convolve(
            self._parameter(data), self._parameter(weights), windows, groups, pad_apart=is_plain
        )

    def _elementwise(self, call: Call) -> Read:
        builder, name = self._builder, call.operator.removeprefix("nn.")
        value, *others = map(self._value, call.inputs)
        match name:
            case "astype":
                return builder.stage("result", vx.cast(value, INT8))
            case "relu":
                return builder.combine(name, Operator.MAX, value, 0)
            case "clip":
                low, high = (
                    int(min(max(call.real(it), INT32.lowest), INT32.highest)) for it in ("low", "high")
                )
                return builder.combine(name, Operator.MAX, vx.binary(Operator.MIN, value, high), low)
        return builder.combine(name, _BINARY[name], value, others[0])

    def _value(self, tensor: Tensor) -> Value:
        if tensor in self._values:
            return self._values[tensor]
        if tensor.data is not None and not tensor.shape:
            return vx.Constant(int(tensor.data), INT32)
        narrow = _narrow(self._network, tensor)
        element = self._builder.element(self._parameter(narrow))
        return element if narrow is tensor else self._builder.stage("widened", vx.cast(element, INT32))

    def _parameter(self, tensor: Tensor) -> Buffer:
        self._inputs.append(tensor)
        dtype = INT8 if tensor.dtype == "int8" else INT32
        return self._builder.parameter("data", tensor.shape, dtype, shift_bounds(tensor.data))
