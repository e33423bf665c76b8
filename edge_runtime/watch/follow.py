"""Reads a file on from its cursor, in a time that depends only on what was added."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from edge_runtime.inputs import Reader
from edge_runtime.watch.cursor import Cursor, read_range
from edge_runtime.watch.table import TableTurn
from edge_runtime.watch.turn import CHUNK_BYTES, Step, Turn
from fewbytes.errors import UserError
from fewbytes.files.listing import File, kind_of
from fewbytes.files.samples import read_samples

_WAV_HEADER_BYTES = 1 << 16  # at most
_UNKNOWN_WAV_BYTES = 0x7FFF0000  # and above: what a recorder declares while it does not know


def may_grow(name: str) -> bool:
    """Whether files of this format can be read while they are written."""
    is_text = kind_of(name) in ("table", "text") and not name.lower().endswith(".gz")
    return is_text or name.lower().endswith(".wav")


def steps(
    reader: Reader, stream: BinaryIO, source: str, cursor: Cursor, *, is_final: bool
) -> Iterator[Step]:
    arguments = (reader, stream, source, cursor)
    if may_grow(cursor.name):
        head = read_range(stream, 0, _WAV_HEADER_BYTES)
        if kind_of(cursor.name) != "sound":
            if b"\0" not in head[:4]:  # as UTF-16 has
                return TableTurn(*arguments, is_final=is_final).steps()
        elif layout := _wav_layout(head):
            return _WavTurn(*arguments, is_final=is_final).steps(head[: layout[0]], layout[1])
    return _WholeTurn(*arguments, is_final=is_final).steps()


class _WholeTurn(Turn):
    def steps(self) -> Iterator[Step]:
        if self._is_final:
            self._update(is_read_whole=True)
            self._cover(self._size)
            file = File(self._stream.name, (self._cursor.name,))
            yield from self._send(read_samples(file, self._reader.schema))
            yield from self._complete()


def _wav_layout(head: bytes) -> tuple[int, int] | None:
    """Where the frames start and the bytes in each, or None for other than a plain header."""
    at, frame_bytes = 12, 0
    while head.startswith(b"RIFF") and at + 8 <= len(head):
        kind, size = head[at : at + 4], int.from_bytes(head[at + 4 : at + 8], "little")
        if kind == b"data":
            return (at + 8, frame_bytes) if frame_bytes else None
        if kind == b"fmt " and at + 24 <= len(head):
            channels, block, bits = struct.unpack_from("<2xH8xHH", head, at + 8)
            frame_bytes = block if channels * bits == 8 * block else 0  # or else it is compressed
        at += 8 + size + size % 2
    return None


class _WavTurn(Turn):
    def steps(self, header: bytes, frame_bytes: int) -> Iterator[Step]:
        schema, origin = self._reader.schema, len(header)
        declared = int.from_bytes(header[-4:], "little")
        is_sized = 0 < declared < _UNKNOWN_WAV_BYTES
        frames = (min(self._size - origin, declared if is_sized else self._size)) // frame_bytes
        window = schema.window or 1
        self._update(origin=origin)
        while (first := self._cursor.samples * schema.step) + window <= frames:
            last = min(frames, first + window + CHUNK_BYTES // frame_bytes)
            end = origin + last * frame_bytes
            data = read_range(self._stream, origin + first * frame_bytes, end)
            self._cover(end)
            sizes = (size.to_bytes(4, "little") for size in (origin - 8 + len(data), len(data)))
            content = b"RIFF" + next(sizes) + header[8:-4] + next(sizes) + data
            windows = list(read_samples(self._excerpt(content), schema))
            yield from self._send(windows)
            yield self._update(samples=self._cursor.samples + sum(map(len, windows)))
        self._require_a_sample()
        if is_sized and declared > self._size:  # some recorders count the header as well
            raise UserError(f"{self._source} is not as long as its header says; copy it again.")
        yield from self._complete(has_loose_end=not is_sized)
