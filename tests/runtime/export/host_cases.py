"""Random uses of every operator on the closed list, in every type that it takes."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tvm_ext.hw import PRESETS
from tvm_ext.runtime import HostStep, Program, Role
from tvm_ext.runtime.models import InputSpec, ModelParts
from tvm_ext.runtime.models.host import DTYPES, PIECE, HostCode, HostOperation, HostRun, is_valid
from tvm_ext.runtime.models.host.code import OPERATORS
from tvm_ext.runtime.program import ProgramTensor

NAMES = sorted(OPERATORS.keys() - {PIECE})
_SIZES = (1, 2, 3, 5, 16, 19, 40)
_WITHOUT_BOOL = ("subtract", "divide")  # NumPy has neither.


def _shape(rng, least_rank=0):
    while math.prod(shape := tuple(rng.choice(_SIZES) for _ in range(rng.randint(least_rank, 4)))) > 6000:
        pass
    return shape


def _narrowed(rng, shape):
    """A shape that broadcasts to it."""
    return tuple(rng.choice((size, size, 1)) for size in shape[rng.randint(0, len(shape)) :])


def _window(rng, taps):
    steps, gaps, counts = ([rng.randint(1, most) for _ in "hw"] for most in (2, 2, 6))
    sizes = [
        (n - 1) * s + (t - 1) * g + rng.randint(1, 2)
        for n, s, t, g in zip(counts, steps, taps, gaps, strict=True)
    ]
    return sizes, (*steps, *gaps), counts


def _form(name, rng):
    """The operands' shapes, the settings and the result's shape."""
    shape = _shape(rng, 1)
    axis = rng.randrange(len(shape))

    def with_axis(*sizes):
        return (*shape[:axis], *sizes, *shape[axis + 1 :])

    match name:
        case "quantize" | "dequantize":
            return [shape, *[rng.choice([(), (shape[axis],)])] * 2], [axis], shape
        case "table":
            return [shape, (rng.choice((1, shape[axis])), 256)], [axis], shape
        case "reshape":
            return [shape], [], tuple(rng.sample(shape, len(shape)))
        case "permute_dims":
            axes = rng.sample(range(len(shape)), len(shape))
            return [shape], axes, tuple(shape[it] for it in axes)
        case "broadcast_to":
            return [_narrowed(rng, shape)], [], shape
        case "strided_slice":
            cuts = [range(size)[rng.randrange(size) :: rng.choice((1, 1, 2, -1, -3))] for size in shape]
            return [shape], [*(it.start for it in cuts), *(it.step for it in cuts)], tuple(map(len, cuts))
        case "concat":
            return [shape, with_axis(3)], [axis], with_axis(shape[axis] + 3)
        case "pad":
            before = [rng.randint(0, 2) for _ in shape]
            return (
                [shape, ()],
                before,
                tuple(a + b + rng.randint(0, 1) for a, b in zip(shape, before, strict=True)),
            )
        case "take":
            indices = rng.choice([(), (4,), (2, 3)])
            return [shape, indices], [axis], with_axis(*indices)
        case "sum" | "max" | "argmax":
            return [shape], [axis], with_axis(1)
        case "cumsum" | "softmax" | "layer_norm":
            return [shape, *[()] * (name == "layer_norm")], [axis], shape
        case "matmul":
            batches, (rows, depth, columns) = shape[:-2], rng.choices(_SIZES, k=3)
            return (
                [(*batches, rows, depth), (*_narrowed(rng, batches), depth, columns)],
                [],
                (*batches, rows, columns),
            )
        case "conv2d":
            groups, inputs, outputs, *taps = (rng.randint(1, 3) for _ in range(5))
            sizes, settings, counts = _window(rng, taps)
            shapes = [(2, groups * inputs, *sizes), (groups * outputs, inputs, *taps)]
            return shapes, settings, (2, groups * outputs, *counts)
        case "max_pool2d" | "sum_pool2d":
            sizes, settings, counts = _window(rng, taps := [rng.randint(1, 3) for _ in "hw"])
            return [(2, 5, *sizes)], (*settings, *taps), (2, 5, *counts)
    shape, count = _shape(rng), OPERATORS[name].types.index(">")
    return rng.sample([shape, *(_narrowed(rng, shape) for _ in range(count - 1))], count), [], shape


def _values(generator, shape, dtype, is_wide):
    kind = np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(generator.normal(0, 3, shape), dtype)
    if kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if is_wide else (max(limits.min, -9), 9)
    return np.asarray(generator.integers(low, high, shape, dtype, endpoint=True))


def _operands(name, rng, shapes, dtypes, result):
    generator = np.random.default_rng(rng.getrandbits(32))
    is_wide = name not in ("matmul", "conv2d", "quantize", "dequantize") and result != "float16"
    arrays = [
        _values(generator, *it, is_wide and rng.random() < 0.7) for it in zip(shapes, dtypes, strict=True)
    ]
    if name in ("quantize", "dequantize", "layer_norm"):
        arrays[1] = np.asarray(np.abs(arrays[1]) / 8 + 0.01, dtypes[1])
    if name == "astype" and np.dtype(result).kind == "u":  # A negative float has no unsigned value.
        arrays[0] = np.asarray(np.abs(arrays[0]))
    return arrays


def cases(name, rng, most_types):
    """Operations whose arguments count from 0, each with its operands."""
    shapes, settings, shape = _form(name, rng)
    typings = [
        it
        for it in itertools.product(sorted(DTYPES), repeat=len(shapes) + 1)
        if is_valid(
            HostOperation(name, (), tuple(settings), shape, it[-1], name), list(zip(shapes, it, strict=False))
        )
        and not (it[0] == "bool" and name in _WITHOUT_BOOL)
        # The compiler widens a product's type, or keeps it.
        and (name not in ("matmul", "conv2d") or (np.can_cast(it[0], it[-1]) and it[0] != "bool"))
    ]
    chosen = rng.sample(typings, min(most_types, len(typings)))
    for *dtypes, result in chosen * max(1, 8 // len(chosen)):
        shapes, settings, shape = _form(name, rng)
        operation = HostOperation(name, tuple(range(len(shapes))), tuple(settings), shape, result, name)
        arrays = _operands(name, rng, shapes, dtypes, result)
        if name == "take":
            size = shapes[0][operation.axis]
            arrays[1] = np.asarray(
                arrays[1] % size - size * (dtypes[1][0] == "i" and rng.random() < 0.5), dtypes[1]
            )
        yield operation, arrays


def on_the_host(codes):
    """A model with one step for each pair of a code and its inputs."""
    inputs = [it for _, arrays in codes for it in arrays]
    specs = [InputSpec(f"x{n}", it.shape, it.dtype.name) for n, it in enumerate(inputs)]
    specs += [
        InputSpec(f"y{n}", it.operations[-1].shape, it.operations[-1].dtype)
        for n, (it, _) in enumerate(codes)
    ]
    roles = [Role.INPUT] * len(inputs) + [Role.OUTPUT] * len(codes)
    tensors = tuple(ProgramTensor(*it[:3], role, 0) for it, role in zip(specs, roles, strict=True))
    numbers, steps = iter(range(len(inputs))), []
    for result, (code, arrays) in enumerate(codes, len(inputs)):
        reads = [next(numbers) for _ in arrays]
        steps.append(HostStep("host", HostRun(code, len(arrays)), (*reads, result), (result,)))
    program = Program("host", PRESETS["amaranth"], tensors, tuple(range(len(tensors))), tuple(steps))
    return ModelParts(program, tuple(specs[: len(inputs)]), tuple(specs[len(inputs) :]), (), None), inputs


def through_views(operation, arrays, rng):
    """The operation, whose first operand may come in transposed, and whose last may be a constant."""
    constants = (arrays.pop(),) if len(arrays) > 1 and rng.random() < 0.4 else ()
    count, first = len(arrays) + len(constants), arrays[0]
    if rng.random() < 0.5:
        return HostCode(constants, (operation,), (count,)), arrays
    axes = tuple(rng.sample(range(first.ndim), first.ndim))
    turn = HostOperation("permute_dims", (0,), axes, first.shape, first.dtype.name, "turn")
    operation = replace(operation, arguments=(count, *operation.arguments[1:]))
    return HostCode(constants, (turn, operation), (count + 1,)), [
        first.transpose(np.argsort(axes)),
        *arrays[1:],
    ]
