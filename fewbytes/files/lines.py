"""A line of text as its cells: split at a separator, or found within a logger's wrappings."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TextIO

from fewbytes.errors import UserError
from fewbytes.files.listing import File

Row = list[str]
MAX_LINE_CHARACTERS = 1 << 24
WITNESSES = 12  # rows that are looked at cell by cell
MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "-nan", "inf", "-inf", "null", "none", "?"))


def lazily(method: str, pattern: str) -> Callable[[str], Any]:
    """A pattern's method. Compiling them all would take a tenth of a device's start."""
    compiled = cache(lambda: getattr(re.compile(pattern), method))
    return lambda text: compiled()(text)


_DAY = r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(?:\w{3},? )?(?:\d\d?[ -])?[A-Z][a-z]{2}[ -]+\d{1,4},?)"
_TIME = r"\d\d?:\d\d(?::\d\d)?(?:[.:]\d+|,\d{3}(?=[] ]|$))?(?: ?[AP]M|Z| UTC|[+-]\d\d:?\d\d)?"
_MOMENT = rf"{_DAY}[T _]{_TIME}(?: 20\d\d(?=,))?|{_TIME}"
_NUMBER = r"[+−-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+−-]?\d+)?"
_UNIT = (
    r"%(?:RH)?|[°*]?[CF]|°|deg[CF]?|(?:°|deg|rad|m)/s(?:\^?2|²)?|dps|rpm|lu?x|pp[mb]|dB|bpm|"
    r"[mµunkhc]?(?:[gGsmVAWNT]|Pa|Hz|bar|[Oo]hms?)"
)
_WORD, _BETWEEN = r"[^\W\d][\w./^%°-]*", r"""\s,;:=|()\[\]{}<>*#!"'"""
_NAME = rf"{_WORD}(?: {_WORD}){{0,3}}(?: ?[(\[][^\d\s)\]-][^)\]]{{0,12}}[)\]])?"
# Each cell's name, and then the cell: as a time stamp, as a number or as a word.
_tokens = lazily(
    "findall",
    rf"""(?:({_NAME})["']?\s*[:=][\s"'(\[{{]*)*"""
    rf"(?:(?:({_MOMENT})|({_NUMBER})(?: ?(?:{_UNIT})(?!\s*[:=]))?)"
    rf"(?![^{_BETWEEN}])|([^{_BETWEEN}]+))",
)
_NOISE = re.compile(r"^b(?=')|\\[rn]|->")  # Python's bytes, and the Arduino IDE's arrow
_stamp = lazily("match", rf"\s*\[?({_MOMENT})[\]\s>:,-]*")
_END_MARK = re.compile(r"(?m);[ \t]*$")
_has_mark = lazily("search", rf"[][(){{}}<>:=;]|{_MOMENT}|^b'")
_is_formatted = lazily("fullmatch", r"\([\d.,]+\)|[+−-]?\d{1,3}([\s,.']\d{3})+([.,]\d+)?")
is_number = re.compile(r"[+−-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+−-]?\d+)?", re.ASCII).fullmatch
is_moment = lazily(
    "fullmatch",
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}([T ]\d+:[\d:.,]*( ?[A-Z]+| ?[+-]\d\d:?\d\d)*)?|"
    rf"(?:{_MOMENT})(,\d+)?",
)
# As a sketch prints between two captures: nothing, or dashes.
is_divider = lazily("fullmatch", rf"(\[?(?:{_MOMENT})\]? *->)?[-=*_,;|\s]*")

codecs.register_error(  # what is not UTF-8 is taken for Windows' Western code page
    "cp1252",
    lambda e: (e.object[e.start : e.end].decode("cp1252", "replace"), e.end),  # type: ignore[union-attr]
)


def to_number(cell: str) -> float:
    """Of a cell that is_number."""
    return float(cell.replace(",", ".").replace("−", "-"))


