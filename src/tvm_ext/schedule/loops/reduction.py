"""The loops that load a reduction's operands and accumulate one tile of it."""

from collections.abc import Iterator, Sequence

from tvm_ext.hw import Memory
from tvm_ext.ir import (
    INT8,
    TRUE,
    Assign,
    Buffer,
    Condition,
    Index,
    Operator,
    Read,
    Statement,
    Term,
    Value,
    Var,
    nest,
)
from tvm_ext.ir import indices as ix
from tvm_ext.ir import values as vx
from tvm_ext.schedule.loops.axes import Stretch, Tiled, stretch
from tvm_ext.schedule.loops.offset_sums import Products, offset_sums
from tvm_ext.schedule.loops.output_tile import OutputTile, on_chip
from tvm_ext.schedule.tiling.blocks import shares_data, sums_bytes, widened
from tvm_ext.schedule.tiling.choices import ROW_DIMENSIONS
from tvm_ext.schedule.tiling.packing import KERNEL_LANES, WEIGHT_ORDER


class ReductionLoops:
    """The loops of one term: for each chunk of its inputs, the loads and then the steps."""

    def __init__(
        self, outputs: OutputTile, term: Term, total: Read, earlier: Sequence["ReductionLoops"]
    ) -> None:
        self._earlier = tuple(earlier)
        self._outputs, self._term, self._total = outputs, term, total
        blocked, tiling = outputs.blocked, outputs.tiling
        extents = blocked.reduced_extents(term)
        self._chunks = {name: Tiled.of(name, extent, tiling.size(name)) for name, extent in extents.items()}
        self._axes = outputs.axes | self._chunks
        self._tiles = [axis.tile for axis in self._chunks.values()]
        holds_padding = term.padding is not None and term.weights is not None
        self._image: dict[str, Stretch] = {
            name: stretch(window, self._axes[name], self._axes[f"kernel_{name}"], step, holds_padding)
            for name, window, step in (
                ("row", term.rows, blocked.row_step(term)),
                ("column", term.columns, 1),
            )
        }
        self._reads_image = ix.all_of(axis.reads_image for axis in self._image.values())
        self._standard = outputs.channel_point(
            self._axes["group"].position, self._axes["input"].position, extents["input"]
        )
        self._input_exists = ix.below(self._standard["channel"], blocked.blocks(term.data.shape[2]))
        self._exists = ix.all_of([self._input_exists, *(axis.exists for axis in self._chunks.values())])
        for name, empty in zip(("kernel_row", "kernel_column"), term.empty_blocks, strict=True):
            step = self._axes[name].position * extents["input"] + self._axes["input"].position
            has_weights = ix.below(step, extents[name] * extents["input"] - empty) if empty else TRUE
            self._exists = ix.all_of([self._exists, has_weights])
        self._taken = self._reads_image if term.padding is None else TRUE
        self._data: Buffer | None = None

    def body(self) -> tuple[Statement, ...]:
        return nest(self._tiles, *self._pool()) if self._term.weights is None else tuple(self._multiply())

    def _step(self, value: Value, *more: Var) -> tuple[Statement, ...]:
        condition = ix.all_of([self._outputs.exists, self._exists, self._taken])
        update = vx.binary(self._term.operator, self._total, vx.cast(value, self._total.dtype))
        loops = [*self._outputs.inner, *(axis.inner for axis in self._chunks.values()), *more]
        return nest(loops, Assign(self._total.buffer.name, self._total, update, condition))

    def _pool(self) -> Iterator[Statement]:
        scalar, padding = self._term.scalar, self._term.padding
        assert scalar is not None
        loops, tile, source, in_image, needed = self._data_tile(
            "lane", Memory.INP if sums_bytes(self._term) else Memory.ACC
        )
        read = self._read_data(tile.buffer, "lane")
        loaded: Value
        if tile.buffer.memory == Memory.INP:
            loaded, value = source, vx.replace_reads(scalar, lambda _: read)
        else:
            loaded, value = vx.replace_reads(widened(scalar), lambda _: source), read
        yield from nest(loops, Assign("load_data", tile, loaded, ix.all_of([needed, in_image])))
        yield from self._step(
            value
            if padding is None
            else vx.where(self._reads_image, value, vx.Constant(padding, value.dtype))
        )

    def _multiply(self) -> Iterator[Statement]:
        # Weights come first: in a model they can load while the previous layer still writes the data.
        load_weights, weights = self._load_weights()
        loads = [*load_weights, *self._load_data()]
        assert self._data is not None
        data = self._read_data(self._data, "input_lane")
        products = Products(self._chunks, data, weights, self._exists, self._taken)
        sums = offset_sums(self._outputs, self._term, products)
        steps = self._step(vx.product(data, weights), self._outputs.lanes["input_lane"])
        yield from (statement for one in sums for statement in one.before)
        yield from nest(
            self._tiles, *loads, *steps, *(statement for one in sums for statement in one.each_chunk)
        )
        for one in sums:
            update = vx.binary(Operator.ADD, self._total, vx.cast(one.result, self._total.dtype))
            condition = ix.all_of([self._outputs.exists, one.applies])
            yield from nest(
                [*self._outputs.inner, *one.taps], Assign("add_offset", self._total, update, condition)
            )

    def _load_weights(self) -> tuple[tuple[Statement, ...], Read]:
        outputs, axes = self._outputs, self._axes
        packed, keep = outputs.packer.weights(self._term), outputs.tiling.keep_weights
        loops = [
            *(axes[name].inner for name in WEIGHT_ORDER),
            *(outputs.lanes[name] for name in KERNEL_LANES),
        ]
        held = [*outputs.tiles("channel"), *self._tiles] if keep else []
        tile = on_chip("weight_tile", Memory.WGT, INT8, [*held, *loops])
        point = (
            outputs.point | {name: axis.position for name, axis in self._chunks.items()} | self._tile_major()
        )
        needed = [axes[name].exists for name in ("channel", "kernel_row", "kernel_column")]
        if self._term.is_diagonal:
            point["block"], needed = axes["group"].position, [*needed, axes["group"].exists]
        needed += [axes[name].is_first for name in ROW_DIMENSIONS if keep]
        return nest(loops, Assign("load_weights", tile, packed.at(point), ix.all_of(needed))), tile

    def _load_data(self) -> tuple[Statement, ...]:
        outputs, term = self._outputs, self._term
        still_held = outputs.tiling.keep_data or all(tile.extent == 1 for tile in self._tiles)
        for other in self._earlier:
            if still_held and shares_data(term, other._term):
                self._data = other._data
                return ()
        loops, tile, source, in_image, needed = self._data_tile("input_lane", Memory.INP)
        self._data = tile.buffer
        needed = ix.all_of([needed, self._axes["channel"].is_first if outputs.tiling.keep_data else TRUE])
        if term.padding is None:
            return nest(loops, Assign("load_data", tile, source, ix.all_of([needed, in_image])))
        padded = vx.where(in_image, source, vx.Constant(term.padding - term.data_offset, INT8))
        return nest(loops, Assign("load_data", tile, padded, needed))

    def _data_tile(self, lane: str, memory: Memory) -> tuple[list[Var], Read, Read, Condition, Condition]:
        """A load's loops, target and source, where that is in the image, and where it is needed at all."""
        outputs, term, axes = self._outputs, self._term, self._axes
        order = outputs.blocked.data_order(term)
        loops = [self._image[name].var if name in self._image else axes[name].inner for name in order]
        loops += [outputs.lanes["batch_lane"], outputs.lanes[lane]]
        dtype = INT8 if memory == Memory.INP or term.scalar is None else widened(term.scalar).dtype
        tile = on_chip("data_tile", memory, dtype, [*self._held_tiles(), *loops])
        point = outputs.point | {name: axis.position for name, axis in self._image.items()}
        point["lane"] = outputs.point[lane]
        needed = [axes["batch"].exists, *(axis.needed for axis in self._image.values())]
        if term.data.buffer in outputs.blocked.operation.pinned:
            point |= self._standard
            needed += [axes["group"].exists, axes["input"].exists, self._input_exists]
        else:
            point |= self._tile_major()
        in_image = ix.all_of(axis.in_image for axis in self._image.values())
        return loops, tile, outputs.packer.data(term).at(point), in_image, ix.all_of(needed)

    def _read_data(self, tile: Buffer, lane: str) -> Read:
        order, point = self._outputs.blocked.data_order(self._term), self._outputs.point
        local = (
            self._image[name].read if name in self._image else Index.of(self._axes[name].inner)
            for name in order
        )
        return Read(tile, (*map(Index.of, self._held_tiles()), *local, point["batch_lane"], point[lane]))

    def _held_tiles(self) -> list[Var]:
        """The tile loops whose tiles of data stay in SRAM side by side."""
        return [*self._outputs.tiles(*ROW_DIMENSIONS), *self._tiles] if self._outputs.tiling.keep_data else []

    def _tile_major(self) -> dict[str, Index]:
        axes = {name: self._axes[name] for name in ("group", "input")}
        point = {name: Index.of(axis.inner) for name, axis in axes.items()}
        return point | {f"{name}_tile": Index.of(axis.tile) for name, axis in axes.items()}
