"""Recordings that hold one event each: a trigger for them, and the window that it cuts of each."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.front_ends.spectrum import logarithm
from fewbytes.front_ends.trigger import MAX_BLOCK_READINGS, Detector, Trigger, level_of
from train.data.labels import Labels
from train.data.readers.load import DataLoad, LabelledArray, Part, Recording

Readings = NDArray[Any]  # [time, channels]

MIN_WINDOW = 16
_BLOCKS = 64  # in a window, about
_PRE_ROLL = 0.2  # of the window
_ROOM = 1.25  # for the faint end of an event, and for a slower one
_EXAMPLES = 400
_USUAL_CHANGE_BITS = 11  # leaves a stronger event 5 bits of room, and its background 11 of detail
# In the trigger's steps of half a decibel:
_MARGIN = 20
_EVENT_SPAN = 40  # an event lasts while it is this near its peak
_QUIETEST = 48  # below the peak of the weaker events, nothing fires


def _smoothed_levels(trigger: Trigger, readings: Readings) -> NDArray[np.int64]:
    """Nearly the trigger's own."""
    energies = trigger.energies(np.pad(readings, ((trigger.lag, trigger.block), (0, 0)), "edge"))
    return logarithm(np.convolve(np.pad(energies, (1, 2), "edge"), np.ones(4, int), "valid"))


def _quiet(levels: NDArray[np.int64]) -> float:
    return float(np.quantile(levels, 0.1))


