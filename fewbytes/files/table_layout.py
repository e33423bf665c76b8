"""How a text table is laid out, judged by its first lines: separator, header and width."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TextIO

from fewbytes.errors import UserError
from fewbytes.files.listing import File

MAX_LINE_CHARACTERS = 1 << 24
MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "-nan", "inf", "-inf", "null", "none", "?"))
is_number = re.compile(r"[+−-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+−-]?\d+)?", re.ASCII).fullmatch
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 17
_WITNESSES = 12  # rows that are looked at cell by cell
Row = list[str]


def to_number(cell: str) -> float:
    """Of a cell that is_number."""
    return float(cell.replace(",", ".").replace("−", "-"))


def plain(name: str) -> str:
    """A column's name, as it is compared."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass(frozen=True, eq=False)
class Table:
    file: File
    delimiter: str  # a space stands for any run of them
    header: tuple[str, ...]  # empty if there is none
    width: int
    first_line: int  # of the data, counted from 1
    head: list[Row]  # the first rows of data
    is_all_head: bool

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.head]

    @cached_property
    def text_columns(self) -> list[int]:
        rows = self.head[:: 1 + len(self.head) // _WITNESSES]
        found = []
        for at, cells in enumerate(zip(*rows, strict=True)):
            others = [cell for cell in cells if not is_number(cell)]
            words = sum(cell.lower() not in MISSING for cell in others)
            if words > len(cells) - len(others):
                found.append(at)
        return found

    @cached_property
    def blank_columns(self) -> list[int]:
        """Those with neither a name nor a value, as a separator at the end of each line makes."""
        top = self.header or self.head[0]
        return [at for at, cell in enumerate(top) if not cell and not any(self.column(at))]


@contextmanager
def open_text(file: File) -> Iterator[TextIO]:
    with file.open() as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
        yield text


def read_line(text: TextIO, file: File) -> str:
    line = text.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        raise UserError(
            f"{file.path} has a line of over {MAX_LINE_CHARACTERS:,} characters; "
            "give one sample or one moment a line."
        )
    return line


def split_rows(lines: Iterable[str], delimiter: str, file: File) -> Iterator[tuple[int, Row]]:
    """The rows that are not empty, each after the index of its first line."""
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    reader, start = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0
    try:
        for cells in reader:
            if any(row := [cell.strip() for cell in cells]):
                yield start, row
            start = reader.line_num
    except csv.Error as error:
        raise UserError(f"{file.path} is not a table ({error}); check its quotes.") from None


def _delimiter(lines: list[str], file: File) -> str:
    """The one that makes the greatest share of the cells numbers."""
    last = [line[:2000] for line in lines if line.strip()][-_WITNESSES:]
    present = [mark for mark in ",\t;|" if any(mark in line for line in last)]
    if present in ([], [","]) and any(" " in line.strip() for line in last):
        present.append(" ")
    if present == [","]:
        pairs = [re.fullmatch(r"\s*(-?\d+),(\d+)\s*", line) for line in lines[len(lines) // 2 :]]
        if all(pairs) and any(p and (p[1] == "-0" or re.match(r"0\d", p[2])) for p in pairs):
            return ";"  # one column, with decimal commas

    def share(mark: str) -> float:
        cells = [cell for _, row in split_rows(last, mark, file) for cell in row if cell]
        return sum(bool(is_number(cell)) for cell in cells) / max(1, len(cells))

    return max(present, key=share) if len(present) > 1 else (*present, ",")[0]


def _counts_up(row: Row) -> list[int]:
    """The row's numbers, if they are whole and go up by one."""
    numbers = [cell for cell in row if is_number(cell)]
    whole = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 8]
    is_count = len(whole) == len(numbers) and all(b == a + 1 for a, b in pairwise(whole))
    return whole if is_count else []


def _has_numbered_names(row: Row, below: list[Row], names: Collection[str]) -> bool:
    """Whether a row of mostly numbers is a header: 0,1,2,... or 400,402,...,class."""
    if not below:
        return False
    for at, cell in enumerate(row):
        if not is_number(cell) and plain(cell) in names:
            cells = [other[at] for other in below if at < len(other)]
            if all(map(is_number, cells)) or (len(cells) > 2 and cell not in cells):
                return True
    if len(row) > 2 and all(plain(cell) in names for cell in row if cell):
        return True
    count = _counts_up(row)
    if len(count) < 3 or count[0] > 1 or _counts_up(below[0]):
        return False
    has_fractions = any(is_number(cell) and not cell.lstrip("-").isdecimal() for cell in below[0])
    return len(count) >= 8 or has_fractions


def _find_header(rows: list[Row], width: int, names: Collection[str]) -> tuple[Row, int]:
    """The header, if any, and the index of the first row of data."""
    witnesses = [row for row in rows if len(row) == width and any(map(is_number, row))]
    columns = list(zip(*witnesses[-_WITNESSES:], strict=True))
    numeric = [
        at for at, c in enumerate(columns) if 2 * sum(map(bool, map(is_number, c))) >= len(c)
    ]
    filled = sum(map(any, columns))

    def numbers(row: Row) -> int:
        return sum(at < len(row) and bool(is_number(row[at])) for at in numeric)

    def is_names(row: Row) -> bool:
        named = sum(map(bool, row))
        has_words = any(at < len(row) and row[at].lower() not in MISSING for at in numeric)
        is_wide = min(2, filled) <= named and 2 * named >= filled and not any(row[width:])
        return has_words and is_wide and (not numbers(row) or 3 * numbers(row) < len(numeric))

    def is_sound(row: Row) -> bool:
        return numbers(row) == len(numeric) and not any(row[width:])

    def is_row(row: Row) -> bool:
        """Whether it is data, perhaps with a fault, rather than a title."""
        is_full = len(row) == width and 2 * sum(map(bool, row)) > filled
        is_comment = row[0].startswith("#") and not (is_full and numbers(row))
        return not is_comment and (is_full or bool(is_number(row[0])) or numbers(row) > 1)

    sound = next((at for at, row in enumerate(rows) if is_sound(row)), len(rows) - 1)
    for at in range(sound, max(-1, sound - 2), -1):
        row = rows[at]
        if 2 * numbers(row) >= len(numeric) and _has_numbered_names(row, rows[at + 1 :], names):
            return row, at + 1
    candidates = [at for at in range(sound) if is_names(rows[at])]
    if not candidates:
        return [], next((at for at in range(sound) if is_row(rows[at])), sound)
    # Of a title, the names and their units, the names differ most among themselves.
    header = max(
        (rows[at] for at in candidates if at >= candidates[-1] - 1),
        key=lambda row: (len(set(row) - {""}), sum(plain(cell) in names for cell in row)),
    )
    return header, candidates[-1] + 1


def open_table(file: File, names: Collection[str] = ()) -> Table:
    """names, in their plain form, mark a row as the header even if the rest of it is numbers."""
    lines: list[str] = []
    with open_text(file) as text:
        size = 0
        while len(lines) < (_HEAD_LINES if size < _HEAD_CHARACTERS else 6):
            if not (line := read_line(text, file)):
                break
            if "\0" in line:
                raise UserError(f"{file.path} is not UTF-8 text; save it as CSV in UTF-8.")
            lines.append(line)
            size += len(line)
        is_all_head = not text.read(1)
    delimiter = _delimiter(lines, file)
    numbered = list(split_rows(lines, delimiter, file))
    rows = [row for _, row in numbered]
    last = [len(row) for row in rows[::-1][: 2 * _WITNESSES] if any(map(is_number, row))]
    if len(rows) < 2 and not last:
        raise UserError(f"{file.path} has no rows of numbers; check that it was saved whole.")
    if not last:
        raise UserError(
            f"{file.path} has no row of numbers in its first {_HEAD_LINES} lines; give a table "
            "whose cells are separated by commas, semicolons, tabs or spaces."
        )
    widths = Counter(last)
    # A tie goes to the width of the row that is likeliest to be whole: the header, or the longest.
    width = max(widths, key=lambda size: (widths[size], size == len(rows[0]), size))
    header, first = _find_header(rows, width, names)
    head = [row for row in rows[first:] if len(row) == width and row != header]
    if not head:
        raise UserError(f"{file.path} has a header but no rows; check that it was saved whole.")
    if header:
        header = [header[0].lstrip("#% "), *header[1:]]
        if len(header) == width - 1 and any(row[-1] for row in head):
            header.insert(0, "")  # R does not name the column of row names
        header = (header + [""] * width)[:width]
    return Table(file, delimiter, tuple(header), width, numbered[first][0] + 1, head, is_all_head)
