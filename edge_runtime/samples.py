"""A file of any kind as the model's raw samples, read as its training data was."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files import pictures
from fewbytes.files.array_keys import sample_keys
from fewbytes.files.arrays import Stored, block_samples, open_array, open_npz, unfold
from fewbytes.files.columns import match_columns, read_layout
from fewbytes.files.listing import File, kind_of, unsupported
from fewbytes.files.matlab import open_matlab
from fewbytes.files.recordings import cut_blocks, read_recording
from fewbytes.files.table_cells import Cells
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema

Blocks = Iterator[NDArray[Any]]
_PART = r"[-_]?(train|test|val|t10k)?[-_]?"
_is_labels = re.compile(rf"(?i){_PART}(y|labels){_PART}\.npy|.*labels.idx1.*").fullmatch


def holds_samples(name: str, reading: Schema) -> bool:
    """Whether a file among others is meant for this model, rather than notes or labels."""
    match kind_of(name):
        case "picture":
            return not reading.window and (len(reading.shape) > 1 or not reading.width)
        case "wav" | "impulse":
            return bool(reading.window)
        case "table" | "text":
            was_wav = reading.window and reading.full_scale
            return not was_wav and bool(reading.width or len(reading.shape) == 1)
        case "npy" | "idx":
            return not _is_labels(name)
        case "npz" | "mat":
            return True
    return False


def _fits(shape: tuple[int, ...], reading: Schema) -> bool:
    """Whether this is the shape of a sample, or of one that is flat."""
    given, wanted = ([size for size in sizes if size != 1] for sizes in (shape, reading.shape))
    is_flat = min(len(given), len(wanted)) <= 1
    return given == wanted or (is_flat and math.prod(given) == math.prod(wanted))


def _array_samples(array: Stored, reading: Schema) -> Blocks:
    shape = array.shape
    if array.dtype.kind not in "biuf":
        raise UserError(f"Samples must be real numbers, not {array.dtype}; convert them first.")
    if shape and _fits(shape[1:], reading):
        yield from array.blocks()
    elif _fits(shape, reading):  # one sample, with no axis that counts
        yield array.read()[None]
    elif shape and _fits(shape[:-1], reading):  # counted last, as is usual in MATLAB
        samples = np.moveaxis(array.read(), -1, 0)
        rows = block_samples(samples[:1].nbytes)
        yield from (samples[first : first + rows] for first in range(0, len(samples), rows))
    elif len(shape) == 2 and reading.width and not reading.window:  # with its label, say
        used, _ = match_columns(reading, (), shape[1], array.path)
        yield from (block.take(used, axis=1) for block in array.blocks())
    else:
        Preparation.of_bytes(reading.shape).flatten(np.empty((0, *shape[1:])))  # says what differs


def _keyed_samples(arrays: Mapping[str, Stored], file: File, reading: Schema) -> Blocks:
    shapes = {key: array.shape for key, array in arrays.items()}
    keys = (
        sample_keys(shapes, reading, file.path)
        if len(shapes) != 1
        else {"train": next(iter(shapes))}
    )
    key = keys.get("test") or keys.get("validation") or keys["train"]
    if len(keys) > 1:
        note(f"{file.path} has several parts; only {key} is classified.")
    return _array_samples(arrays[key], reading)


def _windows(file: File, reading: Schema) -> Blocks:
    if not reading.window:
        raise UserError(
            f"{file.path} is a recording, and the model was not trained on any; "
            "give files like its training data."
        )
    is_short = True
    for windows in cut_blocks(read_recording(file, reading), reading.window, reading.step):
        is_short = False
        yield windows.reshape(len(windows), *reading.shape)
    if is_short:
        raise UserError(
            f"{file.path} is shorter than a window of {reading.window:,} readings; "
            "give a longer recording."
        )


def _is_recording(array: Stored, reading: Schema) -> bool:
    if not reading.window or not array.shape or _fits(array.shape[1:], reading):
        return False
    return (
        len(array.shape) <= 2
        and math.prod(array.shape[1:]) <= reading.width
        and not _fits(array.shape, reading)
    )


def _read(file: File, reading: Schema) -> Blocks:
    match file.kind:
        case "picture" if reading.window:
            raise UserError(f"{file.path} is a picture, but the model takes recordings; give one.")
        case "picture":
            is_deep = (reading.full_scale or 0) > 255
            with file.open() as stream:
                picture = pictures.decode(stream, file.path, reading.shape, keep_16_bits=is_deep)
            return iter([picture[None]])
        case "npy" | "idx":
            if _is_recording(array := open_array(file), reading):
                return _windows(file, reading)
            return _array_samples(array, reading)
        case "npz":
            return _keyed_samples(open_npz(file), file, reading)
        case "mat":
            return _keyed_samples(open_matlab(file), file, reading)
        case "other" | "zip":
            raise unsupported(file)
        case "table" | "text" | None:
            table = read_layout(file, reading)
            if reading.window:
                if not reading.width < table.width == math.prod(reading.shape):
                    return _windows(file, reading)
                reading = Schema(reading.shape)  # each row is a whole window
            used, _ = match_columns(reading, table.header, table.width, file.path, table)
            return (x for x, _, _ in Cells(table, used).pieces())
    return _windows(file, reading)


def read_samples(file: File, reading: Schema) -> Blocks:
    """Blocks whose first axis counts samples. reading.shape must be the model's."""
    return (unfold(block, reading) for block in _read(file, reading))
