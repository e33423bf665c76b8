"""The error on signals that come late, are quieter, or are noisier than they were recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from fewbytes.sample import SampleType
from train.data.events import cut_event
from train.fleet import Fleet, Profile

Readings = NDArray[Any]  # [time, channels]
Recordings = Sequence[Readings] | NDArray[Any]

LATE_SHARE, LATE_S = 0.2, 0.2
QUIETER_DB, NOISE_DB = 12, 20
_LEAST_SOUND_HZ, _WORD_S = 1000, (0.5, 2.0)
_STRETCHES = 10  # in a window; the quietest is its background
_STANDS_OUT = 10  # in power, as an event does from its background
_CHUNK_VALUES = 1 << 21


@dataclass(frozen=True)
class Condition:
    name: str
    title: str
    delay: int = 0  # instants
    gain: float = 1  # of each channel's swing about its mean
    noise: float = 0  # white, relative to each channel's standard deviation in the recording


@dataclass(frozen=True)
class ConditionResult:
    name: str
    title: str
    test_samples: int
    wrong: int
    error_percent: float
    untriggered: int | None  # scored, though a device would send nothing; None with no trigger


def conditions(sample: SampleType) -> list[Condition]:
    delay, rate = max(1, round(LATE_SHARE * sample.rows)), sample.rate_hz
    if rate and rate >= _LEAST_SOUND_HZ and _WORD_S[0] <= sample.rows / rate <= _WORD_S[1]:
        delay = round(LATE_S * rate)
    late = f"{1e3 * delay / rate:,.0f} ms" if rate else f"{delay:,} instant{'s' * (delay > 1)}"
    return [
        Condition("unchanged", "unchanged"),
        Condition("late", f"{late} late", delay=delay),
        Condition("quieter", f"{QUIETER_DB} dB quieter", gain=10 ** (-QUIETER_DB / 20)),
        Condition("noisy", f"noise {NOISE_DB} dB down", noise=10 ** (-NOISE_DB / 20)),
    ]


def _powers(x: Readings, length: int) -> NDArray[np.float64]:
    """Of the stretch of this length that begins at each instant, with all channels alike."""
    length, centred = min(length, len(x)), np.pad(x - x.mean(axis=0, dtype=float), ((1, 0), (0, 0)))
    totals = np.cumsum([centred, centred**2], axis=1)
    means, squares = (totals[:, length:] - totals[:, :-length]) / length
    variances = squares - means**2
    return np.asarray((variances / (variances.max(axis=0) + 1e-30)).sum(axis=1))


def _without_held_ends(x: Readings, length: int) -> Readings:
    """A window that outlasts its recording holds the first and last readings, which is no silence.

    But if nothing else in it is quiet, then that is its background.
    """
    (changes,) = np.nonzero((x[1:] != x[:-1]).any(axis=1))
    if not len(changes) or len(own := x[changes[0] : changes[-1] + 2]) == len(x):
        return x
    powers = _powers(own, length)
    return own if _STANDS_OUT * powers.min() < powers.max() else x


def _in_background(x: Readings, length: int, before: int, after: int) -> Readings:
    """Between repeats of its quietest stretch of this length, at the median level of each end."""
    quiet = x[_powers(x, length).argmin() :][:length]
    there_and_back = np.concatenate([quiet, quiet[::-1]]) - quiet.mean(axis=0)
    lead, tail = (
        np.resize(there_and_back, (count, x.shape[1])) + np.median(end, axis=0)
        for count, end in ((before, x[:length]), (after, x[-length:]))
    )
    return np.concatenate([lead, x, tail])


def changed_sample(
    recording: Readings, condition: Condition, preparation: Preparation, rng: np.random.Generator
) -> tuple[Readings, bool]:
    """The window that a device would have, in its own type, and whether its trigger would fire."""
    trigger, kind = preparation.trigger, np.dtype(preparation.kind)
    window = preparation.sample_type.rows
    x, stretch = recording.astype(np.result_type(kind, np.float32)), max(2, window // _STRETCHES)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    if trigger:
        before = trigger.pre_roll + condition.delay
        x = _in_background(_without_held_ends(x, stretch), stretch, before, window)
    elif condition.delay:
        x = _in_background(x, stretch, condition.delay, 0)[:window]
    if condition.gain != 1:
        x = mean + condition.gain * (x - mean)
    if condition.noise:
        x += condition.noise * spread * rng.standard_normal(x.shape, np.float32)
    if kind.kind != "f":
        x = np.rint(x).clip(np.iinfo(kind).min, np.iinfo(kind).max).astype(kind)
    return cut_event(trigger, x) if trigger else (x, True)


def _time_first(recordings: Recordings, preparation: Preparation) -> list[Readings]:
    sample = preparation.sample_type
    if sample.kind != "signal":
        raise UserError("Only signals can be late, quieter or noisier; this fleet has none.")
    if preparation.trigger:
        return [np.reshape(each, (-1, sample.channels)) for each in recordings]
    maps = np.moveaxis(preparation.flatten(recordings).reshape(-1, *sample.axes), 1, -1)
    return list(maps.reshape(len(maps), sample.rows, sample.channels))


def _changed_bytes(
    recordings: list[Readings], condition: Condition, preparation: Preparation, seed: int
) -> tuple[NDArray[np.uint8], int | None]:
    """[n, m], and how many of them the trigger did not find, if there is one."""
    rng, size = np.random.default_rng(seed), max(1, _CHUNK_VALUES // preparation.raw_count)
    parts, untriggered = [], 0
    for start in range(0, len(recordings), size):
        some = recordings[start : start + size]
        changed = [changed_sample(each, condition, preparation, rng) for each in some]
        untriggered += sum(not is_found for _, is_found in changed)
        x = np.stack([window for window, _ in changed])
        x = x.swapaxes(1, 2) if preparation.sample_type.channels_first else x
        parts.append(preparation(x.reshape(len(x), -1)))
    return np.concatenate(parts), untriggered if preparation.trigger else None


def errors_under_conditions(
    fleet: Fleet,
    recordings: Recordings,
    y: NDArray[np.int64],
    profiles: Sequence[Profile] | None = None,
    *,
    seed: int = 0,
) -> dict[str, list[ConditionResult]]:
    """By the name of each of these profiles, or of all, its error under each condition.

    The recordings are raw samples or, behind a trigger, each [time, channels] of any length.
    y has their places in the fleet's classes.
    """
    if not 0 < len(y) == len(recordings):
        raise UserError(f"{len(recordings)} recordings have {len(y)} labels; give one each.")
    sharing: dict[Preparation, list[Profile]] = {}
    for profile in fleet.profiles if profiles is None else profiles:
        sharing.setdefault(profile.encoder.preparation, []).append(profile)
    results: dict[str, list[ConditionResult]] = {}
    for preparation, own in sharing.items():
        signals = _time_first(recordings, preparation)
        for condition in conditions(preparation.sample_type):
            x, untriggered = _changed_bytes(signals, condition, preparation, seed)
            for profile in own:
                levels = profile.encoder.projection(x) >> (8 - profile.encoder.bits)
                wrong = int(np.sum(fleet.answers(profile, levels).nearest != y))
                counts = len(y), wrong, 100 * wrong / len(y), untriggered
                result = ConditionResult(condition.name, condition.title, *counts)
                results.setdefault(profile.name, []).append(result)
    return results
