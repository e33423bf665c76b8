"""Lists of files with their classes and parts: Edge Impulse's, and any table of file names."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from fewbytes.errors import UserError
from fewbytes.files.column_roles import says_label, says_who, spoken
from fewbytes.files.columns import Columns, list_names
from fewbytes.files.converted import read_rows
from fewbytes.files.lines import Row, is_number
from fewbytes.files.listing import TABLES, File, decoding, role_of
from train.data.readers.columns import named_label
from train.data.readers.load import DataLoad, Entries, Labelled

IMPULSE_LIST = "info.labels"
_MOST_LISTS = 16  # in one folder; more are notes on each sample


def _impulse_entries(file: File) -> Any:
    """A large export has a line for each file, after one that says so."""
    with decoding(file.path):
        if not (content := file.read()).lstrip().startswith(b'{"__ndjson"'):
            return json.loads(content)["files"]
        lines = [json.loads(line) for line in content.splitlines() if line.strip()]
        return [line["__item"] for line in lines if line.get("__key") == "files"]


def _impulse_labels(entry: Any, load: DataLoad) -> Iterator[tuple[str, slice | None]]:
    label, asked = entry["label"], load.schema.label
    if label["type"] == "label":
        yield str(label["label"]), None
    elif label["type"] == "multi-label":
        for run in label["labels"]:
            yield str(run["label"]), slice(int(run["startIndex"]), int(run["endIndex"]) + 1)
    elif label["type"] == "keyvalue-labels" and (keys := list(label["labels"])):
        if asked not in keys and (asked or keys[1:]):
            labels = list_names(keys)
            raise UserError(f"{entry['path']} has the labels {labels}; choose one with --label.")
        load.is_label_used = True
        yield str(label["labels"][asked or keys[0]]), None


def from_impulse_lists(lists: list[File], files: list[File], load: DataLoad) -> Entries:
    by_place, found = {file.parts: file for file in files}, []
    depth, unused = min(len(file.parts) for file in lists), Counter[str]()
    for listing in (file for file in lists if len(file.parts) == depth):
        try:
            for entry in _impulse_entries(listing):
                if entry.get("category") == "post-processing":
                    unused["are for tuning the post-processing"] += 1
                    continue
                if not (file := by_place.get((*listing.parts[:-1], *entry["path"].split("/")))):
                    raise UserError(f"{listing.path} lists {entry['path']}, which is missing.")
                group = (entry.get("metadata") or {}).get(load.schema.group)
                role = role_of(entry.get("category", "")) or "train"
                own = [Labelled(file, *pair, group, role) for pair in _impulse_labels(entry, load)]
                found += own
                unused["have no class"] += not own
        except UserError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UserError(f"{listing.path} is not Edge Impulse's list; export again.") from None
    if not found:
        raise UserError(f"{load.path} has no sample with one class; label them and export again.")
    load.notes.append(f"It is an Edge Impulse export, with its classes in {IMPULSE_LIST}.")
    load.notes += [f"{n:,} of its files {why}, and are left out." for why, n in unused.items() if n]
    return found


@dataclass(frozen=True)
class FileList:
    file: File
    columns: Columns
    rows: dict[str, Row]  # by the path of the file that each names
    names_at: int

    @property
    def hinted(self) -> list[int]:
        return [at for at, name in enumerate(self.columns.header) if says_label(spoken(name))]

    def label_at(self, asked: str | None) -> int | None:
        others = [at for at in range(self.columns.width) if at != self.names_at]
        if asked or not others[1:]:
            return self.columns.find(asked) if asked else next(iter(others), None)
        return named_label(self.columns, self.columns.named_labels or self.hinted)


def file_lists(samples: list[File], others: list[File]) -> Iterator[FileList]:
    """The tables that have a column of the samples' names, with or without folders and suffixes."""
    counts = Counter(file.parts[:-1] for file in others if file.kind in TABLES)
    tables = [f for f in others if f.kind in TABLES and counts[f.parts[:-1]] <= _MOST_LISTS]
    known: dict[str, str | None] = {}
    for file in samples if tables else ():
        tails = {"/".join(file.parts[-depth:]) for depth in (1, 2, 3, 4)}
        for key in (*tails, *([] if is_number(file.stem) and len(file.stem) < 3 else [file.stem])):
            known[key] = None if key in known else file.path  # a name that several files have

    def named(cell: str) -> str | None:
        parts = cell.replace("\\", "/").split("/")
        return next(filter(None, (known.get("/".join(parts[-k:])) for k in (4, 3, 2, 1))), None)

    for table in (file for file in tables[: 4 * _MOST_LISTS] if (file.size or 0) < 1 << 26):
        try:
            rows = read_rows(table)
        except UserError:  # it is no list, then
            continue
        if rows and not rows[0][1:] and not named(rows[0][0]):
            rows = [" ".join(row).split() for row in rows]
        rows = [row for row in rows if len(row) == len(rows[len(rows) // 2])]
        some = zip(*rows[:: 1 + len(rows) // 2000], strict=True)
        hits = [len(set(map(named, column)) - {None}) for column in some]
        if max(hits, default=0) >= min(2, len(samples)):
            at = hits.index(max(hits))
            found = {path: row for row in rows if (path := named(row[at]))}
            above = takewhile(lambda row: "." not in row[at] and not named(row[at]), rows)  # noqa: B023
            columns = Columns.of(table.path, len(hits), [[], *above][-1], [*found.values()])
            yield FileList(table, columns, found, at)


def with_lists(found: Entries, lists: list[FileList], load: DataLoad, for_labels: bool) -> Entries:
    """With the parts, the groups and, if that is wanted, the classes that the lists give."""
    entries = {entry.file.path: entry for entry in found}
    for listing in lists:
        table, part = listing.columns, role_of(listing.file.stem)
        if not (listing.hinted or part) and any(own.hinted for own in lists):
            continue
        names = [*map(spoken, table.header)]
        label_at = listing.label_at(load.schema.label) if for_labels else None
        group_at = next((at for at, n in enumerate(names) if says_who(n) or n == "fold"), None)
        group_at = table.find(load.schema.group) if load.schema.group and names else group_at
        part_at = next((at for at, n in enumerate(names) if n in ("split", "set", "subset")), None)
        for path, row in listing.rows.items():
            if entry := entries.get(path):
                entry = entry if label_at is None else replace(entry, label=row[label_at])
                entry = entry if group_at is None else replace(entry, group=row[group_at])
                own_part = None if part_at is None else role_of(row[part_at])
                entries[path] = replace(entry, role=own_part or part or entry.role)
        columns = {"classes": label_at, "groups": group_at, "parts": part_at}
        given = [
            f"the {what} in column {repr(table.header[at]) if names else at + 1}"
            for what, at in columns.items()
            if at is not None
        ] + [f"the {part} part"] * bool(part)
        load.notes += [f"{'/'.join(listing.file.parts)} gives {list_names(given)}."] * bool(given)
        load.is_label_used |= label_at is not None
    return [*entries.values()]
