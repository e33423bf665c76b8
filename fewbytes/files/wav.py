"""WAV files, a block at a time. Python's own reader takes no floats."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_TYPES = {
    (_PCM, 1): "u1",
    (_PCM, 2): "<i2",
    (_PCM, 3): "<i4",
    (_PCM, 4): "<i4",
    (_FLOAT, 4): "<f4",
    (_FLOAT, 8): "<f8",
}
_UNKNOWN_SIZE = 0x7FFF0000  # and above: written to a pipe, which cannot go back to say
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class Wav:
    rate_hz: int
    channels: int
    encoding: int
    reading_bytes: int
    data_bytes: int | None

    @property
    def full_scale(self) -> int:
        return 1 if self.encoding == _FLOAT else 1 << (8 * self.reading_bytes - 1)


def read_header(stream: BinaryIO, path: str) -> Wav:
    """Leaves the stream at the first reading."""
    start, form = stream.read(12), b""
    if start[:4] != b"RIFF" or start[8:] != b"WAVE":
        raise UserError(f"{path} is not a WAV file; save it as uncompressed WAV.")
    while len(chunk := stream.read(8)) == 8 and chunk[:4] != b"data":
        size = int.from_bytes(chunk[4:], "little")
        content = stream.read(min(size, 64))
        stream.seek(size + size % 2 - len(content), 1)
        form = content if chunk[:4] == b"fmt " else form
    if len(chunk) < 8 or len(form) < 16:
        raise ValueError("it ends before its readings")
    encoding, channels, rate_hz, _, frame_bytes = struct.unpack_from("<HHIIH", form)
    if encoding == _EXTENSIBLE:
        (encoding,) = struct.unpack_from("<H", form, 24)
    reading_bytes = frame_bytes // max(1, channels)
    if (encoding, reading_bytes) not in _TYPES or reading_bytes * channels != frame_bytes:
        raise UserError(f"{path} is a compressed WAV file; save it as PCM or as floats.")
    size = int.from_bytes(chunk[4:], "little")
    return Wav(
        rate_hz, channels, encoding, reading_bytes, size if 0 < size < _UNKNOWN_SIZE else None
    )


def read_blocks(stream: BinaryIO, wav: Wav) -> Iterator[NDArray[Any]]:
    """Signed readings [time, channels], up to the file's full scale."""
    frame_bytes, left = wav.channels * wav.reading_bytes, wav.data_bytes or 1 << 62
    while data := stream.read(min(left, max(1, _BLOCK_BYTES // frame_bytes) * frame_bytes)):
        left -= len(data)
        raw = np.frombuffer(data, np.uint8, len(data) - len(data) % frame_bytes)
        if wav.reading_bytes == 3:
            raw = np.pad(raw.reshape(-1, 3), ((0, 0), (1, 0)))
        block = raw.view(_TYPES[wav.encoding, wav.reading_bytes]).reshape(-1, wav.channels)
        if wav.reading_bytes == 1:
            block = block.astype(np.int16) - 128
        yield block >> 8 if wav.reading_bytes == 3 else block
    if left and wav.data_bytes:
        raise ValueError("it is not as long as its header says")
