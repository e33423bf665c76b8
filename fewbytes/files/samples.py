"""A file of any kind as the model's raw samples, read as its training data was."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files import pictures
from fewbytes.files.array_keys import sample_keys
from fewbytes.files.arrays import KEYED, Array, open_array, unfold
from fewbytes.files.columns import match_columns
from fewbytes.files.listing import TABLES, File, kind_of, sensor_of, unsupported
from fewbytes.files.recordings import cut_blocks, read_recording
from fewbytes.files.table_cells import Cells
from fewbytes.files.table_layout import Table, open_table
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema

Report = Callable[[str], object]  # is told of each thing that is left out
Blocks = Iterator[NDArray[Any]]
_LIBRARIES = {"sound": ["soundfile"], "impulse": ["cbor2"], "mat": ["scipy"], "arff": ["scipy"]}
_LIBRARIES |= {"workbook": ["python-calamine"], "parquet": ["pyarrow"]}
_PART = r"[-_]?(train|test|val|t10k)?[-_]?"
_is_labels = re.compile(
    rf"(?i){_PART}(y|labels|subject){_PART}\.(npy|txt|csv)|.*labels.idx1.*"
).fullmatch


def libraries(preparation: Preparation) -> list[str]:
    """The packages that reading files like the training data takes, besides numpy."""
    schema = preparation.reading
    needed = ["pillow"] if preparation.sample_type.kind == "picture" else []
    if not schema.format:  # the first release did not say, and read all of these by itself
        return ["soundfile", "cbor2"] if schema.window else ["pillow", "scipy"]
    return needed + _LIBRARIES.get(schema.format, [])


def holds_samples(file: File, schema: Schema) -> bool:
    """Whether a file among others is meant for this model, rather than notes or labels."""
    if _is_labels(file.name) or file.is_metadata:
        return False
    if (kind := kind_of(file.name)) in TABLES:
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


def _array_samples(array: Array, schema: Schema) -> Blocks:
    shape = array.shape
    if array.dtype.kind not in "biuf":
        raise UserError(f"Samples must be real numbers, not {array.dtype}; convert them first.")
    if shape and _fits(shape[1:], schema):
        yield from array.blocks()
    elif _fits(shape, schema):  # one sample, with no axis that counts
        yield array.read()[None]
    elif shape and _fits(shape[:-1], schema):  # counted last, as is usual in MATLAB
        samples = np.moveaxis(array.read(), -1, 0)
        yield samples
    elif len(shape) == 2 and schema.width and not schema.window:  # with its label, say
        used, _ = match_columns(schema, (), shape[1], array.path)
        yield from (block.take(used, axis=1) for block in array.blocks())
    else:
        Preparation.of_bytes(schema.shape).flatten(np.empty((0, *shape[1:])))  # says what differs


def _keyed_samples(arrays: Mapping[str, Array], file: File, schema: Schema) -> Blocks:
    shapes = {key: array.shape for key, array in arrays.items()}
    keys = (
        sample_keys(shapes, schema, file.path)
        if len(shapes) != 1
        else {"train": next(iter(shapes))}
    )
    key = keys.get("test") or keys.get("validation") or keys["train"]
    if len(keys) > 1:
        note(f"{file.path} has several parts; only {key} is classified.")
    return _array_samples(arrays[key], schema)


def _windows(file: File, schema: Schema, report: Report, table: Table | None = None) -> Blocks:
    if not schema.window:
        raise UserError(
            f"{file.path} is a recording, and the model was not trained on any; "
            "give files like its training data."
        )
    is_short = True
    blocks = read_recording(file, schema, report, table)
    for windows in cut_blocks(blocks, schema.window, schema.step, report, file.path):
        is_short = False
        yield windows.reshape(len(windows), *schema.shape)
    if is_short:
        raise UserError(
            f"{file.path} is shorter than a window of {schema.window:,} readings; "
            "give a longer recording."
        )


def _is_recording(array: Array, schema: Schema) -> bool:
    if not schema.window or not array.shape or _fits(array.shape[1:], schema):
        return False
    return (
        len(array.shape) <= 2
        and math.prod(array.shape[1:]) <= schema.width
        and not _fits(array.shape, schema)
    )


def _table_samples(file: File, schema: Schema, report: Report) -> Blocks:
    if is_other_sensor(file, schema):
        raise UserError(f"{file.path} is another sensor's; give the file of the {schema.sensor}.")
    table = open_table(file, schema, is_capture=bool(schema.window))
    if schema.window:
        if not schema.width < table.width == math.prod(schema.shape):
            yield from _windows(file, schema, report, table)
            return
        schema = Schema(schema.shape)  # each row is a whole window
    used, _ = match_columns(schema, table.header, table.width, file.path, table)
    yield from (piece.x for piece in Cells(table, used).pieces(report))


def _read(file: File, schema: Schema, report: Report) -> Blocks:
    kind = file.kind
    if kind == "picture":
        if schema.window:
            raise UserError(f"{file.path} is a picture, but the model takes recordings; give one.")
        return iter([read_picture(file, schema)[None]])
    if kind in KEYED:
        return _keyed_samples(KEYED[kind](file), file, schema)
    if kind in ("npy", "idx") and not _is_recording(array := open_array(file), schema):
        return _array_samples(array, schema)
    if kind in ("other", "zip"):
        raise unsupported(file)
    return (_table_samples if kind in (*TABLES, None) else _windows)(file, schema, report)


def read_picture(file: File, schema: Schema) -> NDArray[Any]:
    with file.open() as stream:
        is_deep = (schema.full_scale or 0) > 255
        return pictures.decode(stream, file.path, schema.shape, keep_16_bits=is_deep)


def read_samples(file: File, schema: Schema, report: Report = note) -> Blocks:
    """Blocks whose first axis counts samples. schema.shape must be the model's."""
    return (unfold(block, schema) for block in _read(file, schema, report))
