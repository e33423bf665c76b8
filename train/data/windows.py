"""Splits recordings and cuts them into windows, so that no reading is on both sides of a split."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.files.recordings import cut
from train.data import copies, splits
from train.data.labels import Labels
from train.data.readers.load import DataLoad, LabelledArray, Recording, require_size

_BLOCKS = 5  # into which a class's only recording is cut, for validation
_FEW_WINDOWS = 8
_ENOUGH_WINDOWS, _ENOUGH_VALUES = 4096, 1 << 24
_MOST_OVERLAP = 8  # windows that share a reading, unless a stride is asked for


def long_enough(recordings: list[Recording], load: DataLoad) -> list[Recording]:
    window = load.schema.window or 1
    kept = [recording for recording in recordings if len(recording.readings) >= window]
    lost = {recording.label for recording in recordings} - {recording.label for recording in kept}
    lengths = np.array([len(recording.readings) for recording in recordings])
    # Between the runs of a labelled log lie many scraps, so there the readings must be lost too.
    is_short = lengths < window
    is_most = is_short.mean() > 0.5 and (
        load.schema.label_at is None or lengths[is_short].sum() > lengths.sum() / 2
    )
    if (lost or is_most) and ("train" in load.wanted or not kept):
        longest = dict(sorted(zip((r.label for r in recordings), lengths.tolist(), strict=True)))
        name = min(longest, key=longest.__getitem__)
        fitting = max(1, min(longest[name], int(np.quantile(lengths, 0.1, method="lower"))))
        problem = (
            f"The longest recording of class {name!r} in {load.path} has {longest[name]:,} readings"
            if lost
            else f"Most of the {len(lengths):,} recordings in {load.path} are too short"
        )
        other = "longer recordings"
        if load.schema.has_captures and load.is_first:
            other = "--continuous if the log runs on across its blank lines"
        raise UserError(
            f"{problem}, and a window needs {window:,}; give --window {fitting}, or {other}."
        )
    if short := [*map(str, lengths[is_short])]:
        load.notes.append(
            f"{len(short):,} recordings are shorter than a window, with {list_names(short, 4)} "
            "readings, and are left out."
        )
    return kept


def _groups(recordings: list[Recording]) -> NDArray[np.int64]:
    """Whoever made each recording, or else the recording itself. A copy goes with its original."""
    first = copies.first_recordings([recording.readings for recording in recordings])
    if recordings[0].group is None:
        return first
    return np.unique([str(r.group) for r in recordings], return_inverse=True)[1][first]


def _are_alone(
    recordings: list[Recording], groups: NDArray[np.int64], load: DataLoad
) -> list[bool]:
    """Whether each is its class's only recording, which has to be cut to test that class."""
    own: dict[str, set[int]] = {}
    for recording, group in zip(recordings, groups.tolist(), strict=True):
        own.setdefault(recording.label, set()).add(group)
    return [
        not load.schema.events and r.group is None and len(own[r.label]) == 1 for r in recordings
    ]


def hold_out(
    recordings: list[Recording], load: DataLoad, seed: int
) -> tuple[list[Recording], list[Recording]]:
    """Whole recordings for the test or, of a class's only one, the end."""
    window, groups = load.schema.window or 1, _groups(recordings)
    y = np.unique([recording.label for recording in recordings], return_inverse=True)[1]
    held = splits.held_out(y, seed, groups, np.array([len(r.readings) for r in recordings]))
    are_alone = _are_alone(recordings, groups, load)
    train, test = [], []
    for recording, is_held, is_alone in zip(recordings, held, are_alone, strict=True):
        readings = recording.readings
        if is_alone and len(readings) >= 2 * window:
            end = len(readings) - max(window, round(len(readings) / splits.TEST_FOLDS))
            if len(readings) < _FEW_WINDOWS * window:  # the cut must not cost one of those
                end -= end % window
            train.append(replace(recording, readings=readings[:end]))
            test.append(replace(recording, readings=readings[end:]))
        else:
            (test if is_held else train).append(recording)
    if held.any():
        named = None if recordings[0].group is None else np.array([r.group for r in recordings])
        load.notes += splits.describe(held, groups, "recordings", named)
    if test and any(are_alone):
        load.notes.append(
            "A class with only one recording is tested on the end of it, so the error is "
            "optimistic; record each class several times if you can."
        )
    return train, test


