"""Tables with a label for each row: one sample a row or, with a window, one moment a row."""

from collections.abc import Sequence

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.array_keys import GROUP_WORDS, LABEL_WORDS
from fewbytes.files.table_layout import open_table
from train.data.labels import Labels
from train.data.readers import columns
from train.data.readers.load import ByRole, DataLoad, Labelled, LabelledArray, Part, Parts
from train.data.readers.logs import TableReader
from train.data.readers.names import beside, read_list
from train.data.readers.recordings import settle_recordings

_LEAST_CAPTURE = 8  # rows


def _are_captures(labels: Labels, breaks: Sequence[int]) -> bool:
    """Whether blank lines divide the rows into many runs of one label, most of one length."""
    lengths = np.diff(np.unique([0, *breaks, len(labels.index)]))
    usual = np.median(lengths)
    if len(lengths) < 3 * len(labels.names) or usual < _LEAST_CAPTURE:
        return False
    changes = np.flatnonzero(np.diff(labels.index)) + 1
    return bool((lengths == usual).mean() > 2 / 3 and np.isin(changes, breaks).all())


def _read_table(entry: Labelled, load: DataLoad) -> Part:
    file, is_new = entry.file, not load.schema.width
    labels_file = beside(file, LABEL_WORDS, load) if load.schema.label_at is None else None
    table = open_table(file, load.schema, is_capture=load.schema.has_recordings and not labels_file)
    if is_new and not load.schema.label and table.named_labels:
        labels_file = None
    if is_new:
        columns.choose([table], load, has_label=not labels_file, is_log=load.schema.has_recordings)
    reader = TableReader(table, load, has_label=not labels_file)
    if reader.label_at is None and not labels_file:
        raise UserError(f"{file.path} has no label column; give it the training data's.")
    x, texts, breaks, _ = content = reader.read()
    if labels_file:
        load.notes.append(f"The labels of {file.name} are in {labels_file.name}.")
        labels = Labels.of(read_list(labels_file, len(x)), len(x))
    else:
        labels = texts[reader.label_at or 0]
        if is_new and not load.schema.label:
            columns.require_plausible(labels, table)
    groups = None if reader.group_at is None else texts[reader.group_at]
    if entry.group:
        groups = Labels([entry.group], np.zeros(len(x), np.int8))
    elif not groups and (groups_file := beside(file, GROUP_WORDS, load)):
        load.notes.append(f"The groups of {file.name} are in {groups_file.name}.")
        names, index = np.unique(read_list(groups_file, len(x)), return_inverse=True)
        groups = Labels([*map(str, names)], index)
    is_divided = is_new and bool(breaks) and not load.schema.continuous
    load.is_log |= is_divided and _are_captures(labels, breaks)
    if load.schema.has_recordings or load.is_log:
        return [*reader.runs(content, labels, groups)]
    who = np.array(groups.names)[groups.index] if groups else None
    return LabelledArray(x, labels, who, reader.time_order(len(x)))


def read_tables(by_role: ByRole, load: DataLoad) -> Parts:
    parts: Parts = {}
    for role, entries in by_role.items():
        is_new = not load.schema.width
        tables = [_read_table(entry, load) for entry in entries]
        if runs := [run for table in tables if isinstance(table, list) for run in table]:
            load.notes.append("Each run of rows with one label is a recording.")
            parts[role] = settle_recordings(runs, load, is_new=is_new)
        else:
            rows = LabelledArray.joined(
                [table for table in tables if isinstance(table, LabelledArray)]
            )
            parts[role] = columns.without_second_labels(rows, load) if is_new else rows
    return parts
