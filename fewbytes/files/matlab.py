"""The full numeric arrays of a MATLAB file (-v6 or -v7), for a device that has no SciPy."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np

from fewbytes.errors import UserError
from fewbytes.files.arrays import Stored
from fewbytes.files.listing import File

_MATRIX, _COMPRESSED, _STRUCT = 14, 15, 2
_NUMERIC_CLASSES, _COMPLEX = range(6, 16), 0x800
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}


def _elements(data: memoryview, is_padded: bool = True) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at < len(data):
        kind, size = struct.unpack_from("<II", data, at)
        if kind >> 16:  # up to 4 bytes, within the tag
            yield kind & 0xFFFF, data[at + 4 : at + 4 + (kind >> 16)]
            at += 8
            continue
        if at + 8 + size > len(data):
            raise ValueError("it is not as long as its header says")
        yield kind, data[at + 8 : at + 8 + size]
        at += 8 + size + (-size % 8 if is_padded else 0)


def _arrays(matrix: memoryview, path: str, key: str | None = None) -> Iterator[tuple[str, Stored]]:
    parts = list(_elements(matrix))
    if len(parts) < 4:
        return
    (flags,) = struct.unpack_from("<I", parts[0][1])
    is_field, key = key is not None, key or bytes(parts[2][1]).decode("latin-1")
    if flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX and parts[3][0] in _TYPES:
        shape, values = tuple(np.frombuffer(parts[1][1], "<i4").tolist()), bytes(parts[3][1])
        dtype = np.dtype(f"<{_TYPES[parts[3][0]]}")
        if min(shape, default=-1) < 0 or math.prod(shape) * dtype.itemsize != len(values):
            raise ValueError(f"{key!r} is not as long as its header says")
        yield (
            key,
            Stored(path, shape, True, dtype, lambda: nullcontext(io.BytesIO(values)), 0, False),
        )
    elif flags & 0xFF == _STRUCT and not is_field and len(parts) > 5:
        (length,) = struct.unpack("<I", parts[3][1])
        names = np.frombuffer(parts[4][1], f"S{length}")
        if len(names) == len(parts) - 5:  # one struct, not an array of them
            for name, (_, field) in zip(names, parts[5:], strict=True):
                yield from _arrays(field, path, f"{key}.{name.decode('latin-1')}")


def open_matlab(file: File) -> dict[str, Stored]:
    found: dict[str, Stored] = {}
    with file.open() as stream:
        if stream.read(128)[124:] != b"\x00\x01IM":
            raise UserError(f"{file.path} is not in MATLAB's v7 format; save it with -v7.")
        for kind, content in _elements(memoryview(stream.read()), is_padded=False):
            if kind == _COMPRESSED:
                kind, content = next(_elements(memoryview(zlib.decompress(content))), (0, content))
            if kind == _MATRIX:
                found.update(_arrays(content, file.path))
    return found
