"""As much of CBOR (RFC 8949) as JSON can say, since a device may have no library for it."""

import itertools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

_BREAK = object()
_SIMPLE = {20: False, 21: True, 22: None, 23: None, 31: _BREAK}
_FLOATS = {25: ">e", 26: ">f", 27: ">d"}
_MAX_DEPTH, _MAX_STRING_BYTES = 32, 1 << 24


def _take(stream: BinaryIO, size: int) -> bytes:
    if size > _MAX_STRING_BYTES or len(data := stream.read(size)) < size:
        raise ValueError("its CBOR ends too soon")
    return data


def _items(stream: BinaryIO, count: int | None, depth: int) -> Iterator[Any]:
    for _ in itertools.count() if count is None else range(count):
        if (item := decode(stream, depth + 1)) is _BREAK:
            return
        yield item


def decode(stream: BinaryIO, depth: int = 0) -> Any:
    major, detail = divmod(_take(stream, 1)[0], 32)
    if 28 <= detail <= 30 or depth > _MAX_DEPTH:
        raise ValueError("it is not CBOR")
    extra = _take(stream, 1 << (detail - 24)) if 24 <= detail <= 27 else b""
    if major == 7:
        return (
            struct.unpack(_FLOATS[detail], extra)[0] if detail in _FLOATS else _SIMPLE.get(detail)
        )
    number = int.from_bytes(extra, "big") if extra else detail
    count = None if detail == 31 else number
    if major < 2:
        return -1 - number if major else number
    if major < 4:  # bytes are of no use here, so they pass as text
        if count is None:
            return "".join(map(str, _items(stream, None, depth)))
        return _take(stream, count).decode(errors="replace")
    if major == 4:
        return list(_items(stream, count, depth))
    if major == 5:
        items = _items(stream, count and 2 * count, depth)
        return {str(key): value for key, value in zip(items, items, strict=True)}
    return decode(stream, depth + 1)  # a tag, and what it stands before
