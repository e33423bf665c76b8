"""A table's cells as numbers and texts, a piece of the file at a time.

Cells._values says what a row means. numpy or Arrow converts a whole piece that is plainly regular,
to the same result, and any piece that they do not take comes back to that rule.
"""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files import converted, lines
from fewbytes.files.columns import describe_column
from fewbytes.files.lines import MISSING, Row, is_divider, is_number, to_number
from fewbytes.files.table_layout import Table

_SWAP_MARKS = str.maketrans(",.", ".,")
PIECE_CHARACTERS = 1 << 18
_MOST_QUOTED_LINES = 100
_TRUTHS = {"false": 0.0, "true": 1.0}
_is_grouped = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}").fullmatch
_is_total = re.compile(r"(?i)\W*(grand )?(totals?|sum\w*|average|avg|mean|gesamt\w*)\W*").fullmatch
Report = Callable[[str], object]  # is told of each thing that is left out


class Piece(NamedTuple):
    x: NDArray[Any]  # [rows, readings]
    texts: list[tuple[list[str], NDArray[Any]]]  # of each such column: its texts, and each row's
    breaks: Sequence[int] = ()  # the rows that follow a blank line, a divider or a header
    size: int = 0  # about how much of the file it took


Converter = Callable[[str], Piece]


class _Fault(Exception):
    """A problem with a row, and the column that has it."""


def _numbered(names: dict[str, int], cell: str) -> int:
    return names.setdefault(cell.strip(), len(names))


def _decimals(cell: str) -> int:
    return len(cell.partition(".")[2])


