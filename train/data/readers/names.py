"""What the names of files say: their classes, their groups, and which files belong together."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.array_keys import LABEL_WORDS, SAMPLE_WORDS
from fewbytes.files.arrays import open_array
from fewbytes.files.column_roles import is_whole
from fewbytes.files.columns import list_names
from fewbytes.files.converted import read_rows
from fewbytes.files.listing import File, role_of, sensor_of
from train.data.readers.load import DataLoad, Entries, Labelled

_PART = re.compile(r"(?i)(^|[-_. ])(train(ing)?|test(ing)?|val(id(ation)?)?)(?=$|[-_. \d])")
_MOTION = re.compile(r"(?i)[-_ ](acc(el(erometer)?)?|gyro?(scope)?|mag(netometer)?)(?![a-z])")
_SERIAL = re.compile(r"(?i)([-_. ]+(take|rec|run|trial|sample|no|copy))?[-_. (]*\d[\d\-_.:T ()]*$")


@cache
def _pattern(names: str) -> re.Pattern[str]:
    fields = {"{label}": "(?P<label>.+?)", "{group}": "(?P<group>.+?)", "*": ".*?", "?": "."}
    pieces = re.split(r"(\{label\}|\{group\}|[*?])", names)
    counts = [pieces.count(field) for field in ("{label}", "{group}")]
    if max(counts) != 1 or re.search("[{}]", "".join(pieces[::2])):
        raise UserError(
            f"--names {names!r} must have {{label}}, {{group}} or one of each, and * for anything "
            "else; give it as in '{label}_{group}_*'."
        )
    return re.compile("".join(fields.get(piece) or re.escape(piece) for piece in pieces), re.DOTALL)


def with_named_fields(entry: Labelled, names: str, load: DataLoad) -> Labelled:
    """With the label and the group that --names finds in the file's name."""
    file = entry.file
    folders = Path(file.path).absolute().parts[-1 - names.count("/") : -1] if "/" in names else ()
    if found := _pattern(names).fullmatch("/".join([*folders, file.stem])):
        return replace(entry, **found.groupdict())  # type: ignore[arg-type]
    if not load.is_first and "{label}" not in names:  # later data need not say its groups
        return entry
    raise UserError(
        f"{file.path} does not fit --names {names!r}, which stands for the whole name without its "
        "extension; change the pattern, or move the file away."
    )


def class_in_name(file: File) -> tuple[str, str]:
    """The part and the class: walk for walk.csv, walk_2.wav, walk.a7f3.json or walk_test.csv."""
    stem = file.stem
    has_number_with_point = re.match(r"[^.]*\d[-_: ]\d\d\.\d|[\d.]+$", stem)
    if "." in stem and not has_number_with_point:  # as Edge Impulse has it
        return "train", stem.partition(".")[0]
    stem, part = _MOTION.sub("", stem), _PART.search(stem)
    role = role_of(part[2]) if part else None
    return role or "train", _SERIAL.sub("", _PART.sub("", stem)).strip("-_. ")


def require_plain_names(labels: set[str], example: File) -> None:
    """Names like walk_anna and sit_anna hold more than a class, and only the user knows what."""
    fields = [re.split(r"[-_ ]+", label) for label in labels]
    sensors = {sensor_of(own[0]) for own in fields if own[0].lower() not in LABEL_WORDS}
    if len(sensors) > 1 and all(sensors) and any("acc" in sensor for sensor in sensors):
        raise UserError(
            f"Files such as {example.path} are named for their sensors; put each class's in a "
            "folder of its name, or say where the names have it, as with --names '*_{label}'."
        )
    ends = (Counter(own[at] for own in fields if own[1:]) for at in (0, -1))
    is_crossed = all(max(counts.values(), default=0) > 1 for counts in ends)
    if is_crossed or any(re.search(r"\d.*[-_ ]|\d\D+\d", label) for label in labels):
        own = re.split(r"([-_ ]+)", example.stem, maxsplit=2)
        pattern = "".join(["{label}", *own[1:2], "{group}", *own[3:4], "*"][: len(own)])
        reads = f"class {own[0]!r}" + (f", made by {own[2]!r}" if own[2:] else "")
        raise UserError(
            f"The names of files such as {example.path} hold more than a class; say which part is "
            f"which, as with --names '{pattern}', which reads that one as {reads}."
        )


