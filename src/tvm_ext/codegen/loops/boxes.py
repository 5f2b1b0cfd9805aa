"""Cut a loop nest into boxes on which every condition is decided and every index is linear.

`for i in range(8): a[i] = x[i - 1] if i >= 1 else 0` becomes `a[0] = 0` and
`for i in range(7): a[i + 1] = x[i]`. This one mechanism gives padding, ragged tiles, skipped taps, fused
loops and transposed convolutions.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvm_ext.ir import Assign, Index, Refusal, Var
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx

MOST_CUTS = 20_000


class Box(NamedTuple):
    """A statement and the variables that it runs over."""

    variables: tuple[Var, ...]
    assign: Assign


class Cut(NamedTuple):
    """Replace `var` by each of `parts` in turn, which together take all its values."""

    var: Var
    parts: list[Index]


def cut_into_boxes(whole: Box) -> list[Box]:
    """Boxes on which the statement does nothing are left out."""
    pending, boxes = [_merge_split_loops(whole)], list[Box]()
    for _ in range(MOST_CUTS):
        if not pending:
            return boxes
        box = pending.pop()
        if box.assign.condition == ix.FALSE or box.assign.value == box.assign.target:
            continue
        if cut := next(_cuts(box.assign), None):
            pending += [_replace(box, {cut.var: part}) for part in reversed(cut.parts)]
        else:
            boxes.append(box)
    raise Refusal(
        f"its indices and conditions are too irregular: they break one tile into over {MOST_CUTS:,} pieces. "
        "Use smaller tiles, or compute this stage outside the SRAM scopes, where it runs on the host."
    )


def _replace(box: Box, binding: dict[Var, Index]) -> Box:
    variables: dict[Var, None] = {}
    for var in box.variables:
        if var in binding:
            variables |= {
                it: None for part in binding[var].walk() for it in part.terms if isinstance(it, Var)
            }
        elif var.extent > 1:
            variables[var] = None
    return Box(tuple(variables), box.assign.substitute(binding))


def _merge_split_loops(box: Box) -> Box:
    """Undo splits whose halves are both inside the nest, as a predicate may then be one clean cut."""
    weights: dict[ix.Atom, dict[int, int]] = defaultdict(dict)
    for number, part in enumerate(part for index in box.assign.indices() for part in index.walk()):
        for atom, weight in part.terms.items():
            weights[atom][number] = weight
    for outer, inner in itertools.permutations(filter(weights.__contains__, box.variables), 2):
        coarse, fine = weights[outer], weights[inner]
        if coarse.keys() == fine.keys() and all(it == fine[n] * inner.extent for n, it in coarse.items()):
            merged = Index.of(Var(outer.name, outer.extent * inner.extent))
            binding = {outer: merged // inner.extent, inner: merged % inner.extent}
            return _merge_split_loops(_replace(box, binding))
    return box


def _cuts(assign: Assign) -> Iterator[Cut]:
    """Cuts that bring the statement closer to being linear, the most useful first."""
    nodes = list(vx.walk(assign.value))
    conditions = [assign.condition, *(node.condition for node in nodes if isinstance(node, vx.Where))]
    for index in assign.indices():
        for part in index.walk():
            for atom in part.terms:
                if not isinstance(atom, Var):
                    yield _linearise(atom)
    for condition in conditions:
        yield from map(_decide, ix.tests(condition))
    for node in nodes:
        if isinstance(node, vx.Position):
            yield _enumerate(node.index)


def _linearise(atom: ix.Quotient | ix.IndexProduct | ix.Choice) -> Cut:
    """A cut for an atom whose operands are all linear."""
    if isinstance(atom, ix.Choice):
        return _decide(next(ix.tests(atom.condition)))
    if isinstance(atom, ix.IndexProduct):
        return _enumerate(atom.left, atom.right)
    numerator, divisor = atom.numerator, atom.divisor
    for var, weight in _linear_terms(numerator):
        period = divisor // math.gcd(weight, divisor)
        head = -numerator.constant % divisor if numerator.terms == {var: 1} else 0
        if var.extent >= head + 2 * period:
            count = (var.extent - head) // period
            periodic = Index.of(Var(var.name, count)) * period + Index.of(Var(var.name, period)) + head
            return Cut(
                var, [*_spans(var, [0, head]), periodic, *_spans(var, [head + count * period, var.extent])]
            )
    return _decide(numerator - (numerator.low // divisor + 1) * divisor)


def _decide(test: Index) -> Cut:
    """Cut where the sign of `test` changes, along the variable that leaves the fewest values undecided."""

    def undecided(var: Var, weight: int) -> range:
        reach = weight * (var.extent - 1)
        low, high = test.low - min(reach, 0), test.high - max(reach, 0)
        if weight > 0:
            first, end = -(high // weight), -(low // weight)
        else:
            first, end = low // -weight + 1, high // -weight + 1
        return range(min(max(first, 0), var.extent), min(max(end, 0), var.extent))

    options = [(undecided(var, weight), var) for var, weight in _linear_terms(test)]
    values, var = min(options, key=lambda option: (len(option[0]), option[1].extent))
    return Cut(var, _spans(var, [0, *values, values.stop, var.extent]))


def _enumerate(*indices: Index) -> Cut:
    var = min((var for index in indices for var, _ in _linear_terms(index)), key=lambda var: var.extent)
    return Cut(var, _spans(var, range(var.extent + 1)))


def _spans(var: Var, edges: Sequence[int]) -> list[Index]:
    return [
        Index.of(Var(var.name, end - start)) + start
        for start, end in itertools.pairwise(edges)
        if end > start
    ]


def _linear_terms(index: Index) -> list[tuple[Var, int]]:
    return [(atom, weight) for atom, weight in index.terms.items() if isinstance(atom, Var)]
