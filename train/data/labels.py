"""Labels of any type as class names, and each sample's index into them."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.files.lines import is_number, to_number
from fewbytes.server_model import UNKNOWN
from train.fleet import class_numbers

MAX_CLASSES = 4096
_FEW = 20  # so few distinct numbers could be classes, whatever they are
_is_garbled = re.compile(r"[\ud800-\udfff\ufffd]").search  # what undecodable bytes turn into


def require_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise UserError(
            f"There are {count:,} or more distinct labels and the limit is {MAX_CLASSES:,} "
            "classes; check that the labels are classes, not measurements."
        )


def refuse_measurements(names: Sequence[str], samples: int, path: str) -> None:
    """Class numbers are whole and repeat. A few other numbers that repeat may be settings."""
    if not all(map(is_number, names)):
        return
    are_whole = all(to_number(name) % 1 == 0 for name in names)
    are_many, are_rare = len(names) > _FEW, len(names) > max(2, samples / 2)
    if (are_many and are_rare) if are_whole else (are_many or are_rare):
        low, *_, high = in_order(names)
        raise UserError(
            f"The label of {path} has {len(names):,} different values from {low} to {high} in "
            f"{samples:,} rows, so it is a measurement, and each value would become a class; "
            "give --label the classes, or first sort these values into a few named ranges."
        )


def _composed(name: str) -> str:
    """macOS writes an accented letter as two characters, and it is still the same letter."""
    return unicodedata.normalize("NFC", name)


def in_order(names: Collection[str]) -> tuple[str, ...]:
    """By value if all are numbers."""
    if all(map(is_number, names)):
        return tuple(sorted(names, key=lambda name: (to_number(name), name)))
    return tuple(sorted(names))


def lookalikes(classes: Sequence[str]) -> list[str]:
    """Names that may be one class, typed in two ways."""
    spellings: dict[str | float, list[str]] = {}
    for name in classes:
        bare = unicodedata.normalize("NFKC", name).casefold().strip(". ")
        spellings.setdefault(to_number(name) if is_number(name) else bare, []).append(name)
    return next((names for names in spellings.values() if len(names) > 1), [])


@dataclass(frozen=True, eq=False)
class Labels:
    names: list[str]
    index: NDArray[np.integer]

    @classmethod
    def of(cls, labels: "ArrayLike | Labels", count: int) -> "Labels":
        """The labels of so many samples: numbers, text or one-hot rows."""
        if isinstance(labels, Labels):
            return labels
        y = np.asarray(labels)
        if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
            y = y.argmax(axis=1)
        if y.size != count or y.ndim == 0 or len(y) != count:
            raise UserError(
                f"There are {count} samples but labels of shape {y.shape}; give one each."
            )
        y = y.ravel()
        if y.dtype.kind == "O":
            y = np.array([np.nan if label is None else label for label in y], object)
        if (y != y).any():
            raise UserError(f"Sample {np.argmax(y != y)} has no label; label it or drop it.")
        if y.dtype.kind == "O":
            y = np.array(y.tolist())
        if y.dtype.kind == "S":
            y = np.char.decode(y, "utf-8", "surrogateescape")
        values, index = np.unique(y, return_inverse=True)
        require_classes(len(values))
        is_whole = values.dtype.kind == "f" and bool((values % 1 == 0).all())
        return cls([str(int(value) if is_whole else value) for value in values], index)

    def name_of(self, sample: int) -> str:
        return self.names[int(self.index[sample])]

    def numbered(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Each sample's index into these classes, which must include its own."""
        spellings = {_composed(name): name for name in classes}
        names = [spellings.get(_composed(name), name) for name in self.names]
        return class_numbers(names, classes).take(self.index)

    def appended_to(self, classes: Sequence[str]) -> tuple[str, ...]:
        """These classes, and after them any that they lack."""
        known = set(map(_composed, classes))
        longer = (*classes, *(name for name in self.classes() if _composed(name) not in known))
        require_classes(len(longer))
        return longer

    def classes(self) -> tuple[str, ...]:
        require_classes(len(self.names))
        for name in filter(_is_garbled, self.names):
            raise UserError(
                f"The class name {name!a} is not UTF-8 text; rename its folder or label."
            )
        if UNKNOWN in self.names:
            raise UserError(
                f"A class cannot be named {UNKNOWN}, which is the answer to unknown input; "
                "rename it, or drop those samples if they have no label."
            )
        return in_order({_composed(name): name for name in reversed(self.names)}.values())


def join_labels(pieces: Sequence[Labels]) -> Labels:
    numbers: dict[str, tuple[int, str]] = {}  # and the first spelling
    indices = []
    for piece in pieces:
        own = [numbers.setdefault(_composed(name), (len(numbers), name))[0] for name in piece.names]
        indices.append(np.array(own, np.int32)[piece.index])
    return Labels([name for _, name in numbers.values()], np.concatenate(indices))
