"""A host step's code, one operation after another."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tvm_ext.runtime.models.host import HostCode
from tvm_ext.runtime.models.kernels import elementwise, movement, products, reductions
from tvm_ext.runtime.models.kernels.formulas import Value, parts
from tvm_ext.runtime.models.kernels.loops import StepWriter
from tvm_ext.runtime.models.kernels.views import View

TRANSLATIONS: Mapping[str, elementwise.Translate] = {
    name: translate
    for family in (elementwise, movement, reductions, products)
    for name, translate in family.TRANSLATIONS.items()
}
_MOST_PARTS = 24  # Of one formula, so that its registers stay in the cache.


def translate(
    writer: StepWriter,
    code: HostCode,
    inputs: Sequence[Value],
    instead: Callable[[int, Sequence[Value]], Value | None] = lambda _number, _earlier: None,
) -> list[Value]:
    """The results, which may still be formulas. `instead` may give an operation's value in another way."""
    reads = Counter([*(it for operation in code.operations for it in operation.arguments), *code.results])
    values: list[Value] = []

    def keep(value: Value) -> None:
        """A formula that is read twice would be computed twice."""
        is_fused = reads[len(values)] <= 1 and len(list(parts(value))) <= _MOST_PARTS
        values.append(value if is_fused else writer.stored(value))

    for value in (*inputs, *map(View.of, code.constants)):
        keep(value)
    for operation in code.operations:
        writer.label = f"{operation.operator}: {operation.name}"
        if given := instead(len(values), values):
            keep(given)
            continue
        operands = [values[it] for it in operation.arguments]
        size = math.prod(operation.shape)
        if operation.operator in elementwise.TRANSLATIONS:  # So would one that is broadcast.
            operands = [it if it.size == size else writer.stored(it) for it in operands]
        if size:
            keep(TRANSLATIONS[operation.operator](writer, operation, *operands))
        else:
            keep(View.fresh(operation.shape, operation.dtype))
        assert (values[-1].shape, values[-1].dtype) == (operation.shape, operation.dtype)
    return [values[it] for it in code.results]
