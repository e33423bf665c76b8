"""Samples and labels in arrays: .npy, .npz, IDX and MATLAB files."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.array_keys import LABEL_WORDS, SAMPLE_WORDS, label_key, sample_keys
from fewbytes.files.arrays import Stored, open_array, open_npz
from fewbytes.files.columns import (
    asked_unused,
    find_column,
    list_names,
    match_columns,
    with_columns,
)
from fewbytes.files.listing import File, role_of
from train.data.readers.load import DataLoad, LabelledArray, Parts, join_arrays
from train.data.readers.tables import describe_columns

_is_place = re.compile(r"(?i)first|last|-1|\d+").fullmatch


def _from_matrix(matrix: NDArray[Any], load: DataLoad) -> LabelledArray:
    """An array that has its labels in one of its columns."""
    reading = load.schema
    if matrix.ndim != 2:
        raise UserError(f"{load.path} has no columns, as it is not a matrix; give other labels.")
    if not reading.width:
        present = range(matrix.shape[1])
        at = find_column(reading.label or "", (), present, load.path)
        unused = asked_unused(reading, (), present, load.path, set())
        load.schema = with_columns(reading, (), len(present), at, unused, load.path)
        load.notes += [f"The label is column {at + 1}, as asked.", describe_columns(load.schema)]
    used, label_at = match_columns(load.schema, (), matrix.shape[1], load.path)
    if label_at is None:
        raise UserError(f"{load.path} has no label column; give it the training data's.")
    return LabelledArray(matrix.take(used, axis=1), matrix[:, label_at])


def _pair_up(
    shapes: Mapping[str, tuple[int, ...]], read: Callable[[str], NDArray[Any]], load: DataLoad
) -> Parts:
    load.refuse("arrays of whole samples", "window")
    asked = load.schema
    in_column = asked.label not in shapes and _is_place(asked.label or "")
    if load.is_first and not in_column:
        load.refuse("arrays of whole samples", "columns")
        for key in (asked.label, *asked.ignore):
            if key and key not in shapes:
                raise UserError(f"{load.path} has no {key!r}; give one of {list_names([*shapes])}.")

    def rows(key: str, role: str) -> LabelledArray:
        if in_column and (load.is_first or asked.width in shapes[key][1:]):
            return _from_matrix(read(key), load)
        labels = label_key(shapes, key, asked, load.path)
        load.notes.append(f"The {role} samples are {key}, and their labels {labels}.")
        x, y = read(key), read(labels)
        if y.ndim == 2 and len(y) not in (len(x), x.shape[-1]):
            y = y.T
        if y.ndim and len(x) != len(y) and x.shape[-1] == len(y):
            x = np.moveaxis(x, -1, 0)
        return LabelledArray(x, y)

    by_role = {role: [key] for role, key in sample_keys(shapes, asked, load.path).items()}
    return {
        role: join_arrays([rows(key, role if len(by_role) > 1 else "file's") for key in keys])
        for role, keys in load.choose(by_role).items()
    }


def _pair_stored(arrays: Mapping[str, Stored], load: DataLoad) -> Parts:
    shapes = {key: array.shape for key, array in arrays.items()}
    return _pair_up(shapes, lambda key: arrays[key].read(), load)


def read_npz(file: File, load: DataLoad) -> Parts:
    return _pair_stored(open_npz(file), load)


def read_array_files(files: Sequence[File], load: DataLoad) -> Parts:
    """IDX or .npy files that lie together, as if they were the keys of an .npz."""
    found = {"_".join(file.parts).removesuffix(".gz").removesuffix(".npy"): file for file in files}
    return _pair_stored({key.replace(".", "-"): open_array(f) for key, f in found.items()}, load)


def _labels_beside(path: Path) -> Path | None:
    """y_train.npy for X_train.npy, or run2-labels.npy for run2.npy."""

    def split(name: str, words: set[str]) -> tuple[list[str], bool]:
        name = re.sub(r"^([xy])(?=train|test|val)", r"\1_", name.lower())
        tokens = re.findall(r"[^\W\d_]+|\d+", name)
        return [token for token in tokens if token not in words], not words.isdisjoint(tokens)

    rest, _ = split(path.stem, SAMPLE_WORDS)
    found = [p for p in path.parent.glob("*.npy") if split(p.stem, LABEL_WORDS) == (rest, True)]
    return found[0] if len(found) == 1 else None


def read_npy(file: File, load: DataLoad) -> Parts:
    load.refuse("samples in an array", "window")
    label, path, role = load.schema.label or "", Path(file.path), load.wanted[0]
    labels = None if file.member else _labels_beside(path)
    if _is_place(label) or (load.schema.width and not labels):
        return {role: _from_matrix(open_array(file).read(), load)}
    load.refuse("samples in an array", "columns", "ignore")
    if label and load.is_first:
        if not Path(label).is_file():
            raise UserError(f"{label} does not exist; give --label an .npy, first or last.")
        is_beside, labels = labels and labels.samefile(label), Path(label)
        kept = None if is_beside else os.path.relpath(label, path.parent)
        load.schema = replace(load.schema, label=kept)
    elif label and role == "train" and (path.parent / label).is_file():
        labels = path.parent / label
    if not labels:
        name = "_".join(filter(None, ("y", role_of(path.stem))))
        raise UserError(
            f"{path} has no labels beside it; give --label with their .npy, or with first or last "
            f"if they are a column, or save the two as {name.replace('y', 'x', 1)}.npy and "
            f"{name}.npy."
        )
    load.notes.append(f"The labels of {path.name} are in {labels.name}.")
    return {role: LabelledArray(open_array(file).read(), open_array(File(str(labels))).read())}


def _from_matlab(value: Any) -> NDArray[Any]:
    from scipy import sparse

    array: NDArray[Any] = value.toarray() if sparse.issparse(value) else np.asarray(value)
    if array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat):  # a cell array
        return np.array([cell.item() if cell.size else "" for cell in array.flat])
    return np.char.rstrip(array) if array.dtype.kind == "U" else array  # rows of text are padded


def read_matlab(file: File, load: DataLoad) -> Parts:
    from scipy import io

    with file.open() as stream:
        try:
            stored = io.loadmat(stream)
        except NotImplementedError:
            raise UserError(f"{file.path} is in MATLAB's v7.3 format; save it with -v7.") from None
        except (io.matlab.MatReadError, TypeError, IndexError) as error:
            raise ValueError(error) from None
    values: dict[str, Any] = {}
    for key, value in stored.items():
        if not key.startswith("__"):
            if value.dtype.names and value.size == 1:  # a struct
                values |= {f"{key}.{name}": value[name].item() for name in value.dtype.names}
            else:
                values[key] = value
    shapes = {key: np.shape(value) for key, value in values.items()}
    parts = _pair_up(shapes, lambda key: _from_matlab(values[key]), load)
    is_flat = any(isinstance(part, LabelledArray) and part.x.ndim == 2 for part in parts.values())
    if load.is_first and is_flat and len(load.schema.shape) > 1 and not load.schema.order:
        load.schema = replace(load.schema, order="columns")
        load.notes.append(
            "Each sample fills its shape column by column, as in MATLAB; "
            "--order rows is the other way."
        )
    return parts
