"""The tilings of an operation that fit the hardware, each with its estimated cost."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt

from tvm_ext.codegen import MOST_RUNS
from tvm_ext.hw import Hardware, Memory
from tvm_ext.ir import Operation
from tvm_ext.schedule.cost.estimate import Estimate, Prices, estimate
from tvm_ext.schedule.cost.tile_counts import PerTiling
from tvm_ext.schedule.tiling.biases import bias_through_gemm
from tvm_ext.schedule.tiling.blocks import Blocked, ceil_div, shares_data
from tvm_ext.schedule.tiling.choices import OUTPUT_DIMENSIONS, REDUCED_DIMENSIONS, ROW_DIMENSIONS, Tiling
from tvm_ext.schedule.tiling.folding import Folds, fold, fold_options
from tvm_ext.schedule.tiling.zero_points import fold_zero_points

TilingTable = npt.NDArray[np.int64]
"""One row for each tiling, and one column for each field of `Tiling`."""

_DEPTHS = (2, 4, 8)
_FLAGS = ("channels_outside", "keep_data", "keep_weights")
_FOLDS = ("fold_rows", "fold_columns")
_USUAL_GROWTH = 1.15
_SHAPES_REFINED = 300
"""At the usual growth. A finer space refines more."""


class Space:
    """`growth` is the least ratio between neighbouring tile sizes: nearer to 1 gives a larger space.

    A coarser one than usual is for a quick estimate: it has no deeper buffers or short first tiles.
    """

    def __init__(self, operation: Operation, hw: Hardware, growth: float = _USUAL_GROWTH) -> None:
        operation = bias_through_gemm(fold_zero_points(operation, hw.geometry.block), hw)
        folds = fold_options(operation, hw.geometry.block)
        self._blocked = {one: Blocked(fold(operation, one, hw.geometry.block), hw) for one in folds}
        self._prices = Prices.of(self._blocked[folds[0]])
        table = np.concatenate([self._candidates(one, growth) for one in folds])
        figures = self.estimate(table)
        if growth <= _USUAL_GROWTH:
            refined = np.concatenate([table[:0], *self._refined(table, figures, growth)])
            table = np.concatenate([table, refined])
            figures = Estimate(*map(np.concatenate, zip(figures, self.estimate(refined), strict=True)))
        short_enough = figures.fits & (figures.operations <= MOST_RUNS)
        order = np.flatnonzero(short_enough if short_enough.any() else figures.fits)
        order = order[np.argsort(figures.cycles[order], kind="stable")]
        self.table: TilingTable = table[order]
        """The fastest by estimate come first."""
        self.estimates = Estimate(*(column[order] for column in figures))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> Tiling:
        tiling = Tiling(*self.table[index].tolist())
        return tiling._replace(**{name: bool(getattr(tiling, name)) for name in _FLAGS})

    def blocked(self, tiling: Tiling) -> Blocked:
        return self._blocked[tiling.fold_rows, tiling.fold_columns]

    def allows(self, tiling: Tiling) -> bool:
        """Whether any tiling, also one that is not listed, is well formed and fits."""
        smallest = min(tiling.depth, *map(tiling.size, (*OUTPUT_DIMENSIONS, *REDUCED_DIMENSIONS)))
        if smallest < 1 or (tiling.fold_rows, tiling.fold_columns) not in self._blocked:
            return False
        blocked = self.blocked(tiling)
        well_formed = (
            all(tiling.size(name) <= extent for name, extent in blocked.extents.items())
            and 0 <= tiling.lead < tiling.size(blocked.lead_dimension)
            and (not tiling.keep_data or _multiplies(blocked))
        )
        return well_formed and bool(self.estimate(np.array([tiling], np.int64)).fits[0])

    def estimate(self, table: TilingTable) -> Estimate:
        columns = [np.zeros(len(table), bool), *(np.zeros(len(table)) for _ in Estimate._fields[1:])]
        for folds, blocked in self._blocked.items():
            rows = np.flatnonzero(_has_folds(table, folds))
            for column, values in zip(
                columns, estimate(blocked, self._prices, _columns(table[rows])), strict=True
            ):
                column[rows] = values
        return Estimate(*columns)

    def _candidates(self, folds: Folds, growth: float) -> TilingTable:
        """Every shape of tile in each order of loops."""
        table = _with_orders(self._blocked[folds], _shapes(self._blocked[folds], growth))
        table[:, _positions(*_FOLDS)] = folds
        return table

    def _refined(self, table: TilingTable, figures: Estimate, growth: float) -> Iterator[TilingTable]:
        """The finer choices for the best shapes of each fold."""
        count = round(_SHAPES_REFINED * (_USUAL_GROWTH - 1) / (growth - 1))
        table = table[figures.fits][np.argsort(figures.cycles[figures.fits], kind="stable")]
        for folds, blocked in self._blocked.items():
            yield from _refinements(blocked, table[_has_folds(table, folds)][:count])


def _has_folds(table: TilingTable, folds: Folds) -> PerTiling:
    return (table[:, _positions(*_FOLDS)] == folds).all(axis=1)


def _positions(*fields: str) -> list[int]:
    return [Tiling._fields.index(field) for field in fields]


def _columns(table: TilingTable) -> Tiling:
    columns: dict[str, PerTiling] = dict(zip(Tiling._fields, np.ascontiguousarray(table.T), strict=True))
    return Tiling(**columns | {name: columns[name].astype(bool) for name in _FLAGS})


def _multiplies(blocked: Blocked) -> bool:
    terms = blocked.operation.terms
    return bool(terms) and all(term.weights is not None for term in terms)


def _sizes(extent: int, limit: int, growth: float, multiple: int = 1) -> list[int]:
    """Sizes that cut `extent` into nearly equal tiles."""
    counts = {
        *range(1, math.isqrt(extent) + 2),
        *(ceil_div(extent, size) for size in range(1, math.isqrt(extent) + 2)),
    }
    even = {min(ceil_div(extent, count * multiple) * multiple, extent) for count in counts}
    sizes: list[int] = []
    for size in sorted(even, reverse=True):
        if size <= limit and (not sizes or size * growth <= sizes[-1] or extent % size == 0):
            sizes.append(size)
    return sizes or [1]


def _nested(extents: Sequence[int], options: Sequence[list[int]]) -> list[tuple[int, ...]]:
    """Tiles that take more than one of a dimension only once they hold all of those inside it."""
    tiles = ((*[1] * n, size, *extents[n + 1 :]) for n, sizes in enumerate(options) for size in sizes)
    return list(dict.fromkeys(tiles))


def _shapes(blocked: Blocked, growth: float) -> TilingTable:
    extents, terms = blocked.extents, blocked.operation.terms
    limit = blocked.hw.geometry.depth(Memory.ACC)
    upsample = {
        name: math.lcm(*(getattr(term, f"{name}s").upsample for term in terms)) for name in ("row", "column")
    }
    sizes = {name: _sizes(extent, limit, growth, upsample.get(name, 1)) for name, extent in extents.items()}
    channels = _nested([extents["group"], extents["channel"]], [sizes["group"], sizes["channel"]])
    rows = _nested([extents[name] for name in ROW_DIMENSIONS], [sizes[name] for name in ROW_DIMENSIONS])
    if (
        blocked.operation.summed_shape[4] * 32 > limit
    ):  # Wide images also get tiles that are nearer to square.
        narrow = _sizes(extents["column"], limit, 2, upsample["column"])[1:4]
        rows += [(1, row, column) for row in sizes["row"][::-2] if row > 1 for column in narrow]
    reduced = [tuple(blocked.reduced_extents(term).values()) for term in terms] or [(1, 1, 1)]
    longest = [max(dimension) for dimension in zip(*reduced, strict=True)]
    # A small kernel stays whole, unless its taps lie far apart.
    reach = max((abs(w.dilation) * w.taps for term in terms for w in (term.rows, term.columns)), default=1)
    few_taps = reach < 8 and limit >= 1024
    taps = [
        [extent] if few_taps and level else _sizes(extent, limit, 2) for level, extent in enumerate(longest)
    ]
    chunks = _nested(longest, [_sizes(longest[0], limit, growth), *taps[1:]])
    chunks = [chunk for chunk in chunks if not few_taps or chunk[1:] == tuple(longest[1:])]
    outputs = [(*c, *r) for c, r in itertools.product(channels, rows) if math.prod(c) * math.prod(r) <= limit]
    table = np.tile(np.array(Tiling(), np.int64), (len(outputs) * len(chunks), 1))
    table[:, _positions(*OUTPUT_DIMENSIONS)] = np.repeat(outputs, len(chunks), axis=0)
    table[:, _positions(*REDUCED_DIMENSIONS)] = np.tile(chunks, (len(outputs), 1))
    return table


def _with_orders(blocked: Blocked, shapes: TilingTable) -> TilingTable:
    """Each shape with each order of loops and choice of what stays resident that makes a difference to it."""
    tilings, terms, tables = _columns(shapes), blocked.operation.terms, []
    several_channels = tilings.channel < blocked.extents["channel"]
    several_rows = np.any([tilings.size(name) < blocked.extents[name] for name in ROW_DIMENSIONS], axis=0)
    reuses_data = several_channels | any(shares_data(*pair) for pair in itertools.combinations(terms, 2))
    for outside, keep_data, keep_weights in itertools.product((True, False), repeat=3):
        matters = np.full(len(shapes), _multiplies(blocked) or not (keep_data or keep_weights))
        matters &= (outside | (several_rows & reuses_data)) & (reuses_data | (not keep_data))
        matters &= several_rows | (not keep_weights)
        tables.append(shapes[matters])
        tables[-1][:, _positions(*_FLAGS)] = outside, keep_data, keep_weights
    return np.concatenate(tables)


def _refinements(blocked: Blocked, table: TilingTable) -> Iterator[TilingTable]:
    size_at, depth_at, lead_at = _positions(blocked.lead_dimension, "depth", "lead")
    size, extent = table[:, size_at], blocked.extents[blocked.lead_dimension]
    upsample = math.lcm(*(term.rows.upsample for term in blocked.operation.terms))
    for depth, lead in itertools.product(_DEPTHS, (0 * size, size // 2, size * 3 // 4)):
        refined = table.copy()
        refined[:, depth_at] = depth
        refined[:, lead_at] = lead = lead // upsample * upsample
        if lead.any():
            yield refined[(lead > 0) & (size < extent)]
        elif depth != Tiling().depth:
            yield refined
