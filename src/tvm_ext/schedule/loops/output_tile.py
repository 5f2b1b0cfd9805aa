"""The loop variables of one tile of an operation's output."""

import copy
from collections.abc import Iterable

from tvm_ext.hw import Memory
from tvm_ext.ir import Buffer, Index, IntType, Read, Var
from tvm_ext.ir import indices as ix
from tvm_ext.numerics import Windows
from tvm_ext.schedule.loops.axes import Tiled
from tvm_ext.schedule.tiling.blocks import Blocked
from tvm_ext.schedule.tiling.choices import PICTURE, Tiling
from tvm_ext.schedule.tiling.packing import IMAGE_LANES, ParameterPacker


def on_chip(name: str, memory: Memory, dtype: IntType, variables: Iterable[Var]) -> Read:
    """A new SRAM buffer with one dimension for each variable, indexed by them."""
    axes = list(variables)
    return Read(Buffer(name, tuple(var.extent for var in axes), dtype, memory), tuple(map(Index.of, axes)))


class OutputTile:
    """The current tile: its axes, the point that its loops are at, and where that point exists."""

    def __init__(self, blocked: Blocked, tiling: Tiling) -> None:
        self.blocked, self.tiling, self.packer = blocked, tiling, ParameterPacker(blocked, tiling)
        self.axes = {
            name: Tiled.of(name, extent, tiling.size(name), tiling.lead * (name == blocked.lead_dimension))
            for name, extent in blocked.extents.items()
        }
        geometry = blocked.hw.geometry
        sizes = {"batch_lane": geometry.batch, "lane": geometry.block, "input_lane": geometry.block}
        self.lanes = {name: Var(name, size) for name, size in sizes.items()}
        self._place()

    def before_pooling(self, windows: Windows) -> "OutputTile":
        """The tile of the sums from which this one is pooled."""
        tile = copy.copy(self)
        tile.axes = self.axes | {
            name: self.axes[name].before(it) for name, it in zip(PICTURE, windows, strict=True)
        }
        tile._place()
        return tile

    def _place(self) -> None:
        blocked = self.blocked
        self.inner = [self.axes[name].inner for name in blocked.output_order]
        self.inner += [self.lanes[name] for name in IMAGE_LANES]
        self.point = {name: axis.position for name, axis in self.axes.items()}
        self.point |= {name: Index.of(var) for name, var in self.lanes.items()}
        self.image_point = self.point | self.channel_point(
            self.point["group"], self.point["channel"], blocked.extents["channel"]
        )
        blocks = blocked.blocks(blocked.operation.output.shape[2])
        in_range = (axis.exists for axis in self.axes.values())
        self.exists = ix.all_of([*in_range, ix.below(self.image_point["channel"], blocks)])

    @property
    def position(self) -> dict[Var, Index]:
        """The row and column of the original function, and the first channel of the block, in this tile."""
        roles, first = self.blocked.operation.roles, self.image_point["channel"] * self.lanes["lane"].extent
        picture = {var: self.point[name] for name in PICTURE for var in getattr(roles, name)}
        return picture | dict.fromkeys(roles.channel, first)

    def channel_point(self, group: Index, block: Index, per_group: int) -> dict[str, Index]:
        """Where a group's block lies in a tensor with the standard layout."""
        if self.blocked.is_stacked:
            return {"stack": group, "channel": block}
        return {"stack": Index(), "channel": group * per_group + block}

    def tiles(self, *names: str) -> list[Var]:
        return [self.axes[name].tile for name in names]