def without_test(
    recordings: list[Recording], test: NDArray[Any], load: DataLoad
) -> list[Recording]:
    """What is left beside these test windows. A group that is mostly in them goes altogether."""
    window, groups = load.schema.window or 1, _groups(recordings)
    found = copies.tested_readings([recording.readings for recording in recordings], test, window)
    tested = np.bincount(groups, [is_tested.sum() for is_tested, _ in found])
    telling = np.bincount(groups, [(~is_usual).sum() for _, is_usual in found])
    is_test = tested > telling / 2 * min(1, window / load.schema.step)
    left = []
    for recording, group, (is_tested, _) in zip(recordings, groups, found, strict=True):
        if not is_test[group]:
            edges = np.flatnonzero(np.diff(is_tested, prepend=True, append=True)).reshape(-1, 2)
            pieces = [
                recording.readings[start:end] for start, end in edges if end - start >= window
            ]
            left += [replace(recording, readings=piece) for piece in pieces]
    return left


def _windows(
    recordings: list[Recording], window: int, stride: int, groups: NDArray[Any]
) -> LabelledArray:
    views = [cut(recording.readings, window, stride) for recording in recordings]
    counts, channels = [len(view) for view in views], views[0].shape[2]
    require_size(sum(counts), window * channels)
    x = np.empty((sum(counts), window, channels), np.result_type(*{v.dtype for v in views}))
    np.concatenate(views, out=x)
    shape = [size for size in (window, channels) if size > 1] or [1]
    labels = Labels.of([recording.label for recording in recordings], len(recordings))
    y = Labels(labels.names, labels.index.repeat(counts))
    return LabelledArray(x.reshape(len(x), *shape), y, groups.repeat(counts))


def testing_windows(recordings: list[Recording], load: DataLoad) -> LabelledArray:
    """As a device cuts them."""
    is_named = recordings[0].group is not None
    groups = np.array([r.group if is_named else at for at, r in enumerate(recordings)])
    found = _windows(recordings, load.schema.window or 1, load.schema.step, groups)
    return replace(found, has_named_groups=is_named)


def _blocks(recording: Recording, window: int, stride: int) -> list[Recording]:
    """Stretches that share no reading, and whose windows are among the recording's own."""
    spanned = math.ceil(window / stride)  # strides that a window touches
    strides = len(cut(recording.readings, window, stride)) + spanned - 1
    count = max(1, min(_BLOCKS, strides // (2 * spanned - 1)))
    starts = [stride * (strides * block // count) for block in range(1, count)]
    return [Recording(part, recording.label) for part in np.split(recording.readings, starts)]


def training_windows(recordings: list[Recording], load: DataLoad) -> LabelledArray:
    """With no stride asked for, few windows are made more by overlapping them."""
    window, stride = load.schema.window or 1, load.schema.stride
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
    groups, blocks, block_groups = _groups(recordings), [], []
    for recording, group, is_alone in zip(
        recordings, groups, _are_alone(recordings, groups, load), strict=True
    ):
        own = _blocks(recording, window, stride) if is_alone else [recording]
        blocks += own
        block_groups += [_BLOCKS * group + at for at in range(len(own))]
    if any(len(recording.readings) > window for recording in recordings):
        rate_hz, step = load.schema.rate_hz, load.schema.step
        duration = f" ({1000 * window / rate_hz:.4g} ms at {rate_hz:g} Hz)" if rate_hz else ""
        denser = f", and every {stride:,} in the training part" if stride != step else ""
        load.notes.append(
            f"A window is {window:,} readings{duration}; one starts every {step:,}{denser}."
        )
    return _windows(blocks, window, stride, np.array(block_groups))
