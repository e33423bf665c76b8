"""Raw signals, varied as the world varies them: in time, pace, level, noise and orientation."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.trigger import Trigger
from fewbytes.preparation import Preparation
from train.data.events import cut_event

Floats = NDArray[np.float32]

_PACE, _SHIFT, _TRIGGER_JITTER = 0.08, 0.1, 0.04  # relative to the window
_ROTATION_RADIANS = 0.08  # about each axis
_GAIN_DB = {True: (-14.0, 6.0), False: (-2.5, 2.5)}  # by whether the signal is a sound
_NOISE_DB = {True: (-42.0, -10.0), False: (-45.0, -20.0)}  # relative to the sample
_NOISY_SHARE = 0.7
_NOISES, _NOISE_VALUES = 48, 1 << 21
_LEAST_WAVEFORM = 256
_FINAL_SAMPLES = {"quick": 8000, "normal": 36_000, "best": 100_000}  # with their copies
_MOST_COPIES, _MOST_VARIED_VALUES, _CHUNK_VALUES = 32, 1 << 29, 1 << 18


def is_waveform(windows: NDArray[Any]) -> bool:
    """Whether [n, time, channels] swing quickly about a fixed level, as sound and vibration do."""
    some = windows[:: 1 + len(windows) // 200].astype(np.float32)
    centred = some - some.mean(axis=1, keepdims=True)
    crossings = np.count_nonzero(np.diff(centred > 0, axis=1), axis=1)
    is_level = np.median(some.mean(axis=1).std(axis=0) / (centred.std(axis=(0, 1)) + 1e-30)) < 0.3
    return bool(some.shape[1] >= _LEAST_WAVEFORM and np.median(crossings) >= 32 and is_level)


def _reflected(positions: NDArray[Any], last: int) -> NDArray[Any]:
    return np.asarray(np.abs(last - np.abs(last - np.abs(positions))))


@lru_cache(maxsize=1)
def _noises(time: int) -> Floats:
    """[k, time]: of unit power, from white to brown, with random resonances and swells."""
    rng, length = np.random.default_rng(0), 4 * time
    count = max(4, min(_NOISES, _NOISE_VALUES // length))
    octaves = np.log2(np.arange(length // 2 + 1).clip(length / 256, None))

    def smooth(at: NDArray[Any], knots: int) -> NDArray[Any]:
        grid = np.linspace(at[0], at[-1], knots)
        return np.array([np.interp(at, grid, rng.normal(size=knots)) for _ in range(count)])

    tilt = rng.uniform(-1, 0.1, (count, 1)) * octaves
    gains = 2 ** (tilt + 0.6 * smooth(octaves, 10))
    noises = np.fft.irfft(np.fft.rfft(rng.normal(size=(count, length))) * gains)
    noises *= 2 ** (rng.uniform(0, 0.6, (count, 1)) * smooth(np.arange(length), 24))
    return np.asarray(noises / noises.std(axis=1, keepdims=True), np.float32)


@dataclass(frozen=True, eq=False)
class SignalAugmentation:
    """A strength of 1 is the usual variety of the field, and scales each change in proportion."""

    strength: float
    is_sound: bool
    trigger: Trigger | None  # if set, each varied window is cut again by it
    time: int

    def __call__(self, windows: NDArray[Any], rng: np.random.Generator) -> Floats:
        """[n, time, channels] to a varied copy of each."""
        x = self._retimed(windows.astype(np.float32), rng)
        count, time, channels = x.shape
        if channels % 3 == 0 and not self.is_sound:  # the axes of motion sensors in one housing
            from scipy.spatial.transform import Rotation

            angles = rng.normal(0, self.strength * _ROTATION_RADIANS, (count, 3))
            turns = Rotation.from_rotvec(angles).as_matrix().astype(np.float32)
            x = (x.reshape(count, -1, 3) @ turns).reshape(x.shape)
        mean = x.mean(axis=1, keepdims=True)
        x -= mean
        x *= self._amplitudes(self.strength * rng.uniform(*_GAIN_DB[self.is_sound], size=count))
        noise_db = rng.uniform(*_NOISE_DB[self.is_sound], size=count)
        scales = self.strength * self._amplitudes(noise_db) * x.std(axis=1, keepdims=True)
        noises = _noises(self.time)
        for row in np.flatnonzero(rng.random(count) < _NOISY_SHARE):
            for channel in range(channels):
                noise = noises[rng.integers(len(noises))]
                start = rng.integers(len(noise) - time)
                x[row, :, channel] += scales[row, 0, channel] * noise[start : start + time]
        x += mean
        if self.trigger:
            x = np.stack([cut_event(self.trigger, each)[0] for each in x])
        return x

    @staticmethod
    def _amplitudes(decibels: Any) -> Floats:
        return np.asarray(10 ** (decibels / 20), np.float32)[:, None, None]

    def _retimed(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Played at another pace and from another moment. Beyond its ends a window is mirrored."""
        count, time, channels = x.shape
        pace = np.exp(self.strength * _PACE * rng.normal(size=(count, 1)).clip(-2, 2))
        shift = self.strength * _SHIFT * time * rng.uniform(-1, 1, (count, 1))
        middle, length = (time - 1) / 2, time
        if self.trigger:  # which decides the moment, and needs some room to do so
            shift, length = shift * _TRIGGER_JITTER / _SHIFT, time + time // 5
        steps = np.arange(length, dtype=np.float32) - np.float32(middle + (length - time) / 3)
        at = _reflected(steps * pace.astype("f4") + (middle + shift).astype("f4"), time - 1)
        below = at.astype(np.int32).clip(max=time - 2)
        rows = below + np.arange(0, count * time, time, dtype=np.int32)[:, None]
        flat = x.reshape(-1, channels)
        before, after = flat.take(rows, axis=0), flat.take(rows + 1, axis=0)
        after -= before
        after *= (at - below.astype(np.float32))[..., None]
        return np.asarray(np.add(before, after, out=before))


class Copies:
    """Varied copies of raw signals. Each follows from the seed and its number alone."""

    def __init__(self, x: NDArray[Any], preparation: Preparation, seed: int) -> None:
        sample = preparation.sample_type
        self.windows = x.reshape(len(x), sample.rows, sample.channels)
        self.is_sound = is_waveform(self.windows)
        self._trigger, self._seed = preparation.trigger, seed

    def count_for(self, samples: int, variety: float) -> int:
        """How many, with the original, make about so many samples."""
        wanted = min(samples // len(self.windows), _MOST_VARIED_VALUES // self.windows.size)
        return int(np.clip(wanted, 2, _MOST_COPIES)) if variety else 1

    def final_count(self, variety: float, effort: str) -> int:
        return self.count_for(_FINAL_SAMPLES[effort], variety)

    def prepared(
        self, prepare: Callable[[NDArray[Any]], NDArray[np.uint8]], variety: float, copy: int
    ) -> NDArray[np.uint8]:
        """One copy's bytes. Copy 0 is the signals as they are. Only a chunk is ever held raw."""
        vary = SignalAugmentation(variety, self.is_sound, self._trigger, self.windows.shape[1])
        rows = max(1, _CHUNK_VALUES // self.windows[0].size)

        def chunk(start: int) -> NDArray[np.uint8]:
            some = self.windows[start : start + rows]
            rng = np.random.default_rng([self._seed, copy, start])
            return prepare(vary(some, rng) if copy else some)

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
            return np.concatenate(list(threads.map(chunk, range(0, len(self.windows), rows))))
