"""How each target cuts all of W up and lays it out for its kernel.

Rows are taken a group at a time, which bounds the stack, and columns a block at a time. A group is
one or more tiles, and a tile is what one function in templates/kernels/ multiplies.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from export.device.speeds import STREAMED_PIECE, Work
from export.device.targets import PORTABLE, Method, Target
from fewbytes.projection import Projection
from fewbytes.sparse import DENSE_ROW_BYTES

Weights = NDArray[np.int32]  # [rows, columns], the columns in whole blocks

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


def columns(w: Weights) -> NDArray[np.int8]:
    return w.T.astype(np.int8)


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


_PACKERS: dict[str, Callable[[Weights], NDArray[Any]]] = {
    layout.__name__: layout
    for layout in (plain, vectors, columns, unsigned, wide_pairs, single, pairs, quads)
}


@dataclass(frozen=True, eq=False)
class Tile:
    layout: str
    first_row: int  # within its group
    rows: int
    weights: NDArray[Any]  # [groups, elements]: this tile of each group that has it
    stride: int  # elements from one block to the next


@dataclass(frozen=True, eq=False)
class DenseKernel:
    form: ClassVar[str] = "dense"
    method: Method
    m: int
    full_tiles: tuple[Tile, ...]  # of the groups that have method.group_rows rows
    last_tiles: tuple[Tile, ...]  # of the rows left over
    tail: NDArray[np.int8]  # [d, columns]: those after the last block, where it is not padded
    bias: NDArray[np.int64]  # makes up for method.zero
    blocks: int
    span: int  # the most blocks that one call may cover

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return self.full_tiles + self.last_tiles

    @property
    def weight_bytes(self) -> int:
        return sum(tile.weights.nbytes for tile in self.tiles) + self.tail.nbytes

    @property
    def flash_bytes(self) -> int:
        """With a bias and a divisor for each row."""
        return self.weight_bytes + DENSE_ROW_BYTES * len(self.bias)

    @property
    def ram_bytes(self) -> int:
        return 4 * len(self.bias) + 4

    @property
    def multiply_adds(self) -> int:
        return len(self.bias) * self.m

    @property
    def work(self) -> Work:
        d, block = len(self.bias), self.method.block
        tiles, pieces = sum(len(tile.weights) for tile in self.tiles), -(-self.m // STREAMED_PIECE)
        ragged = tiles * bool(self.m % block)
        return Work(d * self.blocks * block, d, tiles * pieces, ragged, d * pieces)


def _tiles(groups: Weights, method: Method) -> tuple[Tile, ...]:
    """Cut up groups of one size: [groups, rows, columns]."""
    tiles, first = [], 0
    for name, multiple in method.layouts.items():
        layout = _PACKERS[name]
        rows = (groups.shape[1] - first) // multiple * multiple
        if rows and len(groups):
            weights = np.array([layout(group[first : first + rows]).ravel() for group in groups])
            # How many times the layout runs through the columns.
            runs = rows if layout is plain else rows // 4 if layout is quads else 1
            stride = weights.shape[1] * method.block // (runs * groups.shape[2])
            tiles.append(Tile(name, first, rows, weights, stride))
        first += rows
    return tuple(tiles)


def _span_of_24_bits(blocks: Weights) -> int:
    """The most consecutive blocks of [d, blocks, block] over which no input overflows 24 bits."""
    reach = 255 * np.concatenate([blocks.clip(0).sum(axis=2), (-blocks).clip(0).sum(axis=2)])
    totals = np.pad(reach.cumsum(axis=1), ((0, 0), (1, 0)))
    spans = range(1, min(blocks.shape[1], _MAX_SPAN_BLOCKS) + 1)
    return bisect_left(spans, 2**23, key=lambda n: (totals[:, n:] - totals[:, :-n]).max())


def _lay_out(projection: Projection, method: Method, blocks: int) -> DenseKernel:
    """Columns that fall short of these blocks are padded, and any beyond them are the tail."""
    d, width = projection.d, blocks * method.block
    w = np.pad(projection.weights, ((0, 0), (0, method.block)))[:, :width].astype(np.int32)
    full_rows = d - d % method.group_rows
    return DenseKernel(
        method,
        projection.m,
        _tiles(w[:full_rows].reshape(-1, method.group_rows, width), method),
        _tiles(w[None, full_rows:], method),
        projection.weights[:, width:],
        projection.bias + method.zero * w.sum(axis=1, dtype=np.int64),
        blocks,
        _span_of_24_bits(w.reshape(d, blocks, -1)) if method.sums_have_24_bits else blocks,
    )


def dense_kernels(projection: Projection, target: Target) -> Iterator[DenseKernel]:
    """From the fastest to those with exactly one byte for each weight."""
    for method in (*target.methods, PORTABLE):  # the last for a sample shorter than a block
        if projection.d in method.suits_d:
            blocks, rest = divmod(projection.m, method.block)
            if rest:
                yield _lay_out(projection, method, blocks + 1)
            if blocks:
                yield _lay_out(projection, method, blocks)
