"""The code of one host step, its check and its interpreter."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tvm_ext.errors import InputError
from tvm_ext.ndarrays import Array, Shape
from tvm_ext.runtime.copying import contiguous
from tvm_ext.runtime.models.host import bands, elementwise, grids, movement, pieces, products, reductions
from tvm_ext.runtime.models.host.operator import HostOperation, HostOperator

HostFunction = Callable[..., Sequence[Array]]
BuildHost = Callable[[str], Mapping[str, HostFunction]]
"""Builds the functions of a Relax module, given as TVM's JSON."""
ValueType = tuple[Shape, str]

OPERATORS: Mapping[str, HostOperator] = {
    name: operator
    for family in (elementwise, grids, movement, reductions, products, pieces)
    for name, operator in family.OPERATORS.items()
}
_FLOATS = {"float16", "float32", "float64"}
_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
DTYPES = {"bool", *_FLOATS, *_INTEGERS}
_LETTERS = {"T": DTYPES, "*": DTYPES, "F": _FLOATS, "f": _FLOATS, "I": {"bool", *_INTEGERS}, "i": _INTEGERS}
_LETTERS |= {"q": {"int8", "uint8"}, "b": {"bool"}}
_INEXACT = {"exp", "log", "sin", "cos", "tanh", "erf", "gelu", "sigmoid", "power", "softmax", "layer_norm"}
_INEXACT |= {"matmul", "conv2d", pieces.PIECE}


def is_valid(operation: HostOperation, operands: Sequence[ValueType]) -> bool:
    """Whether an operation is on the list, and suits operands of these shapes and types."""
    try:
        operator = OPERATORS[operation.operator]
        letters, result = operator.types.split(">")
        if letters.endswith("..."):
            letters = letters[:-4].ljust(max(len(operands), 1), letters[-4])
        dtypes = (*(dtype for _, dtype in operands), operation.dtype)
        chosen: dict[str, str] = {}
        return all(
            dtype in _LETTERS[letter] and (not letter.isupper() or chosen.setdefault(letter, dtype) == dtype)
            for letter, dtype in zip(letters + result, dtypes, strict=True)
        ) and operator.fits(operation, *(shape for shape, _ in operands))
    except (ArithmeticError, LookupError, ValueError):
        return False


def is_exact(operation: HostOperation) -> bool:
    """Whether its result is defined to the last bit, however and wherever it is computed."""
    is_float_sum = operation.operator in ("sum", "cumsum", "sum_pool2d") and operation.dtype in _FLOATS
    return not is_float_sum and operation.operator not in _INEXACT


def compute(operation: HostOperation, operands: Sequence[Array]) -> Array:
    with np.errstate(all="ignore"):
        return _timed(operation, operands, None)


def _timed(operation: HostOperation, operands: Sequence[Array], seconds: dict[str, float] | None) -> Array:
    start = time.perf_counter()
    result = np.asarray(OPERATORS[operation.operator].compute(operation, *operands), operation.dtype)
    if seconds is not None:
        seconds[operation.name] = seconds.get(operation.name, 0) + time.perf_counter() - start
    return result


def _rows_of(array: Array, rows: slice) -> Array:
    return array[..., rows, :] if array.ndim > 1 else array[rows]


