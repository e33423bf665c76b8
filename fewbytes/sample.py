"""What a sample is: a picture, a signal or a row of features.

This is settled once, when the data is read, and the fleet stores it. Augmentation, the CNN, the
baselines and the report all ask it; none of them looks at a shape.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.schema import SampleKind as SampleKind
from fewbytes.schema import Schema

KINDS: tuple[SampleKind, ...] = get_args(SampleKind)

_LEAST_SIDE, _LEAST_INSTANTS = 6, 16
_MOST_CHANNELS = 15  # of a sensor whose windows might pass for narrow pictures
_TABLE_COLUMNS = 256  # more than this in a row are no hand-made features
_EXAMPLES, _EXAMPLE_VALUES = 256, 1 << 22
_LAGS = 8


@dataclass(frozen=True)
class SampleType:
    """A signal has a row for each instant, and one column. Features are channels alone."""

    kind: SampleKind
    rows: int
    columns: int
    channels: int
    channels_first: bool = False
    rate_hz: float | None = None  # of a signal's instants, if known

    @property
    def map_shape(self) -> tuple[int, int, int]:
        return self.rows, self.columns, self.channels

    @property
    def axes(self) -> tuple[int, int, int, int]:
        """The values as they lie in memory: [leading channels, rows, columns, last channels]."""
        if self.channels_first:
            return self.channels, self.rows, self.columns, 1
        return 1, self.rows, self.columns, self.channels

    @property
    def colours(self) -> str:
        """The order of a colour picture's channels. OpenCV's is the reverse, and looks the same."""
        is_colour = self.kind == "picture" and self.channels in (3, 4)
        return ", ".join("RGBA"[: self.channels]) if is_colour else ""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def picture_type(shape: tuple[int, ...]) -> SampleType:
    """Of three axes, the shorter of the outer two counts the channels."""
    match shape:
        case (m,) if math.isqrt(m) ** 2 == m:
            return SampleType("picture", math.isqrt(m), math.isqrt(m), 1)
        case (rows, columns):
            return SampleType("picture", rows, columns, 1)
        case (first, middle, last) if first < last:
            return SampleType("picture", middle, last, first, channels_first=first > 1)
        case (rows, columns, channels):
            return SampleType("picture", rows, columns, channels)
    raise UserError(
        f"Samples of {math.prod(shape):,} values make no picture as they are; "
        "give their --shape, such as 24x32 or 32x32x3."
    )


def signal_type(shape: tuple[int, ...], rate_hz: float | None = None) -> SampleType:
    """Of samples whose first axis is time."""
    time, *channels = [size for size in shape if size > 1] or [1]
    return SampleType("signal", time, 1, math.prod(channels), rate_hz=rate_hz)


def _signal_along_longest_axis(shape: tuple[int, ...]) -> SampleType:
    if shape[0] >= shape[-1]:
        return signal_type(shape)
    return SampleType("signal", shape[-1], 1, math.prod(shape[:-1]), channels_first=True)


def _correlation(centred: NDArray[np.float32], axis: int, lag: int) -> float:
    """Of values that lie this far apart along an axis of the examples."""
    along = np.moveaxis(centred, axis, -1)
    return float((along[..., lag:] * along[..., :-lag]).mean() / (np.square(along).mean() + 1e-30))


def _is_square_picture(centred: NDArray[np.float32]) -> bool:
    """Whether flat rows are pictures: a pixel is more like the one below it than like others."""
    side = math.isqrt(centred.shape[1])
    if side < _LEAST_SIDE or side * side != centred.shape[1]:
        return False
    below, before, after = (
        np.square(centred[:, lag:] - centred[:, :-lag]).mean()
        for lag in (side, side // 2, side + side // 2)
    )
    return bool(below < 0.8 * min(before, after))


def is_table(columns: NDArray[Any]) -> bool:
    """Whether neighbouring columns differ in spread, as neighbouring instants do not."""
    if len(columns) < 20 or columns.shape[1] > _TABLE_COLUMNS:
        return False
    centred = columns - np.median(columns, axis=0).astype(np.float64)
    # Every row counts alike, or a lone loud one would pass its own zigzag off as the spread.
    spread = (centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)).std(axis=0)
    logs = np.log(spread[spread > 0])
    return len(logs) > 1 and bool(np.median(np.abs(np.diff(logs))) > 0.5)


def _kind_of_rows(centred: NDArray[np.float32]) -> SampleKind:
    if _is_square_picture(centred):
        return "picture"
    if centred.shape[1] < _LEAST_INSTANTS or is_table(centred):
        return "features"
    likeness = max(_correlation(centred, 1, lag) for lag in range(1, _LAGS + 1))
    return "signal" if likeness > 0.15 else "features"


def _kind_of_grids(centred: NDArray[np.float32]) -> SampleKind:
    """A picture is smooth both ways. A signal is smooth in time, but not across its channels."""
    short, long = sorted(centred.shape[1:])
    if short < _LEAST_SIDE or long >= 4 * short or (short <= _MOST_CHANNELS and long > 2 * short):
        return "signal"
    across, along = (_correlation(centred, axis, 1) for axis in np.argsort(centred.shape[1:]) + 1)
    return "signal" if short < long and along > max(0.5, 3 * across) else "picture"


def infer_sample_type(samples: NDArray[Any], kind: SampleKind | None = None) -> SampleType:
    """For arrays [n, *shape], which do not say what they hold. With n = 0 the shape decides."""
    if kind not in (None, *KINDS):
        raise UserError(f"There is no kind of sample {kind!r}; give {', '.join(KINDS)}.")
    whole = samples.shape[1:]
    shape = tuple(size for size in whole if size > 1) or (1,)
    if kind is None:
        count = max(1, min(_EXAMPLES, _EXAMPLE_VALUES // math.prod(shape)))
        some = samples[:: 1 + len(samples) // count] if len(samples) else np.zeros((1, *shape))
        centred = (some - some.mean(axis=0, dtype=np.float64)).reshape(-1, *shape)
        centred = (centred / (np.abs(centred).max() or 1)).astype(np.float32)
        if len(shape) == 1:
            kind = "signal" if len(whole) == 2 and whole[1] == 1 else _kind_of_rows(centred)
        elif len(shape) == 2:
            kind = "picture" if len(whole) == 3 and whole[2] == 1 else _kind_of_grids(centred)
        else:
            kind = "picture" if len(shape) == 3 else "features"
    if kind == "features":
        return SampleType("features", 1, 1, math.prod(shape))
    return picture_type(shape) if kind == "picture" else _signal_along_longest_axis(shape)


def settle_sample_type(schema: Schema, samples: NDArray[Any]) -> SampleType:
    """What the user or the files say. Only bare arrays and rows are judged by their values."""
    if schema.kind in (None, "signal") and ((schema.window or 0) > 1 or schema.format == "ts"):
        return signal_type(samples.shape[1:], schema.rate_hz)
    return infer_sample_type(samples, schema.kind)
