"""A file of any kind as the model's raw samples, read as its training data was."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files import pictures, recordings
from fewbytes.files.array_keys import sample_keys
from fewbytes.files.arrays import KEYED, Array, Stored, open_array, unfold
from fewbytes.files.columns import Columns
from fewbytes.files.listing import TABLES, File, sensor_of, unsupported
from fewbytes.files.matching import match_columns
from fewbytes.files.table_cells import Cells
from fewbytes.files.table_cells import Report as Report
from fewbytes.files.table_layout import open_table
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema

Blocks = Iterator[NDArray[Any]]
_LIBRARIES = {"sound": ["soundfile"], "impulse": ["cbor2"], "mat": ["scipy"], "arff": ["scipy"]}
_LIBRARIES |= {"workbook": ["python-calamine"], "parquet": ["pyarrow"]}
_PART = r"[-_]?(train|test|val|t10k)?[-_]?"
_LABELS = re.compile(rf"(?i){_PART}(y|labels|subject){_PART}\.(npy|txt|csv)|.*labels.idx1.*")


def libraries(preparation: Preparation) -> list[str]:
    """The packages that reading files like the training data takes, besides numpy."""
    schema = preparation.reading
    needed = ["pillow"] if preparation.sample_type.kind == "picture" else []
    if not schema.format:  # the first release did not say, and read all of these by itself
        return ["soundfile", "cbor2"] if schema.window else ["pillow", "scipy"]
    return needed + _LIBRARIES.get(schema.format, [])


def holds_samples(file: File, schema: Schema) -> bool:
    """Whether a file among others is meant for this model, rather than notes or labels."""
    if _LABELS.fullmatch(file.name) or file.is_metadata:
        return False
    if (kind := file.kind) in TABLES:
        was_sound = schema.window and schema.full_scale
        is_known = kind in ("table", "text", schema.format)
        is_known &= schema.is_wrapped or not file.name.endswith(".jsonl")  # as results are
        return is_known and not was_sound and bool(schema.width or len(schema.shape) == 1)
    if kind == "picture":
        return not schema.window and (len(schema.shape) > 1 or not schema.width)
    if kind in ("sound", "impulse"):
        return bool(schema.window)
    return kind in ("npy", "idx", "npz", "mat") or kind == schema.format == "ts"


def is_other_sensor(file: File, schema: Schema) -> bool:
    names = [sensor_of(part) for part in file.parts[-2:-1]] + [sensor_of(file.stem)]
    return bool(schema.sensor) and any(names) and schema.sensor not in names


def _fits(shape: tuple[int, ...], schema: Schema) -> bool:
    """Whether this is the shape of a sample, or of one that is flat."""
    given, wanted = ([size for size in sizes if size != 1] for sizes in (shape, schema.shape))
    is_flat = min(len(given), len(wanted)) <= 1
    return given == wanted or (is_flat and math.prod(given) == math.prod(wanted))


def _array_samples(array: Array, file: File, schema: Schema) -> Blocks:
    shape, blocks = array.shape, array.blocks() if isinstance(array, Stored) else [array]
    if array.dtype.kind not in "biuf":
        raise UserError(f"Samples must be real numbers, not {array.dtype}; convert them first.")
    has_few_channels = len(shape) in (1, 2) and math.prod(shape[1:]) <= schema.width
    if shape and _fits(shape[1:], schema):
        yield from blocks
    elif _fits(shape, schema):  # one sample, with no axis that counts
        yield np.asarray(array)[None]
    elif schema.window and file.kind not in KEYED and has_few_channels:
        yield from _windows(recordings.read_recording(file, schema), file, schema, note)
    elif shape and _fits(shape[:-1], schema):  # counted last, as is usual in MATLAB
        yield np.moveaxis(np.asarray(array), -1, 0)
    elif len(shape) == 2 and schema.width and not schema.window:  # with its label, say
        used, _ = match_columns(schema, Columns.of(file.path, shape[1]))
        yield from (block.take(used, axis=1) for block in blocks)
    else:
        Preparation.of_bytes(schema.shape).flatten(np.empty((0, *shape[1:])))  # says what differs


def _keyed_samples(file: File, schema: Schema) -> Blocks:
    arrays = KEYED[file.kind or ""](file)
    shapes = {key: array.shape for key, array in arrays.items()}
    keys = {"train": min(shapes)} if len(shapes) == 1 else sample_keys(shapes, schema, file.path)
    key = keys.get("test") or keys.get("validation") or keys["train"]
    if len(keys) > 1:
        note(f"{file.path} has several parts; only {key} is classified.")
    return _array_samples(arrays[key], file, schema)


def _windows(blocks: recordings.Blocks, file: File, schema: Schema, report: Report) -> Blocks:
    if not (window := schema.window):
        raise UserError(f"{file.path} is a recording, and the model was not trained on any.")
    is_short = True
    for windows in recordings.cut_blocks(blocks, window, schema.step, report, file.path):
        is_short = False
        yield windows.reshape(len(windows), *schema.shape)
    if is_short:
        raise UserError(f"{file.path} is shorter than a window of {window:,} readings; extend it.")


def _table_samples(file: File, schema: Schema, report: Report) -> Blocks:
    if is_other_sensor(file, schema):
        raise UserError(f"{file.path} is another sensor's; give the file of the {schema.sensor}.")
    table = open_table(file, schema, is_capture=bool(schema.window))
    if schema.window and not schema.width < table.width == math.prod(schema.shape):
        return _windows(recordings.table_blocks(table, schema, report), file, schema, report)
    used, _ = match_columns(Schema(schema.shape) if schema.window else schema, table)
    return (piece.x for piece in Cells(table, used).pieces(report))  # each row is a whole sample


def _read(file: File, schema: Schema, report: Report) -> Blocks:
    if (kind := file.kind) == "picture":
        if schema.window:
            raise UserError(f"{file.path} is a picture, but the model takes recordings; give one.")
        return iter([read_picture(file, schema)[None]])
    if kind in KEYED:
        return _keyed_samples(file, schema)
    if kind in ("npy", "idx"):
        return _array_samples(open_array(file), file, schema)
    if kind in ("sound", "impulse"):
        return _windows(recordings.read_recording(file, schema), file, schema, note)
    if kind in ("other", "zip"):
        raise unsupported(file)
    return _table_samples(file, schema, report)


def read_picture(file: File, schema: Schema) -> NDArray[Any]:
    with file.open() as stream:
        is_deep = (schema.full_scale or 0) > 255
        return pictures.decode(stream, file.path, schema.shape, keep_16_bits=is_deep)


def read_samples(file: File, schema: Schema, report: Report = note) -> Blocks:
    """Blocks whose first axis counts samples. schema.shape must be the model's."""
    return (unfold(block, schema) for block in _read(file, schema, report))
