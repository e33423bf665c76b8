"""Recordings with known classes: WAV, Edge Impulse's JSON and CBOR, tables and .npy files."""

import itertools
import math
import statistics
from dataclasses import replace

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files import wav
from fewbytes.files.arrays import MAX_READINGS, open_array
from fewbytes.files.columns import (
    asked_unused,
    bookkeeping_columns,
    label_columns,
    read_layout,
    with_columns,
)
from fewbytes.files.listing import File
from fewbytes.files.recordings import read_impulse, read_recording
from fewbytes.preparation import describe_shape
from fewbytes.projection import MAX_FEATURES
from train.data.readers.bulk import narrowed
from train.data.readers.classes import ByRole, Labelled
from train.data.readers.load import DataLoad, LabelledArray, Parts, Recording, require_size
from train.data.readers.tables import describe_columns

_SURVEYED = 8  # tables, all of which must show a column to be a clock


def _survey(files: list[File], load: DataLoad) -> None:
    """Choose the channels, and note the rate and the units."""
    reading, first = load.schema, files[0]
    header: tuple[str, ...] = ()
    unasked, blank = set(), []
    if first.kind == "wav":
        headers = []
        for file in (file for file in files if file.kind == "wav"):
            with file.open() as stream:
                headers.append(wav.read_header(stream, file.path))
        width = min(h.channels for h in headers)
        rate_hz = statistics.mode(h.rate_hz for h in headers)
        full_scale = max(h.full_scale for h in headers)
        reading = replace(reading, rate_hz=rate_hz, full_scale=full_scale)
    elif first.kind == "impulse":
        impulse = read_impulse(first)
        header, width = impulse.sensors, len(impulse.sensors)
        reading = replace(reading, rate_hz=impulse.rate_hz)
    elif first.kind == "npy":
        width = math.prod(open_array(first).shape[1:])
    else:
        tables = [read_layout(file, reading) for file in files[:: 1 + len(files) // _SURVEYED]]
        header, width, blank = tables[0].header, tables[0].width, tables[0].blank_columns
        alike = [t for t in tables if (t.header, t.width) == (header, width)]
        unasked = set.intersection(*(bookkeeping_columns(t, is_recording=True) for t in alike))
        texts = [at for at in tables[0].text_columns if len(set(tables[0].column(at))) == 1]
        labels = [at for at in label_columns(header) if header[at].lower() != "y"]
        for table, at in itertools.product(alike, labels):
            if len(set(table.column(at))) > 1 and not (reading.ignore or reading.columns):
                raise UserError(
                    f"{table.file.path} has several classes in its column {header[at]!r}; name "
                    "that with --label or, if the folders are the classes, with --ignore."
                )
        unasked |= {*texts, *labels}
    present = [at for at in range(width) if at not in blank]
    unused = asked_unused(reading, header, present, first.path, unasked) | set(blank)
    load.schema = with_columns(reading, header, width, None, unused, first.path)
    if header or unused:
        load.notes.append(describe_columns(load.schema, blank))


def _whole_window(recordings: list[Recording], load: DataLoad) -> int:
    """With no window given, recordings of one length are the samples."""
    lengths = [len(recording.readings) for recording in recordings]
    least, most = min(lengths), max(lengths)
    are_many = len(recordings) > len({recording.label for recording in recordings})
    if least == most and are_many and 0 < recordings[0].readings.size <= MAX_FEATURES:
        load.notes.append("Each recording is one sample; --window cuts them into shorter ones.")
        return least
    span = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    typical = int(np.median(lengths))
    example = min(512, 1 << max(0, typical.bit_length() - 2))
    raise UserError(
        f"{load.path} holds recordings of {span} readings; "
        f"say how many make a sample, as with --window {example}."
    )


def _read_samples(entries: list[Labelled]) -> LabelledArray:
    arrays = [open_array(entry.file) for entry in entries]
    for array in arrays:
        if array.shape != arrays[0].shape:
            raise UserError(
                f"{array.path} has {describe_shape(array.shape)} values but {arrays[0].path} has "
                f"{describe_shape(arrays[0].shape)}; cut recordings with --window."
            )
    require_size(len(arrays), math.prod(arrays[0].shape))
    return LabelledArray(
        np.stack([array.read() for array in arrays]), [entry.label for entry in entries]
    )


def read_recordings(by_role: ByRole, load: DataLoad) -> Parts:
    files = [entry.file for entry in next(iter(by_role.values()))]
    if files[0].kind == "npy" and not load.schema.window:
        load.refuse("a sample in each file", "label", "ignore", "columns")
        return {role: _read_samples(entries) for role, entries in by_role.items()}
    load.refuse("recordings in their classes", "label", "order")
    if not load.schema.width:
        _survey(files, load)
    parts: dict[str, list[Recording]] = {role: [] for role in by_role}
    total, last, readings = 0, None, np.empty(0)
    with load.bar(sum(map(len, by_role.values())), " recordings") as bar:
        for role, entries in by_role.items():
            for entry in entries:
                if entry.file is not last:
                    last, blocks = entry.file, [np.empty((0, len(load.schema.used)), np.uint8)]
                    for block in read_recording(entry.file, load.schema):
                        blocks.append(narrowed(block) if block.dtype == np.float64 else block)
                        if (total := total + block.size) > MAX_READINGS:
                            require_size(total // block.shape[1], block.shape[1])
                    readings = np.concatenate(blocks)
                parts[role].append(Recording(readings[entry.span or slice(None)], entry.label))
                bar.update()
    if load.is_first and not load.schema.window:
        everything = [recording for part in parts.values() for recording in part]
        load.schema = replace(load.schema, window=_whole_window(everything, load))
    elif not load.schema.window:  # the training data was arrays, whose first axis is time
        load.schema = replace(
            load.schema, window=math.prod(load.schema.shape) // len(load.schema.used)
        )
    return dict(parts)
