"""Chooses, from the training samples, the ranges, frames and bands of a log spectrum."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.scaling import Kind, Scaling
from fewbytes.front_ends.spectrum import (
    LEVEL_BITS,
    MAX_FRAME,
    MAX_FRAMES,
    MIN_FRAME,
    STEPS_AN_OCTAVE,
    Spectrum,
    logarithm,
)
from fewbytes.preparation import Preparation, describe_shape
from fewbytes.sample import is_table

MAX_CHANNELS = 64
MAX_READINGS = 1 << 22  # in a window: 87 s at 48 kHz
_USUAL_FRAME = 512  # 32 ms at 16 kHz
_USUAL_BYTES = 1024  # of a spectrum; more cost flash, and training data to learn their weights
_MOST_SLICES, _SLICE_FRAMES, _SLICE_BANDS = 16, 2, 32
_UNSTEADY_DB = 3.0  # slices that differ by more than this are worth telling apart
_OUTLIER = 64  # times the usual peak: a range that wide leaves the usual signal 13 bits
_SURVEY_VALUES = 1 << 21


def _time_and_channels(survey: NDArray[Any]) -> tuple[int, int]:
    shape = survey.shape[1:]
    sizes = [size for size in shape if size > 1]
    time, channels = (*sizes, 1, 1)[:2]
    if len(sizes) == 2 and time <= MAX_CHANNELS and channels >= max(MIN_FRAME, 2 * time):
        raise UserError(
            f"--spectrum takes time first and channels last, but each sample is "
            f"{describe_shape(shape)}; swap the last two axes, as x.swapaxes(-1, -2) does."
        )
    if len(sizes) > 2 or time < max(MIN_FRAME, 2 * channels) or channels > MAX_CHANNELS:
        raise UserError(
            f"--spectrum takes windows of {MIN_FRAME} or more instants in up to {MAX_CHANNELS} "
            f"channels, and samples of {describe_shape(shape)} values have no such time axis; "
            "leave it out, or cut recordings into longer windows with --window."
        )
    if time * channels > MAX_READINGS:
        raise UserError(
            f"--spectrum takes up to {MAX_READINGS:,} readings a sample, not "
            f"{time * channels:,}; give a shorter --window."
        )
    if len(shape) == 1 and is_table(survey):
        raise UserError(
            f"--spectrum needs a time axis, but neighbours among these {time} columns are unlike "
            "in scale; leave it out, or say how they are laid out with --shape TIMExCHANNELS."
        )
    return time, channels


def _ranges(windows: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's range in [n, time, channels], with room for signals twice as strong."""
    channels = windows.transpose(2, 0, 1)
    lows = np.array([channel.min(axis=1) for channel in channels], np.float64)
    highs = np.array([channel.max(axis=1) for channel in channels], np.float64)
    # Only a glitch is cut off: a loud class has its peaks in more than a few windows.
    low = np.quantile(lows, 0.002, axis=1, method="higher")
    high = np.quantile(highs, 0.998, axis=1, method="lower")
    reach = np.where(high > low, _OUTLIER / 2 * (high - low), np.inf)
    low = np.maximum(lows.min(axis=1), low - reach)
    high = np.minimum(highs.max(axis=1), high + reach)
    return low - (high - low) / 2, high + (high - low) / 2


def _scaling(windows: NDArray[Any], seen: tuple[float, float], is_whole: bool) -> Scaling:
    low, high = _ranges(windows)
    kinds: tuple[Kind, ...] = ("uint8", "int16", "int32")
    for kind in kinds if is_whole else ():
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


def _edges(bins: int, bands: int) -> tuple[int, ...]:
    """Bands of one bin at first, and then of equal width in octaves."""
    edges = [1]
    for left in range(min(bands, bins) - 1, 0, -1):
        edges.append(max(edges[-1] + 1, round(edges[-1] * (bins / edges[-1]) ** (1 / left))))
    return tuple(edges)


