"""Each channel's range, for the front ends."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.scaling import Kind, Scaling
from fewbytes.front_ends.spectrum import LEVEL_BITS

MAX_CHANNELS = 64
_OUTLIER = 64  # times the usual peak: a range that wide leaves the usual signal 13 bits
_CHUNK_VALUES = 1 << 23


def is_whole(values: NDArray[Any]) -> bool:
    chunks = np.array_split(values, 1 + values.size // _CHUNK_VALUES)
    return values.dtype.kind != "f" or all((chunk == np.rint(chunk)).all() for chunk in chunks)


def _ranges(
    windows: NDArray[Any], headroom: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's range in [n, time, channels], widened at each end by this share."""
    channels = windows.transpose(2, 0, 1)
    lows = np.array([channel.min(axis=1) for channel in channels], np.float64)
    highs = np.array([channel.max(axis=1) for channel in channels], np.float64)
    # Only a glitch is cut off: a loud class has its peaks in more than a few windows.
    low = np.quantile(lows, 0.002, axis=1, method="higher")
    high = np.quantile(highs, 0.998, axis=1, method="lower")
    reach = np.where(high > low, _OUTLIER / 2 * (high - low), np.inf)
    low = np.maximum(lows.min(axis=1), low - reach)
    high = np.minimum(highs.max(axis=1), high + reach)
    return low - (high - low) * headroom, high + (high - low) * headroom


def channel_scaling(
    windows: NDArray[Any], seen: tuple[float, float], headroom: float = 0.5
) -> Scaling:
    """By default with room for signals twice as strong as these."""
    low, high = _ranges(windows, headroom)
    kinds: tuple[Kind, ...] = ("uint8", "int16", "int32")
    for kind in kinds if is_whole(windows) else ():
        bounds = np.iinfo(kind)
        is_wanted = kind != "uint8" or windows.dtype == np.uint8
        if is_wanted and bounds.min <= seen[0] and seen[1] <= bounds.max:
            # One short of all int32, whose 2^32 values would have a gain of 0.
            low = np.floor(low).clip(max(bounds.min, 1 - 2**31), bounds.max).astype(np.int32)
            high = np.ceil(high).clip(low, bounds.max).astype(np.int32)
            return Scaling(kind, low, high, LEVEL_BITS, windows[0].size)
    low, high = low.astype(np.float32), high.astype(np.float32)
    high = np.where(high - low > 1e-30, high, low + np.maximum(1, np.abs(low)))
    return Scaling("float32", low, high, LEVEL_BITS, windows[0].size)