@dataclass(frozen=True, eq=False)
class HostCode:
    constants: tuple[Array, ...]
    operations: tuple[HostOperation, ...]
    results: tuple[int, ...]

    def __call__(self, *inputs: Array, seconds: dict[str, float] | None = None) -> list[Array]:
        """`seconds` gets the time that each of the source's nodes takes added to it."""
        values = dict(enumerate((*inputs, *self.constants)))
        with np.errstate(all="ignore"):
            for run in self.runs([it.shape for it in inputs]):
                self.compute_run(run, values, seconds)
                for argument in (it for member in run for it in member.operation.arguments):
                    if self._last_reads[argument] <= run[-1].number - self._runs[0][0].number:
                        values.pop(argument, None)
        return [values[number] for number in self.results]

    def runs(self, inputs: Sequence[Shape]) -> list[list[bands.Banded]]:
        """The operations in the groups that are computed together."""
        if not self._runs:
            shapes = [*inputs, *(it.shape for it in self.constants), *(it.shape for it in self.operations)]
            self._runs[:] = list(bands.runs(self.operations, shapes))
        return self._runs

    def outliving(self, run: list[bands.Banded]) -> list[bands.Banded]:
        """The members whose values are read after it."""
        end = run[-1].number - self._runs[0][0].number
        return [it for it in run if self._last_reads.get(it.number, 0) > end]

    def compute_run(
        self, run: list[bands.Banded], values: dict[int, Array], seconds: dict[str, float] | None = None
    ) -> None:
        """Add its results to `values`."""
        if not all(is_exact(it.operation) for it in run):
            # The order of a sum, and so its rounding, would otherwise depend on how an operand lies.
            read = {it for member in run for it in member.operation.arguments if it < run[0].number}
            values.update({it: contiguous(values[it]) for it in read})
        if run[1:]:
            self._compute_in_bands(run, values, seconds)
        else:
            number, operation, _ = run[0]
            values[number] = _timed(operation, [values[it] for it in operation.arguments], seconds)

    def _compute_in_bands(
        self, run: list[bands.Banded], values: dict[int, Array], seconds: dict[str, float] | None
    ) -> None:
        kept = self.outliving(run)
        values.update((it.number, np.empty(it.operation.shape, it.operation.dtype)) for it in kept)
        height, step = run[0].operation.shape[-2], bands.rows_in_band(run)
        sized = {count: [it.of_rows(count) for it in run] for count in (step, height % step)}
        for start in range(0, height, step):
            rows, band = slice(start, start + step), dict[int, Array]()
            for member, operation in zip(run, sized[min(step, height - start)], strict=True):
                operands = [
                    band[it] if it in band else _rows_of(values[it], rows) if is_cut else values[it]
                    for it, is_cut in zip(operation.arguments, member.is_cut, strict=True)
                ]
                band[member.number] = _timed(operation, operands, seconds)
            for member in kept:
                values[member.number][..., rows, :] = band[member.number]

    @cached_property
    def _runs(self) -> list[list[bands.Banded]]:
        """Filled in by the first call, which shows the inputs' shapes."""
        return []

    @cached_property
    def _last_reads(self) -> dict[int, int]:
        """For each value, the place of the last operation that reads it. Results are read after them all."""
        readers = [*(it.arguments for it in self.operations), self.results]
        return {number: place for place, arguments in enumerate(readers) for number in arguments}

    def check(self, inputs: Sequence[ValueType]) -> list[ValueType]:
        """The results' types, found without computing. Raises ValueError or LookupError for bad code."""
        types = dict(enumerate((*inputs, *((it.shape, it.dtype.name) for it in self.constants))))
        for number, operation in enumerate(self.operations, len(types)):
            if not is_valid(operation, [types[it] for it in operation.arguments]):
                raise ValueError(f"the host's {operation.operator} does not give {operation.shape}")
            if operation.operator == pieces.PIECE:
                constants = dict(enumerate(self.constants, len(inputs)))
                pieces.open_piece(constants[operation.arguments[0]].tobytes())
            types[number] = operation.shape, operation.dtype
        return [types[number] for number in self.results]


@dataclass(frozen=True, eq=False)
class HostRun:
    """The `run` of a model's host step: its arrays are the function's inputs, then places for the results."""

    function: HostFunction
    input_count: int

    def __call__(self, *arrays: Array) -> None:
        try:
            results = self.function(*arrays[: self.input_count])
            for place, result in zip(arrays[self.input_count :], results, strict=True):
                place[...] = result
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"the model's host code does not fit its tensors ({str(error)!r:.100}). Compile it again."
            ) from error