def _split_name(file: File, words: set[str]) -> tuple[list[str], bool]:
    name = re.sub(r"^([xy])(?=train|test|val)", r"\1_", file.stem.lower())
    tokens = re.findall(r"[^\W\d_]+|\d+", name)
    return [t for t in tokens if t not in words and t != "id"], not words.isdisjoint(tokens)


def beside(file: File, words: set[str], load: DataLoad) -> File | None:
    """The file of a table's labels or groups: y_train.txt for X_train.txt, run2-labels for run2."""
    asked = load.schema.label if words is LABEL_WORDS else load.schema.group
    folder = Path(file.path).parent
    if asked and Path(asked).suffix and "train" in load.wanted:
        for path in filter(Path.is_file, (Path(asked), folder / asked)):
            return File(str(path))
    if asked and not Path(asked).suffix:  # a column is meant
        return None
    kinds = ("npy",) if file.kind == "npy" else ("table", "text")
    others = [other for other in load.files_beside(file) if other.kind in kinds]
    rest, _ = _split_name(file, SAMPLE_WORDS)
    found = [other for other in others if _split_name(other, words) == (rest, True)]
    if not found and len(others) == 1 and _split_name(others[0], words) == ([], True):
        found = others
    if len(found) != 1 or _split_name(file, words - {"y"})[1]:
        return None
    return found[0] if file.kind == "npy" or _is_list(found[0]) else None


def _is_list(file: File) -> bool:
    """Whether it has values that repeat, and not the classes' names, files' names or a y axis."""
    rows = read_rows(file, 1 << 16)[1:]
    values = {row[-1] for row in rows}
    is_numbered = all(not row[1:] or (row[0].isdecimal() and not row[2:]) for row in rows)
    return is_numbered and len(values) < len(rows) and all(map(is_whole, values))


def read_list(file: File, count: int) -> NDArray[Any]:
    """A label or a group for each of so many rows, one a line, perhaps under a header."""
    if file.kind == "npy":
        return np.asarray(open_array(file))
    rows = read_rows(file)
    rows = rows[1:] if len(rows) == count + 1 and rows.count(rows[0]) == 1 else rows
    if len(rows) != count or max(map(len, rows)) > 2:
        raise UserError(f"{file.path} has {len(rows):,} lines for {count:,} rows; give one each.")
    return np.array([row[-1] for row in rows])  # after any row number


def one_sensor(entries: Entries, load: DataLoad) -> Entries:
    """Of exports that have a file for each sensor, the files of one. Others stay as they are."""
    sensors, by_label = {}, dict[str, set[str]]()
    for entry in entries:
        names = (entry.file.stem, *entry.file.parts[-2:-1])
        found = (sensor_of(name.replace(entry.label, "")) for name in names)
        sensors[entry.file.path] = next(filter(None, found), "")
        by_label.setdefault(entry.label, set()).add(sensors[entry.file.path])
    known = sorted(set(sensors.values()) - {""})
    chosen = load.schema.sensor and (sensor_of(load.schema.sensor) or load.schema.sensor)
    is_mixed = load.is_first and any(len(own - {""}) > 1 for own in by_label.values())
    if not (chosen or is_mixed) or not (known or load.is_first):
        return entries
    common = [sensor for sensor in known if all(sensor in own for own in by_label.values())]
    if not (fitting := [sensor for sensor in common if sensor.startswith(chosen or "acc")]):
        raise UserError(
            f"Every class in {load.path} has files of {list_names(common) or 'no one sensor'}; "
            "choose one of those with --sensor."
        )
    chosen = min(fitting, key=len)
    load.set(sensor=chosen)
    load.notes.append(
        f"Each sensor has its own file, and the {chosen} is read; --sensor chooses among "
        f"{list_names([repr(sensor) for sensor in common])}."
    )
    return [entry for entry in entries if sensors[entry.file.path] == chosen]
