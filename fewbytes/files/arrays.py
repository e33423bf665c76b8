"""Arrays in .npy, .npz and IDX files, known by their headers and read whole or in blocks."""

import math
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.listing import File, reporting_damage
from fewbytes.schema import Schema

MAX_READINGS = 1 << 32
_BLOCK_BYTES, _BLOCK_SAMPLES = 1 << 19, 4096
_COLUMN_BLOCK_BYTES = 1 << 21
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
Header = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, whether column-major, dtype


def block_samples(sample_bytes: int) -> int:
    return min(_BLOCK_SAMPLES, max(1, _BLOCK_BYTES // max(1, sample_bytes)))


def _fill(stream: BinaryIO, values: NDArray[Any]) -> None:
    """Read into a flat array, in steps, since a compressed stream copies what it gives."""
    target = values.view(np.uint8)
    for start in range(0, len(target), _COLUMN_BLOCK_BYTES):
        part = target[start : start + _COLUMN_BLOCK_BYTES]
        if stream.readinto(part) < len(part):  # type: ignore[attr-defined]
            raise ValueError("it is not as long as its header says")


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that is still in its file."""

    path: str
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype[Any]
    open: Callable[[], AbstractContextManager[BinaryIO]]
    start: int  # of the values, in what open gives
    is_packed: bool  # so that going back costs a whole reading

    def read(self) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise UserError(
                f"{self.path} holds pickled Python objects, which are unsafe to load; "
                "save it after .astype(str) or .astype(float)."
            )
        if (count := math.prod(self.shape)) > MAX_READINGS:
            raise UserError(
                f"{self.path} has {count:,} values and the limit is {MAX_READINGS:,}; use fewer."
            )
        values = np.empty(count, self.dtype)
        with self.open() as stream:
            stream.seek(self.start)
            _fill(stream, values)
        return values.reshape(self.shape, order="F" if self.is_column_major else "C")

    def blocks(self, skip: int = 0) -> Iterator[NDArray[Any]]:
        """Runs along the first axis, after the first skip entries."""
        count, *shape = self.shape
        size, itemsize = math.prod(shape), self.dtype.itemsize
        rows = block_samples(size * itemsize)
        is_strided = self.is_column_major and size > 1
        if is_strided and self.is_packed:
            whole = self.read()
            yield from (whole[first : first + rows] for first in range(skip, count, rows))
            return
        # Each block of a column-major array costs a read for each column.
        stride = max(rows, _COLUMN_BLOCK_BYTES // (size * itemsize)) if is_strided else rows
        with self.open() as stream:
            stream.seek(self.start + skip * size * itemsize)
            for first in range(skip, count, stride):
                taken = min(stride, count - first)
                values = np.empty(taken * size, self.dtype)
                if is_strided:
                    for index, column in enumerate(values.reshape(size, taken)):
                        stream.seek(self.start + (index * count + first) * itemsize)
                        _fill(stream, column)
                else:
                    _fill(stream, values)
                block = values.reshape((taken, *shape), order="F" if is_strided else "C")
                yield from (block[start : start + rows] for start in range(0, taken, rows))


def _npy_header(stream: BinaryIO, path: str) -> Header:
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_column_major, dtype = read(stream)
        if min(shape, default=0) < 0:
            raise ValueError(shape)
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise UserError(f"{path} is not an .npy file; write it with numpy.save.") from None
    return shape, is_column_major, dtype


def _idx_header(stream: BinaryIO, path: str) -> Header:
    zero, code, rank = struct.unpack(">HBB", stream.read(4))
    if zero or code not in _IDX_TYPES:
        raise UserError(f"{path} is not an IDX file; move it away, or download it again.")
    return struct.unpack(f">{rank}I", stream.read(4 * rank)), False, np.dtype(_IDX_TYPES[code])


def open_array(file: File) -> Stored:
    """An .npy or an IDX file."""
    with file.open() as stream:
        read_header = _idx_header if file.kind == "idx" else _npy_header
        shape, is_column_major, dtype = read_header(stream, file.path)
        start = stream.tell()
    size = file.size
    if not dtype.hasobject and size not in (None, start + math.prod(shape) * dtype.itemsize):
        raise UserError(f"{file.path} is not as long as its header says; save or copy it again.")
    is_packed = size is None or file.member is not None
    return Stored(file.path, shape, is_column_major, dtype, file.open, start, is_packed)


def open_npz(file: File) -> dict[str, Stored]:
    with reporting_damage(file.path):
        archive = zipfile.ZipFile(file.member[0].open(file.member[1]) if file.member else file.path)
    return {
        info.filename.removesuffix(".npy"): open_array(
            File(f"{file.path}/{info.filename}", member=(archive, info))
        )
        for info in archive.infolist()
        if info.filename.endswith(".npy")
    }


def unfold(samples: NDArray[Any], reading: Schema) -> NDArray[Any]:
    """Flat samples that were stored column by column, in the sample's shape. Others pass."""
    shape = reading.shape
    if reading.order != "columns" or samples.shape[1:] != (math.prod(shape),):
        return samples
    return samples.reshape(len(samples), *shape[::-1]).transpose(0, *range(len(shape), 0, -1))
