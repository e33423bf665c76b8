"""How a text table is laid out, judged by its first lines: separator, header and width."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from fewbytes.errors import UserError
from fewbytes.files import lines as line_rules
from fewbytes.files.columns import LABEL_NAMES, Columns
from fewbytes.files.converted import as_text
from fewbytes.files.lines import MISSING, WITNESSES, Dialect, Row, is_divider, is_number, plain
from fewbytes.files.listing import File
from fewbytes.schema import Schema

_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 17
_is_fault = re.compile(r"(?i)err(or)?|fail(ed)?|ovf|timeout|nan|#\S+[!?]").fullmatch


@dataclass(frozen=True, eq=False)
class Table(Columns):
    file: File
    text: File  # the file itself, or what it is converted to; of Parquet only the start
    dialect: Dialect
    is_capture: bool  # a stream that someone saved, whose first and last lines may be cut
    above: str  # the lines before the data
    is_all_head: bool
    remarks: list[str]  # a sentence on each of those lines that is left out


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
    counts = [sum(bool(is_number(cell)) for cell in cells) for cells in columns]
    numeric = [at for at, count in enumerate(counts) if 2 * count >= len(columns[at])]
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
    if schema.is_wrapped and not all(is_number(c) or line_rules.is_moment(c) for c in last):
        return True
    is_tuple = last[0].startswith((*"([{<",)) and last[-1].endswith((*")]}>",))
    for cells in zip(*rows, strict=True):
        # A few texts that repeat are labels, whatever they look like: <=50K, fault:2.
        is_varied = len(set(cells)) > min(64, len(cells) / 2)
        is_no_label = is_tuple or is_varied or cells[-1].endswith((":", "="))
        if is_no_label and line_rules.hides_numbers(cells[-WITNESSES:], is_capture=is_capture):
            return True
    return False


def _names(header: Row, head: list[Row], dialect: Dialect) -> tuple[str, ...]:
    """One for each column, from the header or from the lines themselves, or none at all."""
    width = len(head[0])
    if header:
        header = [header[0].lstrip("#% "), *header[1:]]
        if len(header) == width - 1 and any(row[-1] for row in head):
            header.insert(0, "")  # R does not name the column of row names
        return (*header, *[""] * width)[:width]
    names, last, count = [], "", 0
    for name in dialect.names if any(dialect.names) else ():
        last, count = (name, 1) if name else (last, count + 1)
        names.append(name or (last and f"{last} {count}"))  # "acc: 1, 2, 3" has acc, acc 2, acc 3
    return tuple(names)


def open_table(file: File, schema: Schema, *, is_capture: bool = False) -> Table:
    text, size, lines = as_text(file, most_batches=1), 0, list[str]()
    with line_rules.open_text(text) as source:
        while len(lines) < (_HEAD_LINES if size < _HEAD_CHARACTERS else 6):
            if not (line := line_rules.read_line(source, file)):
                break
            lines.append(line)
            size += len(line)
        is_all_head = not source.read(1)
    is_typed = file.kind in ("parquet", "arff")  # whose columns and their names are certain
    dialect = Dialect(",") if is_typed else line_rules.plain_dialect(lines)
    numbered = _rows(lines, dialect, file, is_capture)
    if not is_typed and _is_wrapped([*numbered.values()], schema, is_capture):
        numbered = _rows(lines, dialect := line_rules.wrapped_dialect(lines), file, is_capture)
    places, rows = list(numbered), list(numbered.values())
    if not (width := _width(rows)):
        raise UserError(
            f"{file.path} has no rows of numbers in its first {_HEAD_LINES} lines; check that it "
            "was saved whole, with commas, semicolons, tabs or spaces between its cells."
        )
    # These names mark a row as the header even if the rest of it is numbers.
    asked = (schema.label or "", schema.group or "", *schema.ignore, *schema.columns)
    names = {*schema.header, *(name for name in asked if not is_number(name)), "id", "timestamp"}
    known = {*map(plain, names), *LABEL_NAMES} - {"", "first", "last"}
    header, first = (rows[0], 1) if is_typed else _find_header(rows, width, known, is_capture)
    if not (head := [row for row in rows[first:] if len(row) == width and row != header]):
        raise UserError(f"{file.path} has a header but no rows; check that it was saved whole.")
    if not dialect.delimiter and (any(dialect.names) or len(header) not in (width, width - 1)):
        header = []
    is_expected = is_typed or bool(schema.header) or not schema.width
    remarks = [
        f"{file.path}, row {at + 1}, is left out as no row of readings: {lines[at].strip()[:60]!r}."
        for at, row in zip(places, rows[:first], strict=False)
        if (row is not header or not is_expected) and not row[0].startswith("#")
    ]
    columns = file.path, _names(header, head, dialect), width, head, not dialect.delimiter
    above = "".join(lines[: places[first]])
    return Table(*columns, file, text, dialect, is_capture, above, is_all_head, remarks)
