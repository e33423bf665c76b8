"""The class and the part of each file in a folder: from its place, or Edge Impulse's list."""

import json
from collections import Counter
from dataclasses import dataclass

from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.files.listing import File, role_of
from train.data.readers.load import DataLoad

IMPULSE_LIST = "info.labels"
_SAMPLE_KINDS = ("picture", "wav", "impulse", "table", "npy", "text")  # ties go to the earlier


@dataclass(frozen=True, slots=True)
class Labelled:
    file: File
    label: str
    span: slice | None = None  # of a recording that has several labels


ByRole = dict[str, list[Labelled]]


def _part_of(folder: str) -> str | None:
    """train for train, Training or train_set, but not for train_station."""
    bare = folder.lower().strip("_- ")
    for ending in ("set", "data", "images"):
        bare = bare.removesuffix(ending).rstrip("_- ")
    return role_of(bare) if bare.isalpha() and (len(bare) > 3 or bare == "val") else None


def _from_impulse_lists(lists: list[File], files: list[File], load: DataLoad) -> ByRole:
    by_place = {file.parts: file for file in files}
    found: ByRole = {}
    depth, unlabelled = min(len(file.parts) for file in lists), 0
    for listing in (file for file in lists if len(file.parts) == depth):
        with listing.open() as stream:
            document = json.load(stream)
        try:
            for entry in document["files"]:
                file = by_place.get((*listing.parts[:-1], *entry["path"].split("/")))
                if not file:
                    raise UserError(
                        f"{listing.path} lists {entry['path']}, which is missing; export again."
                    )
                label, role = entry["label"], role_of(entry.get("category", "")) or "train"
                if label["type"] == "label":
                    found.setdefault(role, []).append(Labelled(file, str(label["label"])))
                elif label["type"] == "multi-label":
                    for run in label["labels"]:
                        span = slice(int(run["startIndex"]), int(run["endIndex"]) + 1)
                        found.setdefault(role, []).append(Labelled(file, str(run["label"]), span))
                else:
                    unlabelled += 1
        except (KeyError, TypeError, AttributeError):
            raise UserError(f"{listing.path} is not Edge Impulse's list; export again.") from None
    if not found:
        raise UserError(f"{load.path} has no sample with one class; label them and export again.")
    load.notes.append(f"It is an Edge Impulse export, with its classes in {IMPULSE_LIST}.")
    if unlabelled:
        load.notes.append(f"{unlabelled:,} of its files have no class, and are left out.")
    return found


def _class_depth(places: set[tuple[str, ...]]) -> int:
    """How many folders only wrap the data, as the one in a zip does."""
    depth = 0
    while all(len(place) > depth + 1 for place in places):
        names = {place[depth] for place in places}
        if len(names) > 1 or _part_of(*names):
            break
        depth += 1
    return depth


def _from_places(files: list[File], load: DataLoad) -> ByRole | None:
    kinds = Counter(file.kind for file in files if len(file.parts) > 1)
    if kinds["text"] and any(kinds[kind] >= kinds["text"] / 2 for kind in _SAMPLE_KINDS[:-1]):
        del kinds["text"]  # notes or annotations
    if not kinds[kind := max(_SAMPLE_KINDS, key=kinds.__getitem__)]:
        return None
    if kind in ("table", "text") and (load.schema.label or load.schema.label_at is not None):
        return None  # a column has the classes, and the folders are days or people
    chosen = [file for file in files if len(file.parts) > 1 and file.kind == kind]
    deepest = {file.parts[:-1] for file in chosen}
    # A preview beside the class folders, inside a wrapping one, is no sample.
    wrapper = min(deepest, key=len)
    if len(deepest) > 2 and all(place[: len(wrapper)] == wrapper for place in deepest):
        deepest.remove(wrapper)
    depth = _class_depth(deepest)
    places = {place: place[depth:] for place in deepest}
    tops = {place[0] for place in places.values() if len(place) > 1}
    meanings: dict[tuple[str, ...], tuple[str, str]] = {}  # the role and the class
    if all(map(_part_of, (place[0] for place in places.values()))) or (
        len({_part_of(top) for top in tops} - {None}) > 1
    ):
        for folder, place in places.items():
            if (role := _part_of(place[0])) and len(place) > 1:
                meanings[folder] = role, place[1]
        if not meanings:
            return _from_names(chosen, load)
    elif all(len(place) > 1 and _part_of(place[1]) for place in places.values()):
        meanings = {f: (_part_of(place[1]) or "", place[0]) for f, place in places.items()}
    else:
        meanings = {folder: ("train", place[0]) for folder, place in places.items()}
    found: ByRole = {}
    for file in chosen:
        if meaning := meanings.get(file.parts[:-1]):
            found.setdefault(meaning[0], []).append(Labelled(file, meaning[1]))
    labels = {entry.label for entries in found.values() for entry in entries}
    if len(labels) == 1 and "train" in load.wanted and kind in ("table", "text", "npy"):
        return None  # a folder that only wraps tables or arrays
    load.notes.append("Each folder is a class.")
    return found


def _from_names(files: list[File], load: DataLoad) -> ByRole | None:
    """Edge Impulse's older exports: training/CLASS.ID.json."""
    if not all(file.name.count(".") > 1 for file in files):
        return None
    found: ByRole = {}
    for file in files:
        entry = Labelled(file, file.name.partition(".")[0])
        found.setdefault(_part_of(file.parts[-2]) or "train", []).append(entry)
    load.notes.append("Each file's class is its name up to the first dot, as Edge Impulse has it.")
    return found


def label_files(files: list[File], load: DataLoad) -> dict[str, list[Labelled]] | None:
    """The wanted parts' files, or None if neither folders nor a list give them classes."""
    lists = [file for file in files if file.parts[-1] == IMPULSE_LIST]
    found = _from_impulse_lists(lists, files, load) if lists else _from_places(files, load)
    if not found:
        return None
    taken = {entry.file.path for entries in found.values() for entry in entries}
    if not lists and (left := [f for f in files if f.path not in taken and f.kind]):
        names = list_names(["/".join(file.parts) for file in left], 4)
        load.notes.append(f"Left out, as of another kind or in no class: {names} ({len(left):,}).")
    return load.choose(found)
