"""Tells input in other units, which would get confident, wrong labels, from an extreme event."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation

_FAR_SHARE = 0.05  # fewer stray readings say nothing about units
_OVERSHOOT = 16  # of bytes that were filtered or resampled as floats
_LEAST_PIXELS = 32  # a sample of fewer bytes is more likely a row of measurements
_UNIT_FACTOR = 30  # the least by which another unit is taken to differ: Pa and hPa, mV and V


def _is_shrunk(flat: NDArray[Any], low: float, high: float, preparation: Preparation) -> bool:
    least, most = preparation.seen
    if flat.dtype == np.uint8:
        return most > 1023  # bytes, for a model of 12 or 16 bits
    if flat.dtype.kind not in "fb" or low == high or most - least < 8:
        return False
    if preparation.kind == "float32":
        # Small floats may be a quiet sensor, unless the model was trained on pixels.
        return low >= 0 and high <= 1 and 0 <= least < 32 and 224 < most <= 255
    is_tiny = max(-low, high) <= max(1, (most - least) / 64)
    return is_tiny and (flat.dtype.kind == "b" or bool((flat % 1).any()))


def _takes_pixels(preparation: Preparation) -> bool:
    is_bytes = preparation.kind == "uint8" and not preparation.reading.window
    return is_bytes and preparation.raw_count >= _LEAST_PIXELS


def _bounds(preparation: Preparation) -> tuple[float, float]:
    """The training range, with its own width added at each end."""
    least, most = preparation.seen
    floor, ceiling = 2 * least - most, 2 * most - least
    if _takes_pixels(preparation):
        return max(floor, -_OVERSHOOT), min(ceiling, 255 + _OVERSHOOT)
    return floor, ceiling


def _is_swollen(flat: NDArray[Any], preparation: Preparation) -> bool:
    """Whether no sample but a blank one could be an event. Pixels have no extreme events."""
    filled = np.count_nonzero(flat, axis=1)
    if _takes_pixels(preparation):
        (floor, ceiling), enough = _bounds(preparation), 0 * filled
    else:
        ceiling = _UNIT_FACTOR * max(map(abs, preparation.seen))
        floor, enough = -ceiling, filled // 2
    far = np.count_nonzero((flat < floor) | (flat > ceiling), axis=1)
    is_impossible = far[filled > 0] > enough[filled > 0]
    return bool(is_impossible.all() and far.sum() >= _FAR_SHARE * flat.size)


def require_scale(
    flat: NDArray[Any], preparation: Preparation, cure: str = "give them in its units"
) -> None:
    """Refuse raw samples [n, m] that cannot be in the units of the training data."""
    if not flat.size:
        return
    low, high = float(flat.min()), float(flat.max())
    if not np.isfinite(high - low):
        return  # preparation names that fault
    floor, ceiling = _bounds(preparation)
    is_swollen = (low < floor or high > ceiling) and _is_swollen(flat, preparation)
    if is_swollen or _is_shrunk(flat, low, high, preparation):
        least, most = preparation.seen
        raise UserError(
            f"The readings run from {low:.4g} to {high:.4g} but the model was trained on "
            f"{least:.4g} to {most:.4g}, so they are scaled unlike the training data; {cure}."
        )


def describe_extremes(flat: NDArray[Any], preparation: Preparation, first: int = 0) -> str | None:
    """A sentence on the samples that lie far outside the training range, if there are any."""
    floor, ceiling = _bounds(preparation)
    if not flat.size or (floor <= float(flat.min()) and float(flat.max()) <= ceiling):
        return None
    rows = np.flatnonzero(((flat < floor) | (flat > ceiling)).any(axis=1))
    low, high = float(flat[rows].min()), float(flat[rows].max())
    others = f" and {len(rows) - 1:,} more reach" if len(rows) > 1 else " reaches"
    least, most = preparation.seen
    return (
        f"Sample {first + rows[0]}{others} {high if high > ceiling else low:.4g}, far outside the "
        f"training range of {least:.4g} to {most:.4g}; such samples are clipped and sent."
    )
