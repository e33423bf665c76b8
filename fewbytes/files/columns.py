"""Which columns hold readings: chosen in the training data, and found again in later files."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from fewbytes.errors import UserError
from fewbytes.files.column_roles import BOOKKEEPING, column_roles
from fewbytes.files.lines import plain
from fewbytes.files.table_layout import LABEL_NAMES, Table
from fewbytes.schema import Schema


def list_names(names: Sequence[str], most: int = 8) -> str:
    shown = names if len(names) <= most else [*names[: most - 2], "...", names[-1]]
    return ", ".join(shown)


def find_column(asked: str, header: Sequence[str], present: Sequence[int], path: str) -> int:
    """The column that a user means by a name, first, last or a number from 1."""
    for names, name in ((header, asked), ([*map(plain, header)], plain(asked))):
        if names.count(name) == 1:
            return names.index(name)
        if name in names:
            raise UserError(f"{path} has several columns named {asked!r}; give one's number.")
    if asked.lower() in ("first", "last", "-1"):
        return present[0 if asked.lower() == "first" else -1]
    if asked.isdecimal() and int(asked) - 1 in present:
        return int(asked) - 1
    names_too = f"one of {list_names(header)}, " if header else ""
    raise UserError(
        f"{path} has no column {asked!r}; give {names_too}first, last, "
        f"or a number from 1 to {present[-1] + 1}."
    )


def label_columns(header: Sequence[str]) -> list[int]:
    """Those whose names say that they hold the classes."""
    names = [plain(name) for name in header]
    found = [at for at, name in enumerate(names) if name in LABEL_NAMES]
    is_axis = "x" in names or "z" in names
    return found or [at for at, name in enumerate(names) if name == "y" and not is_axis]


def asked_unused(
    schema: Schema, header: Sequence[str], present: Sequence[int], path: str, unasked: set[int]
) -> set[int]:
    """The columns to leave out. Those in unasked are, unless the user lists the ones to use."""
    ignored = {find_column(name, header, present, path) for name in schema.ignore}
    if not schema.columns:
        return ignored | unasked
    kept = {find_column(name, header, present, path) for name in schema.columns}
    return ignored | (set(present) - kept)


def with_columns(
    schema: Schema,
    header: Sequence[str],
    width: int,
    label_at: int | None,
    unused: Collection[int],
    path: str,
) -> Schema:
    left_out = tuple(sorted(set(unused) - {label_at}))
    learnt = replace(schema, width=width, header=tuple(header), label_at=label_at, unused=left_out)
    if not learnt.used:
        raise UserError(f"{path} has no column of readings left; name them with --columns.")
    return learnt


def _by_name(schema: Schema, header: Sequence[str], path: str) -> tuple[list[int], int | None]:
    trained, names = [*map(plain, schema.header)], [*map(plain, header)]
    if names == trained:
        return schema.used, schema.label_at
    places: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        places.setdefault(name, []).append(at)
    used = []
    for at in schema.used:
        if not places.get(trained[at]):
            raise UserError(
                f"{path} has no column {schema.header[at]!r}; "
                f"give it those of the training data: {list_names(schema.column_names)}."
            )
        used.append(places[trained[at]].pop(0))
    label = [] if schema.label_at is None else places.get(trained[schema.label_at])
    return used, label[0] if label else None


def _by_place(schema: Schema, present: list[int]) -> list[tuple[list[int], int | None]]:
    """Each way in which these could be the training data's columns, less some unneeded ones."""
    label, unused, ways = {schema.label_at}, set(schema.unused), []
    blank_end = {schema.width - 1} & unused
    for gone in (set(), label, unused, label | unused, blank_end, label | blank_end):
        kept = [at for at in range(schema.width) if at not in gone]
        if len(kept) == len(present):
            place = dict(zip(kept, present, strict=True))
            label_at = None if schema.label_at is None else place.get(schema.label_at)
            ways.append(([place[at] for at in schema.used], label_at))
    return ways


def match_columns(
    schema: Schema,
    header: Sequence[str],
    width: int,
    path: str,
    table: Table | None = None,
) -> tuple[list[int], int | None]:
    """Where a later file has the readings, in the order of training, and the label if it does."""
    if header and schema.header:
        return _by_name(schema, header, path)
    blank = set(table.blank_columns if table and width != schema.width else ())
    present = [at for at in range(width) if at not in blank]
    texts = set(table.text_columns if table else ())
    wanted = len(schema.used) or math.prod(schema.shape) // (schema.window or 1)
    ways = _by_place(schema, present) if schema.width else []
    labels = label_columns(header)
    if not ways or (labels and ways[0][1] not in labels):
        labels = labels or sorted(texts)
        roles = column_roles([table]) if table and width > wanted else {}
        others = {*labels, *(at for at, role in roles.items() if role in BOOKKEEPING)}
        used = [at for at in present if at not in others]
        if len(used) == wanted:
            return used, labels[0] if len(labels) == 1 else None
    if len(ways) > 1:
        ways = [way for way in ways if not texts.intersection(way[0])] or ways
    if not ways:
        whole = f", or all {schema.width} of the training data" if schema.width > wanted else ""
        raise UserError(
            f"{path} has {len(present)} columns but the model takes {wanted}; "
            f"give just those{whole}."
        )
    if any(way[0] != ways[0][0] for way in ways):
        raise UserError(
            f"{path} has {len(present)} of the training data's {schema.width} columns, and "
            f"nothing says which; give all of them, or just the {wanted} readings."
        )
    return ways[0]
