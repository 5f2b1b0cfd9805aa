"""Which calls work in 8 bits, and which tensors between them get a grid. No data is needed to decide.

A region grows from a layer with weights, through calls that 8 bits can carry, to the next such layer. So in

    a = conv2d(x); b = sigmoid(a); c = multiply(a, b); d = conv2d(c); e = layer_norm(d)

`x`, `a` and `c` get grids. `b` lies inside a function of one value, and `d` leaves the device as int32 sums.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tvm_ext.ir import Call, Network, Tensor
from tvm_ext.model.host.evaluation import is_elementwise
from tvm_ext.model.quantise.attention import product_sites
from tvm_ext.model.quantise.folding import along, calls_of
from tvm_ext.model.quantise.kernels import channel_axis, has_weights, has_windows, is_open
from tvm_ext.model.quantise.sites import Site

VIEWS = ("reshape", "permute_dims")
_POOLS = ("nn.avg_pool2d", "nn.max_pool2d")
_CLIPS = ("nn.relu", "clip", "maximum", "minimum")
_NORMALISING = ("nn.layer_norm", "nn.rms_norm", "mean", "power")


class Duty(Enum):
    WEIGHTS = auto()
    """A product with constant weights."""
    TAIL = auto()
    """A bias or a clip that is part of the layer before it."""
    SUM = auto()
    """The sum of two tensors, or an average pool."""
    MOVE = auto()
    """Each element of the result is one of the operands', or lies between them, so their grid serves."""
    FUNCTION = auto()
    """A step in a function of one value."""
    GATE = auto()
    """Pictures times a computed number for each channel."""
    PRODUCT = auto()
    """A matrix product of two computed tensors."""


class LayerSpan(NamedTuple):
    """The calls that become one layer with a product."""

    bias: Call
    residual: Tensor | None
    result: Tensor


