"""What the readers share: the state of one reading, and the forms of their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.files.arrays import MAX_READINGS
from fewbytes.files.listing import File
from fewbytes.front_ends.trigger import Trigger
from fewbytes.projection import MAX_FEATURES
from fewbytes.schema import Schema
from train.data.labels import Labels, join_labels
from train.progress import Bar, progress_bar

MAX_SAMPLES = 20_000_000
T = TypeVar("T")


def require_size(samples: int, values: int) -> None:
    for count, limit, what in (
        (values, MAX_FEATURES, "values in a sample"),
        (samples, MAX_SAMPLES, "samples"),
        (samples * values, MAX_READINGS, "values in all"),
    ):
        if count > limit:
            raise UserError(f"There are {count:,} {what} and the limit is {limit:,}; use fewer.")


@dataclass(frozen=True, slots=True)
class Labelled:
    file: File
    label: str  # empty for a table that has one for each row
    span: slice | None = None  # of a recording that has several labels
    group: str | None = None
    role: str = "train"  # or "validation" or "test"


Entries = list[Labelled]
ByRole = dict[str, Entries]


@dataclass(frozen=True, eq=False)
class LabelledArray:
    """Samples as a reader finds them: not yet checked, and with labels of any type."""

    x: NDArray[Any]
    y: ArrayLike | Labels
    groups: ArrayLike | None = None  # who or what made each sample, by name or number
    in_time: NDArray[np.int64] | None = None  # of a time-stamped log: its rows in the order of time
    has_named_groups: bool = True  # or else they are only the recordings that windows came from

    @classmethod
    def of(cls, x: NDArray[Any], entries: list[Labelled]) -> "LabelledArray":
        groups = None if entries[0].group is None else [str(entry.group) for entry in entries]
        return cls(x, Labels.of([entry.label for entry in entries], len(x)), groups)

    @classmethod
    def joined(cls, pieces: Sequence["LabelledArray"]) -> "LabelledArray":
        if len(pieces) == 1:
            return pieces[0]
        if len({piece.x.shape[1:] for piece in pieces}) > 1:
            raise UserError("The data's parts differ in the shape of a sample; make them alike.")
        labels = join_labels([Labels.of(piece.y, len(piece.x)) for piece in pieces])
        starts = np.cumsum([0, *(len(piece.x) for piece in pieces)])
        groups = [np.ravel(piece.groups) for piece in pieces if piece.groups is not None]
        times = [p.in_time + starts[at] for at, p in enumerate(pieces) if p.in_time is not None]
        who, when = (np.concatenate(o) if len(o) == len(pieces) else None for o in (groups, times))
        return cls(np.concatenate([piece.x for piece in pieces]), labels, who, when)


@dataclass(frozen=True, eq=False)
class Recording:
    readings: NDArray[Any]  # [time, channels]
    label: str
    group: str | None = None  # who or what made it: known for all recordings, or for none
    breaks: Sequence[int] = ()  # the readings that follow a blank line in its file
    step: float | None = None  # from one reading to the next, by its file's clock


Part = LabelledArray | list[Recording]
Parts = dict[str, Part]  # under "train", "test" or both


@dataclass(eq=False)
class DataLoad:
    """One load of a data set: what is asked for, and what has been found out so far."""

    path: str
    schema: Schema  # the readers add what they find
    wanted: tuple[str, ...] = ("train", "test")
    progress: bool = False
    notes: list[str] = field(default_factory=list)  # what was understood, in sentences
    remarks: list[str] = field(default_factory=list)  # on lines that are left out
    format: str | None = None  # the kind of the files that are being read
    clock_unit_s: float | None = None  # if the tables' clock says
    is_log: bool = False  # whether a table's rows turned out to be moments, with no window given
    is_label_used: bool = False  # whether --label has found its meaning in a list of files
    trigger: Trigger | None = None  # once it is chosen, if recordings are events
    folders: dict[str, list[File]] = field(default_factory=dict)  # the files in each

    def set(self, **found: Any) -> None:
        """Later data changes nothing."""
        if self.is_first:
            self.schema = replace(self.schema, **found)

    def set_format(self, file: File) -> None:
        self.format = file.kind or "table"
        self.set(format=self.schema.format or self.format)

    def files_beside(self, file: File) -> list[File]:
        if (folder := str(Path(file.path).parent)) not in self.folders:
            self.folders[folder] = [File(str(path)) for path in sorted(Path(folder).iterdir())]
        return [other for other in self.folders[folder] if other.name != file.name]

    @property
    def is_first(self) -> bool:
        """Whether this is the data that decides the reading."""
        return not self.schema.is_settled

    def choose(self, by_role: Mapping[str, Sequence[T]]) -> dict[str, list[T]]:
        """The wanted parts. Training validates by itself, so a validation part joins another."""
        parts = {role: list(found) for role, found in by_role.items() if found}
        if validation := parts.pop("validation", None):
            role = "train" if "test" in parts and "train" in parts else "test"
            parts.setdefault(role, []).extend(validation)
            self.notes.append(f"The validation part counts as {role} data.")
        if "train" not in self.wanted:
            return {"test": parts.get("test") or parts["train"]}
        if "train" not in parts:
            raise UserError(f"{self.path} holds only a test part; give it as --test.")
        return {role: parts[role] for role in self.wanted if role in parts}

    def refuse(self, what: str, *options: str) -> None:
        """An option that means nothing for this data shows that it was misunderstood."""
        for option in options:
            is_used = option == "label" and self.is_label_used
            if self.is_first and getattr(self.schema, option) and not is_used:
                raise UserError(f"{self.path} holds {what}, which take no --{option}; drop it.")

    def bar(self, total: int | None, unit: str) -> Bar:
        look: dict[str, Any] = {"unit": unit, "unit_scale": True, "delay": 0.3, "leave": False}
        return progress_bar("Reading", total=total, shown=self.progress, **look)
