"""The class, the part and the group of each file in a folder, from wherever people put them."""

import os
import re
from dataclasses import replace
from itertools import takewhile

from fewbytes.files.column_roles import says_who
from fewbytes.files.columns import list_names
from fewbytes.files.listing import TABLES, File, role_of, sensor_of
from fewbytes.files.table_layout import open_table
from train.data.readers import lists, names
from train.data.readers.columns import has_own_label
from train.data.readers.load import DataLoad, Entries, Labelled

# Ties go to the earlier.
_SAMPLE_KINDS = ("picture", "sound", "impulse", "table", "npy", "workbook", "parquet", "text")
_FOLD = re.compile(r"(?i)(fold|part|split|batch|chunk|shard)[-_ ]?(\d+|[a-z](?<=[-_ ].))")
_numbered = re.compile(r"(\D+?)[-_ ]?\d+").fullmatch


def _part_of(folder: str) -> str | None:
    """train for train, Training or train_set, but not for train_station."""
    bare = folder.lower().strip("_- ")
    for ending in ("set", "data", "images"):
        bare = bare.removesuffix(ending).rstrip("_- ")
    return role_of(bare) if bare.isalpha() and (len(bare) > 3 or bare == "val") else None


def _sample_files(files: list[File]) -> list[File]:
    """Those of the commonest kind. Where some lie in folders, the loose ones are not samples."""
    by_kind: dict[str | None, list[File]] = {kind: [] for kind in _SAMPLE_KINDS}
    for file in files:
        if (kind := file.kind) in by_kind and not (kind in TABLES and file.is_metadata):
            by_kind[kind].append(file)
    inner = {kind: [f for f in own if f.parts[1:]] for kind, own in by_kind.items()}
    in_folders = {file.parts[:-1] for own in inner.values() for file in own}
    if in_folders and (len(in_folders) > 1 or max(map(len, inner.values())) > len(files) / 2):
        by_kind = inner
    counts = {kind: len(own) / (2.01 if kind == "text" else 1) for kind, own in by_kind.items()}
    return by_kind[max(counts, key=counts.__getitem__)]  # text may be notes or annotations


def _is_person(folder: str) -> bool:
    """Or a day, or a session: what makes samples of every class."""
    name = found[1].lower() if (found := _numbered(folder)) else ""
    return bool(says_who(name)) or name in ("s", "p", "sub", "day", "session", "run", "trial")


def _from_places(files: list[File]) -> Entries:
    """A file's label is empty if its folders name no class."""
    deepest = {file.parts[:-1] for file in files}
    # A preview beside the class folders, inside a wrapping one, is no sample.
    wrapper = min(deepest, key=len)
    if len(deepest) > 2 and all(place[: len(wrapper)] == wrapper for place in deepest):
        deepest.remove(wrapper)
    shared = os.path.commonprefix([folder[:-1] for folder in deepest])  # noqa: RUF071
    depth = len([*takewhile(lambda name: not _part_of(name), shared)])  # these only wrap the data
    places = {f: [name for name in f[depth:] if not _FOLD.fullmatch(name)] for f in deepest}
    tops = {place[0] for place in places.values() if len(place) > 1}
    roles = dict.fromkeys(places, "train")
    has_parts = len({_part_of(top) for top in tops} - {None}) > 1
    if has_parts or all(place and _part_of(place[0]) for place in places.values()):
        roles = {f: role for f, place in places.items() if place and (role := _part_of(place[0]))}
        places = {folder: places[folder][1:] for folder in roles}
    elif all(len(place) > 1 and _part_of(place[1]) for place in places.values()):
        roles = {folder: _part_of(place[1]) or "" for folder, place in places.items()}
    people: dict[tuple[str, ...], str] = {}
    stems = {names.class_in_name(file)[1] for file in files if file.kind in TABLES} - {""}
    are_named = len(stems) > 1 and not any(map(sensor_of, stems))
    has_classes_within = all(
        not (_numbered(p[1]) or _part_of(p[1])) if p[1:] else are_named for p in places.values()
    )
    if has_classes_within and all(place and _is_person(place[0]) for place in places.values()):
        people, places = {f: p[0] for f, p in places.items()}, {f: p[1:] for f, p in places.items()}
    return [
        Labelled(file, "".join(places[folder][:1]), None, people.get(folder), roles[folder])
        for file in files
        if (folder := file.parts[:-1]) in places
    ]


def _labels(found: Entries) -> set[str]:
    return {entry.label for entry in found} - {""}


def _from_file_names(found: Entries, load: DataLoad) -> Entries:
    """A file for each class, or several with a number after the class."""
    named = []
    for entry in found:
        part, label = names.class_in_name(entry.file)
        role = part if entry.role == "train" else entry.role
        named.append(replace(entry, label=label, role=role))
    files = [entry.file for entry in named if entry.label]
    if len(labels := _labels(named)) < (2 if load.is_first else 1):
        return []
    if (kind := files[0].kind) == "npy" and not load.schema.has_recordings:
        return []
    if load.is_first:
        some = files[:: 1 + len(files) // 8] if kind in TABLES else []
        if any(has_own_label(open_table(file, load.schema, is_capture=True)) for file in some):
            return []
        if kind == "picture" and len(labels) == len(files):
            return []
        names.require_plain_names(labels, files[0])
        load.set(has_named_classes=True)
    load.notes.append("Each file's class is its name, less any number; --names reads it otherwise.")
    return named


def _from_anywhere(files: list[File], load: DataLoad) -> Entries:
    schema, samples = load.schema, _sample_files(files)
    if not samples or (samples[0].kind in TABLES and schema.label_at is not None):
        return []
    found, kind = _from_places(samples), samples[0].kind
    may_be_one = not (load.is_first or schema.label or schema.has_named_classes)  # of a test
    has_classes = len(_labels(found)) > (0 if may_be_one else 1)
    taken = {file.path for file in samples}
    listed = [*lists.file_lists(samples, [file for file in files if file.path not in taken])]
    if not listed and kind in TABLES and not has_classes:  # the list may lie among the tables
        about = [f for f in samples if re.search(r"(?i)label|index|list|manifest", f.stem)][:4]
        listed = [*lists.file_lists(samples, about)]
    is_named = "{label}" in (schema.names or "")
    for_labels = not is_named and any(own.columns.width > 1 for own in listed)
    if for_labels := for_labels and (len(_labels(found)) < 2 or bool(schema.label)):
        found = [replace(entry, label="") for entry in found]
    elif kind in TABLES and schema.label:
        return []  # a column has the classes, and the folders are days or people
    elif has_classes and not is_named:
        load.notes.append("Each folder is a class.")
    elif not is_named:
        named = _from_file_names(found, load)
        if not named and (kind in (*TABLES, "npy") or not _labels(found)):
            return []
        found = named or found
    if listed:
        found = lists.with_lists(found, listed, load, for_labels=for_labels)
    found = [entry for entry in found if entry.label or is_named]
    taken = {entry.file.path for entry in found} | {own.file.path for own in listed}
    if left := ["/".join(file.parts) for file in files if file.path not in taken and file.kind]:
        listing = f"{list_names(left, 4)} ({len(left):,})"
        load.notes.append(f"Left out, as of another kind or in no class: {listing}.")
    return found


def label_files(files: list[File], load: DataLoad) -> Entries:
    """Empty if nothing outside the files gives them classes."""
    own = [file for file in files if file.name == lists.IMPULSE_LIST]
    return lists.from_impulse_lists(own, files, load) if own else _from_anywhere(files, load)
