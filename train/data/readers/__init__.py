"""Labelled samples and recordings out of users' files. This module only finds the right reader."""

import os
from dataclasses import replace
from pathlib import Path

from fewbytes.errors import UserError
from fewbytes.files import listing
from fewbytes.files.array_keys import GROUP_WORDS, LABEL_WORDS
from fewbytes.files.arrays import KEYED
from fewbytes.files.column_roles import column_roles
from fewbytes.files.columns import list_names
from fewbytes.files.listing import TABLES, File, role_of, words
from fewbytes.files.table_layout import open_table
from train.data.readers import arrays
from train.data.readers.classes import label_files
from train.data.readers.load import ByRole, DataLoad, Entries, Labelled, Parts
from train.data.readers.names import beside, one_sensor, with_named_fields
from train.data.readers.pictures import read_pictures
from train.data.readers.recordings import read_recordings
from train.data.readers.tables import read_tables

_MOST_PAIRS = 200  # tables in one folder, among which labels are looked for


def _read_listed(entries: Entries, load: DataLoad, *, has_row_labels: bool = False) -> Parts:
    """Files of one kind."""
    if pattern := load.schema.names:
        entries = [with_named_fields(entry, pattern, load) for entry in entries]
    load.set_format(entries[0].file)
    found: ByRole = {}
    for entry in one_sensor(entries, load) if load.format in TABLES else entries:
        found.setdefault(entry.role, []).append(entry)
    for role, own in (found := load.choose(found)).items():
        if 0 < sum(entry.group is None for entry in own) < len(own):  # groups count if all have one
            found[role] = [replace(entry, group=None) for entry in own]
    if load.format == "picture":
        return read_pictures(found, load)
    return (read_tables if has_row_labels else read_recordings)(found, load)


def _read_tables(by_role: dict[str, list[File]], load: DataLoad) -> Parts:
    entries = [Labelled(file, "", role=role) for role, own in by_role.items() for file in own]
    return _read_listed(entries, load, has_row_labels=True)


def _read_file(file: File, load: DataLoad) -> Parts:
    kind, schema = file.kind, load.schema
    if kind in KEYED:
        return arrays.read_keyed({"train": [file]}, load)
    if kind == "npy":
        return arrays.read_npy(file, load)
    if kind in (*TABLES, None):
        is_named = schema.has_recordings and schema.width and schema.label_at is None
        is_named = is_named and not beside(file, LABEL_WORDS, load)
        if is_named and (found := label_files([file], load)):
            return _read_listed(found, load)
        return _read_tables({load.wanted[0]: [file]}, load)
    if kind == "idx":
        raise UserError(f"{file.path} has no labels; give the folder of all the IDX files.")
    if kind in ("other", "zip"):
        raise listing.unsupported(file)
    raise UserError(
        f"{file.path} has no class; put each class's files in a folder of its name, and give the "
        "folder that holds those, or say where the names have it, as with --names '{label}_*'."
    )


def _by_role(files: list[File], load: DataLoad) -> dict[str, list[File]]:
    by_role: dict[str, list[File]] = {}
    for file in files:
        role = role_of(file.name) or role_of("/".join(file.parts[:-1])) or ""
        by_role.setdefault(role, []).append(file)
    others = by_role.pop("", [])
    if "train" not in by_role:
        by_role["train"], others = others, []
    for role, found in sorted(by_role.items(), reverse=True):
        if found[1:] and (found[0].kind in KEYED or any(role_of(file.name) for file in found)):
            names = list_names(["/".join(file.parts) for file in files])
            raise UserError(
                f"{load.path} holds several data sets ({names}); "
                "give one file with --data, and one with --test."
            )
        if found:
            load.notes.append(f"The {role} part is {list_names([file.name for file in found])}.")
    if others:
        load.notes.append(f"Left out: {list_names([file.name for file in others])}.")
    return by_role


def _read_loose_tables(files: list[File], load: DataLoad) -> Parts:
    by_role, schema = _by_role(files, load), load.schema
    for found in (found for found in by_role.values() if found[1:]):
        roles = column_roles([open_table(found[0], schema)]).values()
        if not (schema.label or schema.width or "label" in roles):
            raise UserError(
                f"{load.path} holds several tables ({list_names([file.name for file in found])}); "
                "name their label column with --label or, if each is a recording, say where its "
                "name has the class, as with --names '{label}'."
            )
    return _read_tables(by_role, load)


def _with_labels_beside(tables: list[File], load: DataLoad) -> list[File]:
    hinted = [file for file in tables if LABEL_WORDS.intersection(words(file.stem))]
    folders = {file.parts[:-1] for file in hinted} if len(hinted) <= _MOST_PAIRS else set()
    near = [file for file in tables if file.parts[:-1] in folders][: 4 * _MOST_PAIRS]
    near = [file for file in near if not GROUP_WORDS.intersection(words(file.stem)[:1])]
    return [file for file in near if file not in hinted and beside(file, LABEL_WORDS, load)]


def _read_container(path: Path, load: DataLoad) -> Parts:
    files = listing.list_files(path)
    kinds: dict[str | None, list[File]] = {}
    for file in files:
        kinds.setdefault(kind := file.kind, []).append(file)
        if kind in ("table", "text", "npy"):
            load.folders.setdefault(os.path.dirname(file.path), []).append(file)  # noqa: PTH120
    if series := [file for file in kinds.get("ts", []) if role_of(file.name)]:
        return arrays.read_keyed(_by_role(series, load), load)
    if not load.schema.label and load.schema.label_at is None:
        texts = kinds.get("table", []) + kinds.get("text", [])
        if paired := _with_labels_beside(texts, load):
            return _read_tables(_by_role(paired, load), load)
    if entries := label_files(files, load):
        return _read_listed(entries, load)
    if found := kinds.get("idx") or kinds.get("npy"):
        return arrays.read_array_files(found, load)
    if whole := kinds.get("npz", []) + kinds.get("mat", []):
        if "table" in kinds:
            names = list_names([file.name for file in whole + kinds["table"]])
            raise UserError(f"{path} holds {names}; give one with --data, and any with --test.")
        return arrays.read_keyed(_by_role(whole, load) if whole[1:] else {"train": whole}, load)
    loose = kinds.get("picture") or kinds.get("sound") or kinds.get("impulse") or []
    tables = next(filter(None, map(kinds.get, TABLES)), [])
    if tables and len(loose) <= len(tables):
        return _read_loose_tables([file for file in tables if not file.is_metadata] or tables, load)
    if len(zips := kinds.get("zip", [])) == 1 and path.is_dir():
        return _read_container(Path(zips[0].path), load)
    if found := loose or kinds.get("ts") or kinds.get("other"):
        return _read_file(found[0], load)
    raise UserError(
        f"{path} holds no data that can be read; give a folder for each class, with pictures, "
        "WAV or CSV files in it, or one table, .npz or .mat."
    )


def read_parts(path: Path, load: DataLoad) -> Parts:
    """Each of the wanted parts that is there. The first one always is."""
    is_many = listing.is_container(path)
    parts = _read_container(path, load) if is_many else _read_file(File(str(path)), load)
    for option in ("label", "group"):  # a file is kept by its place beside the data
        if (asked := getattr(load.schema, option)) and Path(asked).suffix and Path(asked).is_file():
            load.set(**{option: os.path.relpath(asked, path.parent)})
    shown = 3 if len(load.remarks) > 4 else 4
    load.notes += load.remarks[:shown]
    if more := len(load.remarks[shown:]):
        load.notes.append(f"{more:,} more such lines are left out.")
    load.notes[:] = dict.fromkeys(load.notes)
    return parts