def _sized(window: int, lag: int, examples: Sequence[Readings]) -> Trigger:
    """A trigger for windows of about this length, which weighs all channels alike."""
    channels = examples[0].shape[1]
    block = max(1, min(window // _BLOCKS, MAX_BLOCK_READINGS // channels))
    blocks = math.ceil(window / block)
    pre_roll = block * max(1, round(_PRE_ROLL * blocks))
    lag = min(lag, pre_roll)
    padded = (np.pad(each, ((lag, 0), (0, 0)), "edge").astype(float) for each in examples)
    changes = np.array([np.quantile(np.abs(x[lag:] - x[:-lag]), 0.98, axis=0) for x in padded])
    usual = np.quantile(changes, 0.75, axis=0)
    # A channel that hardly ever changes must not have its flicker magnified.
    bits = np.log2(np.where(usual > 0, usual, np.inf))
    shifts = tuple(np.rint(bits - _USUAL_CHANGE_BITS).clip(-100, 100).astype(int).tolist())
    rise = round(math.log2(blocks)) - 1  # the floor follows within about half a window
    return Trigger(blocks * block, pre_roll, block, lag, shifts, _MARGIN, 0, 1, rise, rise - 1)


def _best_lag(window: int, examples: Sequence[Readings]) -> int:
    """The shortest at which events change nearly as much as at any: it passes the least rumble."""
    lags = [1 << power for power in range(max(1, window // 16).bit_length())]
    padded = [np.pad(each, ((lags[-1], 0), (0, 0)), "edge").astype(float) for each in examples]
    changes = np.array([[np.abs(x[lag:] - x[:-lag]).sum(axis=0) for lag in lags] for x in padded])
    shares = (changes / (changes.max(axis=1, keepdims=True) + 1e-300)).mean(axis=(0, 2))
    return lags[int(np.argmax(shares >= 0.7 * shares.max()))]


def _duration(levels: NDArray[np.int64]) -> int:
    """In blocks; 0 for a recording in which nothing stands out."""
    quiet, peak = _quiet(levels), levels.max()
    (loud,) = np.nonzero(levels >= max(peak - _EVENT_SPAN, (peak + quiet) / 2))
    return int(loud[-1] - loud[0] + 1) if peak - quiet >= _MARGIN else 0


def choose_trigger(recordings: Sequence[Readings], window: int | None = None) -> Trigger:
    """Its window, unless one is given, holds nine in ten of the events after its pre-roll."""
    examples = recordings[:: 1 + len(recordings) // _EXAMPLES]
    length = int(np.quantile([len(each) for each in examples], 0.9))
    if (window or length) < MIN_WINDOW:
        raise UserError(
            f"--events needs windows of {MIN_WINDOW} or more readings, and these would have "
            f"{window or length}; record at a higher rate, or leave it out."
        )
    lag = _best_lag(window or length, examples)
    if not window:
        rough = _sized(length, lag, examples)
        durations = [_duration(_smoothed_levels(rough, each)) for each in examples]
        # Recordings that were trimmed to their event have no quiet to tell its length by.
        is_trimmed = 2 * np.count_nonzero(durations) < len(durations)
        lasts = (
            length if is_trimmed else rough.block * np.quantile([d for d in durations if d], 0.9)
        )
        window = max(MIN_WINDOW, round(_ROOM * lasts / (1 - _PRE_ROLL)))
    trigger = _sized(window, lag, examples)
    levels = [_smoothed_levels(trigger, each) for each in examples]
    events = [own for own in levels if _duration(own)] or levels
    weak_peak = np.quantile([own.max() for own in events], 0.1)
    if weak_peak <= _MARGIN:
        raise UserError("--events finds nothing that changes in these recordings; check them.")
    brief = np.quantile([np.sum(own >= own.max() - _MARGIN) for own in events], 0.02)
    least_blocks = int(np.clip(brief, 1, trigger.pre_roll // trigger.block // 2 + 1))
    least_level = max(0, int(weak_peak) - _QUIETEST)
    return replace(trigger, least_level=least_level, least_blocks=least_blocks)


def cut_event(trigger: Trigger, readings: Readings) -> tuple[Readings, bool]:
    """A recording's window as a device would cut it, and whether the trigger found an event.

    The stream is taken to have been as quiet as the recording's own background before it began.
    Of several windows the liveliest is the event. With none, the liveliest part is cut.
    """
    window, block, blocks = trigger.window, trigger.block, trigger.window // trigger.block
    padded = np.pad(readings, ((window, window), (0, 0)), "edge")
    energies = trigger.energies(padded[window - trigger.lag :])
    own = energies[: max(1, len(readings) // block)]
    background = int(np.partition(own, len(own) // 10)[len(own) // 10])
    detector = Detector(trigger, level_of(4 * background) << 8, 4 * background)
    ends = [at + 1 for at, energy in enumerate(energies.tolist()) if detector.step(energy)]
    totals = np.concatenate([np.zeros(blocks + 1, np.int64), energies.cumsum()])
    within = totals[blocks:] - totals[:-blocks]  # of the window that ends after each block
    if ends:
        end = max(ends, key=within.__getitem__)
    else:
        end = int(np.argmax(own)) + blocks * 2 // 3
        if len(own) >= blocks:  # wholly within the recording
            end = min(max(end, blocks), len(own))
    return padded[end * block : end * block + window].copy(), bool(ends)


def as_recordings(part: Part, load: DataLoad) -> list[Recording]:
    """An array's samples are recordings too, if they have time first."""
    if not isinstance(part, LabelledArray):
        return part
    if load.schema.kind in ("picture", "features") or part.x.ndim not in (2, 3):
        raise UserError(f"{load.path} holds no signals, so it has no --events; leave that out.")
    x, labels = part.x.reshape(*part.x.shape[:2], -1), Labels.of(part.y, len(part.x))
    groups = [None] * len(x) if part.groups is None else np.ravel(part.groups).astype(str).tolist()
    return [
        Recording(readings, labels.names[index], group)
        for readings, index, group in zip(x, labels.index, groups, strict=True)
    ]


def cut_events(recordings: list[Recording], load: DataLoad) -> list[Recording]:
    """Each as its one window. The first recordings to come here decide the trigger."""
    if not load.schema.events:
        return recordings
    recordings = [recording for recording in recordings if len(recording.readings)]
    for recording in recordings:
        if not np.isfinite(recording.readings).all():
            raise UserError(
                f"A recording of class {recording.label!r} in {load.path} holds NaN or infinity; "
                "drop it, or fill the gap."
            )
    if is_first := load.trigger is None:
        load.trigger = choose_trigger([r.readings for r in recordings], load.schema.window)
        load.schema = replace(load.schema, window=load.trigger.window, shape=())
    trigger, channels = load.trigger, {recording.readings.shape[1] for recording in recordings}
    if channels != {len(trigger.shifts)}:
        raise UserError(
            f"{load.path} has recordings of {max(channels)} channels, and the trigger takes "
            f"{len(trigger.shifts)}; give recordings like the training data's."
        )
    cuts = [cut_event(trigger, recording.readings) for recording in recordings]
    if is_first:
        missed = Counter(
            r.label for r, (_, found) in zip(recordings, cuts, strict=True) if not found
        )
        load.notes += _describe(trigger, load.schema.rate_hz, missed)
    return [replace(r, readings=x) for r, (x, _) in zip(recordings, cuts, strict=True)]


def _describe(trigger: Trigger, rate_hz: float | None, missed: Counter[str]) -> list[str]:
    duration = f" ({1000 * trigger.window / rate_hz:.4g} ms)" if rate_hz else ""
    notes = [
        f"Each recording is one event. A trigger cuts {trigger.window:,} readings{duration} of it, "
        f"from {trigger.pre_roll:,} before it fires."
    ]
    if missed:
        counts = list_names([f"{name!r} ({count:,})" for name, count in missed.most_common()])
        notes.append(
            f"It finds nothing in {missed.total():,} training recordings, for which a device would "
            f"send nothing: {counts}. They are trained on all the same."
        )
    return notes
