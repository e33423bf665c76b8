"""The rows of W, drawn in the shape of what they multiply."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.fixed_filters import FixedFilters
from fewbytes.preparation import Preparation, describe_shape
from harness.report.pictures import colour_picture, signed_picture

MAX_ROWS = 12
_SIDE_PX, _STRIP_PX, _STRIP_CHANNELS, _MAX_NAMES = 48, 256, 16, 24


@dataclass(frozen=True)
class WeightPictures:
    style: str  # grey, colour, map or strip
    pictures: list[str]  # one for each row of W
    caption: str
    columns: list[str] = field(default_factory=list)  # a small table's names


def _scaled(rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Each row by itself. A few outlying weights would leave all the others pale."""
    sizes = (np.percentile(np.abs(row[row != 0]), 99.5) if row.any() else 1 for row in rows)
    return [(row / size).clip(-1, 1) for row, size in zip(rows, sizes, strict=True)]


def _as_pictures(rows: NDArray[Any]) -> WeightPictures:
    """[d, height, width] or [d, height, width, channels]."""
    caption, is_colour = f"as a picture of {describe_shape(rows.shape[1:])}", rows.shape[3:] == (3,)
    if rows.ndim == 4 and not is_colour:
        rows, caption = rows.sum(axis=3), f"{caption} with its channels added"
    step = -(-max(rows.shape[1:3]) // _SIDE_PX)
    for axis in (1, 2):
        rows = np.add.reduceat(rows, np.arange(0, rows.shape[axis], step), axis)
    style, draw = ("colour", colour_picture) if is_colour else ("grey", signed_picture)
    caption += ", scaled down" * (step > 1)
    return WeightPictures(style, [draw(row) for row in _scaled(rows)], caption)


def _as_strips(
    rows: NDArray[Any], width_px: int = _STRIP_PX, height_px: int = _STRIP_CHANNELS
) -> list[str]:
    """[d, length, channels]. A long one keeps the extremes: a mean would cancel an oscillation."""
    for axis, most in ((1, width_px), (2, height_px)):
        starts = np.arange(0, rows.shape[axis], -(-rows.shape[axis] // most))
        high, low = (pool.reduceat(rows, starts, axis) for pool in (np.maximum, np.minimum))
        rows = np.where(high >= -low, high, low)
    return [signed_picture(row.T) for row in _scaled(rows)]


def _channels_down(channels: int, names: Sequence[str]) -> str:
    listed = f" ({', '.join(names)})" if len(names) == channels <= _MAX_NAMES else ""
    return f", with {channels:,} channels from top to bottom{listed}" * (channels > 1)


def _behind_front_end(rows: NDArray[Any], preparation: Preparation) -> WeightPictures:
    """[d, m]. Slices of time run across, where there are several."""
    last, signal = preparation.stages[-1]
    caption = f"over {last.describe_output()}"
    if isinstance(last, FixedFilters):
        counts = rows[:, : last.counts].reshape(len(rows), len(last.kernels), -1)
        means = np.repeat(rows[:, last.counts :, None], counts.shape[2], axis=2)
        caption += ": a column for each, with a filter's thresholds from top to bottom"
        return WeightPictures("strip", _as_strips(np.concatenate([counts, means], axis=1)), caption)
    channels = preparation.channels if last.keeps_time else 1  # filters mix the channels
    down = _channels_down(channels, preparation.reading.column_names)
    maps = rows.reshape(len(rows), last.output_shape(signal)[0], -1, channels)
    if maps.shape[1] == 1:
        return WeightPictures("strip", _as_strips(maps[:, 0]), caption + down)
    upright = maps[:, :, ::-1].swapaxes(2, 3).reshape(*maps.shape[:2], -1)
    caption += f": the slices run across, and the {'bands' if last.keeps_time else 'filters'} up"
    return WeightPictures("map", _as_strips(upright, _SIDE_PX, _SIDE_PX), caption + down)


def draw_weights(weights: NDArray[np.int8], preparation: Preparation) -> WeightPictures:
    rows = weights[:MAX_ROWS].astype(np.float32)
    if preparation.front_ends:
        return _behind_front_end(rows, preparation)
    sample, names = preparation.sample_type, preparation.reading.column_names
    rows = np.moveaxis(rows.reshape(-1, *sample.axes), 1, -1).reshape(-1, *sample.map_shape)
    if sample.kind == "picture":
        return _as_pictures(rows if sample.channels > 1 else rows[..., 0])

    channels = sample.channels if sample.kind == "signal" else 1
    caption = f"over the {preparation.m // channels:,} values of a sample from left to right"
    caption += _channels_down(channels, names)
    strips = _as_strips(rows.reshape(len(rows), -1, channels))
    is_small_table = sample.kind == "features" and len(names) == preparation.m <= _MAX_NAMES
    return WeightPictures("strip", strips, caption, names if is_small_table else [])
