"""The columns of a table, a matrix or a recording, and which of them a user asks for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fewbytes.errors import UserError
from fewbytes.files.lines import MISSING, WITNESSES, Row, is_number, plain
from fewbytes.schema import Schema

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "category"}
LABEL_NAMES |= {"class_name", "class_label"}
Rows = Sequence[Row]


def list_names(names: Sequence[str], most: int = 8) -> str:
    shown = names if len(names) <= most else [*names[: most - 2], "...", names[-1]]
    return ", ".join(shown)


def describe_column(header: Sequence[str], at: int) -> str:
    return f"column {at + 1}" + (f" ({header[at]!r})" if header and header[at] else "")


@dataclass(frozen=True, eq=False)
class Columns:
    path: str
    header: tuple[str, ...]  # empty if there is none
    width: int
    head: Rows  # the first rows of data, if they are text
    is_wrapped: bool  # whether the lines have more than cells and separators

    @staticmethod
    def of(path: str, width: int, header: Sequence[str] = (), head: Rows = ()) -> "Columns":
        return Columns(path, tuple(header), width, head, False)

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.head]

    def name(self, at: int) -> str:
        return self.header[at] if self.header else ""

    @cached_property
    def texts(self) -> list[int]:
        """Those with more words than numbers."""
        some, found = self.head[:: 1 + len(self.head) // WITNESSES], []
        for at, cells in enumerate(zip(*some, strict=True)):
            others = [cell for cell in cells if not is_number(cell)]
            if sum(cell.lower() not in MISSING for cell in others) > len(cells) - len(others):
                found.append(at)
        return found

    @cached_property
    def present(self) -> list[int]:
        """Those with a name or a value. A separator that ends each line makes one with neither."""
        rows = self.head or [["?"] * self.width]
        return [at for at in range(self.width) if self.name(at) or any(row[at] for row in rows)]

    @cached_property
    def named_labels(self) -> list[int]:
        """Those whose names say that they hold the classes."""
        names = [*map(plain, self.header)]
        found = [at for at, name in enumerate(names) if name in LABEL_NAMES]
        is_axis = "x" in names or "z" in names
        return found or [at for at, name in enumerate(names) if name == "y" and not is_axis]

    def find(self, asked: str) -> int:
        """The column that a user means by a name, first, last or a number from 1."""
        for names, name in ((self.header, asked), ([*map(plain, self.header)], plain(asked))):
            if names.count(name) == 1:
                return names.index(name)
            if name in names:
                raise UserError(f"{self.path} has several columns {asked!r}; give one's number.")
        if asked.lower() in ("first", "last", "-1"):
            return self.present[0 if asked.lower() == "first" else -1]
        if asked.isdecimal() and int(asked) - 1 in self.present:
            return int(asked) - 1
        raise UserError(f"{self.path} has no column {asked!r}; give {self.choices()}.")

    def choices(self) -> str:
        names = f"one of {list_names(self.header)}, " if self.header else ""
        return f"{names}first, last, or a number from 1 to {self.present[-1] + 1}"

    def settle(
        self, schema: Schema, label_at: int | None = None, others: Collection[int] = ()
    ) -> Schema:
        """With these as the training data's. The others are no readings, unless they are listed."""
        used = {*map(self.find, schema.columns)} or set(self.present).difference(others)
        used -= {*map(self.find, schema.ignore), label_at, schema.group_at}
        if not used:
            raise UserError(f"{self.path} has no column of readings left; give --columns.")
        unused = tuple(at for at in range(self.width) if at not in used and at != label_at)
        schema = replace(schema, width=self.width, header=self.header, is_wrapped=self.is_wrapped)
        return replace(schema, label_at=label_at, unused=unused)
