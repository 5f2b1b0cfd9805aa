"""Write the tiled loops of an operation, with its buffers in SRAM scopes: what a person would do by hand."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tvm_ext.codegen.ir import indices as ix
from tvm_ext.codegen.ir import values as vx
from tvm_ext.codegen.ir.indices import TRUE, Condition, Index, Var
from tvm_ext.codegen.ir.statements import Assign, Function, Statement, nest
from tvm_ext.codegen.ir.values import INT8, INT32, UINT8, Buffer, IntType, Operator, Read, Value
from tvm_ext.hw import Memory
from tvm_ext.runtime.layout import Layout
from tvm_ext.schedule.rules.operation import Operand, Term
from tvm_ext.schedule.tiling.axes import Stretch, Tiled, stretch
from tvm_ext.schedule.tiling.blocks import Blocked, int8_digits, shares_data, sums_bytes
from tvm_ext.schedule.tiling.choices import ROW_DIMENSIONS, Tiling
from tvm_ext.schedule.tiling.packing import IMAGE_LANES, KERNEL_LANES, WEIGHT_ORDER, Packed, Packer


class Written(NamedTuple):
    function: Function
    layouts: tuple[Layout, ...]


def write_loops(blocked: Blocked, tiling: Tiling) -> Written:
    outputs = _Outputs(blocked, tiling)
    body = outputs.body()
    operation, packed = blocked.operation, outputs.packer.packed
    parameters = [packed.get(buffer, Packed(buffer, (), ())) for buffer in operation.parameters]
    function = Function(operation.name, tuple(one.buffer for one in parameters), body, tiling.depth)
    return Written(function, tuple(one.layout for one in parameters))


def _on_chip(name: str, memory: Memory, dtype: IntType, variables: Iterable[Var]) -> Read:
    """A new SRAM buffer with one dimension for each variable, indexed by them."""
    axes = list(variables)
    return Read(Buffer(name, tuple(var.extent for var in axes), dtype, memory), tuple(map(Index.of, axes)))


class _Outputs:
    """The loops over tiles of the output, and the work in each that is not a reduction."""

    def __init__(self, blocked: Blocked, tiling: Tiling) -> None:
        self.blocked, self.tiling, self.packer = blocked, tiling, Packer(blocked, tiling)
        self.axes = {
            name: Tiled.of(name, extent, tiling.size(name), tiling.lead * (name == blocked.lead_dimension))
            for name, extent in blocked.extents.items()
        }
        geometry = blocked.hw.geometry
        sizes = {"batch_lane": geometry.batch, "lane": geometry.block, "input_lane": geometry.block}
        self.lanes = {name: Var(name, size) for name, size in sizes.items()}
        order = ("group", "batch") if blocked.is_stacked else ("batch", "group")
        self.inner = [self.axes[name].inner for name in (*order, "channel", "row", "column")]
        self.inner += [self.lanes[name] for name in IMAGE_LANES]
        self.point = {name: axis.index for name, axis in self.axes.items()}
        self.point |= {name: Index.of(var) for name, var in self.lanes.items()}
        self.image_point = self.point | self.channel_point(
            self.point["group"], self.point["channel"], "channel"
        )
        blocks = blocked.blocks(blocked.operation.output.shape[2])
        in_range = (axis.exists for axis in self.axes.values())
        self.exists = ix.all_of([*in_range, ix.below(self.image_point["channel"], blocks)])
        self.staged: dict[Read, Read] = {}
        self.data_tiles: list[tuple[Term, _Reduction]] = []

    def channel_point(self, group: Index, block: Index, per_group: str | int) -> dict[str, Index]:
        """Where a group's block lies in a tensor with the standard layout."""
        if self.blocked.is_stacked:
            return {"stack": group, "channel": block}
        width = self.blocked.extents[per_group] if isinstance(per_group, str) else per_group
        return {"stack": Index(), "channel": group * width + block}

    def tiles(self, *names: str) -> list[Var]:
        return [self.axes[name].tile for name in names]

    def body(self) -> tuple[Statement, ...]:
        operation, whole = self.blocked.operation, self.blocked.keeps_parameters
        loads = [line for item in self.blocked.parameters.items() for line in self._load_parameter(*item)]
        work: list[Statement] = []
        for number, term in enumerate(operation.terms):
            name = f"sum{number + 1}" if number else "sum"
            total = _on_chip(name, Memory.ACC, term.result.dtype, self.inner)
            work += nest(self.inner, Assign(f"{name}_init", total, self._restate(term.initial), self.exists))
            work += _Reduction(self, term, total).body()
            self.staged[Read(term.result, ())] = total
        result = self.packer.image(operation.output).at(self.image_point)
        value = self._restate(operation.epilogue)
        if not operation.terms:
            # Alone, the stage would not be tiled, and would run on the host if it touched no SRAM.
            tile = _on_chip("result", Memory.ACC, value.dtype, self.inner)
            work += nest(self.inner, Assign("result", tile, value, self.exists))
            value = tile
        work += nest(self.inner, Assign("epilogue", result, value, self.exists))
        channels, rows = self.tiles("channel"), self.tiles(*ROW_DIMENSIONS)
        before, each = (loads, []) if whole else ([], loads)
        if self.tiling.channels_outside:
            return (*before, *nest([*self.tiles("group"), *channels], *each, *nest(rows, *work)))
        return (*before, *nest([*self.tiles("group"), *rows, *channels], *each, *work))

    def _operand(self, operand: Operand) -> tuple[Packed, dict[str, Index]]:
        """The packed operand, and the point of it that the current output reads."""
        buffer = operand.source.buffer
        rebias = buffer.dtype == UINT8 and buffer is not self.blocked.operation.output.buffer
        image = {
            "row": operand.row.substitute(self._position),
            "column": operand.column.substitute(self._position),
        }
        return self.packer.image(operand.source, broadcast=True, rebias=rebias), self.image_point | image

    @property
    def _position(self) -> dict[Var, Index]:
        frame = self.blocked.operation.frame
        return {
            var: self.point[name]
            for name, axis in (("row", frame.row), ("column", frame.column))
            for var in axis
        }

    def _load_parameter(self, read: Read, operand: Operand) -> tuple[Statement, ...]:
        packed, point = self._operand(operand)
        sizes = dict(zip(packed.dimensions, packed.buffer.shape, strict=True))
        variables = {name: Var(name, size) for name, size in sizes.items()}
        everywhere = {name: Index.of(var) for name, var in variables.items()}
        copy = packed._replace(
            buffer=Buffer(f"{read.buffer.name}_tile", packed.buffer.shape, packed.buffer.dtype, Memory.ACC)
        )
        self.staged[read] = copy.at(point)
        loops, condition = list(variables.values()), TRUE
        if not self.blocked.keeps_parameters:
            everywhere |= {name: point[name] for name in ("stack", "channel")}
            loops = [self.axes["group"].inner, self.axes["channel"].inner, *loops[3:]]
            limits = (ix.below(point[name], sizes[name]) for name in ("stack", "channel") if sizes[name] > 1)
            condition = ix.all_of([self.axes["group"].exists, self.axes["channel"].exists, *limits])
        return nest(
            loops, Assign(f"load_{read.buffer.name}", copy.at(everywhere), packed.at(everywhere), condition)
        )

    def _restate(self, value: Value) -> Value:
        """An expression of the original function, in terms of the current tile."""
        operands = self.blocked.operation.operands

        def visit(node: Value) -> Value:
            if isinstance(node, vx.Position):
                return vx.substitute(node, self._position)
            if isinstance(node, vx.Where):
                node = vx.Where(
                    ix.substitute_condition(node.condition, self._position), node.then, node.otherwise
                )
            if not isinstance(node, Read):
                return vx.rebuild(node, visit)
            if node in self.staged:
                return _undo_rebias(self.staged[node], node.dtype)
            packed, point = self._operand(operands[node])
            return _undo_rebias(packed.at(point), node.dtype)

        return visit(value)


