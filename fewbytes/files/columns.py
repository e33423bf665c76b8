"""Which columns hold readings: chosen in the training data, and found again in later files."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

from fewbytes.errors import UserError
from fewbytes.files.listing import File
from fewbytes.files.table_layout import Table, is_number, open_table, plain, to_number
from fewbytes.schema import Schema

LABEL_NAMES = frozenset(
    ("label", "labels", "class", "classes", "target", "category", "class_name", "class_label")
)
_UNIT = r"_?[(\[]?(s|secs?|seconds|ms|millis|us|µs|ns|utc|unix|iso|local)[)\]]?"
_is_bookkeeping = re.compile(
    rf"(time_?stamp|date_?time|date|time|unix_?time)({_UNIT})?|(sample_|row_)?(id|index)|"
    r"unnamed:_0|file_?(name|path)"
).fullmatch
_may_be_bookkeeping = re.compile(  # if its values only rise
    rf"(ts?|n|no\.?|nr\.?|#|i|idx|row|seq|sample|frame|count(er)?|ticks?|epoch|micros)({_UNIT})?|"
    rf"{_UNIT}|.*(time|elapsed|zeit|temps|tiempo).*|"
).fullmatch
_is_moment = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}([T ].*)?|\d\d?:\d\d(:\d\d)?([.,]\d+)?"
).fullmatch


def read_layout(file: File, reading: Schema) -> Table:
    asked = (reading.label or "", *reading.ignore, *reading.columns)
    names = {*reading.header, *(name for name in asked if not is_number(name)), "id", "timestamp"}
    return open_table(file, {*map(plain, names), *LABEL_NAMES} - {"", "first", "last"})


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


def _steps(cells: list[str]) -> list[float]:
    if not all(map(is_number, cells)):
        return []
    return [b - a for a, b in pairwise(map(to_number, cells))]


def bookkeeping_columns(table: Table, *, is_recording: bool = False) -> set[int]:
    """Time stamps and row numbers, which would tell the classes apart only in this file."""
    found = {at for at in table.text_columns if all(map(_is_moment, table.column(at)))}
    for at, name in enumerate(map(plain, table.header)):
        if _is_bookkeeping(name) or (at == 0 and not name):
            found.add(at)
        elif _may_be_bookkeeping(name):
            steps = _steps(table.column(at))
            if len(steps) > 1 and min(steps) >= 0 and 2 * steps.count(0) < len(steps):
                found.add(at)
    steps = _steps(cells := table.column(0))
    if table.width > 1 and len(steps) >= 7 and min(steps) > 0:
        is_clock = max(steps) < 1.01 * min(steps) or to_number(cells[0]) > 1e9
        if is_clock or (is_recording and len(steps) >= 31):
            found.add(0)
    return found


def label_columns(header: Sequence[str]) -> list[int]:
    """Those whose names say that they hold the classes."""
    names = [plain(name) for name in header]
    found = [at for at, name in enumerate(names) if name in LABEL_NAMES]
    is_axis = "x" in names or "z" in names
    return found or [at for at, name in enumerate(names) if name == "y" and not is_axis]


def asked_unused(
    reading: Schema, header: Sequence[str], present: Sequence[int], path: str, unasked: set[int]
) -> set[int]:
    """The columns to leave out. Those in unasked are, unless the user lists the ones to use."""
    ignored = {find_column(name, header, present, path) for name in reading.ignore}
    if not reading.columns:
        return ignored | unasked
    kept = {find_column(name, header, present, path) for name in reading.columns}
    return ignored | (set(present) - kept)


def with_columns(
    reading: Schema,
    header: Sequence[str],
    width: int,
    label_at: int | None,
    unused: Collection[int],
    path: str,
) -> Schema:
    left_out = tuple(sorted(set(unused) - {label_at}))
    learnt = replace(reading, width=width, header=tuple(header), label_at=label_at, unused=left_out)
    if not learnt.used:
        raise UserError(f"{path} has no column of readings left; name them with --columns.")
    return learnt


def _by_name(reading: Schema, header: Sequence[str], path: str) -> tuple[list[int], int | None]:
    trained, names = [*map(plain, reading.header)], [*map(plain, header)]
    if names == trained:
        return reading.used, reading.label_at
    places: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        places.setdefault(name, []).append(at)
    used = []
    for at in reading.used:
        if not places.get(trained[at]):
            raise UserError(
                f"{path} has no column {reading.header[at]!r}; "
                f"give it those of the training data: {list_names(reading.column_names)}."
            )
        used.append(places[trained[at]].pop(0))
    label = [] if reading.label_at is None else places.get(trained[reading.label_at])
    return used, label[0] if label else None


def _by_place(reading: Schema, present: list[int]) -> list[tuple[list[int], int | None]]:
    """Each way in which these could be the training data's columns, less some unneeded ones."""
    label, unused, ways = {reading.label_at}, set(reading.unused), []
    blank_end = {reading.width - 1} & unused
    for gone in (set(), label, unused, label | unused, blank_end, label | blank_end):
        kept = [at for at in range(reading.width) if at not in gone]
        if len(kept) == len(present):
            place = dict(zip(kept, present, strict=True))
            label_at = None if reading.label_at is None else place.get(reading.label_at)
            ways.append(([place[at] for at in reading.used], label_at))
    return ways


def match_columns(
    reading: Schema,
    header: Sequence[str],
    width: int,
    path: str,
    table: Table | None = None,
) -> tuple[list[int], int | None]:
    """Where a later file has the readings, in the order of training, and the label if it does."""
    if header and reading.header:
        return _by_name(reading, header, path)
    blank = set(table.blank_columns if table and width != reading.width else ())
    present = [at for at in range(width) if at not in blank]
    texts = set(table.text_columns if table else ())
    wanted = len(reading.used) or math.prod(reading.shape) // (reading.window or 1)
    ways = _by_place(reading, present) if reading.width else []
    labels = label_columns(header)
    if not ways or (labels and ways[0][1] not in labels):
        labels = labels or sorted(texts)
        others = {*labels, *(bookkeeping_columns(table) if table and width > wanted else ())}
        used = [at for at in present if at not in others]
        if len(used) == wanted:
            return used, labels[0] if len(labels) == 1 else None
    if len(ways) > 1:
        ways = [way for way in ways if not texts.intersection(way[0])] or ways
    if not ways:
        whole = f", or all {reading.width} of the training data" if reading.width > wanted else ""
        raise UserError(
            f"{path} has {len(present)} columns but the model takes {wanted}; "
            f"give just those{whole}."
        )
    if any(way[0] != ways[0][0] for way in ways):
        raise UserError(
            f"{path} has {len(present)} of the training data's {reading.width} columns, and "
            f"nothing says which; give all of them, or just the {wanted} readings."
        )
    return ways[0]
