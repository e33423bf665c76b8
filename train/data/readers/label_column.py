"""Finds a table's label where the evidence leaves no doubt, and otherwise asks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.columns import label_columns, list_names
from fewbytes.files.table_cells import Cells, describe_column
from fewbytes.files.table_layout import Table, is_number, to_number
from train.data.labels import MAX_CLASSES
from train.data.readers.bulk import parse_pieces

_FEW = 20  # so few distinct values could be classes, however short the table


def _is_whole(cell: str) -> bool:
    return not is_number(cell) or to_number(cell) % 1 == 0


def _could_be_classes(counts: Counter[str]) -> bool:
    if all(map(_is_whole, counts)):
        return len(counts) <= min(MAX_CLASSES, max(_FEW, counts.total() // 2))
    return len(counts) <= max(1, min(_FEW, counts.total() // 10))


def _is_zeros(counts: Counter[str]) -> bool:
    """As a picture's corner is. Any other constant may be a label with one class."""
    return all(is_number(cell) and to_number(cell) == 0 for cell in counts)


def _whole_column(table: Table, at: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for _, (_, names, index) in parse_pieces(Cells(table, [], at)):
        counts.update(dict(zip(names, np.bincount(index).tolist(), strict=True)))
        if len(counts) > MAX_CLASSES:
            break
    return counts


def ask_for_label(table: Table, candidates: Sequence[int] = ()) -> UserError:
    columns = " or ".join(describe_column(table.header, at) for at in candidates[:4])
    doubt = (
        f"The label could be {columns} of"
        if candidates[1:]
        else "No column is clearly the label in"
    )
    names = f"one of {list_names(table.header)}, " if table.header else ""
    return UserError(
        f"{doubt} {table.file.path}; name it with --label: {names}first, last or its number."
    )


def infer_label(table: Table, present: list[int]) -> tuple[int, str]:
    """Of the present columns, the label and the reason for thinking so."""
    if named := [at for at in label_columns(table.header) if at in present]:
        if len(named) > 1:
            raise ask_for_label(table, named)
        return named[0], "by its name"
    texts = [at for at in table.text_columns if at in present]
    if len(texts) > 1 or len(present) < 2:
        raise ask_for_label(table, texts)
    heads = {at: Counter(table.column(at)) for at in present}
    likely = [at for at in present if _could_be_classes(heads[at])]
    if texts:
        last = present[-1]
        if last != texts[0] and last in likely and 2 * (len(likely) - 1) <= len(present) - 1:
            raise ask_for_label(table, [texts[0], last])  # the text may be a property, as a sex is
        return texts[0], "as the only one of text"
    # With no header the label is at an end, as nothing could mark it elsewhere.
    ends = (present[0], present[-1])
    if table.header and (inner := [at for at in likely if at not in ends and len(heads[at]) > 1]):
        raise ask_for_label(table, sorted({*inner[:2], *(at for at in ends if at in likely)}))
    found = [at for at in ends if at in likely or all(map(_is_whole, heads[at]))]
    if len(found) == 2 and not table.is_all_head:  # sorted rows may hide the classes till later
        heads |= {at: _whole_column(table, at) for at in found}
    if len(found) == 2 or table.is_all_head:
        found = [at for at in found if not _is_zeros(heads[at]) and _could_be_classes(heads[at])]
    if len(found) != 1:
        raise ask_for_label(table, found)
    return found[0], "as the only one at either end whose values could be classes"
