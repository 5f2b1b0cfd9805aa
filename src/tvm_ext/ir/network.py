"""A model as tensors and the nodes that compute them.

A network starts as the source's own operators (`Call`). The compiler replaces what the device can compute
by `Layer`s, and the calls that remain run on the host.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tvm_ext.hw import Hardware
from tvm_ext.ir.loops.statements import Function
from tvm_ext.ir.operations.operation import Operation
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics import ByteFunction, Goal, Scheme
from tvm_ext.runtime import Spread

SettingValue = int | float | str | Shape | None

GRID_OPERATORS = ("quantize", "dequantize")
PRODUCT_OPERATORS = ("matmul", "nn.conv2d", "nn.conv2d_transpose")


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    """That of the source's tensor from which it comes. Several may share one."""
    shape: Shape
    dtype: str
    data: Array | None = field(default=None, repr=False)
    """A constant's values."""

    @staticmethod
    def of(values: Array | np.generic, name: str = "constant") -> "Tensor":
        array = np.asarray(values)
        return Tensor(name, array.shape, array.dtype.name, array)


@dataclass(frozen=True, eq=False)
class Call:
    """One operator, named and set as in Relax."""

    operator: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    settings: Mapping[str, SettingValue] = field(default_factory=dict)
    origin: object = field(default=None, repr=False)
    """What the bridge needs to hand the call back to TVM. None if the compiler made it."""
    reason: str = ""
    """Why the device does not compute it."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def integer(self, setting: str) -> int:
        value = self.settings[setting]
        assert isinstance(value, int), f"{setting} of {self.operator} is {value!r}"
        return value

    def real(self, setting: str) -> float:
        value = self.settings[setting]
        assert isinstance(value, int | float), f"{setting} of {self.operator} is {value!r}"
        return float(value)

    def integers(self, setting: str) -> Shape:
        """A setting that is a list, one number, or absent."""
        value = self.settings.get(setting)
        assert not isinstance(value, float | str), f"{setting} of {self.operator} is {value!r}"
        return (value,) if isinstance(value, int) else value or ()


class Meaning(NamedTuple):
    goal: Goal
    sources: tuple[Tensor, ...]
    """What each of its terms reads."""


class Recipe(NamedTuple):
    goal: Goal
    """Where an addition is fused, it has the terms of both layers but not what the pair computes."""
    sources: tuple[Tensor, ...]
    scheme: Scheme


@dataclass(frozen=True, eq=False)
class Layer:
    """An integer operation for the device. Its parameters are `inputs`, and then the one output."""

    operator: str
    """The source's operators that it stands for, such as `conv2d+relu`."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor]
    operation: Operation
    scheme: str = ""
    """How it requantises."""
    products: int = 0
    """The multiply-adds of the source's operators, however many the device needs for them."""
    meaning: Meaning | None = field(default=None, repr=False)
    """What it stands for in real numbers, if it requantises."""
    alternatives: tuple[tuple["Layer", ...], ...] = field(default=(), repr=False)
    """Other runs of layers that give the same output: by another scheme, or not fused."""
    function: ByteFunction | None = field(default=None, repr=False)
    """What it stands for exactly, if it is a function of its first input alone."""
    recipe: Recipe | None = field(default=None, repr=False)
    """What its operation was written from, if that is one scheme."""
    plain: "Layer | None" = field(default=None, repr=False)
    """The layer whose values it computes, if its tensors' lanes are filled."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def as_placed(self, resident: Collection[int], hw: Hardware) -> Operation:
        """The operation, with what is known of its arguments: which are resident, and which are small."""
        reach, operation = Spread(hw.geometry.block).reach, self.operation.with_resident(resident)
        tables = zip(operation.parameters, (it.data for it in self.inputs), strict=False)
        small = (
            buffer
            for buffer, data in tables
            if data is not None and data.dtype == np.int32 and -reach <= data.min() <= data.max() <= reach
        )
        return replace(operation, small=frozenset(small))


@dataclass(frozen=True, eq=False)
class HandLayer:
    """One launch of a function that the user scheduled. Its parameters are `inputs`, and then `outputs`."""

    operator: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    loops: Function
    common: frozenset[int]
    """The parameters that have the layout in which layers pass tensors. The others are plain."""
    products: int
    weight_bytes: int
    """Of its constant weights, before they were padded."""
    scheme: str = "own schedule"

    @property
    def output(self) -> Tensor:
        return self.outputs[0]


Node = Call | Layer | HandLayer


@dataclass(frozen=True, eq=False)
class Network:
    """Each node comes after those whose outputs it reads."""

    inputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Tensor, ...]

    def producer(self, tensor: Tensor | None, *operators: str) -> Call | None:
        """The call that computes a tensor, if it is one of `operators`, or if none are given."""
        return _matching(self.producers.get(tensor) if tensor else None, operators)

    def sole_reader(self, tensor: Tensor | None, *operators: str) -> Call | None:
        """The one call that reads a tensor, if nothing else needs it, with `operators` as for `producer`."""
        readers = self.readers.get(tensor, ()) if tensor and tensor not in self.outputs else ()
        return _matching(readers[0], operators) if len(readers) == 1 else None

    @cached_property
    def producers(self) -> Mapping[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def places(self) -> Mapping[Tensor, int]:
        """The number of the node that computes each tensor."""
        return {tensor: number for number, node in enumerate(self.nodes) for tensor in node.outputs}

    @cached_property
    def readers(self) -> Mapping[Tensor, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(node)
        return dict(readers)

    @property
    def layers(self) -> list[Layer]:
        return [node for node in self.nodes if isinstance(node, Layer)]

    @property
    def hand_layers(self) -> list[HandLayer]:
        return [node for node in self.nodes if isinstance(node, HandLayer)]

    def is_private(self, tensor: Tensor, reader: Node) -> bool:
        """Whether nothing but that node needs the tensor."""
        return self.readers[tensor] == [reader] and tensor not in self.outputs

    def is_on_device(self, tensor: Tensor) -> bool:
        """Whether layers write it, so that it may never leave the device."""
        producer = self.producers.get(tensor)
        return isinstance(producer, Layer) or (producer is not None and producer.operator == "concat")

    def replacing(self, nodes: Mapping[Node, Node]) -> "Network":
        return replace(self, nodes=tuple(nodes.get(it, it) for it in self.nodes)).pruned()

    def pruned(self) -> "Network":
        """Without the nodes that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))

    def check(self) -> None:
        """Assert that each tensor is computed once, before it is read, and that layers fit their tensors."""
        known = set(self.inputs)
        for node in self.nodes:
            assert all(it in known or it.data is not None for it in node.inputs), (
                f"{node.operator} reads too early"
            )
            assert known.isdisjoint(node.outputs), f"{node.output.name} is computed twice"
            known.update(node.outputs)
            if isinstance(node, Layer):
                expected = [(it.shape, str(it.dtype)) for it in node.operation.parameters]
                found = [(it.shape, it.dtype) for it in (*node.inputs, node.output)]
                assert found == expected, f"{node.output.name} is given {found}, not {expected}"
        assert all(it in known or it.data is not None for it in self.outputs), "an output is never computed"

    def __str__(self) -> str:
        numbers: dict[Tensor, int] = {}

        def names(tensors: Iterable[Tensor]) -> str:
            return ", ".join(f"%{numbers[it]}" if it in numbers else _describe(it) for it in tensors)

        def define(tensors: Iterable[Tensor]) -> str:
            return ", ".join(
                f"%{numbers.setdefault(it, len(numbers))} {it.name}: {_describe(it)}" for it in tensors
            )

        lines = [f"network({define(self.inputs)})"]
        for node in self.nodes:
            kind, note = ("", node.reason) if isinstance(node, Call) else ("layer ", node.scheme)
            call = f"{kind}{node.operator}({names(node.inputs)})" + f"  # {note}" * bool(note)
            lines.append(f"  {define(node.outputs)} = {call}")
        return "\n".join([*lines, f"  return {names(self.outputs)}"])


def _matching(node: Node | None, operators: tuple[str, ...]) -> Call | None:
    return node if isinstance(node, Call) and (not operators or node.operator in operators) else None


def _describe(tensor: Tensor) -> str:
    if tensor.data is not None and not tensor.shape:
        return f"{tensor.data.item():g}"
    return f"{tensor.dtype}{list(tensor.shape)}"
