"""How each target cuts the weight matrix up and lays it out for its kernel.

Rows are taken a group at a time, which bounds the stack, and columns a block at a time. A group is
one or more tiles, and a tile is what one function in templates/kernels/ multiplies.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.projection import Projection

Weights = NDArray[np.int32]  # [rows, columns], the columns padded to whole blocks
Layout = Callable[[Weights], NDArray[Any]]

_MAX_SPAN_BLOCKS = 256  # cortex-m4 counts the turns of its loop in one byte


def _words(low: Weights, high: Weights) -> NDArray[np.uint32]:
    """Two signed halfwords in each word."""
    return (low & 0xFFFF | high << 16).astype(np.uint32)


def _lanes(halfwords: Weights) -> NDArray[np.uint32]:
    """In the order in which UXTB16 yields x: of four columns 0 with 2, then 1 with 3."""
    steps = halfwords.reshape(len(halfwords), -1, 2, 2).transpose(2, 1, 3, 0)
    return _words(steps[0], steps[1])  # [columns / 4, 2, rows]


def plain(w: Weights) -> NDArray[np.int8]:
    return w.astype(np.int8)


def vectors(w: Weights) -> NDArray[np.int8]:
    return w.reshape(len(w), -1, 16).transpose(1, 0, 2).astype(np.int8)


def unsigned(w: Weights) -> NDArray[np.uint8]:
    return (w.T + 128).astype(np.uint8)


def wide_pairs(w: Weights) -> NDArray[np.uint32]:
    both = w[0::2] + (w[1::2] << 16)
    return both.reshape(len(both), -1, 2).transpose(1, 0, 2).astype(np.uint32)


def single(w: Weights) -> NDArray[np.uint32]:
    return np.ascontiguousarray(w, np.int8).view("<u4")


def pairs(w: Weights) -> NDArray[np.uint32]:
    return _lanes(w[0::2] + (w[1::2] << 8))


def quads(w: Weights) -> NDArray[np.uint32]:
    fours = w.reshape(-1, 4, w.shape[1])
    return np.array([_lanes(np.array([256 * a + b, 256 * c + d + 128])) for a, b, c, d in fours])


@dataclass(frozen=True)
class Target:
    template: str
    group_rows: int
    block: int  # columns
    zero: int  # the kernel multiplies by x - zero
    layouts: tuple[tuple[Layout, int], ...]  # each takes all the rows it can, in multiples of this
    sums_have_24_bits: bool = False

    @property
    def has_wide_product(self) -> bool:
        """Whether one instruction multiplies 32 bits by 32 into 64."""
        return self.template not in ("portable", "cortex-m0")


_TARGETS = {
    "portable": Target("portable", 4, 1, 0, ((plain, 1),)),
    "cortex-m0": Target("cortex-m0", 6, 16, 128, ((wide_pairs, 2), (unsigned, 1))),
    "cortex-m0-small": Target("cortex-m0", 6, 4, 0, ((unsigned, 1),)),
    "cortex-m4": Target("cortex-m4", 6, 8, 0, ((pairs, 2), (single, 1)), True),
    "cortex-m55": Target("cortex-m55", 6, 16, 128, ((vectors, 1),)),
    "raspberry-pi": Target("raspberry-pi", 6, 16, 128, ((vectors, 1),)),
}
# Quads need a pass that sums x, which pays only when many rows share it.
_MANY_ROWS = 16
_CORTEX_M4_MANY_ROWS = Target("cortex-m4", 20, 8, 0, ((quads, 4), (pairs, 2), (single, 1)), True)


@dataclass(frozen=True, eq=False)
class Tile:
    layout: str
    first_row: int  # within its group
    rows: int
    weights: NDArray[Any]  # [groups, elements]: this tile of each group that has it
    stride: int  # elements from one block to the next


@dataclass(frozen=True, eq=False)
class Kernel:
    target: Target
    full_tiles: tuple[Tile, ...]  # of the groups that have target.group_rows rows
    last_tiles: tuple[Tile, ...]  # of the rows left over
    bias: NDArray[np.int64]  # makes up for target.zero
    blocks: int
    span: int  # the most blocks that one call may cover

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return self.full_tiles + self.last_tiles

    @property
    def weight_bytes(self) -> int:
        return sum(tile.weights.nbytes for tile in self.tiles)


def _tiles(groups: Weights, target: Target) -> tuple[Tile, ...]:
    """Cut up groups of one size: [groups, rows, columns]."""
    tiles, first = [], 0
    for layout, multiple in target.layouts:
        rows = (groups.shape[1] - first) // multiple * multiple
        if rows and len(groups):
            weights = np.array([layout(group[first : first + rows]).ravel() for group in groups])
            # How many times the layout runs through the columns.
            runs = rows if layout is plain else rows // 4 if layout is quads else 1
            stride = weights.shape[1] * target.block // (runs * groups.shape[2])
            tiles.append(Tile(layout.__name__, first, rows, weights, stride))
        first += rows
    return tuple(tiles)


def _span_of_24_bits(blocks: Weights) -> int:
    """The most consecutive blocks of [d, blocks, block] over which no input overflows 24 bits."""
    reach = 255 * np.concatenate([blocks.clip(0).sum(axis=2), (-blocks).clip(0).sum(axis=2)])
    totals = np.pad(reach.cumsum(axis=1), ((0, 0), (1, 0)))
    spans = range(1, min(blocks.shape[1], _MAX_SPAN_BLOCKS) + 1)
    return bisect_left(spans, 2**23, key=lambda n: (totals[:, n:] - totals[:, :-n]).max())


def plan_kernel(projection: Projection, target_name: str) -> Kernel:
    if target_name not in _TARGETS:
        raise UserError(f"There is no target {target_name}; pick one of {', '.join(_TARGETS)}.")
    target, d = _TARGETS[target_name], projection.d
    if target_name == "cortex-m4" and d >= _MANY_ROWS:
        target = _CORTEX_M4_MANY_ROWS
    if target_name == "cortex-m0" and d in (1, 3):  # too few pairs to make up for the odd row
        target = _TARGETS["cortex-m0-small"]
    w = np.pad(projection.weights, ((0, 0), (0, -projection.m % target.block))).astype(np.int32)
    columns, full_rows = w.shape[1], d - d % target.group_rows
    blocks = columns // target.block
    return Kernel(
        target,
        _tiles(w[:full_rows].reshape(-1, target.group_rows, columns), target),
        _tiles(w[None, full_rows:], target),
        projection.bias + target.zero * w.sum(axis=1, dtype=np.int64),
        blocks,
        _span_of_24_bits(w.reshape(d, blocks, -1)) if target.sums_have_24_bits else blocks,
    )
