"""A table to which rows are added."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runtime.watch.cursor import read_range
from edge_runtime.watch.turn import CHUNK_BYTES, Step, Turn, Unfinished
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files.lines import Dialect, is_divider
from fewbytes.files.recordings import OtherRate, cut
from fewbytes.files.samples import Report, read_samples

_LONGEST_LINE_BYTES = 1 << 24
_HEAD_LINES, _HEAD_BYTES = 200, 1 << 17  # of a table: what its layout is judged by
_TRIAL_LINES = 32  # a table with no sound row among its first so many is of another kind
_BAD_LINES_A_TURN, _BAD_LINES_SAID = 100, 3
_LINE_ENDS = (b"\n", b"\r")


def _is_words(line: bytes) -> bool:
    """Whether a line looks like a title, a comment or a header."""
    tokens = Dialect("").tokens(line[:2000].decode(errors="replace"))
    return line.startswith(b"#") or not any(number for _, _, number, _ in tokens)


class TableTurn(Turn):
    """A line that cannot be read is found by halving, and costs no other."""

    _head: tuple[bytes, NDArray[Any] | None] = (b"", None)

    def steps(self) -> Iterator[Step]:
        yield self._update()  # so that growth is noticed even before the first whole row
        if self._cursor.sent > self._cursor.samples and self._cursor.end:  # stopped within a chunk
            yield from self._take([], self._rows([]))
        bad = 0
        while lines := self._new_lines():
            count = self._first_count(lines) if not self._cursor.end else len(lines)
            self._require_rate(lines)
            while lines:
                if not (count := self._before_divider(lines[:count])):
                    yield self._pass(lines.pop(0))
                    count = _HEAD_LINES
                    continue
                try:
                    rows = self._rows(lines[:count])
                except UserError:
                    if (count := min(count, len(lines))) > 1:
                        count //= 2
                        continue
                    yield self._skip(lines.pop(0), is_said=bad < _BAD_LINES_SAID)
                    if (bad := bad + 1) == _BAD_LINES_A_TURN:
                        raise Unfinished from None
                else:
                    yield from self._take(lines[:count], rows)
                    del lines[:count]
                    count *= 2
        if self._cursor.end < self._size:
            raise UserError(
                f"{self._source} ends within a line, which may be half a row; "
                "end that line to have it classified."
            )
        self._require_a_sample()
        cursor = self._cursor
        is_loose = cursor.start < cursor.end or cursor.skip > 0 or self._needs_header()
        yield from self._complete(has_loose_end=is_loose)

    def _require_rate(self, lines: list[bytes]) -> None:
        """Judged on the first lines, and for the whole file."""
        schema, end = self._reader.schema, self._cursor.end
        if schema.clock_step and self._cursor.lines < _HEAD_LINES:
            start = self._excerpt(read_range(self._stream, 0, end) + b"".join(lines))
            try:
                next(read_samples(start, schema, len), None)
            except UserError as error:
                if isinstance(error, OtherRate):
                    raise

    def _before_divider(self, lines: list[bytes]) -> int:
        """How many of these lines belong to the capture that is being read."""
        if not self._reader.schema.has_captures:
            return len(lines)
        header = read_range(self._stream, 0, 4096).splitlines()[0]
        first = 0 if self._cursor.end else len(list(takewhile(_is_words, lines)))
        for at, line in enumerate(lines[first:], first):
            is_line_feed = line == b"\n" and not at and self._last_byte() == b"\r"
            is_header = line.strip() == header and _is_words(line)
            if not is_line_feed and (is_header or is_divider(line.decode(errors="replace"))):
                return at
        return len(lines)

    def _new_lines(self) -> list[bytes]:
        end = self._cursor.end
        for size in (CHUNK_BYTES, _LONGEST_LINE_BYTES):
            data = read_range(self._stream, end, min(end + size, self._size))
            lines, is_last = data.splitlines(keepends=True), end + size >= self._size
            # A file that came whole may lack its last line end. A log that lacks it was cut short.
            is_whole = is_last and self._is_final and not self._cursor.has_grown
            if lines and not is_whole and not data.endswith(_LINE_ENDS):
                lines.pop()
            if not end and not is_whole and len(lines) == 1 and re.match(rb",?0,1,2\b", data):
                return []  # only the next line can tell numbered columns from readings
            if lines or is_last:
                return lines
        raise UserError(
            f"{self._source} has a line of over {_LONGEST_LINE_BYTES:,} bytes; "
            "give one sample or one moment a line."
        )

    def _first_count(self, lines: list[bytes]) -> int:
        """How many lines to begin with. If the first row is bad, the header is taken off them."""
        count = len(lines)
        errors: list[UserError] = []
        while count > 1 or not errors:
            try:
                self._parse(b"".join(lines[:count]), (remarks := list[str]()).append)
                for remark in remarks:
                    note(remark)
                return count
            except UserError as error:
                errors.append(error)
                count //= 2
        header = list(takewhile(_is_words, lines))
        text, trials = b"".join(header), lines[len(header) :][:_TRIAL_LINES]
        if all(self._parse_or_none(text + line) is None for line in trials):
            raise errors[0]
        del lines[: len(header)]
        self._cover(len(text))
        self._update(start=len(text), lines=len(header))
        return 1

    def _parse(self, text: bytes, report: Report = len) -> NDArray[Any]:
        """[rows, readings]. A row is a sample, or for a model of recordings usually a moment."""
        schema, file = replace(self._reader.schema, clock_step=None), self._excerpt(text)
        if schema.window:
            channels = math.prod(schema.shape) // schema.window
            moments = replace(schema, shape=(channels,), window=1, stride=1)
            with suppress(UserError):  # a true fault is met again below
                return np.concatenate([*read_samples(file, moments, report)]).reshape(-1, channels)
        rows = np.concatenate([*read_samples(file, schema, report)])
        return rows.reshape(len(rows), -1)

    def _parse_or_none(self, text: bytes) -> NDArray[Any] | None:
        try:
            return self._parse(text)
        except UserError:
            return None

    def _read_head(self) -> tuple[bytes, NDArray[Any] | None]:
        """The first of the sound lines that are done with, and their rows."""
        cursor = self._cursor
        limit = cursor.start if cursor.first_bad is None else min(cursor.start, cursor.first_bad)
        for size in (_HEAD_BYTES, 8 * _HEAD_BYTES, 2 * _LONGEST_LINE_BYTES):
            lines = read_range(self._stream, 0, min(limit, size)).splitlines()
            lines = lines if limit <= size else lines[:-1]
            if limit <= size or len(lines) > 1:
                break
        if (text := b"".join(line + b"\n" for line in lines[:_HEAD_LINES])) != self._head[0]:
            self._head = text, self._parse_or_none(text)
        return self._head

    def _last_byte(self) -> bytes:
        return read_range(self._stream, self._cursor.end - 1, self._cursor.end)

    def _held(self) -> bytes:
        return read_range(self._stream, self._cursor.start, self._cursor.end)

    def _rows(self, lines: list[bytes]) -> NDArray[Any]:
        """Those from the cursor's start to the end of these new lines."""
        is_mid_line = self._cursor.end and self._last_byte() not in _LINE_ENDS
        if is_mid_line and lines and lines[0].strip():
            raise UserError(f"{self._source} goes on with a line that seemed to be its last.")
        return self._rows_of(self._held() + b"".join(lines))

    def _rows_of(self, text: bytes) -> NDArray[Any]:
        head, known = self._read_head()
        rows = self._parse(head + text)
        if known is not None and not np.array_equal(rows[: len(known)], known):
            raise UserError(f"{self._source} changes its layout.")
        return rows[0 if known is None else len(known) :]

    def _take(self, lines: list[bytes], rows: NDArray[Any]) -> Iterator[Step]:
        cursor, schema = self._cursor, self._reader.schema
        every = (self._held() + b"".join(lines)).splitlines(keepends=True)
        samples, used = rows, len(rows)
        if schema.window and rows.shape[1] != math.prod(schema.shape):
            samples = cut(rows[cursor.skip :], schema.window, schema.step)
            used = cursor.skip + len(samples) * schema.step
        start, passed = cursor.start, 0
        if used >= len(rows):
            start, passed = start + sum(map(len, every)), len(rows)
        elif used >= _HEAD_LINES:  # so many lines hold at most so many rows
            done = b"".join(every[:used])
            start += len(done)
            passed = used if len(rows) == len(every) else len(self._rows_of(done))
        self._cover(cursor.end + sum(map(len, lines)))
        self._update(lines=cursor.lines + len(lines))
        yield from self._send([samples.reshape(len(samples), *schema.shape)])
        yield self._update(start=start, skip=used - passed, samples=cursor.samples + len(samples))

    def _skip(self, line: bytes, *, is_said: bool) -> Step:
        """No window spans the gap."""
        cursor = self._cursor
        if is_said:
            text = line.decode(errors="replace").strip()[:60]
            note(f"{self._source}, line {cursor.lines + 1}: skipped, as it is no row: {text!r}")
        self._update(first_bad=cursor.end if cursor.first_bad is None else cursor.first_bad)
        return self._pass(line)

    def _pass(self, line: bytes) -> Step:
        self._cover(self._cursor.end + len(line))
        return self._update(start=self._cursor.end, skip=0, lines=self._cursor.lines + 1)

    def _needs_header(self) -> bool:
        """Whether a row would be read otherwise at the top of a new file."""
        head, known = self._read_head()
        alone = self._parse_or_none(head.splitlines()[-1]) if head else None
        return alone is None or known is None or not np.array_equal(alone, known[-1:])