def plain(name: str) -> str:
    """A column's name, as it is compared."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@contextmanager
def open_text(file: File) -> Iterator[TextIO]:
    with file.open() as stream:
        encoding = json.detect_encoding(stream.read(4))  # by a byte order mark, or by zero bytes
        stream.seek(0)
        with io.TextIOWrapper(stream, encoding, "cp1252") as text:
            yield text


def read_line(text: TextIO, file: File) -> str:
    line = text.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        cure = "give one sample or one moment a line"
        raise UserError(f"{file.path} has a line of over {len(line):,} characters; {cure}.")
    return line


@dataclass(frozen=True)
class Dialect:
    delimiter: str  # a space stands for any run of them, and "" for lines that are wrapped
    has_end_mark: bool = False  # a semicolon after each row
    names: tuple[str, ...] = ()  # of a wrapped line's cells, as each line gives them
    has_commas: bool = False  # for a wrapped line's decimals

    def bare(self, text: str) -> str:
        return _END_MARK.sub("", text) if self.has_end_mark else text

    def tokens(self, line: str) -> list[tuple[str, str, str, str]]:
        line = _NOISE.sub(" ", line)
        return [*_tokens(re.sub(r"(?<=\d),(?=\d)", ".", line) if self.has_commas else line)]

    def _unwrap(self, line: str) -> Row:
        if is_divider(line):
            return []
        names, moments, numbers, words = [*zip(*self.tokens(line), strict=True)] or [()] * 4
        if any(numbers):  # under other names they are other readings, so the line is no row
            is_alike = names == self.names or not (any(names) or any(self.names))
            cells = map("".join, zip(moments, numbers, words, strict=True))
            return [*cells] if is_alike else [line.strip()]
        stamp = _stamp(line)
        rest = line[stamp.end() if stamp else 0 :].strip()
        titles = re.split(r"[,;\t|]" if re.search(r"[,;\t|]", rest) else " +", rest)
        return [""] * bool(stamp) + [title.strip(" \"'") for title in titles]

    def rows(self, lines: Iterable[str], path: str = "") -> Iterator[tuple[int, Row]]:
        """Each row after the index of its first line. One that is empty has no cells."""
        if not self.delimiter:
            yield from enumerate(map(self._unwrap, lines))
            return
        if self.delimiter == " ":
            lines = (line.strip() for line in lines)
        reader, start = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), 0
        try:
            for cells in reader:
                yield start, row if any(row := [cell.strip() for cell in cells]) else []
                start = reader.line_num
        except csv.Error as error:
            raise UserError(f"{path} is not a table ({error}); check its quotes.") from None


def _witnesses(lines: list[str]) -> list[str]:
    return [line[:2000] for line in lines if not is_divider(line)][-WITNESSES:]


def plain_dialect(lines: list[str]) -> Dialect:
    """With the separator that makes the greatest share of the cells numbers."""
    last = _witnesses(lines)
    marked = [line for line in last if line.count(";") == 1 and _END_MARK.search(line)]
    if has_end_mark := 2 * len(marked) > len(last) and bool(re.search(r"[,\s]", marked[0].strip())):
        has_end_mark = not is_number(marked[0].strip()[:-1])
        last = [_END_MARK.sub("", line) for line in last] if has_end_mark else last
    present = [mark for mark in ",\t;|" if any(mark in line for line in last)]
    if present in ([], [","]) and any(" " in line.strip() for line in last):
        present.append(" ")
    if present == [","]:
        pairs = [re.fullmatch(r"\s*(-?\d+),(\d+)\s*", line) for line in lines[len(lines) // 2 :]]
        if all(pairs) and any(p and (p[1] == "-0" or re.match(r"0\d", p[2])) for p in pairs):
            return Dialect(";")  # one column, with decimal commas

    def share(mark: str) -> float:
        cells = [cell for _, row in Dialect(mark).rows(last) for cell in row if cell]
        return sum(bool(is_number(cell)) for cell in cells) / max(1, len(cells))

    return Dialect(max(present, key=share) if present[1:] else (*present, ",")[0], has_end_mark)


def hides_numbers(cells: Iterable[str], *, is_capture: bool) -> bool:
    """Whether a column has numbers in wrappings, rather than text such as 'class 2' or '5 mm'."""
    cells, hiding = list(cells), []
    for cell in cells:
        if not (is_number(cell) or is_moment(cell) or _is_formatted(cell)):
            tokens = Dialect("").tokens(cell)
            if cell.endswith((":", "=", "->")) or any(token[2] for token in tokens):
                is_name = cell.endswith((":", "="))
                hiding.append(_has_mark(cell) and (is_name or not any(t[3] for t in tokens)))
    is_varied = is_capture and 2 * len(set(cells)) > max(4, len(cells))  # so that it is no label
    return 3 * (len(hiding) if is_varied else sum(map(bool, hiding))) > 2 * len(cells)


def wrapped_dialect(lines: list[str]) -> Dialect:
    last = _witnesses(lines)
    text = re.sub(_MOMENT, "", "".join(last))
    has_commas = bool(re.search(r"\d,\d+(?!\d)[^\d\n)\]][^\d\n)\]]*\d+,\d", text))
    has_commas = has_commas and not re.search(r"\d\.\d|\d,-?\d+,-?\d", text)
    found = (Dialect("", has_commas=has_commas).tokens(line) for line in last)
    names = Counter(tuple(t[0] for t in tokens) for tokens in found if any(t[2] for t in tokens))
    return Dialect("", False, max(names, key=lambda n: (names[n], len(n)), default=()), has_commas)