def _undo_rebias(read: Read, dtype: IntType) -> Value:
    if read.dtype == dtype:
        return read
    return vx.cast(vx.binary(Operator.ADD, vx.cast(read, INT32), -INT8.lowest), dtype)


class _Reduction:
    """The loops of one term: for each chunk of its inputs, the loads and then the steps."""

    def __init__(self, outputs: _Outputs, term: Term, total: Read) -> None:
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
            self._axes["group"].index, self._axes["input"].index, extents["input"]
        )
        self._input_exists = ix.below(self._standard["channel"], blocked.blocks(term.data.shape[2]))
        self._data: Buffer | None = None

    def body(self) -> tuple[Statement, ...]:
        lines = self._pool() if self._term.weights is None else self._multiply()
        return nest(self._tiles, *(statement for line in lines for statement in line))

    def _step(self, value: Value, *more: Var) -> tuple[Statement, ...]:
        exists = [self._outputs.exists, self._input_exists, *(axis.exists for axis in self._chunks.values())]
        condition = ix.all_of([*exists, self._reads_image if self._term.padding is None else TRUE])
        update = vx.binary(self._term.operator, self._total, vx.cast(value, self._total.dtype))
        loops = [*self._outputs.inner, *(axis.inner for axis in self._chunks.values()), *more]
        return nest(loops, Assign(self._total.buffer.name, self._total, update, condition))

    def _pool(self) -> Iterator[tuple[Statement, ...]]:
        scalar, padding = self._term.scalar, self._term.padding
        assert scalar is not None
        loops, tile, source, in_image, needed = self._data_tile(
            "lane", Memory.INP if sums_bytes(self._term) else Memory.ACC
        )
        read = self._read_data(tile.buffer, "lane")
        if tile.buffer.memory == Memory.INP:
            loaded, value = source, vx.replace_reads(scalar, lambda _: read)
        else:
            loaded, value = vx.replace_reads(scalar, lambda _: source), read
        yield nest(loops, Assign("load_data", tile, loaded, ix.all_of([needed, in_image])))
        yield self._step(
            value
            if padding is None
            else vx.where(self._reads_image, value, vx.Constant(padding, value.dtype))
        )

    def _multiply(self) -> Iterator[tuple[Statement, ...]]:
        term, lanes = self._term, self._outputs.lanes
        # Weights come first: in a model they can load while the previous layer still writes the data.
        load, weights = self._load_weights()
        yield load
        yield self._load_data()
        assert self._data is not None
        data = self._read_data(self._data, "input_lane")
        pairs = [(data, weights)]
        for offset, memory, names in (
            (term.data_offset, Memory.INP, IMAGE_LANES),
            (term.weight_offset, Memory.WGT, KERNEL_LANES),
        ):
            for digit in int8_digits(offset):
                variables = [lanes[names[0]], lanes["input_lane"]]
                constant = _on_chip("offset", memory, INT8, variables)
                yield nest(variables, Assign("load_offset", constant, vx.Constant(digit, INT8)))
                pairs.append((constant, weights) if memory == Memory.INP else (data, constant))
        for pair in pairs:
            yield self._step(
                vx.binary(Operator.MULTIPLY, *(vx.cast(one, INT32) for one in pair)), lanes["input_lane"]
            )
        if both := term.data_offset * term.weight_offset:
            block, channels = lanes["lane"].extent, term.data.shape[2]
            real = ix.minimum(-self._axes["input"].index * block + channels, Index(block))
            yield self._step(vx.position(real * both, INT32))

    def _load_weights(self) -> tuple[tuple[Statement, ...], Read]:
        outputs, axes = self._outputs, self._axes
        packed, keep = outputs.packer.weights(self._term), outputs.tiling.keep_weights
        loops = [
            *(axes[name].inner for name in WEIGHT_ORDER),
            *(outputs.lanes[name] for name in KERNEL_LANES),
        ]
        tile = _on_chip(
            "weight_tile", Memory.WGT, INT8, [*outputs.tiles("channel"), *self._tiles][: 4 * keep] + loops
        )
        point = outputs.point | {name: axis.index for name, axis in self._chunks.items()} | self._tile_major()
        needed = [axes[name].exists for name in ("channel", "kernel_row", "kernel_column")]
        needed += [axes[name].is_first for name in ROW_DIMENSIONS if keep]
        return nest(loops, Assign("load_weights", tile, packed.at(point), ix.all_of(needed))), tile

    def _load_data(self) -> tuple[Statement, ...]:
        outputs, term = self._outputs, self._term
        still_held = outputs.tiling.keep_data or all(tile.extent == 1 for tile in self._tiles)
        for other, reduction in outputs.data_tiles:
            if still_held and shares_data(term, other):
                self._data = reduction._data
                return ()
        outputs.data_tiles.append((term, self))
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
        dtype = INT8 if memory == Memory.INP or term.scalar is None else term.scalar.dtype
        tile = _on_chip("data_tile", memory, dtype, [*self._held_tiles(), *loops])
        point = outputs.point | {name: axis.index for name, axis in self._image.items()}
        point["lane"] = outputs.point[lane]
        needed = [axes["batch"].exists, *(axis.needed for axis in self._image.values())]
        if term.data.buffer in outputs.blocked.pinned:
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

    def _tile_major(self) -> Mapping[str, Index]:
        axes = {name: self._axes[name] for name in ("group", "input")}
        point = {name: Index.of(axis.inner) for name, axis in axes.items()}
        return point | {f"{name}_tile": Index.of(axis.tile) for name, axis in axes.items()}
