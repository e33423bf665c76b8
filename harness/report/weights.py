"""The rows of W, drawn in the shape of what they multiply."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.preparation import Preparation, describe_shape
from harness.report.pictures import colour_picture, signed_picture

MAX_ROWS = 12
_SIDE_PX, _STRIP_PX, _STRIP_CHANNELS, _MAX_NAMES = 48, 256, 16, 24


@dataclass(frozen=True)
class WeightPictures:
    style: str  # grey, colour or strip
    pictures: list[str]  # one for each row of W
    caption: str
    columns: list[str] = field(default_factory=list)  # a small table's names


def _scaled(rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Each row by itself. A few outlying weights would leave all the others pale."""
    return [(row / max(np.percentile(np.abs(row), 99.5), 1)).clip(-1, 1) for row in rows]


def _runs(size: int, most: int) -> NDArray[np.intp]:
    return np.arange(0, size, -(-size // most))


def _as_pictures(rows: NDArray[Any]) -> WeightPictures:
    """[d, height, width] or [d, height, width, channels]."""
    caption, is_colour = f"as a picture of {describe_shape(rows.shape[1:])}", rows.shape[3:] == (3,)
    if rows.ndim == 4 and not is_colour:
        rows, caption = rows.sum(axis=3), f"{caption} with its channels added"
    step = -(-max(rows.shape[1:3]) // _SIDE_PX)
    for axis in (1, 2):
        rows = np.add.reduceat(rows, np.arange(0, rows.shape[axis], step), axis)
    draw = colour_picture if is_colour else signed_picture
    caption += ", scaled down" * (step > 1)
    return WeightPictures(
        "colour" if is_colour else "grey", [draw(row) for row in _scaled(rows)], caption
    )


def _as_strips(rows: NDArray[Any]) -> list[str]:
    """[d, length, channels]. A long one keeps the extremes: a mean would cancel an oscillation."""
    for axis, most in ((1, _STRIP_PX), (2, _STRIP_CHANNELS)):
        starts = _runs(rows.shape[axis], most)
        high, low = (pool.reduceat(rows, starts, axis) for pool in (np.maximum, np.minimum))
        rows = np.where(high >= -low, high, low)
    return [signed_picture(row.T) for row in _scaled(rows)]


def draw_weights(weights: NDArray[np.int8], preparation: Preparation) -> WeightPictures:
    sample, names = preparation.x_type, preparation.reading.column_names
    maps = np.moveaxis(weights[:MAX_ROWS].reshape(-1, *sample.axes), 1, -1).astype(np.float32)
    rows = maps.reshape(len(maps), *sample.map_shape)
    if sample.kind == "picture":
        return _as_pictures(rows if sample.channels > 1 else rows[..., 0])

    channels = sample.channels if sample.kind == "signal" else 1
    caption = f"over the {preparation.m // channels:,} values of a sample from left to right"
    if preparation.front_ends:
        channels = preparation.channels
        caption = f"over {preparation.front_ends[-1].describe_output()}"
    if channels > 1:
        listed = f" ({', '.join(names)})" if len(names) == channels <= _MAX_NAMES else ""
        caption += f", with {channels:,} channels from top to bottom{listed}"
    strips = _as_strips(rows.reshape(len(rows), -1, channels))
    is_small_table = sample.kind == "features" and len(names) == preparation.m <= _MAX_NAMES
    return WeightPictures("strip", strips, caption, names if is_small_table else [])
