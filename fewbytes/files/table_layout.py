"""How a text table is laid out, judged by its first lines: separator, header and width."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from fewbytes.errors import UserError
from fewbytes.files.converted import as_text
from fewbytes.files.lines import (
    MISSING,
    WITNESSES,
    Dialect,
    Row,
    hides_numbers,
    is_divider,
    is_moment,
    is_number,
    open_text,
    plain,
    plain_dialect,
    read_line,
    wrapped_dialect,
)
from fewbytes.files.listing import File
from fewbytes.schema import Schema

LABEL_NAMES = frozenset(
    ("label", "labels", "class", "classes", "target", "category", "class_name", "class_label")
)
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 17
_is_fault = re.compile(r"(?i)err(or)?|fail(ed)?|ovf|timeout|nan|#\S+[!?]").fullmatch


@dataclass(frozen=True, eq=False)
class Table:
    file: File
    dialect: Dialect
    is_capture: bool  # a stream that someone saved, whose first and last lines may be cut
    header: tuple[str, ...]  # empty if there is none
    width: int
    above: list[str]  # the lines before the data
    head: list[Row]  # the first rows of data
    is_all_head: bool
    remarks: list[str]  # a sentence on each line that is left out; reading the cells adds to them

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.head]

    @cached_property
    def text_columns(self) -> list[int]:
        rows = self.head[:: 1 + len(self.head) // WITNESSES]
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


def _find_header(
    rows: list[Row], width: int, names: Collection[str], is_capture: bool
) -> tuple[Row, int]:
    """The header, if any, and the index of the first row of data."""
    witnesses = [row for row in rows if len(row) == width and any(map(is_number, row))]
    columns = list(zip(*witnesses[-WITNESSES:], strict=True))
    numeric = [
        at for at, c in enumerate(columns) if 2 * sum(map(bool, map(is_number, c))) >= len(c)
    ]
    filled = sum(map(any, columns))

    def numbers(row: Row) -> int:
        return sum(at < len(row) and bool(is_number(row[at])) for at in numeric)

    def is_names(row: Row) -> bool:
        named = sum(map(bool, row))
        cells = (row[at] for at in numeric if at < len(row))
        has_words = any(cell.lower() not in MISSING and not _is_fault(cell) for cell in cells)
        is_wide = min(2, filled) <= named and 2 * named >= filled and not any(row[width:])
        return has_words and is_wide and (not numbers(row) or 3 * numbers(row) < len(numeric))

    def is_sound(row: Row) -> bool:
        return numbers(row) == len(numeric) and not any(row[width:])

    def is_row(row: Row) -> bool:
        """Whether it is data, perhaps with a fault, rather than a title."""
        is_full = len(row) == width and 2 * sum(map(bool, row)) > filled
        is_comment = row[0].startswith("#") and not (is_full and numbers(row))
        is_data = is_full or bool(is_number(row[0])) or numbers(row) > 1
        is_data &= not is_capture or 2 * numbers(row) > len(numeric)  # boards talk as they start
        return bool(_is_fault(row[0])) or (is_data and not is_comment)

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


def _width(rows: list[Row]) -> int:
    """That of most rows with numbers. A tie goes to the header's, and else to the longest."""
    widths = Counter(len(row) for row in rows[-2 * WITNESSES :] if any(map(is_number, row)))
    return max(widths, key=lambda size: (widths[size], size == len(rows[0]), size), default=0)


def _rows(lines: list[str], dialect: Dialect, file: File, is_capture: bool) -> dict[int, Row]:
    rows = dialect.rows(map(dialect.bare, lines), file.path)
    return {at: row for at, row in rows if row and not (is_capture and is_divider(lines[at]))}


def _is_wrapped(rows: list[Row], schema: Schema, is_capture: bool) -> bool:
    if not (width := _width(rows)):
        return True
    rows = [row for row in rows if len(row) == width and any(map(is_number, row))]
    fits, last = width == schema.width and not schema.is_wrapped, rows[-1]
    if fits and any(all(is_number(row[at]) for at in schema.used) for row in rows[-WITNESSES:]):
        return False  # whatever the other columns hide, training did without it
    if schema.is_wrapped and not all(is_number(cell) or is_moment(cell) for cell in last):
        return True
    is_tuple = last[0].startswith((*"([{<",)) and last[-1].endswith((*")]}>",))
    return any(  # a few texts that repeat are labels, whatever they look like: <=50K, fault:2
        hides_numbers(cells[-WITNESSES:], is_capture=is_capture)
        and (
            is_tuple or cells[-1].endswith((":", "=")) or len(set(cells)) > min(64, len(cells) / 2)
        )
        for cells in zip(*rows, strict=True)
    )


def open_table(file: File, schema: Schema, *, is_capture: bool = False) -> Table:
    file, size, lines = as_text(file), 0, list[str]()
    with open_text(file) as text:
        while len(lines) < (_HEAD_LINES if size < _HEAD_CHARACTERS else 6):
            if not (line := read_line(text, file)):
                break
            lines.append(line)
            size += len(line)
        is_all_head = not text.read(1)
    numbered = _rows(lines, dialect := plain_dialect(lines), file, is_capture)
    if _is_wrapped([*numbered.values()], schema, is_capture):
        numbered = _rows(lines, dialect := wrapped_dialect(lines), file, is_capture)
    places, rows = list(numbered), list(numbered.values())
    if not (width := _width(rows)):
        if len(rows) < 2:
            raise UserError(f"{file.path} has no rows of numbers; check that it was saved whole.")
        raise UserError(
            f"{file.path} has no row of numbers in its first {_HEAD_LINES} lines; give a table "
            "whose cells are separated by commas, semicolons, tabs or spaces."
        )
    # These names mark a row as the header even if the rest of it is numbers.
    asked = (schema.label or "", schema.group or "", *schema.ignore, *schema.columns)
    names = {*schema.header, *(name for name in asked if not is_number(name)), "id", "timestamp"}
    known = {*map(plain, names), *LABEL_NAMES} - {"", "first", "last"}
    header, first = _find_header(rows, width, known, is_capture)
    if not (head := [row for row in rows[first:] if len(row) == width and row != header]):
        raise UserError(f"{file.path} has a header but no rows; check that it was saved whole.")
    if not dialect.delimiter and (any(dialect.names) or len(header) not in (width, width - 1)):
        header = []
    is_expected = bool(schema.header) or not schema.width
    remarks = [
        f"{file.path}, row {at + 1}, is left out as no row of readings: {lines[at].strip()[:60]!r}."
        for at, row in zip(places, rows[:first], strict=False)
        if (row is not header or not is_expected) and not row[0].startswith("#")
    ]
    if header:
        header = [header[0].lstrip("#% "), *header[1:]]
        if len(header) == width - 1 and any(row[-1] for row in head):
            header.insert(0, "")  # R does not name the column of row names
        header = (header + [""] * width)[:width]
    elif any(dialect.names):  # after "acc: 1, 2, 3" come "acc 2" and "acc 3"
        for at, name in enumerate(dialect.names):
            last = (
                max((k for k in range(at) if dialect.names[k]), default=None) if not name else None
            )
            header.append(name if last is None else f"{dialect.names[last]} {at - last + 1}")
    above = lines[: places[first]]
    return Table(file, dialect, is_capture, tuple(header), width, above, head, is_all_head, remarks)
