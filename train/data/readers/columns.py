"""Which columns of the training data are the label, the group and the readings. In doubt, asks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.column_roles import BOOKKEEPING, Role, column_roles, is_whole, names_a_reading
from fewbytes.files.columns import Columns, describe_column, list_names
from fewbytes.files.lines import MISSING, is_number, plain, to_number
from fewbytes.files.table_cells import Cells
from fewbytes.files.table_layout import Table
from fewbytes.schema import Schema
from train.data.labels import MAX_CLASSES, Labels
from train.data.readers.bulk import narrowed, parse_pieces
from train.data.readers.load import DataLoad, LabelledArray, Recording

_FEW = 20  # so few distinct values could be classes, however short the table


def _could_be_classes(counts: Counter[str]) -> bool:
    if all(map(is_whole, counts)):
        return len(counts) <= min(MAX_CLASSES, max(_FEW, counts.total() // 2))
    return len(counts) <= max(1, min(_FEW, counts.total() // 10))


def _is_zeros(counts: Counter[str]) -> bool:
    """As a picture's corner is. Any other constant may be a label with one class."""
    return all(is_number(cell) and to_number(cell) == 0 for cell in counts)


def _whole_column(table: Table, at: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    for piece in parse_pieces(Cells(table, [], [at])):
        names, index = piece.texts[0]
        counts.update(dict(zip(names, np.bincount(index).tolist(), strict=True)))
        if len(counts) > MAX_CLASSES:
            break
    return counts


def _ask_for_label(table: Columns, candidates: Sequence[int] = ()) -> UserError:
    doubt = "No column is clearly the label in"
    if candidates[1:]:
        columns = " or ".join(describe_column(table.header, at) for at in candidates[:4])
        doubt = f"The label could be {columns} of"
    return UserError(f"{doubt} {table.path}; name it with --label: {table.choices()}.")


def _are_one_label(table: Columns, columns: list[int]) -> bool:
    """Whether these spell the same classes, as numbers and as names."""
    rows = {tuple(row[at] for at in columns) for row in table.head}
    counts = [Counter(table.column(at)) for at in columns]
    return all(len(own) == len(rows) > 1 and _could_be_classes(own) for own in counts)


def named_label(table: Columns, named: list[int]) -> int:
    """Of columns that are named like labels. If they say the same thing, names are the better."""
    if not named or (named[1:] and not _are_one_label(table, named)):
        raise _ask_for_label(table, named)
    return min(named, key=lambda at: at not in table.texts)


def _infer_label(table: Table, present: list[int], roles: dict[int, Role]) -> tuple[int, str]:
    """Of the present columns, the label and the reason for thinking so."""
    hinted = [at for at in present if roles.get(at) == "label"]
    marks = {plain(cell) for at in hinted for cell in table.column(at)}
    if hinted[1:] and marks <= {"", "x", "0", "1"} and "label" in plain(table.header[hinted[0]]):
        raise UserError(
            f"{table.path} marks each class in a column of its own "
            f"({list_names([table.header[at] for at in hinted])}); put their names in one column."
        )
    texts = [at for at in table.texts if at in present]
    present = [at for at in present if roles.get(at) != "who"] or present
    texts = [at for at in texts if at in hinted] or [at for at in texts if at in present] or texts
    named = [at for at in table.named_labels if at in present]
    if named := named or [at for at in hinted if at in texts or not texts]:
        return named_label(table, named), "by its name"
    if len(texts) > 1 or len(present) < 2:
        raise _ask_for_label(table, texts)
    heads = {at: Counter(table.column(at)) for at in present}
    whole = [at for at in present if at in texts or MISSING.isdisjoint(map(str.lower, heads[at]))]
    present = whole or present
    likely = [at for at in present if _could_be_classes(heads[at])]
    if texts:
        last = present[-1]
        is_other = last != texts[0] and not _are_one_label(table, [texts[0], last])
        is_other = is_other and not names_a_reading(table.name(last))
        if is_other and last in likely and 2 * (len(likely) - 1) <= len(present) - 1:
            raise _ask_for_label(table, [texts[0], last])  # the text may be a property, as a sex is
        return texts[0], "as the only one of text"
    # With no header the label is at an end, as nothing could mark it elsewhere.
    unknown = [at for at in table.present if at not in roles]
    between = range(unknown[0] + 1, unknown[-1]) if unknown and not table.header else ()
    ends = [at for at in (present[0], present[-1]) if at not in between]
    if table.header and (inner := [at for at in likely if at not in ends and len(heads[at]) > 1]):
        raise _ask_for_label(table, sorted({*inner[:2], *(at for at in ends if at in likely)}))
    found = [at for at in ends if at in likely or all(map(is_whole, heads[at]))]
    if len(found) == 2 and not table.is_all_head:  # sorted rows may hide the classes till later
        heads |= {at: _whole_column(table, at) for at in found}
    if len(found) == 2 or table.is_all_head:
        found = [at for at in found if not _is_zeros(heads[at]) and _could_be_classes(heads[at])]
    if len(found) != 1 or names_a_reading(table.name(found[0])):
        raise _ask_for_label(table, found)
    return found[0], "as the only one at either end whose values could be classes"


def require_plausible(labels: Labels, table: Table) -> None:
    """What only the whole table can show about a label that nobody named."""
    counts = np.bincount(labels.index)
    if all(map(is_number, labels.names)) and not table.named_labels:
        is_offset = len(counts) > _FEW / 2 and not 0 <= min(map(to_number, labels.names)) <= 1
        if is_offset or len(counts) > max(2, len(labels.index) / 2):
            raise _ask_for_label(table)
    first = labels.index[0]
    is_alone = counts[first] == 1 and len(counts) > 2 and np.delete(counts, first).min() >= 5
    if is_alone and not table.header and not is_number(name := labels.names[first]):
        raise UserError(
            f"{table.path} has the label {name!r} in its first row alone; if that row is a "
            f"header, give --label {name}, and if not, the label's column number."
        )


def has_own_label(table: Table) -> bool:
    """Whether a table seems to have its classes in a column, and not in its name."""
    roles = column_roles([table], is_log=True)
    if "label" in roles.values():
        return True
    whole = [at for at in range(table.width) if all(map(is_whole, table.column(at)))]
    whole = [at for at in whole if roles.get(at) not in BOOKKEEPING]
    varied = [at for at in whole if 1 < len(set(table.column(at))) <= _FEW]
    is_lone_end = whole in ([0], [table.width - 1]) and table.width > 2 and not table.header
    return any(is_lone_end or roles.get(at) == "text" for at in varied)


def describe(schema: Schema, width: int | None = None) -> str:
    """Past this width there is only a separator that ends each line."""
    names = f" ({list_names(schema.column_names)})" if schema.header else ""
    unused = [describe_column(schema.header, at) for at in schema.unused if at != width]
    left_out = f"; left out: {list_names(unused)}" if unused else ""
    count = len(schema.used)
    return f"The readings are in {count:,} column{'s' * (count > 1)}{names}{left_out}."


def has_several_classes(path: str, table: Table, at: int) -> UserError:
    return UserError(
        f"{path} has several classes in its {describe_column(table.header, at)}; give --label "
        f"{at + 1} or, if the folders or the files' names are the classes, --ignore {at + 1}."
    )


def _question(tables: Sequence[Table], at: int, role: Role, load: DataLoad) -> None:
    """What must be asked or said about a column of a log, before it is used or left out."""
    table, column = tables[0], describe_column(tables[0].header, at)
    if role == "rising" and not table.name(at):
        kept = " ".join(str(k + 1) for k in load.schema.used)
        raise UserError(
            f"In {table.path}, {column} only rises, as a clock would; give --ignore {at + 1} "
            f"if it is one, or --columns {kept} if it is a reading."
        )
    if role == "rising":
        load.notes.append(f"{table.name(at)!r} only rises; if it is a clock, --ignore {at + 1}.")
    for table in tables if role in ("label", "text") else ():
        cells = table.column(at)
        if not 1 < len(set(cells)) <= min(_FEW, len(cells) / 2):
            continue
        if 4 * sum(a != b for a, b in pairwise(cells)) > len(cells):
            raise UserError(
                f"The rows of {table.path} take turns in {column}, as several sensors' "
                f"do; save each sensor's rows in a file of its own, or give --ignore {at + 1}."
            )
        if load.schema.label_at is None:
            raise has_several_classes(table.path, table, at)


def choose(tables: Sequence[Table], load: DataLoad, *, has_label: bool, is_log: bool) -> None:
    """Settle the columns by some of the training data's tables."""
    forms = Counter((table.header, table.width) for table in tables)
    form = max(forms, key=lambda form: (forms[form], form[1]))
    tables = [table for table in tables if (table.header, table.width) == form]
    schema, table, roles = load.schema, tables[0], column_roles(tables, is_log=is_log)
    header, group, label_at, group_at = table.header, schema.group, None, None
    ignored, listed = ({*map(table.find, asked)} for asked in (schema.ignore, schema.columns))
    if group and (has_label or plain(group) in map(plain, header) or is_number(group)):
        group_at = table.find(group)
    if has_label:
        left_out = {*ignored, group_at, *(at for at in roles if roles[at] in BOOKKEEPING)}
        candidates = [at for at in table.present if at not in left_out]
        if schema.label:
            label_at, reason = table.find(schema.label), "as asked"
        else:
            label_at, reason = _infer_label(table, candidates, roles)
            if label_at in listed and len(listed) < len(candidates):
                raise _ask_for_label(table)
        load.notes.append(
            f"{table.file.name} has {'a' if header else 'no'} header, and its label is "
            f"{describe_column(header, label_at)} of {len(table.present):,}, {reason}."
        )
    if not group:
        who = (at for at in roles if roles[at] == "who" and at not in (label_at, *ignored, *listed))
        group_at = next(who, None)
    empty = [at for at in table.present if not any(any(own.column(at)) for own in tables)]
    others = [*empty, *(at for at in roles if roles[at] != "rising")]
    load.schema = table.settle(replace(schema, group_at=group_at), label_at, others)
    load.notes.append(describe(load.schema, table.present[-1] + 1))
    if group_at is not None:
        load.notes.append(f"The groups are in {describe_column(header, group_at)}.")
    for at, role in roles.items() if is_log and not listed else ():
        if at not in (label_at, group_at, *ignored):
            _question(tables, at, role, load)


def _leave_out(found: list[int], why: str, load: DataLoad) -> list[int]:
    """Which channels stay, when those that were found go unless they are named as readings."""
    schema, used = load.schema, load.schema.used
    written = schema.column_names or [""] * len(used)
    gone = [used[k] for k in found if not names_a_reading(written[k])]
    if gone and len(gone) < len(used) and not schema.columns:
        load.schema = replace(schema, unused=tuple(sorted((*schema.unused, *gone))))
        said = describe(load.schema)
        load.notes = [said if n.startswith("The readings are") else n for n in load.notes]
        names = list_names([describe_column(schema.header, at) for at in gone])
        load.notes.append(f"What is in {names} {why}; --columns keeps it if it is a reading.")
    return [k for k, at in enumerate(used) if at not in load.schema.unused]


def without_constants(recordings: list[Recording], load: DataLoad) -> list[Recording]:
    """A whole number that changes only between recordings names them, as a wearer's does."""
    long = [r.readings for r in recordings if len(r.readings) >= 10]
    found = [k for k in range(long[0].shape[1]) if long[0][0, k] % 1 == 0] if long else []
    found = [k for k in found if all((x[:, k] == x[0, k]).all() for x in long)]
    found = [k for k in found if len({x[0, k] for x in long}) > 1]
    if not found:
        return recordings
    kept = _leave_out(found, "changes only from one recording to the next", load)
    return [replace(r, readings=narrowed(r.readings[:, kept].astype(float))) for r in recordings]


def without_second_labels(rows: LabelledArray, load: DataLoad) -> LabelledArray:
    """A column with one whole number for each class is the label again."""
    index = Labels.of(rows.y, len(rows.x)).index
    some = slice(None, None, 1 + len(index) // 512)
    classes, first, own = np.unique(index[some], return_index=True, return_inverse=True)
    x, found = rows.x[some], []
    for k in np.flatnonzero((x == x[first][own]).all(axis=0) & (x[0] % 1 == 0)).tolist():
        if len(set(x[first, k])) == len(classes) > 1 and len(index) >= 4 * len(classes):
            values = np.zeros(index.max() + 1, rows.x.dtype)
            values[index] = rows.x[:, k]
            found += [k] if (values[index] == rows.x[:, k]).all() else []
    if not found:
        return rows
    return replace(rows, x=rows.x[:, _leave_out(found, "spells the label again", load)])
