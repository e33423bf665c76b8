"""Small networks that fit a device's flash and multiply-adds."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from fewbytes.sparse import GRANULE, pruned_flash_bytes
from train.baselines.picking import MOST_PICKED

MapShape = tuple[int, int, int]  # rows, columns, channels

_MOST_WIDTH, _MOST_PRUNED_WIDTH = 256, 96
_KEPT = (12, 32, 96)  # in each row of a pruned hidden layer
_MOST_CELLS = 1024  # that a first dense layer reads, unless they are channels
_ALL = 1 << 30


@dataclass(frozen=True)
class Layer:
    """A window that slides over the maps. One that covers them whole is a dense layer."""

    window: tuple[int, int]
    stride: tuple[int, int]
    channels: int  # that it reads
    width: int  # channels that it puts out; 0 for the mean of each channel
    positions: int
    kept: int = 0  # the weights in each row, if it is pruned

    @property
    def inputs(self) -> int:
        return math.prod(self.window) * self.channels

    def __str__(self) -> str:
        window = "x".join(str(side) for side in self.window if side > 1)
        if not self.width:
            return f"mean of {window}"
        if self.kept:
            return f"{self.width} rows pruned to {self.kept} weights"
        return f"dense {self.width}" if self.positions == 1 else f"{self.width} filters of {window}"


@dataclass(frozen=True)
class Design:
    """A ReLU follows each layer with weights but the last, which scores the classes."""

    layers: tuple[Layer, ...]
    picked: int = 0  # it reads only so many readings, the most telling ones; 0 for all
    picking_bytes: int = 0  # of the list or the mask that says which

    @property
    def flash_bytes(self) -> int:
        """As a projection's: int8 weights, a bias and a divisor a row. Scores need no divisor."""
        rows = sum(pruned_flash_bytes(x.width, x.inputs, x.kept or x.inputs) for x in self.layers)
        return rows - 4 * self.layers[-1].width + self.picking_bytes

    @property
    def multiply_adds(self) -> int:
        """An addition counts as one."""
        return sum(x.positions * (x.kept or x.inputs) * max(1, x.width) for x in self.layers)

    @property
    def is_pruned(self) -> bool:
        return any(layer.kept for layer in self.layers)

    def __str__(self) -> str:
        picking = f"{self.picked} picked readings, " if self.picked else ""
        return picking + ", ".join(map(str, self.layers))


def _design(shape: MapShape, *steps: tuple[int, int, int]) -> Design:
    """From each layer's window, stride and width. A window is cut down to the maps' size."""
    *sides, channels = shape
    layers = []
    for side, stride, width in steps:
        rows, columns = (min(side, size) for size in sides)
        if width or rows * columns > 1:
            sides = [(sides[0] - rows) // stride + 1, (sides[1] - columns) // stride + 1]
            strides = (stride, stride) if math.prod(sides) > 1 else (rows, columns)
            layers.append(Layer((rows, columns), strides, channels, width, math.prod(sides)))
            channels = width or channels
    return Design(tuple(layers))


def _least_block(shape: MapShape) -> int:
    excess = math.prod(shape) / _MOST_CELLS
    return math.ceil(excess**0.5 if shape[1] > 1 else excess)


def _pruned(layer: Layer, kept: float) -> Layer:
    """A weight with its column takes twice the flash, so a layer keeps a third at most, or all."""
    kept = GRANULE * math.ceil(kept / GRANULE)
    return replace(layer, kept=kept) if 3 * kept <= layer.inputs else layer


def _pruned_families(shape: MapShape, classes: int) -> Iterator[Callable[[int], Design]]:
    """A linear classifier, and MLPs whose scores take about a third of their weights."""
    block = _least_block(shape)
    means, scores = (block, block, 0), (_ALL, 1, classes)

    def linear(width: int) -> Design:
        *first, last = _design(shape, means, scores).layers
        return Design((*first, _pruned(last, GRANULE * width)))

    def hidden(kept: int, width: int) -> Design:
        *first, middle, last = _design(shape, means, (_ALL, 1, width), scores).layers
        return Design((*first, _pruned(middle, kept), _pruned(last, kept * width / classes / 2)))

    yield linear
    yield from (partial(hidden, kept) for kept in _KEPT)


def _families(shape: MapShape, classes: int) -> Iterator[Callable[[int], Design]]:
    """Each is a design as a function of its width."""
    rows, columns, channels = shape
    is_image, scores, mean = columns > 1, (_ALL, 1, classes), (_ALL, 1, 0)
    m, least = rows * columns * channels, _least_block(shape)

    def dense(block: int, depth: int, width: int) -> Design:
        return _design(shape, (block, block, 0), *[(_ALL, 1, width)] * depth, scores)

    def picking(count: int, *steps: tuple[int, int, int]) -> Design:
        design = _design((1, 1, count), *steps, scores)
        return replace(design, picked=count, picking_bytes=min(2 * count, math.ceil(m / 8)))

    def picking_dense(share: int, width: int) -> Design:
        return picking(math.ceil(min(m, MOST_PICKED) / share), (_ALL, 1, width))

    def convolutional(block: int, width: int) -> Design:
        return _design(shape, (block, block, 0), (4, 2, width), (3, 2, 2 * width), scores)

    def anywhere(side: int, stride: int, width: int) -> Design:
        """Filters whose mean answer counts, wherever the pattern was."""
        return _design(shape, (side, stride, width), mean, (_ALL, 1, 4 * width), scores)

    yield lambda width: picking(min(m, width))
    yield from (partial(picking_dense, share) for share in (2, 4))
    for block in (1, 2, 3, 4) if is_image else (1, 2, 4, 8):
        yield from (partial(dense, least * block, depth) for depth in (0, 1, 2))
    if is_image:
        yield from (partial(convolutional, max(1, least // 2) * block) for block in (1, 2))
    elif rows > 1:
        yield from (partial(anywhere, *each) for each in ((16, 16), (8, 8), (16, 4)))


def fitting_designs(
    shape: MapShape, classes: int, flash_bytes: int, multiply_adds: int
) -> list[Design]:
    """Of each family, the widest that fits and the widest in a third of the budget, which may
    overfit less; and the widest of each pruned family. If none fits, the smallest of them all.
    """
    families = list(_families(shape, classes))

    def widest(family: Callable[[int], Design], parts: int, most: int = _MOST_WIDTH) -> int:
        def is_over(width: int) -> bool:
            it = family(width)
            return it.flash_bytes > flash_bytes / parts or it.multiply_adds > multiply_adds / parts

        return bisect.bisect(range(1, most + 1), False, key=is_over)

    found = [each(width) for parts in (1, 3) for each in families if (width := widest(each, parts))]
    for each in _pruned_families(shape, classes):
        if (width := widest(each, 1, _MOST_PRUNED_WIDTH)) and each(width).is_pruned:
            found.append(each(width))
    smallest = min((family(1) for family in families), key=lambda design: design.flash_bytes)
    return list(dict.fromkeys(found)) or [smallest]
