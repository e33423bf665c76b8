"""Recordings with known classes, brought to one set of channels, one rate and one window."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.arrays import MAX_READINGS, open_array
from fewbytes.files.clock import RATE_TOLERANCE, pace_ratio
from fewbytes.files.columns import Columns, list_names
from fewbytes.files.lines import is_number
from fewbytes.files.listing import TABLES
from fewbytes.files.recordings import STATED_RATE_TOLERANCE, Stretch, conformed, read_stretches
from fewbytes.files.table_layout import open_table
from fewbytes.preparation import describe_shape
from fewbytes.projection import MAX_FEATURES
from train.data.readers import columns
from train.data.readers.bulk import narrowed
from train.data.readers.load import (
    ByRole,
    DataLoad,
    Labelled,
    LabelledArray,
    Parts,
    Recording,
    require_size,
)
from train.data.readers.logs import read_logs

_SURVEYED = 8  # tables, all of which must show a column to be a clock
_WIDE = 32  # a row of so many unnamed columns is a signal, and not one moment of as many sensors
_MANY = 8  # files of a class


def _read_others(entries: list[Labelled], load: DataLoad) -> Iterator[Recording]:
    files = list({entry.file.path: entry.file for entry in entries}.values())
    with load.bar(len(files), " recordings") as bar:
        found, total = list[list[Stretch]](), 0
        for file in files:
            found.append([])
            for stretch in read_stretches(file):
                found[-1].append(stretch)
                if (total := total + stretch.values.size) > MAX_READINGS:
                    require_size(total, 1)
            bar.update()
    if not load.schema.width:
        first, starts = found[0][0], [own[0] for own in found]
        full_scale = max(start.full_scale or 0 for start in starts) or None
        width = min(start.values.shape[1] for start in (starts if full_scale else [first]))
        schema = replace(load.schema, full_scale=full_scale)
        load.schema = Columns.of(files[0].path, width, first.names).settle(schema)
        if first.names or load.schema.unused:
            load.notes.append(columns.describe(load.schema))
    contents = {}
    while files:  # each is freed once it is in the common form
        own, path = found.pop(), files.pop().path
        blocks = [conformed(stretch, load.schema, path) for stretch in own]
        x = np.concatenate(blocks) if blocks[1:] else blocks[0]
        contents[path] = narrowed(x) if x.dtype == np.float64 else x, own[0].rate_hz
    for entry in entries:
        x, rate_hz = contents[entry.file.path]
        x = x[entry.span] if entry.span else x
        yield Recording(x, entry.label, entry.group, (), rate_hz and 1 / rate_hz)


def _at_one_rate(recordings: list[Recording], load: DataLoad, is_new: bool) -> list[Recording]:
    """That of the training data, which is that of most of its recordings."""
    steps = sorted(recording.step for recording in recordings if recording.step)
    is_stated = load.format not in TABLES
    if steps and is_new:
        step = steps[len(steps) // 2]
        unit_s = 1 if is_stated else load.clock_unit_s
        unit_s = unit_s if unit_s and step * unit_s < 1e4 else None  # or the unit is another
        rate_hz = unit_s and float(f"{1 / (step * unit_s):.{9 if is_stated else 3}g}")
        load.schema = replace(load.schema, rate_hz=rate_hz, clock_step=None if is_stated else step)
    rate_hz = load.schema.rate_hz
    if not (wanted := (rate_hz and 1 / rate_hz) if is_stated else load.schema.clock_step):
        return recordings
    tolerance = 1 / (1 - STATED_RATE_TOLERANCE) if is_stated else RATE_TOLERANCE
    ratios = {step: step / wanted if is_stated else pace_ratio(step, wanted) for step in set(steps)}
    ratios = {step: ratio for step, ratio in ratios.items() if max(ratio, 1 / ratio) > tolerance}
    odd = [at for at, r in enumerate(recordings) if r.step in ratios and len(r.readings) > 1]
    for at in odd:
        from scipy.signal import resample_poly

        own = recordings[at]
        up, down = Fraction(ratios[own.step or 0]).limit_denominator(1000).as_integer_ratio()
        mean = own.readings.mean(axis=0, dtype=float)  # the filter would ripple with an offset
        x = mean + resample_poly(own.readings - mean, max(1, up), down, padtype="edge")
        if own.readings.dtype.kind in "iu":
            x = np.rint(x).clip(np.iinfo(own.readings.dtype).min, np.iinfo(own.readings.dtype).max)
        recordings[at] = replace(own, readings=x.astype(own.readings.dtype))
    if odd:
        low, high = (f"{1 / pick(ratios.values()):.3g}" for pick in (max, min))
        span = low if low == high else f"{low} to {high}"
        load.notes.append(
            f"{len(odd):,} recordings in {load.path} have {span} times the usual rate"
            f"{f' of {rate_hz:g} Hz' if rate_hz else ''}, and are resampled to it."
        )
    return recordings


def _captures(recordings: list[Recording], load: DataLoad, is_new: bool) -> list[Recording]:
    """Blank lines divide a log if they come by a pattern. A stray one means nothing."""
    may_be_divided = is_new and not load.schema.continuous and any(r.breaks for r in recordings)
    if not (load.schema.has_captures or may_be_divided):
        return recordings
    parts = [
        replace(r, readings=x, breaks=())
        for r in recordings
        for x in np.split(r.readings, r.breaks)
        if len(x)
    ]
    if is_new:
        lengths = np.array([len(part.readings) for part in parts])
        usual, each = np.median(lengths), len(parts) / len(recordings)
        if usual < 4 or each < (1.5 if (lengths == usual).mean() > 0.5 else 4):
            return recordings
        load.schema = replace(load.schema, has_captures=True)
        load.notes.append(f"Blank lines divide the rows into {len(parts):,} captures.")
    return parts


def _settle_window(recordings: list[Recording], load: DataLoad) -> list[Recording]:
    """With no window given, whole rows, captures or recordings of one length are the samples."""
    schema, lengths = load.schema, np.array([len(r.readings) for r in recordings])
    least, most, usual = lengths.min(), lengths.max(), int(np.bincount(lengths).argmax())
    is_usual = (lengths == usual).mean() > 2 / 3 and 0 < usual * len(schema.used) <= MAX_FEATURES
    each = len(recordings) / len({recording.label for recording in recordings})
    is_table = load.format in TABLES
    is_wide = is_table and len(schema.used) >= _WIDE and all(map(is_number, schema.column_names))
    if is_wide and not schema.clock_step and (least < most or each < _MANY or usual == 1):
        load.schema = replace(schema, window=1, has_captures=False)
        load.notes.append("Each row is one sample; --window stacks rows that are moments in time.")
        return recordings
    if is_usual and each > 1 and (least == most or schema.has_captures):
        load.schema = replace(schema, window=usual)
        what = "capture" if schema.has_captures else "recording"
        load.notes.append(f"Each {what} is one sample; --window cuts them into shorter ones.")
        if others := [*map(str, lengths[lengths != usual])]:
            load.notes.append(
                f"{len(others):,} captures are left out, since they have "
                f"{list_names(others)} rows and the others {usual:,}."
            )
        return [recording for recording in recordings if len(recording.readings) == usual]
    span = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    longest = Counter[str]()  # every class must keep a recording
    for recording in recordings:
        longest[recording.label] = max(longest[recording.label], len(recording.readings))
    safe = max(1, min(int(np.quantile(lengths, 0.05)), *longest.values()))
    example = min(512, 1 << max(0, safe.bit_length() - 2))
    if each >= _MANY and (is_usual or most <= 2 * safe):  # clips, which are best kept whole
        example = min(usual if is_usual else safe, *longest.values())
    cure = f"say how many make a sample, as with --window {example}"
    if is_table and each < _MANY:
        cure += " (for captures laid end to end, the rows of one; 1 if each row is a sample)"
    raise UserError(f"{load.path} holds recordings of {span} readings; {cure}.")


def settle_recordings(
    recordings: list[Recording], load: DataLoad, *, is_new: bool
) -> list[Recording]:
    """The first recordings that are read decide the form of all others."""
    if is_new and load.format in TABLES:
        recordings = columns.without_constants(recordings, load)
    recordings = _at_one_rate(_captures(recordings, load, is_new), load, is_new)
    if load.schema.window or load.schema.events:
        return recordings
    if load.is_first:
        return _settle_window(recordings, load)
    window = math.prod(load.schema.shape) // len(load.schema.used)  # as arrays have time first
    load.schema = replace(load.schema, window=window)
    return recordings


def _read_samples(entries: list[Labelled]) -> LabelledArray:
    arrays = [open_array(entry.file) for entry in entries]
    for array in arrays:
        if array.shape != arrays[0].shape:
            shapes = (f"{a.file.path} has {describe_shape(a.shape)}" for a in (array, arrays[0]))
            raise UserError(f"{' values but '.join(shapes)}; cut recordings with --window.")
    require_size(len(arrays), math.prod(arrays[0].shape))
    return LabelledArray.of(np.stack([np.asarray(array) for array in arrays]), entries)


def read_recordings(by_role: ByRole, load: DataLoad) -> Parts:
    parts: Parts = {}
    for role, entries in by_role.items():
        files = [entry.file for entry in entries]
        if files[0].kind == "npy" and not load.schema.has_recordings:
            load.refuse("a sample in each file", "label", "ignore", "columns")
            parts[role] = _read_samples(entries)
            continue
        load.refuse("recordings in their classes", "label", "order")
        is_new, is_table = not load.schema.width, files[0].kind in TABLES
        if is_new and is_table:
            some = files[:: 1 + len(files) // _SURVEYED]
            tables = [open_table(file, load.schema, is_capture=True) for file in some]
            columns.choose(tables, load, has_label=False, is_log=True)
        recordings = [*(read_logs if is_table else _read_others)(entries, load)]
        parts[role] = settle_recordings(recordings, load, is_new=is_new)
    return parts
