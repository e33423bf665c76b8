"""Labelled samples and recordings out of users' files. This module only finds the right reader."""

from pathlib import Path

from fewbytes.errors import UserError
from fewbytes.files.columns import label_columns, list_names, read_layout
from fewbytes.files.listing import File, is_container, list_files, role_of, unsupported
from train.data.readers import arrays
from train.data.readers.classes import label_files
from train.data.readers.load import DataLoad, Parts
from train.data.readers.pictures import read_pictures
from train.data.readers.recordings import read_recordings
from train.data.readers.tables import read_tables


def _read_file(file: File, load: DataLoad) -> Parts:
    match file.kind:
        case "npz":
            return arrays.read_npz(file, load)
        case "mat":
            return arrays.read_matlab(file, load)
        case "npy":
            return arrays.read_npy(file, load)
        case "table" | "text" | None:
            return read_tables({load.wanted[0]: [file]}, load)
        case "idx":
            raise UserError(f"{file.path} has no labels; give the folder of all the IDX files.")
        case "other" | "zip":
            raise unsupported(file)
    raise UserError(
        f"{file.path} has no class; put each class's files in a folder of its name, "
        "and give the folder that holds those."
    )


def _read_loose_tables(files: list[File], load: DataLoad) -> Parts:
    by_role: dict[str, list[File]] = {}
    for file in files:
        role = role_of(file.name) or role_of("/".join(file.parts[:-1])) or ""
        by_role.setdefault(role, []).append(file)
    others = by_role.pop("", [])
    if "train" not in by_role:
        by_role["train"], others = others, []
    names = list_names(["/".join(file.parts) for file in files])
    for found in (found for found in by_role.values() if len(found) > 1):
        if any(role_of(file.name) for file in found):
            raise UserError(
                f"{load.path} holds several data sets ({names}); "
                "give one file with --data, and one with --test."
            )
        reading = load.schema
        if not (
            reading.label or reading.width or label_columns(read_layout(found[0], reading).header)
        ):
            raise UserError(
                f"{load.path} holds several tables ({names}); name their label column with "
                "--label or, if each is a recording, put them in a folder for each class."
            )
    for role, found in sorted(by_role.items(), reverse=True):
        if found:
            load.notes.append(f"The {role} part is {list_names([file.name for file in found])}.")
    if others:
        load.notes.append(f"Left out: {list_names([file.name for file in others])}.")
    return read_tables(by_role, load)


def _read_container(path: Path, load: DataLoad) -> Parts:
    files = list_files(path)
    if by_role := label_files(files, load):
        is_picture = next(iter(by_role.values()))[0].file.kind == "picture"
        return (read_pictures if is_picture else read_recordings)(by_role, load)
    kinds: dict[str | None, list[File]] = {}
    for file in files:
        kinds.setdefault(file.kind, []).append(file)
    if found := kinds.get("idx") or kinds.get("npy"):
        return arrays.read_array_files(found, load)
    if whole := kinds.get("npz", []) + kinds.get("mat", []):
        if len(whole) > 1 or "table" in kinds:
            names = list_names([file.name for file in whole + kinds.get("table", [])])
            raise UserError(
                f"{path} holds {names}; give one with --data, and any other with --test."
            )
        return _read_file(whole[0], load)
    loose = kinds.get("picture") or kinds.get("wav") or kinds.get("impulse") or []
    if (tables := kinds.get("table") or kinds.get("text")) and len(loose) <= len(tables):
        return _read_loose_tables(tables, load)
    if len(zips := kinds.get("zip", [])) == 1 and path.is_dir():
        return _read_container(Path(zips[0].path), load)
    if found := loose or kinds.get("other"):
        return _read_file(found[0], load)
    raise UserError(
        f"{path} holds no data that can be read; give a folder for each class, with pictures, "
        "WAV or CSV files in it, or one table, .npz or .mat."
    )


def read_parts(path: Path, load: DataLoad) -> Parts:
    """Each of the load's wanted parts that is there. The first one always is."""
    return _read_container(path, load) if is_container(path) else _read_file(File(str(path)), load)
