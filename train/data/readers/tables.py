"""Tables with a label in each row: one sample a row or, with a window, one moment a row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.arrays import MAX_READINGS
from fewbytes.files.columns import (
    asked_unused,
    bookkeeping_columns,
    find_column,
    list_names,
    match_columns,
    read_layout,
    with_columns,
)
from fewbytes.files.listing import File
from fewbytes.files.table_cells import Cells, describe_column
from fewbytes.files.table_layout import Table, is_number
from fewbytes.schema import Schema
from train.data.labels import Labels, join_labels, require_classes
from train.data.readers.bulk import parse_pieces
from train.data.readers.clock import time_order
from train.data.readers.label_column import ask_for_label, infer_label
from train.data.readers.load import (
    DataLoad,
    LabelledArray,
    Parts,
    Recording,
    join_arrays,
    require_size,
)


def describe_columns(reading: Schema, blank: Sequence[int] = ()) -> str:
    blank = [at for at in blank if at == reading.width - 1]  # a separator that ends each line
    names = f" ({list_names(reading.column_names)})" if reading.header else ""
    unused = [describe_column(reading.header, at) for at in reading.unused if at not in blank]
    left_out = f"; left out: {list_names(unused)}" if unused else ""
    count = len(reading.used)
    return f"The readings are in {count:,} column{'s' * (count > 1)}{names}{left_out}."


def _choose_columns(table: Table, load: DataLoad) -> None:
    reading, header, path = load.schema, table.header, table.file.path
    present = [at for at in range(table.width) if at not in table.blank_columns]
    unasked = bookkeeping_columns(table, is_recording=bool(reading.window))
    unused = asked_unused(reading, header, present, path, unasked)
    if reading.label:
        label_at, reason = find_column(reading.label, header, present, path), "as asked"
    else:
        left_out = unasked | {find_column(name, header, present, path) for name in reading.ignore}
        asked = set(present) - unused if reading.columns else set()
        candidates = [at for at in present if at not in left_out]
        label_at, reason = infer_label(table, candidates)
        if label_at in asked and len(asked) < len(candidates):
            raise ask_for_label(table)
    unused |= set(table.blank_columns)
    load.schema = with_columns(reading, header, table.width, label_at, unused, path)
    layout = "a header" if header else "no header"
    load.notes.append(
        f"{table.file.name} has {layout}, and its label is {describe_column(header, label_at)} "
        f"of {len(present):,}, {reason}."
    )
    load.notes.append(describe_columns(load.schema, table.blank_columns))


def _read_cells(cells: Cells, load: DataLoad) -> LabelledArray:
    pieces, labels, count = [], [], 0
    with load.bar(cells.table.file.size, "B") as bar:
        for characters, (x, names, index) in parse_pieces(cells):
            count += len(x)
            require_classes(len(set(names)))
            if not load.schema.window or count * len(cells.used) > MAX_READINGS:
                require_size(count, len(cells.used))
            if len(x):
                pieces.append(x)
                labels.append(Labels(names, index))
            bar.update(characters)
    joined = np.empty((count, len(cells.used)), np.result_type(*{x.dtype for x in pieces}))
    while pieces:  # each is freed once it is copied
        x = pieces.pop()
        joined[count - len(x) : count] = x
        count -= len(x)
    return LabelledArray(joined, join_labels(labels))


def _require_plausible(labels: Labels, table: Table, load: DataLoad) -> None:
    """What only the whole table can show about a label that nobody named."""
    counts = np.bincount(labels.index)
    if len(counts) > max(2, len(labels.index) / 2) and all(map(is_number, labels.names)):
        raise ask_for_label(table)
    first = labels.index[0]
    is_alone = counts[first] == 1 and len(counts) > 2 and np.delete(counts, first).min() >= 5
    if is_alone and not table.header and not is_number(name := labels.names[first]):
        raise UserError(
            f"{table.file.path} has the label {name!r} in its first row alone; if that row is a "
            f"header, give --label {name}, and if not, the label's column number."
        )


def _read_table(file: File, load: DataLoad) -> LabelledArray:
    table = read_layout(file, load.schema)
    is_inferred = not load.schema.width and not load.schema.label
    if not load.schema.width:
        _choose_columns(table, load)
    used, label_at = match_columns(load.schema, table.header, table.width, file.path, table)
    if label_at is None:
        raise UserError(f"{file.path} has no label column; give it the training data's.")
    rows = _read_cells(Cells(table, used, label_at), load)
    if is_inferred:
        _require_plausible(Labels.of(rows.y, len(rows.x)), table, load)
    if load.schema.window:
        return rows
    return replace(rows, in_time=time_order(table, {*used, label_at}, len(rows.x)))


def _runs(rows: LabelledArray) -> list[Recording]:
    labels = Labels.of(rows.y, len(rows.x))
    cuts = [0, *(np.flatnonzero(np.diff(labels.index)) + 1).tolist(), len(rows.x)]
    return [Recording(rows.x[a:b], labels.names[labels.index[a]]) for a, b in pairwise(cuts)]


def read_tables(by_role: Mapping[str, Sequence[File]], load: DataLoad) -> Parts:
    parts: Parts = {}
    for role, files in load.choose(by_role).items():
        tables = [_read_table(file, load) for file in files]
        if load.schema.window:
            parts[role] = [run for rows in tables for run in _runs(rows)]
        else:
            parts[role] = join_arrays(tables)
    if load.schema.window:
        load.notes.append("Each run of rows with one label is a recording.")
    return parts