@dataclass(frozen=True, eq=False)
class Cells:
    table: Table
    used: list[int]  # the columns of readings, in the sample's order
    named: list[int] = field(default_factory=list)  # those that are read as text, such as the label
    has_label: bool = True  # as the first of those, so that no row may leave it empty

    def pieces(self, report: Report) -> Iterator[Piece]:
        if self.table.file.kind == "parquet":
            return self._parquet_pieces()
        return (self.parse(offset, text) for offset, text in self.texts(report))

    def _uncut(self, characters: int = 0) -> Iterator[str]:
        with lines.open_text(self.table.text) as source:
            source.read(len(self.table.above))
            while text := source.read(characters or PIECE_CHARACTERS):
                text += lines.read_line(source, self.table.file)
                if '"' in text and text.count('"') % 2:  # the cut may be inside a cell
                    for _ in range(_MOST_QUOTED_LINES):
                        text += (line := lines.read_line(source, self.table.file))
                        if line.count('"') % 2:
                            break
                yield self.table.dialect.bare(text)

    def first_text(self) -> str:
        return next(self._uncut(), "")

    def texts(self, report: Report, characters: int = 0) -> Iterator[tuple[int, str]]:
        """Runs of whole rows, each after the count of characters between the header and it."""
        for remark in self.table.remarks:
            report(remark)
        texts = self._uncut(characters)
        offset, text = 0, next(texts, "")
        while text:
            following = next(texts, "")
            yield offset, self.with_sound_ends(text, report, offset, is_last=not following)
            offset, text = offset + len(text), following

    @cached_property
    def _usual_decimals(self) -> dict[int, int]:
        """Of the first and the last column, if they are readings that always have as many."""
        rows, ends = self.table.head[1:-1], {0, self.table.width - 1}.intersection(self.used)
        counts = {at: {_decimals(row[at]) for row in rows} for at in ends}
        return {at: own.pop() for at, own in counts.items() if len(own) == 1 and len(rows) > 30}

    def _is_cut(self, line: str, at: int) -> bool:
        """Whether a line is no row, or has fewer decimals in this column than every other row."""
        ((_, row),) = self.table.dialect.rows([line])
        try:
            self._values(row)
        except _Fault:
            return not (tuple(row) == self.table.header or line[:1] == "#" or is_divider(line))
        return _decimals(row[min(at, len(row) - 1)]) < self._usual_decimals.get(at, 0)

    def with_sound_ends(self, text: str, report: Report, at: int = 0, is_last: bool = True) -> str:
        """A capture begins and ends in the middle of a line. A sheet may end with its totals."""
        table, end = self.table, len(text.rstrip()) if is_last else 0
        start = text.rfind("\n", 0, end) + 1
        first = "" if at or table.above else text[: max(0, text.find("\n", 0, start or None))]
        last, cut = text[start:end], f"line of {table.path} is cut, and is left out:"
        if table.is_capture and not table.file.is_excerpt:
            if first and self._is_cut(first, 0):
                report(f"The first {cut} {first[:60]!r}.")
                text = " " * len(first) + text[len(first) :]
            if last and self._is_cut(last, table.width if text[end:] else table.width - 1):
                report(f"The last {cut} {last[:60]!r}.")
                text = text[:start]
        elif last and 0 not in (*self.used, *self.named):
            cell = re.split(r"[,;\t|]", last[:40])[0].strip('" ')
            others = [row[0] for row in table.head if row[0] != cell]
            is_odd = cell.isalpha() and others[2:] and all(map(is_number, others))
            if is_odd or (_is_total(cell) and len(others) >= len(table.head) - 1 > 0):
                fault = _Fault(f"{cell!r} marks no sample, but a total or a note; drop that row", 0)
                raise self._placed(fault, at, text.count("\n", 0, start))
        return text

    @cached_property
    def _decimal_mark(self) -> str | None:
        """None if the first rows have only whole numbers."""
        cells = [row[at] for row in self.table.head for at in self.used]
        commas, points = map("".join(cells).count, ",.")
        mark = "," if commas > points else "." if points else None
        if mark and (mark == ",") != (self.table.dialect.delimiter == ";"):  # not the usual pair
            marked = [cell for cell in cells if mark in cell]
            if all(map(_is_grouped, marked)) and (mark == "," or len(marked) < len(cells)):
                return None  # so that the first such cell is refused
        return mark

    @cached_property
    def has_commas(self) -> bool:
        """Whether a comma marks the decimals."""
        return self._decimal_mark == "," or (not self._decimal_mark and self._delimiter == ";")

    @property
    def _delimiter(self) -> str:
        return self.table.dialect.delimiter

    def parse(self, offset: int, text: str, convert: Converter | None = None) -> Piece:
        piece = self.convert_regular(text, convert) or self._parse_rows(text, offset)
        return piece._replace(size=len(text))

    def convert_regular(self, text: str, convert: Converter | None = None) -> Piece | None:
        """None if the text has a fault or an oddity, such as quotes that libraries differ on."""
        if (has_quotes := '"' in text) and ' "' in text:
            return None
        for each in filter(None, (convert, self._with_numpy)):
            with suppress(ValueError):
                piece = self._checked(each(text))
                if not has_quotes or len(piece.x) == text.count("\n") + (text[-1] != "\n"):
                    return piece
        return None

    def _checked(self, piece: Piece) -> Piece:
        has_empty_label = self.has_label and self.named and "" in piece.texts[0][0]
        if has_empty_label or not np.isfinite(piece.x).all():
            raise ValueError
        return piece

    def _with_numpy(self, text: str) -> Piece:
        if not self._delimiter or not text or text.isspace():
            raise ValueError
        marks = _SWAP_MARKS if self.has_commas and self._delimiter != "," else {}
        names: dict[int, dict[str, int]] = {at: {} for at in self.named}
        converters: dict[Any, Any] = dict.fromkeys({*range(self.table.width)} - {*self.used}, len)
        converters |= {at: partial(_numbered, own) for at, own in names.items()}
        rows = (text.translate(marks) if marks else text).removesuffix("\n").split("\n")
        form: dict[str, Any] = {"delimiter": self._delimiter.strip(" ") or None, "quotechar": '"'}
        x = np.loadtxt(rows, comments=None, converters=converters, encoding=None, ndmin=2, **form)
        if x.shape[1] != self.table.width:
            raise ValueError
        blank = [at for at, row in enumerate(rows) if not row.strip()] if len(x) < len(rows) else []
        texts = [([n.translate(marks) for n in names[k]], x[:, k].astype("i4")) for k in self.named]
        return Piece(x.take(self.used, axis=1), texts, [at - k for k, at in enumerate(blank)])

    def from_arrow(self, batch: Any) -> Piece:
        """Of a record batch with the used columns as floats, then the named as dictionaries."""
        count = len(self.used)
        x = batch.select(range(count)).to_tensor(null_to_nan=True) if count else [[]] * len(batch)
        texts = [
            ([text.strip() for text in column.dictionary.to_pylist()], column.indices.to_numpy())
            for column in map(batch.column, range(count, batch.num_columns))
        ]
        return Piece(np.asarray(x), texts, size=batch.nbytes)

    def _parquet_pieces(self) -> Iterator[Piece]:
        rows = 0
        for batch in converted.parquet_batches(self.table.file, 1 + (1 << 20) // self.table.width):
            try:
                yield self._checked(self.from_arrow(converted.typed(batch, self.used, self.named)))
            except (ValueError, NotImplementedError):
                text = converted.batch_as_csv(batch, self.table.file).decode()
                yield self._parse_rows(text, 0, rows)
            rows += len(batch)

    def _parse_rows(self, text: str, offset: int, first_line: int = 0) -> Piece:
        table, x, breaks = self.table, list[list[float]](), []
        texts: list[tuple[dict[str, int], list[int]]] = [({}, []) for _ in self.named]
        for line, row in table.dialect.rows(io.StringIO(text), table.path):
            if not row or tuple(row) == table.header:  # as in files that were joined
                breaks.append(len(x))
                continue
            try:
                x.append(self._values(row))
            except _Fault as fault:
                if table.is_capture and is_divider("".join(row)):
                    breaks.append(len(x))
                elif not row[0].startswith("#") or fault.args[1] is not None:  # or it is a comment
                    raise self._placed(fault, offset, first_line + line) from None
                continue
            for at, (names, index) in zip(self.named, texts, strict=True):
                index.append(_numbered(names, row[at]))
        found = [(list(names), np.array(index, np.int32)) for names, index in texts]
        return Piece(np.array(x).reshape(len(x), len(self.used)), found, breaks)

    def _values(self, row: Row) -> list[float]:
        width, delimiter = self.table.width, self._delimiter
        is_whole = self.table.present[-1] < len(row) and not any(row[width:])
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
        foreign, values = "." if self.has_commas else ",", []
        for at in self.used:
            cell = row[at]
            value = to_number(cell) if is_number(cell) else _TRUTHS.get(cell.lower())
            if value is None or not math.isfinite(value):
                raise _Fault(self._describe_gap(row, at), at)
            if foreign in cell and (self._decimal_mark or _is_grouped(cell)):
                cure = "save the numbers with one decimal mark, and none for thousands"
                raise _Fault(f"{foreign!r} in {cell} may mark decimals or thousands; {cure}", at)
            values.append(value)
        return values

    def _describe_gap(self, row: Row, at: int) -> str:
        if (cell := row[at]).lower() not in MISSING:
            return f"{cell[:40]!r} is not a number; write a plain one"
        rest = [row[k].lower() for k in self.used if k >= at]
        if rest[1:] and MISSING.issuperset(rest) and not self.table.is_capture:
            return "the series ends early, so the lengths are unequal; cut or pad them alike"
        gaps = sum(other.lower() in MISSING for other in self.table.column(at))
        cure = f"give --ignore {at + 1}" if 10 * gaps > len(self.table.head) else "drop the row"
        gap = repr(cell) if cell else "an empty cell"
        return f"{gap} is not a reading; fill the gap, or {cure}"

    def _placed(self, fault: _Fault, offset: int, line: int) -> UserError:
        """Lines are counted only now, which spares every sound file the time."""
        for text in self._uncut():
            if offset <= 0:
                break
            line, offset = line + text.count("\n", 0, offset), offset - len(text)
        problem, at = fault.args
        column = "" if at is None else f", {describe_column(self.table.header, at)}"
        row = self.table.above.count("\n") + line + 1
        return UserError(f"{self.table.path}, row {row}{column}: {problem}.")
