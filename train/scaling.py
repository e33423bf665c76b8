"""Chooses, from the training samples, how readings become bytes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.scaling import MAX_INTEGER_SPAN, Kind
from fewbytes.preparation import Preparation
from train.fitting.front_ends.ranges import is_whole
from train.fitting.front_ends.spectrum import spectrum_preparation

_SURVEY_VALUES = 1 << 23
_ALIKE = 4  # ranges within this factor share one scale, at a cost of 2 bits at most
_WIDE_TABLE = 256  # more bytes than this in a row are pixels or a waveform


def _robust_range(readings: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each column's range, with room for new readings but none for far outliers."""
    least, most = readings.min(axis=0).astype(float), readings.max(axis=0).astype(float)
    tail = 0.005 if len(readings) < 4000 else 0.001
    low = np.quantile(readings, tail, axis=0, method="higher").astype(float)
    high = np.quantile(readings, 1 - tail, axis=0, method="lower").astype(float)
    reach = np.where(high > low, high - low, np.inf)  # a rare flag keeps its whole range
    low, high = np.maximum(least, low - reach), np.minimum(most, high + reach)
    return low - (high - low) / 8, high + (high - low) / 8


def _are_alike(low: NDArray[Any], high: NDArray[Any], factor: float) -> bool:
    """Whether the features of each column could share one range."""
    spans = np.where(high > low, high - low, np.inf)
    return bool((high.max(axis=0) - low.min(axis=0) <= factor * spans.min(axis=0)).all())


def choose_preparation(samples: NDArray[Any], spectrum: bool | int = False) -> Preparation:
    """spectrum adds the log-spectrum stage; a number is the length of its frames."""
    shape, flat = samples.shape[1:], samples.reshape(len(samples), -1)
    m, seen = flat.shape[1], (float(flat.min()), float(flat.max()))
    if max(map(abs, seen)) > 1e37:
        raise UserError("Some readings exceed 1e37, which float32 cannot scale; divide them first.")
    if spectrum is not False:
        return spectrum_preparation(samples, seen, None if spectrum is True else spectrum)
    has_no_fractions = is_whole(flat)
    is_bytes = has_no_fractions and seen[0] >= 0 and seen[1] <= 255
    if is_bytes and (len(shape) > 1 or m > _WIDE_TABLE):
        return Preparation.of_bytes(shape, seen)
    if is_bytes and _are_alike(flat.min(axis=0) * 1.0, flat.max(axis=0) * 1.0, _ALIKE**2):
        return Preparation.of_bytes(shape, seen)

    rows = np.random.default_rng(0).permutation(len(flat))[: max(256, _SURVEY_VALUES // m)]
    survey = flat[rows]
    low, high = _robust_range(survey)
    unseen = low == high  # in the survey; the rest of the data may yet vary
    low = np.where(unseen, flat.min(axis=0), low)
    high = np.where(unseen, flat.max(axis=0), high)
    for period in (1, shape[-1]):
        lows, highs = low.reshape(-1, period), high.reshape(-1, period)
        if _are_alike(lows, highs, _ALIKE):
            low, high = lows.min(axis=0), highs.max(axis=0)
            break

    fits = max(map(abs, seen)) < 2**30 and (high - low).max() < MAX_INTEGER_SPAN - 2
    if has_no_fractions and fits:
        kind: Kind = "int16" if seen[0] >= -(2**15) and seen[1] < 2**15 else "int32"
        bounds = np.iinfo(kind)
        low, high = np.floor(low).clip(min=bounds.min), np.ceil(high).clip(max=bounds.max)
        return Preparation(shape, kind, low.astype(np.int32), high.astype(np.int32), seen)
    low, high = low.astype(np.float32), high.astype(np.float32)
    high = np.where(high - low > 1e-30, high, low + np.maximum(1, np.abs(low)))
    return Preparation(shape, "float32", low, high, seen)