class Regions:
    def __init__(self, network: Network) -> None:
        self.network, self.calls = network, calls_of(network)
        self._axes: dict[Tensor, int] = {}
        self._roots: dict[Tensor, Tensor] = {}
        self.roles = self._keep_useful(self._find_roles())
        self._inner: set[Tensor] = set()
        self.layers = {it: self._span(it) for it, role in self.roles.items() if role is Duty.WEIGHTS}
        self.gridded: dict[Tensor, Site] = {}
        """The 8-bit results of calls that have a role."""
        self.sites: dict[Site, None] = {}
        """Every way in which a tensor may be quantised."""
        self.uniform: set[Tensor] = set()
        """Matrices that are added. With a scale for each column, that would take a whole product."""
        for call in self.roles:
            self._place_grids(call)

    def site(self, tensor: Tensor) -> Site:
        rank = len(tensor.shape)
        return Site(tensor, (self._axes.get(tensor, 1 if rank == 4 else rank - 1),))

    def read_by(self, call: Call, tensor: Tensor) -> Site | None:
        """How a call with a role needs an operand quantised. None if it takes the float value."""
        role, producer = self.roles[call], self.network.producer(tensor)
        is_parameter = tensor.data is not None and role is not Duty.SUM
        if is_parameter or tensor in self._inner or role in (Duty.TAIL, Duty.PRODUCT):
            return None
        if role is Duty.FUNCTION and producer and self.roles.get(producer) is Duty.FUNCTION:
            return None
        if role is Duty.WEIGHTS:
            return Site(tensor, (channel_axis(call),))
        return self.site(tensor) if call.operator in VIEWS else Site(tensor, self.site(call.output).axes)

    def _find_roles(self) -> dict[Call, Duty]:
        """The calls that could follow a layer in 8 bits."""
        roles: dict[Call, Duty] = {}
        fed: set[Tensor] = set()
        for call in self.calls:
            operands = [it for it in call.inputs if it.data is None]
            is_test = call.output.dtype == "bool" and not call.reason and is_elementwise(call)
            if not (operands and (is_open(call) or is_test) and call.output.shape):
                continue
            if role := self._role(call, operands, roles, fed):
                roles[call] = role
                fed.update([] if role is Duty.PRODUCT else call.outputs)
                self._note_axis(call, role, operands)
        return roles

    def _role(
        self, call: Call, operands: list[Tensor], roles: dict[Call, Duty], fed: set[Tensor]
    ) -> Duty | None:
        operator, first, shape = call.operator, operands[0], call.output.shape
        if has_weights(call):
            return Duty.WEIGHTS
        if any(it.dtype != "float32" or 0 in it.shape or not it.shape for it in operands):
            is_inside = all(it in fed for it in operands) and self._is_function(call, operands)
            return Duty.FUNCTION if is_inside else None
        if operator == "matmul":
            return Duty.PRODUCT if all(len(it.shape) > 1 for it in call.inputs) else None
        if operator in _POOLS and has_windows(call) and (first in fed or first in self.network.inputs):
            return Duty.SUM if operator == "nn.avg_pool2d" else Duty.MOVE
        if fed.isdisjoint(operands):
            return None
        producer = self.network.producer(first)
        before = roles.get(producer) if producer else None
        if before is Duty.WEIGHTS:
            return Duty.TAIL
        if self._is_function(call, operands):
            ends_layer = before in (Duty.TAIL, Duty.SUM) and self.network.sole_reader(first, *_CLIPS)
            is_plain = all(it.data is None or it.data.size == 1 for it in call.inputs)
            return Duty.TAIL if ends_layer and is_plain else Duty.FUNCTION
        addends = call.inputs if len(shape) == 4 and self.site(first).axes == (1,) else operands
        if operator in ("add", "subtract") and [it.shape for it in addends] == [shape, shape]:
            if any(it.data is not None and not np.isfinite(it.data).all() for it in addends):
                return None
            is_joined = all(it in fed or (len(shape) != 3 and self._is_8_bit_anyway(it)) for it in operands)
            return Duty.SUM if is_joined else None
        if operator in ("multiply", "add", "subtract") and len(shape) == 4 and fed.issuperset(operands):
            is_by_channel = {it.shape for it in operands} == {shape, (*shape[:2], 1, 1)}
            return (Duty.GATE if operator == "multiply" else Duty.SUM) if is_by_channel else None
        return Duty.MOVE if len(operands) == len(call.inputs) and _only_moves(call) else None

    def _is_function(self, call: Call, operands: list[Tensor]) -> bool:
        if not is_elementwise(call) or "axis" in call.settings:
            return False
        if len({self._roots.get(it, it) for it in operands}) > 1:
            return False
        (axis,) = self.site(operands[0]).axes
        return all(it.data is None or along(it.data, operands[0], axis) is not None for it in call.inputs)

    def _is_8_bit_anyway(self, tensor: Tensor) -> bool:
        readers = self.network.readers[tensor]
        return tensor in self.network.inputs or any(
            isinstance(it, Call) and has_weights(it) for it in readers
        )

    def _note_axis(self, call: Call, role: Duty, operands: list[Tensor]) -> None:
        known = [self._axes[it] for it in operands if it in self._axes]
        if role is Duty.WEIGHTS:
            self._axes[call.output] = channel_axis(call)
        elif call.operator == "concat":
            self._axes[call.output] = call.integer("axis") % len(call.output.shape)
        elif known and role in (Duty.TAIL, Duty.FUNCTION, Duty.SUM) and call.operator not in _POOLS:
            self._axes[call.output] = known[0]
        if role is Duty.FUNCTION:
            self._roots[call.output] = self._roots.get(operands[0], operands[0])

    def _keep_useful(self, roles: dict[Call, Duty]) -> dict[Call, Duty]:
        """Those that lead to another layer, and the adds, clips and pools that end a region.

        What else follows the last layers stays in float, such as a detector's arithmetic on its boxes.
        """
        kept, wanted = set[Call](), set[Tensor]()
        for call, role in reversed(roles.items()):
            if role in (Duty.WEIGHTS, Duty.PRODUCT) or call.output in wanted:
                kept.add(call)
                wanted.update(() if role is Duty.PRODUCT else call.inputs)
        results: set[Tensor] = set()
        for call, role in roles.items():
            operands = [it for it in call.inputs if it.data is None]
            follows = not results.isdisjoint(operands) and all(
                it in results or it in wanted or it in self.network.inputs for it in operands
            )
            if follows and (self._is_bias(call, roles) or self._ends_region(call, role)):
                kept.add(call)
            if call in kept and role is not Duty.PRODUCT:
                results.add(call.output)
        return {call: role for call, role in roles.items() if call in kept}

    def _is_bias(self, call: Call, roles: dict[Call, Duty]) -> bool:
        producer = self.network.producer(call.inputs[0])
        return producer is not None and roles.get(producer) is Duty.WEIGHTS

    def _ends_region(self, call: Call, role: Duty) -> bool:
        readers, rank = self.network.readers.get(call.output, ()), len(call.output.shape)
        is_layer = role in (Duty.TAIL, Duty.SUM) or call.operator in (*_POOLS, "nn.relu", "nn.leakyrelu")
        # Eight bits are too few for a transformer's residual stream.
        is_stream = rank == 3 or any(it.operator in _NORMALISING for it in readers)
        return is_layer and ((rank == 4 and self.site(call.output).axes == (1,)) or not is_stream)

    def _span(self, product: Call) -> LayerSpan:
        bias = self.network.sole_reader(product.output)
        assert bias is not None
        result, residual = bias.output, None
        if (join := self.network.sole_reader(result, "add")) and self.roles.get(join) is Duty.SUM:
            other = join.inputs[join.inputs[0] is result]
            is_ready = self.network.places.get(other, -1) < self.network.places[product.output]
            if (
                is_ready
                and other.shape == result.shape
                and self.site(join.output).axes == (channel_axis(product),)
            ):
                self._inner.add(result)
                result, residual = join.output, other
        while (clip := self.network.sole_reader(result)) and self.roles.get(clip) is Duty.TAIL:
            result = clip.output
        return LayerSpan(bias, residual, result)

    def _place_grids(self, call: Call) -> None:
        role, result = self.roles[call], call.output
        if role is Duty.PRODUCT:
            self.sites |= dict.fromkeys(product_sites(self.network, call))
            return
        self.sites |= dict.fromkeys(filter(None, (self.read_by(call, it) for it in call.inputs)))
        readers = [it for it in self.network.readers.get(result, ()) if it in self.roles]
        inside = [it for it in readers if isinstance(it, Call) and self.roles[it] is not Duty.PRODUCT]
        is_last = not inside and not self._is_bias(call, self.roles)
        if is_last or any(self.read_by(it, result) for it in inside):
            self.gridded[result] = self.site(result)
            self.sites[self.site(result)] = None
        is_matrix = len(result.shape) != 4 or self.site(result).axes != (1,)
        if is_matrix and (role is Duty.SUM or (role is Duty.TAIL and call.inputs[0] in self.uniform)):
            self.uniform.update((*call.inputs, result))


def _only_moves(call: Call) -> bool:
    rank = len(call.output.shape)
    channels = 1 if rank == 4 else rank - 1
    match call.operator:
        case "concat":
            return [axis % rank for axis in call.integers("axis")] == [channels]
        case "strided_slice":
            return call.integers("axes") == (channels,) and call.integers("steps") == (1,)
        case "nn.pad":
            is_constant = call.settings["pad_mode"] == "constant" and call.real("pad_value") == 0
            return rank == 4 and is_constant and np.min(call.integers("pad_width")) >= 0
        case "image.resize2d":
            return call.settings["layout"] == "NCHW" and call.settings["method"] != "cubic"
    return call.operator in VIEWS
