"""A table's cells as numbers and texts, a piece of the file at a time."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.lines import (
    MISSING,
    Row,
    is_divider,
    is_number,
    open_text,
    read_line,
    to_number,
)
from fewbytes.files.table_layout import Table

_SWAP_MARKS = str.maketrans(",.", ".,")
PIECE_CHARACTERS = 1 << 18
_MOST_QUOTED_LINES = 100
_TRUTHS = {"false": 0.0, "true": 1.0}
_is_grouped = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_is_total = re.compile(r"(?i)\W*(grand )?(totals?|sum\w*|average|avg|mean|gesamt\w*)\W*").fullmatch


class Piece(NamedTuple):
    x: NDArray[Any]  # [rows, readings]
    texts: list[tuple[list[str], NDArray[Any]]]  # of each such column: its texts, and each row's
    breaks: Sequence[int] = ()  # the rows that follow a blank line, a divider or a header


class _Fault(Exception):
    """A problem with a row, and the column that has it."""


def describe_column(header: tuple[str, ...], at: int) -> str:
    return f"column {at + 1}" + (f" ({header[at]!r})" if header and header[at] else "")


def _numbered(names: dict[str, int], cell: str) -> int:
    return names.setdefault(cell.strip(), len(names))


@dataclass(frozen=True, eq=False)
class Cells:
    table: Table
    used: list[int]  # the columns of readings, in the sample's order
    named: list[int] = field(default_factory=list)  # those that are read as text, such as the label
    has_label: bool = True  # as the first of those, so that no row may leave it empty

    @cached_property
    def _decimal_mark(self) -> str | None:
        """None if the first rows have only whole numbers."""
        cells = [row[at] for row in self.table.head for at in self.used]
        text = "".join(cells)
        commas, points = text.count(","), text.count(".")
        if not commas and not points:
            return None
        mark = "," if commas > points else "."
        if (mark == ",") != (self.table.dialect.delimiter == ";"):  # not the separator's own mark
            marked = [cell for cell in cells if mark in cell]
            if all(map(_is_grouped, marked)) and (mark == "," or len(marked) < len(cells)):
                return None  # so that the first such cell is refused
        return mark

    @cached_property
    def has_commas(self) -> bool:
        """Whether the text is to be read with its commas and points swapped."""
        mark, delimiter = self._decimal_mark, self.table.dialect.delimiter
        return delimiter != "," and (mark == "," or (mark is None and delimiter == ";"))

    @cached_property
    def _unparsed(self) -> set[int]:
        return set(range(self.table.width)) - set(self.used)

    @cached_property
    def _least_cells(self) -> int:
        return 1 + max(set(range(self.table.width)) - set(self.table.blank_columns))

    def uncut(self, characters: int = 0) -> Iterator[str]:
        file = self.table.file
        with open_text(file) as source:
            for _ in self.table.above:
                read_line(source, file)
            while text := source.read(characters or PIECE_CHARACTERS):
                text += read_line(source, file)
                if '"' in text and text.count('"') % 2:  # the cut may be inside a cell
                    for _ in range(_MOST_QUOTED_LINES):
                        text += (line := read_line(source, file))
                        if line.count('"') % 2:
                            break
                yield self.table.dialect.bare(text)

    def texts(self, characters: int = 0) -> Iterator[tuple[int, str]]:
        """Runs of whole rows, each after the count of characters between the header and it."""
        texts = self.uncut(characters)
        offset, text = 0, next(texts, "")
        while text:
            following = next(texts, "")
            yield offset, self.with_sound_ends(text, offset, is_last=not following)
            offset, text = offset + len(text), following

    def pieces(self, report: Callable[[str], object]) -> Iterator[Piece]:
        for offset, text in self.texts():
            while self.table.remarks:
                report(self.table.remarks.pop(0))
            yield self.parse(offset, text)

    def _is_cut(self, line: str, at: int | None) -> bool:
        """Whether a line is no row, or has fewer decimals in this column than every other row."""
        ((_, row),) = self.table.dialect.rows([line])
        if not row or tuple(row) == self.table.header or line.startswith("#") or is_divider(line):
            return False
        try:
            self._values(row)
        except _Fault:
            return True
        return at is not None and self._lacks_decimals(row[min(at, len(row) - 1)], at)

    @cached_property
    def _decimals(self) -> dict[int, int]:
        """Of the first and the last column, if they are readings that always have as many."""
        rows, ends = self.table.head[1:-1], {0, self.table.width - 1}.intersection(self.used)
        counts = {at: {len(row[at].partition(".")[2]) for row in rows} for at in ends}
        return {at: own.pop() for at, own in counts.items() if len(own) == 1 and len(rows) > 30}

    def _lacks_decimals(self, cell: str, at: int) -> bool:
        return len(cell.strip().partition(".")[2]) < self._decimals.get(at, 0)

    def may_be_cut(self, text: str) -> bool:
        """Whether the text ends within a number, or starts within one."""
        mark = self.table.dialect.delimiter
        if not self.table.above and self._lacks_decimals(text[:40].split(mark)[0], 0):
            return True
        return text[-1] != "\n" and self._lacks_decimals(
            text[-40:].split(mark)[-1], self.table.width - 1
        )

    def with_sound_ends(self, text: str, offset: int = 0, *, is_last: bool = True) -> str:
        """A capture begins and ends in the middle of a line. A sheet may end with its totals."""
        table, end = self.table, len(text)
        while end and text[end - 1].isspace():
            end -= 1
        start = text.rfind("\n", 0, end) + 1
        last, ends = text[start:end], []
        if table.is_capture and not table.file.is_excerpt:
            if is_last and self._is_cut(last, None if text[end:] else table.width - 1):
                text, ends = text[:start], [("last", last)]
            first = "" if offset or table.above else text[: max(0, text.find("\n"))]
            if first and self._is_cut(first, 0):
                text, ends = " " * len(first) + text[len(first) :], [("first", first), *ends]
        elif is_last and 0 in self._unparsed and 0 not in self.named:
            cell = re.split(r"[,;\t|]", last[:40])[0].strip('" ')
            others = [row[0] for row in table.head if row[0] != cell]
            is_odd = cell.isalpha() and others[2:] and all(map(is_number, others))
            if is_odd or (_is_total(cell) and len(others) >= len(table.head) - 1 > 0):
                fault = _Fault(f"{cell!r} marks no sample, but a total or a note; drop that row", 0)
                raise self._placed(fault, offset, text.count("\n", 0, start))
        table.remarks.extend(
            f"The {which} line of {table.file.path} is cut, and is left out: {line[:60]!r}."
            for which, line in ends
        )
        return text

    def is_regular(self, text: str, rows: int) -> bool:
        """Whether a quick parser that found so many rows has read any quotes as parse would."""
        if '"' not in text:
            return True
        return rows == text.count("\n") + (text[-1] != "\n") and ' "' not in text

    def parse(self, offset: int, text: str) -> Piece:
        """At numpy's speed, or cell by cell if the text has a fault or an oddity."""
        try:
            return self.parse_regular(text)
        except ValueError:
            return self._parse_any(offset, text)

    def parse_regular(self, text: str) -> Piece:
        delimiter = self.table.dialect.delimiter
        if not delimiter or not text or text.isspace():
            raise ValueError
        names: list[dict[str, int]] = [{} for _ in self.named]
        converters: dict[Any, Any] = dict.fromkeys(self._unparsed, len)
        converters |= {at: partial(_numbered, n) for at, n in zip(self.named, names, strict=True)}
        swapped = text.translate(_SWAP_MARKS) if self.has_commas else text
        lines = swapped.removesuffix("\n").split("\n")
        rows = np.loadtxt(
            lines,
            delimiter=None if delimiter == " " else delimiter,
            comments=None,
            quotechar='"',
            converters=converters or None,
            encoding=None,
            ndmin=2,
        )
        if rows.shape[1] != self.table.width or not self.is_regular(text, len(rows)):
            raise ValueError
        if not np.isfinite(x := rows.take(self.used, axis=1)).all() or (
            self.has_label and names and "" in names[0]
        ):
            raise ValueError
        blank = [at for at, line in enumerate(lines) if not line.strip()] if lines[len(x) :] else []
        texts = [
            (
                [n.translate(_SWAP_MARKS) if self.has_commas else n for n in own],
                rows[:, at].astype("i4"),
            )
            for at, own in zip(self.named, names, strict=True)
        ]
        return Piece(x, texts, [at - count for count, at in enumerate(blank)])

    def _parse_any(self, offset: int, text: str) -> Piece:
        table, x, breaks = self.table, list[list[float]](), []
        texts: list[tuple[dict[str, int], list[int]]] = [({}, []) for _ in self.named]
        for line, row in table.dialect.rows(io.StringIO(text), table.file.path):
            try:
                if not row or tuple(row) == table.header:  # as in files that were joined
                    breaks.append(len(x))
                    continue
                x.append(self._values(row))
            except _Fault as fault:
                if table.is_capture and is_divider("".join(row)):
                    breaks.append(len(x))
                elif not row[0].startswith("#") or fault.args[1] is not None:  # or it is a comment
                    raise self._placed(fault, offset, line) from None
                continue
            for at, (names, index) in zip(self.named, texts, strict=True):
                index.append(_numbered(names, row[at]))
        found = [(list(names), np.array(index, np.int32)) for names, index in texts]
        return Piece(np.array(x).reshape(len(x), len(self.used)), found, breaks)

    def _values(self, row: Row) -> list[float]:
        width, delimiter = self.table.width, self.table.dialect.delimiter
        is_whole = self._least_cells <= len(row) and not any(row[width:])
        spans_rows = "\n" in (text := "".join(row)) and delimiter in text
        if spans_rows and (not is_whole or text.count(delimiter) >= width - 1):
            raise _Fault("a quote is not closed; close it", None)
        if not is_whole:
            problem = f"the other rows have {width} cells and this one {len(row)}"
            if not delimiter:
                problem = f"{' '.join(row)[:60]!r} is not like the other lines"
            raise _Fault(f"{problem}; mend that row or drop it", None)
        if self.has_label and self.named and not row[self.named[0]]:
            raise _Fault("the label is empty; give the row a class or drop it", self.named[0])
        mark = self._decimal_mark
        foreign = {",": ".", ".": ",", None: "." if delimiter == ";" else ","}[mark]
        values = []
        for at in self.used:
            cell = row[at]
            value = to_number(cell) if is_number(cell) else _TRUTHS.get(cell.lower())
            if value is None or not math.isfinite(value):
                raise _Fault(self._describe_gap(row, at), at)
            if foreign in cell and (mark or _is_grouped(cell)):
                raise _Fault(
                    f"the {'comma' if foreign == ',' else 'point'} in {cell!r} may mark decimals "
                    "or thousands; save the numbers with one decimal mark, and none for thousands",
                    at,
                )
            values.append(value)
        return values

    def _describe_gap(self, row: Row, at: int) -> str:
        if (cell := row[at]).lower() not in MISSING:
            return f"{cell[:40]!r} is not a number; write a plain one"
        rest = [row[k].lower() for k in self.used if k >= at]
        if rest[1:] and MISSING.issuperset(rest) and not self.table.is_capture:
            return (
                "the series ends early, so the lengths are unequal; cut or pad them to one length"
            )
        is_sparse = 10 * sum(c.lower() in MISSING for c in self.table.column(at)) > len(
            self.table.head
        )
        cure = f"train with --ignore {at + 1}" if is_sparse else "drop the row"
        return (
            f"{repr(cell) if cell else 'an empty cell'} is not a reading; fill the gap, or {cure}"
        )

    def _placed(self, fault: _Fault, offset: int, line: int) -> UserError:
        """Lines are counted only now, which spares every sound file the time."""
        for text in self.uncut():
            if offset <= 0:
                break
            line, offset = line + text.count("\n", 0, offset), offset - len(text)
        problem, at = fault.args
        column = "" if at is None else f", {describe_column(self.table.header, at)}"
        row = len(self.table.above) + line + 1
        return UserError(f"{self.table.file.path}, row {row}{column}: {problem}.")
