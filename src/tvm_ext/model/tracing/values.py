"""What the tracer knows about a model's tensors."""

import math
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from tvm_ext.errors import CompileError
from tvm_ext.ir import Tensor
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.numerics import Convolution, Dense, Elementwise, Grid, Product, WindowSum, spreading, windows_of
from tvm_ext.runtime import Reshape, Transpose, forms, pack

Move = Reshape | Transpose
_WIDEST_DIAGONAL = 2048


@dataclass(frozen=True)
class View:
    """Reshapes and transposes that are put off, because a later operator often undoes or absorbs them."""

    base: Shape
    moves: tuple[Move, ...] = ()

    @property
    def shape(self) -> Shape:
        return forms(self.moves, self.base, "int8")[-1][0]

    def positions(self) -> Array:
        """Where in the flattened base each element comes from."""
        return pack(np.arange(math.prod(self.base)).reshape(self.base), self.moves)

    def then(self, *moves: Move) -> "View":
        view = View(self.base, (*self.moves, *moves))
        transposes = any(isinstance(move, Transpose) for move in view.moves)
        if not transposes or np.all(np.diff(view.positions().ravel()) == 1):
            return View(self.base, () if view.shape == self.base else (Reshape(view.shape),))
        kept: list[Move] = []
        for kind, run in groupby(view.moves, type):
            kept += list(run)[-1 if kind is Reshape else 0 :]
        return View(self.base, tuple(kept))

    def inverse(self) -> tuple[Move, ...]:
        before = forms(self.moves, self.base, "int8")
        return tuple(
            Reshape(shape) if isinstance(move, Reshape) else Transpose(tuple(np.argsort(move.axes).tolist()))
            for move, (shape, _) in zip(self.moves, before, strict=False)
        )[::-1]


def move_grid(grid: Grid, shape: Shape, moves: tuple[Move, ...]) -> Grid:
    return grid.rearranged(shape, lambda values: pack(values, moves)) if moves else grid


def by_channel(grid: Grid) -> Grid:
    """The grid of a batch of pictures or of a matrix, if a layer can read or write it."""
    if not grid.is_along(1):
        raise CompileError("its scale varies along another axis than the channels")
    return grid


@dataclass(frozen=True, eq=False)
class Operand:
    """An int8 or uint8 tensor seen through a view, and the real numbers that it stands for as seen."""

    source: Tensor
    view: View
    grid: Grid
    is_on_device: bool = False

    @property
    def shape(self) -> Shape:
        return self.view.shape

    def moved(self, *moves: Move) -> "Operand":
        return replace(self, view=self.view.then(*moves), grid=move_grid(self.grid, self.shape, moves))

    @property
    def unmoved(self) -> "Operand":
        """As its source holds it."""
        base = self.view.base
        return replace(self, view=View(base), grid=move_grid(self.grid, self.shape, self.view.inverse()))


@dataclass(frozen=True, eq=False)
class Addend:
    """`scale * product(real value of operand, weights)`, with one positive scale for each channel or all."""

    operand: Operand
    product: Product = field(default_factory=Elementwise)
    weights: Array = field(default_factory=lambda: np.ones((1, 1, 1, 1), np.int16))
    scale: Array = field(default_factory=lambda: np.ones(1))
    is_mean: bool = False
    """Also divide by the sum of the weights that meet the picture. All channels share their sizes."""
    products: int = 0
    """The source's own multiply-adds. Weights that only select, copy or scale have none."""

    def with_channels(self, groups: int | None = None) -> "Addend":
        """With one shared weight turned into a weight for each channel, so that channels can differ.

        By default each channel is a group of its own.
        """
        if isinstance(self.product, Convolution | Dense):
            return self
        _, channels, *picture = self.operand.shape
        if not picture:
            if channels > _WIDEST_DIAGONAL:
                raise CompileError(
                    f"it scales each of over {_WIDEST_DIAGONAL} columns of a matrix differently"
                )
            diagonal = np.eye(channels, dtype=np.int16)[..., None, None]
            return replace(self, product=Dense(), weights=diagonal * self.weights)
        rows, columns = windows_of(self.product) or spreading(picture, picture)
        width = channels // (groups or channels)
        diagonal = np.eye(width, dtype=np.int16)[np.arange(channels) % width, :, None, None]
        product = Convolution((rows, columns), channels // width)
        return replace(self, product=product, weights=diagonal * self.weights)


@dataclass(frozen=True, eq=False)
class Sum:
    """A float tensor that is `clip(sum(addends) + bias, low, high)`, seen through a view.

    The view's base is a batch of pictures or a matrix, with channels along axis 1 either way.
    """

    name: str
    operators: tuple[str, ...]
    addends: tuple[Addend, ...]
    view: View
    bias: Array = field(default_factory=lambda: np.zeros(1))
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def of(cls, operand: Operand, name: str) -> "Sum":
        """The real value of a quantised tensor."""
        base = operand.view.base
        shape = base if len(base) in (2, 4) else (math.prod(base[:-1]), *(base[-1:] or (1,)))
        addend = Addend(operand.unmoved.moved(Reshape(shape)))
        return cls(name, (), (addend,), View(shape).then(Reshape(base), *operand.view.moves))

    @property
    def is_clipped(self) -> bool:
        return (self.low, self.high) != (-math.inf, math.inf)

    @property
    def operand(self) -> Operand | None:
        """The quantised tensor whose real value this is, if nothing has been done to it."""
        return None if self.operators else self.addends[0].operand.moved(*self.view.moves)

    def spread(self, shape: Shape) -> "Sum":
        """Quantised pictures with one channel, row or column, repeated to fill a shape."""
        operand = self.operand
        if operand is None or len(shape) != 4 or operand.shape[0] != shape[0]:
            raise CompileError("it broadcasts a tensor along other axes than the channels, rows and columns")
        windows = spreading(operand.shape[2:], shape[2:])
        addend = Addend(operand, WindowSum(windows))
        if operand.shape[1] != shape[1]:
            addend = Addend(operand, Convolution(windows), np.ones((shape[1], 1, 1, 1), np.int16))
        return Sum(self.name, ("broadcast",), (addend,), View(shape))

    def after(self, operator: str, name: str) -> "Sum":
        """The first operator to change a tensor names its layer."""
        return replace(
            self, name=self.name if self.operators else name, operators=(*self.operators, operator)
        )
