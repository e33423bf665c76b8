"""A table's cells as numbers and labels, a piece of text at a time."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.table_layout import (
    MISSING,
    Row,
    Table,
    is_number,
    open_text,
    read_line,
    split_rows,
    to_number,
)

SWAP_MARKS = str.maketrans(",.", ".,")
_PIECE_CHARACTERS = 1 << 18
_MOST_QUOTED_LINES = 100
_TRUTHS = {"false": 0.0, "true": 1.0}
_is_grouped = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
# Readings [n, columns], the labels' distinct names, and each row's index into those.
Piece = tuple[NDArray[Any], list[str], NDArray[Any]]


def describe_column(header: tuple[str, ...], at: int) -> str:
    return f"column {at + 1}" + (f" ({header[at]!r})" if header and header[at] else "")


@dataclass(frozen=True, eq=False)
class Cells:
    table: Table
    used: list[int]  # the columns of readings, in the sample's order
    label_at: int | None = None

    @cached_property
    def decimal_mark(self) -> str | None:
        """None if the first rows have only whole numbers."""
        table = self.table
        cells = [row[at] for row in table.head for at in self.used]
        text = "".join(cells)
        commas, points = text.count(","), text.count(".")
        if not commas and not points:
            return None
        mark = "," if commas > points else "."
        if (mark == ",") != (table.delimiter == ";"):  # not the mark that goes with the separator
            marked = [cell for cell in cells if mark in cell]
            if all(map(_is_grouped, marked)) and (mark == "," or len(marked) < len(cells)):
                return None  # so that the first such cell is refused
        return mark

    @property
    def has_commas(self) -> bool:
        """Whether the text is to be read with its commas and points swapped."""
        mark, delimiter = self.decimal_mark, self.table.delimiter
        return delimiter != "," and (mark == "," or (mark is None and delimiter == ";"))

    def texts(self, characters: int = _PIECE_CHARACTERS) -> Iterator[tuple[int, str]]:
        """Runs of whole rows, each after the count of characters between the header and it."""
        file, offset = self.table.file, 0
        with open_text(file) as source:
            for _ in range(self.table.first_line - 1):
                read_line(source, file)
            while text := source.read(characters):
                text += read_line(source, file)
                if '"' in text and text.count('"') % 2:  # the cut may be inside a cell
                    for _ in range(_MOST_QUOTED_LINES):
                        text += (line := read_line(source, file))
                        if line.count('"') % 2:
                            break
                yield offset, text
                offset += len(text)

    def pieces(self) -> Iterator[Piece]:
        return (self.parse(offset, text) for offset, text in self.texts())

    def is_regular(self, text: str, rows: int) -> bool:
        """Whether a quick parser that found so many rows has read any quotes as parse would."""
        if '"' not in text:
            return True
        return rows == text.count("\n") + (text[-1] != "\n") and ' "' not in text

    def parse(self, offset: int, text: str) -> Piece:
        """At numpy's speed, or cell by cell if the text has a fault or an oddity."""
        try:
            return self._parse_regular(text)
        except ValueError:
            return self._parse_any(offset, text)

    def _parse_regular(self, text: str) -> Piece:
        table = self.table
        if text.isspace():
            raise ValueError
        names: dict[str, int] = {}
        converters: dict[Any, Any] = dict.fromkeys(set(range(table.width)) - set(self.used), len)
        if self.label_at is not None:
            converters[self.label_at] = lambda cell: names.setdefault(cell.strip(), len(names))
        rows = np.loadtxt(
            io.StringIO(text.translate(SWAP_MARKS) if self.has_commas else text),
            delimiter=None if table.delimiter == " " else table.delimiter,
            comments=None,
            quotechar='"',
            converters=converters,
            encoding=None,
            ndmin=2,
        )
        if rows.shape[1] != table.width or "" in names or not self.is_regular(text, len(rows)):
            raise ValueError
        if not np.isfinite(x := rows.take(self.used, axis=1)).all():
            raise ValueError
        labels = [name.translate(SWAP_MARKS) if self.has_commas else name for name in names]
        return x, labels, rows[:, self.label_at or 0].astype(np.int32) if names else np.empty(0)

    def _parse_any(self, offset: int, text: str) -> Piece:
        table = self.table
        needed = 1 + max(set(range(table.width)) - set(table.blank_columns))
        names: dict[str, int] = {}
        x, y = [], []
        for line, row in split_rows(io.StringIO(text), table.delimiter, table.file):
            is_whole = needed <= len(row) and not any(row[table.width :])
            if tuple(row) == table.header or (row[0].startswith("#") and not is_whole):
                continue  # files that were joined, or a comment
            if any("\n" in cell and table.delimiter in cell for cell in row) and (
                not is_whole or "".join(row).count(table.delimiter) >= table.width - 1
            ):
                raise self._fault(offset, line, None, "a quote is not closed; close it")
            if not is_whole:
                problem = f"the other rows have {table.width} cells and this one {len(row)}"
                raise self._fault(offset, line, None, f"{problem}; mend that row or drop it")
            x.append(self._numbers(row, offset, line))
            if self.label_at is not None:
                if not (label := row[self.label_at]):
                    problem = "the label is empty; give the row a class or drop it"
                    raise self._fault(offset, line, self.label_at, problem)
                y.append(names.setdefault(label, len(names)))
        return np.array(x).reshape(len(x), len(self.used)), list(names), np.array(y, np.int32)

    def _numbers(self, row: Row, offset: int, line: int) -> list[float]:
        mark, is_european = self.decimal_mark, self.table.delimiter == ";"
        foreign = {",": ".", ".": ",", None: "." if is_european else ","}[mark]
        values = []
        for at in self.used:
            cell = row[at]
            value = to_number(cell) if is_number(cell) else _TRUTHS.get(cell.lower())
            if value is None and cell.lower() in MISSING:
                problem = f"{repr(cell) if cell else 'an empty cell'} is not a reading"
                problem += "; fill the gap, drop the row, or train with --ignore for that column"
            elif value is None or not math.isfinite(value):
                problem = f"{cell[:40]!r} is not a number; write a plain one, "
                problem += "or train with --ignore for that column"
            elif foreign in cell and (mark or _is_grouped(cell)):
                problem = f"the {'comma' if foreign == ',' else 'point'} in {cell!r} may mark "
                problem += "decimals or thousands; save the numbers with one kind of decimal mark, "
                problem += "and none for thousands"
            else:
                values.append(value)
                continue
            raise self._fault(offset, line, at, problem)
        return values

    def _fault(self, offset: int, line: int, at: int | None, problem: str) -> UserError:
        """Lines are counted only now, which spares every sound file the time."""
        for start, text in self.texts():
            if start >= offset:
                break
            line += text.count("\n", 0, offset - start)
        column = "" if at is None else f", {describe_column(self.table.header, at)}"
        row = self.table.first_line + line
        return UserError(f"{self.table.file.path}, row {row}{column}: {problem}.")
