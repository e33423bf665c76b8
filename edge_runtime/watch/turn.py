"""One turn at one watched file: what the formats have in common.

The readers of files know nothing of growth. They are handed an excerpt that is a sound file in
itself: the start of the real one, which has the header, and then the new lines or frames.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from numpy.typing import NDArray

from edge_runtime.events import Listener
from edge_runtime.inputs import Reader
from edge_runtime.watch.cursor import Cursor, inode_of, version_of
from fewbytes.errors import UserError
from fewbytes.files.listing import File, InMemory

Step = tuple[NDArray[Any] | None, Cursor]  # raw samples [n, m], if any, and the cursor after them

CHUNK_BYTES = 1 << 19


class Unfinished(Exception):
    """There is more to read, after the other files have had their turn."""


class Replaced(Exception):
    """The file is no longer the one that the cursor describes."""


class _Excerpt(InMemory):
    is_excerpt = True


class Turn:
    """is_final says that the file's writer is thought to have finished."""

    def __init__(
        self, reader: Reader, stream: BinaryIO, source: str, cursor: Cursor, *, is_final: bool
    ) -> None:
        status = os.fstat(stream.fileno())
        if inode_of(status) != cursor.inode or not cursor.fits(stream):
            raise Replaced
        self._reader, self._stream, self._source = reader, stream, source
        self._cursor, self._is_final, self._size = cursor, is_final, status.st_size
        earlier_size = int(cursor.version.partition(":")[0] or 0)
        has_grown = cursor.has_grown or 0 < earlier_size < self._size
        self._update(version=version_of(status), has_grown=has_grown, is_complete=False)

    def _update(self, **fields: Any) -> Step:
        self._cursor = replace(self._cursor, **fields)
        return None, self._cursor

    def _cover(self, end: int) -> None:
        covering = self._cursor.covering(self._stream, end)
        if not self._cursor.fits(self._stream):
            raise Replaced
        self._cursor = covering

    def _send(self, arrays: Iterable[NDArray[Any]]) -> Iterator[Step]:
        c = self._cursor
        for block in self._reader.blocks(self._source, arrays, c.samples, c.sent, c.is_in_doubt):
            is_in_doubt = self._cursor.is_in_doubt and block.is_blank
            self._update(sent=block.first + len(block.samples), is_in_doubt=is_in_doubt)
            if self._reader.model.trigger:
                listener = Listener(self._reader.model, self._cursor.listener)
                yield self._with_events(listener, listener.hear(block.samples))
            else:
                yield block.samples, self._cursor

    def _with_events(self, listener: Listener, events: NDArray[Any]) -> Step:
        self._update(listener=listener.state(), events=listener.count)
        return events if len(events) else None, self._cursor

    def _complete(self, *, has_loose_end: bool = False) -> Iterator[Step]:
        """All that the file holds has been read. An event at the end of a log may yet go on."""
        if self._reader.model.trigger:
            listener = Listener(self._reader.model, self._cursor.listener)
            if listener.is_in_event and self._is_final and not self._cursor.has_grown:
                yield self._with_events(listener, listener.finish())
            has_loose_end |= listener.is_in_event
        yield self._update(is_complete=True, has_loose_end=has_loose_end)

    def _excerpt(self, content: bytes) -> File:
        return _Excerpt(self._source, (self._cursor.name,), content=content)

    def _require_a_sample(self) -> None:
        if not self._cursor.samples:
            raise UserError(
                f"{self._source} is shorter than one sample; give a longer recording or table."
            )
