"""Chooses, from the training samples, the frames and bands of a log spectrum."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.scaling import Scaling
from fewbytes.front_ends.spectrum import (
    MAX_FRAME,
    MAX_FRAMES,
    MIN_FRAME,
    STEPS_AN_OCTAVE,
    Spectrum,
    logarithm,
)
from fewbytes.preparation import Preparation, describe_shape
from fewbytes.sample import is_table
from train.fitting.front_ends.ranges import MAX_CHANNELS, channel_scaling

MAX_READINGS = 1 << 22  # in a window: 87 s at 48 kHz
_USUAL_FRAME = 512  # 32 ms at 16 kHz
_USUAL_BYTES = 1024  # of a spectrum; more cost flash, and training data to learn their weights
_MOST_SLICES, _SLICE_FRAMES, _SLICE_BANDS = 16, 2, 32
_UNSTEADY_DB = 3.0  # slices that differ by more than this are worth telling apart
_EXAMPLE_VALUES = 1 << 21
_FRAME_S, _LEAST_MEL_FRAME, _LEAST_FRAMES, _MOST_MEL_SLICES = 0.032, 64, 12, 64
_MEL_BANDS, _LOWEST_HZ, _HIGHEST_HZ, _MEL_CORNER_HZ = 24, 100, 7600, 700


def _time_and_channels(examples: NDArray[Any]) -> tuple[int, int]:
    shape = examples.shape[1:]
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
    if len(shape) == 1 and is_table(examples):
        raise UserError(
            f"--spectrum needs a time axis, but neighbours among these {time} columns are unlike "
            "in scale; leave it out, or say how they are laid out with --shape TIMExCHANNELS."
        )
    return time, channels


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


def _examples(windows: NDArray[Any]) -> NDArray[Any]:
    rows = np.random.default_rng(0).permutation(len(windows))
    return windows[rows[: max(32, _EXAMPLE_VALUES // windows[0].size)]]


def _levels(windows: NDArray[Any], scaling: Scaling) -> NDArray[Any]:
    some = _examples(windows)
    return scaling(some.reshape(len(some), -1)).reshape(some.shape)


def usual_spectrum(windows: NDArray[Any], scaling: Scaling, frame: int | None = None) -> Spectrum:
    """One fine spectrum for signals that are steady, and a row of coarse ones for the others."""
    _, time, channels = windows.shape
    chosen, levels = _frame(time, frame), _levels(windows, scaling)
    bands = chosen // 2 if frame else max(_SLICE_BANDS, _USUAL_BYTES // channels)
    spectrum = plan_spectrum(time, chosen, 1, bands)
    slices = min(_MOST_SLICES, spectrum.frames // _SLICE_FRAMES)
    if slices > 1 and _is_unsteady(levels, chosen, slices):
        bands = max(_SLICE_BANDS, _USUAL_BYTES // (2 * slices * channels))
        spectrum = plan_spectrum(time, chosen, slices, bands)
    return replace(spectrum, floor=_floor(spectrum, levels))


def coarse_spectrum(windows: NDArray[Any], scaling: Scaling, usual: Spectrum) -> Spectrum | None:
    """A cheaper one: shorter frames and fewer bands, summed over the whole window."""
    if (frame := usual.frame // 4) < MIN_FRAME:
        return None
    spectrum = plan_spectrum(windows.shape[1], frame, 1, _SLICE_BANDS)
    return replace(spectrum, floor=_floor(spectrum, _levels(windows, scaling)))


def _mel_edges(frame: int, rate_hz: float) -> tuple[int, ...]:
    """After the mean level, a band of rumble; then bands of equal width in mels."""
    low, high = np.log1p(np.array([_LOWEST_HZ, min(_HIGHEST_HZ, rate_hz / 2)]) / _MEL_CORNER_HZ)
    edges = [1]
    for hz in _MEL_CORNER_HZ * np.expm1(np.linspace(low, high, _MEL_BANDS + 1)[:-1]):
        edges.append(max(edges[-1] + 1, round(hz * frame / rate_hz)))
    return (*(edge for edge in edges if edge < frame // 2), frame // 2)


def mel_spectrogram(
    windows: NDArray[Any], scaling: Scaling, rate_hz: float | None
) -> Spectrum | None:
    """Frames of about 32 ms, as is usual for sound, if a window holds enough of them."""
    time = windows.shape[1]
    instants = _FRAME_S * rate_hz if rate_hz and rate_hz > 10 * _LOWEST_HZ else min(512, time / 24)
    frame = int(np.clip(2 ** round(np.log2(instants)), _LEAST_MEL_FRAME, MAX_FRAME))
    hop = 5 * frame // 8
    if (frames := (time - frame) // hop + 1) < _LEAST_FRAMES:
        return None
    slice_frames = -(-frames // _MOST_MEL_SLICES)
    edges = _mel_edges(frame, max(rate_hz or frame / _FRAME_S, 20 * _LOWEST_HZ))
    spectrum = Spectrum(frame, hop, frames // slice_frames, slice_frames, edges)
    # The floor is as low as the loudest sound allows, since the levels are made relative.
    loudest = int(
        logarithm(spectrum.sums(_levels(windows, scaling))[:, :, 1:].max(keepdims=True)).max()
    )
    return replace(spectrum, floor=max(0, loudest + 2 * STEPS_AN_OCTAVE - 255))


def spectrum_preparation(
    samples: NDArray[Any], seen: tuple[float, float], frame: int | None
) -> Preparation:
    """What --spectrum asks for."""
    windows = samples.reshape(len(samples), *_time_and_channels(_examples(samples)))
    scaling = channel_scaling(windows, seen)
    front_ends = (usual_spectrum(windows, scaling, frame),)
    return Preparation(samples.shape[1:], scaling.kind, scaling.low, scaling.high, seen, front_ends)
