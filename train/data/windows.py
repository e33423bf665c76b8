"""Splits recordings and cuts them into windows, so that no reading is on both sides of a split."""

import math
from collections import Counter

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.recordings import cut
from train.data.labels import Labels
from train.data.readers.job import Job, Recording, Rows, require_size

_BLOCKS = 5  # into which a class's only recording is cut, for validation
_ENOUGH_WINDOWS, _ENOUGH_VALUES = 4096, 1 << 24
_MOST_OVERLAP = 8  # windows that share a reading, unless a stride is asked for


def long_enough(recordings: list[Recording], job: Job) -> list[Recording]:
    window = job.reading.window or 1
    kept = [recording for recording in recordings if len(recording.readings) >= window]
    lost = {recording.label for recording in recordings} - {recording.label for recording in kept}
    if lost and ("train" in job.wanted or not kept):
        longest = max(len(r.readings) for r in recordings if r.label == min(lost))
        raise UserError(
            f"The longest recording of class {min(lost)!r} in {job.path} has {longest:,} readings, "
            f"and a window {window:,}; give a smaller --window, or longer recordings."
        )
    if short := len(recordings) - len(kept):
        job.notes.append(f"{short:,} recordings are shorter than a window, and are left out.")
    return kept


def hold_out(
    recordings: list[Recording], share: float, window: int, rng: np.random.Generator
) -> tuple[list[Recording], list[Recording]]:
    """A share of each class's recordings for the test or, of its only one, the end."""
    by_class: dict[str, list[Recording]] = {}
    for recording in recordings:
        by_class.setdefault(recording.label, []).append(recording)
    train, test = [], []
    for label, own in by_class.items():
        readings = own[0].readings
        if len(own) > 1:
            held = set(rng.permutation(len(own))[: max(1, round(share * len(own)))].tolist())
            train += [recording for at, recording in enumerate(own) if at not in held]
            test += [recording for at, recording in enumerate(own) if at in held]
        elif len(readings) >= 2 * window:
            end = len(readings) - max(window, round(share * len(readings)))
            train.append(Recording(readings[:end], label))
            test.append(Recording(readings[end:], label))
        else:
            train += own
    return train, test


def _windows(recordings: list[Recording], window: int, stride: int) -> Rows:
    """Each recording is a group."""
    views = [cut(recording.readings, window, stride) for recording in recordings]
    counts, channels = [len(view) for view in views], views[0].shape[2]
    require_size(sum(counts), window * channels)
    x = np.empty((sum(counts), window, channels), np.result_type(*{v.dtype for v in views}))
    np.concatenate(views, out=x)
    shape = [size for size in (window, channels) if size > 1] or [1]
    labels = Labels.of([recording.label for recording in recordings], len(recordings))
    groups = np.repeat(np.arange(len(recordings)), counts)
    return Rows(x.reshape(len(x), *shape), Labels(labels.names, labels.index[groups]), groups)


def testing_windows(recordings: list[Recording], job: Job) -> Rows:
    """As a device cuts them."""
    return _windows(recordings, job.reading.window or 1, job.reading.step)


def _blocks(recording: Recording, window: int, stride: int) -> list[Recording]:
    """Stretches that share no reading, and whose windows are among the recording's own."""
    spanned = math.ceil(window / stride)  # strides that a window touches
    strides = len(cut(recording.readings, window, stride)) + spanned - 1
    count = max(1, min(_BLOCKS, strides // (2 * spanned - 1)))
    starts = [stride * (strides * block // count) for block in range(1, count)]
    return [Recording(part, recording.label) for part in np.split(recording.readings, starts)]


def training_windows(recordings: list[Recording], job: Job) -> Rows:
    """With no stride asked for, few windows are made more by overlapping them."""
    window, stride = job.reading.window or 1, job.reading.stride
    if not stride:
        wanted = min(_ENOUGH_WINDOWS, _ENOUGH_VALUES // (window * recordings[0].readings.shape[1]))
        overlap = 1
        while overlap < min(_MOST_OVERLAP, window):
            if (
                sum((len(r.readings) - window) * overlap // window + 1 for r in recordings)
                >= wanted
            ):
                break
            overlap *= 2
        stride = max(1, window // overlap)
    counts = Counter(recording.label for recording in recordings)
    groups = [
        block
        for recording in recordings
        for block in (
            _blocks(recording, window, stride) if counts[recording.label] == 1 else [recording]
        )
    ]
    if any(len(recording.readings) > window for recording in recordings):
        rate_hz, step = job.reading.rate_hz, job.reading.step
        duration = f" ({1000 * window / rate_hz:.4g} ms at {rate_hz:g} Hz)" if rate_hz else ""
        denser = f", and every {stride:,} in the training part" if stride != step else ""
        job.notes.append(
            f"A window is {window:,} readings{duration}; one starts every {step:,}{denser}."
        )
    return _windows(groups, window, stride)
