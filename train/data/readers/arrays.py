"""Samples and labels in arrays: .npy, .npz, IDX, MATLAB and .ts files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.array_keys import GROUP_WORDS, LABEL_WORDS, label_and_group_keys, sample_keys
from fewbytes.files.arrays import KEYED, Array, open_array
from fewbytes.files.columns import Columns, list_names
from fewbytes.files.listing import File, role_of
from fewbytes.files.matching import match_columns
from train.data.readers.columns import describe
from train.data.readers.load import DataLoad, LabelledArray, Parts
from train.data.readers.names import beside, read_list

_is_place = re.compile(r"(?i)first|last|-1|\d+").fullmatch


def _from_matrix(array: Array, load: DataLoad) -> LabelledArray:
    """An array that has its labels in one of its columns."""
    if (matrix := np.asarray(array)).ndim != 2:
        raise UserError(f"{load.path} has no columns, as it is not a matrix; give other labels.")
    columns = Columns.of(load.path, matrix.shape[1])
    if not load.schema.width:
        load.schema = columns.settle(load.schema, at := columns.find(load.schema.label or ""))
        load.notes += [f"The label is column {at + 1}, as asked.", describe(load.schema)]
    used, label_at = match_columns(load.schema, columns)
    if label_at is None:
        raise UserError(f"{load.path} has no label column; give it the training data's.")
    return LabelledArray(matrix.take(used, axis=1), matrix[:, label_at])


def _pair_up(arrays: Mapping[str, Array], load: DataLoad) -> dict[str, list[LabelledArray]]:
    shapes = {key: array.shape for key, array in arrays.items()}
    load.refuse("arrays of whole samples", "window")
    asked = load.schema
    in_column = asked.label not in shapes and _is_place(asked.label or "")
    if load.is_first and not in_column:
        load.refuse("arrays of whole samples", "columns")
        for key in (asked.label, asked.group, *asked.ignore):
            if key and key not in shapes:
                raise UserError(f"{load.path} has no {key!r}; give one of {list_names([*shapes])}.")

    def rows(key: str, role: str) -> LabelledArray:
        if in_column and (load.is_first or asked.width in shapes[key][1:]):
            return _from_matrix(arrays[key], load)
        labels, groups = label_and_group_keys(shapes, key, asked, load.path)
        if load.format != "ts":
            also = f"; their groups are {groups}" if groups else ""
            load.notes.append(f"The {role} samples are {key}, and their labels {labels}{also}.")
        x, y = np.asarray(arrays[key]), np.asarray(arrays[labels])
        if y.ndim == 2 and len(y) not in (len(x), x.shape[-1]):
            y = y.T
        if y.ndim and len(x) != len(y) and x.shape[-1] == len(y):
            x = np.moveaxis(x, -1, 0)
        return LabelledArray(x, y, np.asarray(arrays[groups]) if groups else None)

    keys = sample_keys(shapes, asked, load.path)
    if "train" not in load.wanted:  # so that no other part is read
        keys = next({r: keys[r]} for r in ("test", "validation", "train") if r in keys)
    return {role: [rows(key, role if len(keys) > 1 else "file's")] for role, key in keys.items()}


def _joined(by_role: Mapping[str, Sequence[LabelledArray]], load: DataLoad) -> Parts:
    return {role: LabelledArray.joined(pieces) for role, pieces in load.choose(by_role).items()}


def read_keyed(files: Mapping[str, Sequence[File]], load: DataLoad) -> Parts:
    """Files of named arrays. A part is named by the keys, or else by the file."""
    by_role: dict[str, list[LabelledArray]] = {}
    for role, own in files.items():
        for file in own:
            load.set_format(file)
            found = _pair_up(KEYED[file.kind or ""](file), load)
            for part, pieces in found.items():
                by_role.setdefault(role if list(found) == ["train"] else part, []).extend(pieces)
    is_flat = any(piece.x.ndim == 2 for pieces in by_role.values() for piece in pieces)
    is_unfolded = is_flat and len(load.schema.shape) > 1 and not load.schema.order
    if load.is_first and load.format == "mat" and is_unfolded:
        load.set(order="columns")
        load.notes.append("Samples fill their shape by columns, as in MATLAB; see --order.")
    return _joined(by_role, load)


def read_array_files(files: Sequence[File], load: DataLoad) -> Parts:
    """IDX or .npy files that lie together, as if they were the keys of an .npz."""
    found = {"_".join(file.parts).removesuffix(".gz").removesuffix(".npy"): file for file in files}
    load.set_format(files[0])
    arrays = {key.replace(".", "-"): open_array(file) for key, file in found.items()}
    return _joined(_pair_up(arrays, load), load)


def read_npy(file: File, load: DataLoad) -> Parts:
    load.refuse("samples in an array", "window")
    load.set_format(file)
    label, path, role = load.schema.label or "", Path(file.path), load.wanted[0]
    labels = beside(file, LABEL_WORDS, load)
    if _is_place(label) or (load.schema.width and not labels):
        return {role: _from_matrix(open_array(file), load)}
    load.refuse("samples in an array", "columns", "ignore")
    if label and load.is_first and not Path(label).is_file():
        raise UserError(f"{label} does not exist; give --label an .npy, first or last.")
    if not labels:
        name = "_".join(filter(None, ("y", role_of(path.stem))))
        raise UserError(
            f"{path} has no labels beside it; give --label with their .npy, or with first or last "
            f"if they are a column, or save the two as {name.replace('y', 'x', 1)}.npy and "
            f"{name}.npy."
        )
    load.notes.append(f"The labels of {path.name} are in {labels.name}.")
    x, groups = np.asarray(open_array(file)), beside(file, GROUP_WORDS, load)
    who = read_list(groups, len(x)) if groups else None
    return {role: LabelledArray(x, read_list(labels, len(x)), who)}