def plan_spectrum(time: int, frame: int, slices: int, bands: int) -> Spectrum:
    """Frames that overlap by about half, and leave as little of the window's end as they can."""
    wanted = (1 + (time - frame) / (frame / 2)) / slices
    plans = []
    for slice_frames in range(max(1, round(0.9 * wanted)), round(1.1 * wanted) + 2):
        gaps = slices * slice_frames - 1
        hop = min(frame, (time - frame) // gaps) if gaps else frame
        if hop:
            unread = time - frame - gaps * hop
            cost = unread + time * abs(slice_frames / wanted - 1) / 4
            plans.append((cost, hop, slice_frames))
    _, hop, slice_frames = min(plans)
    return Spectrum(frame, hop, slices, slice_frames, _edges(frame // 2, bands))


def _is_unsteady(levels: NDArray[Any], frame: int, slices: int) -> bool:
    """Whether the loudness of broad bands changes within a tenth of the windows, as speech does."""
    thirds = (1, frame // 16 + 1, frame // 4, frame // 2)
    broad = replace(plan_spectrum(levels.shape[1], frame, slices, 2), edges=thirds)
    decibels = logarithm(broad.sums(levels)[:, :, 1:]) * 6.02 / STEPS_AN_OCTAVE
    return bool(np.quantile(decibels.std(axis=1).max(axis=(1, 2)), 0.9) > _UNSTEADY_DB)


def _floor(spectrum: Spectrum, levels: NDArray[Any]) -> int:
    """Just under the quietest sound, so that digital silence is no far outlier."""
    sums = spectrum.sums(levels)[:, :, 1:]
    if not sums.any():
        raise UserError(
            "--spectrum finds nothing that varies within a window; leave it out, "
            "or give a longer --window."
        )
    logs = logarithm(sums[sums > 0])
    quiet, loud = int(np.quantile(logs, 0.001)), int(logs.max())
    return max(quiet - STEPS_AN_OCTAVE, loud + 2 * STEPS_AN_OCTAVE - 255, 0)


def _frame(time: int, asked: int | None) -> int:
    if asked is None:
        # Hann's window fades a frame's ends, so a sample needs two frames at least.
        return min(_USUAL_FRAME, max(MIN_FRAME, 1 << (2 * time // 3).bit_length() - 1))
    allowed = [
        frame
        for frame in 2 ** np.arange(MAX_FRAME.bit_length())
        if MIN_FRAME <= frame <= time and 3 * time // frame <= MAX_FRAMES
    ]
    if asked not in allowed:
        raise UserError(
            f"Windows of {time:,} instants cannot have frames of {asked}; give --spectrum alone, "
            f"or with one of {', '.join(map(str, allowed))}."
        )
    return int(asked)


def choose_spectrum(
    samples: NDArray[Any], seen: tuple[float, float], is_whole: bool, frame: int | None
) -> Preparation:
    """One fine spectrum for signals that are steady, and a row of coarse ones for the others."""
    rows = np.random.default_rng(0).permutation(len(samples))
    survey = samples[rows[: max(32, _SURVEY_VALUES // samples[0].size)]]
    time, channels = _time_and_channels(survey)
    chosen = _frame(time, frame)
    scaling = _scaling(samples.reshape(len(samples), time, channels), seen, is_whole)
    bands = chosen // 2 if frame else max(_SLICE_BANDS, _USUAL_BYTES // channels)
    spectrum = plan_spectrum(time, chosen, 1, bands)
    levels = scaling(survey.reshape(len(survey), -1)).reshape(-1, time, channels)

    slices = min(_MOST_SLICES, spectrum.frames // _SLICE_FRAMES)
    if slices > 1 and _is_unsteady(levels, chosen, slices):
        bands = max(_SLICE_BANDS, _USUAL_BYTES // (2 * slices * channels))
        spectrum = plan_spectrum(time, chosen, slices, bands)
    spectrum = replace(spectrum, floor=_floor(spectrum, levels))
    return Preparation(
        samples.shape[1:], scaling.kind, scaling.low, scaling.high, seen, (spectrum,)
    )
