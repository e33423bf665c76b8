"""Arrays in .npy, .npz, IDX, MATLAB and .ts files, read whole or in blocks."""

import io
import math
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.lines import open_text, read_line
from fewbytes.files.listing import File, decoding, library
from fewbytes.schema import Schema

MAX_READINGS = 1 << 32
_BLOCK_BYTES, _BLOCK_SAMPLES = 1 << 19, 4096
_COLUMN_BLOCK_BYTES, _MOST_HEADER_BYTES = 1 << 21, 1 << 14
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
Header = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, whether column-major, dtype


def block_samples(sample_bytes: int) -> int:
    return min(_BLOCK_SAMPLES, max(1, _BLOCK_BYTES // max(1, sample_bytes)))


def _count(shape: tuple[int, ...], path: str) -> int:
    if (count := math.prod(shape)) > MAX_READINGS:
        raise UserError(f"{path} has {count:,} values; the limit is {MAX_READINGS:,}.")
    return count


def _fill(stream: BinaryIO, values: NDArray[Any]) -> None:
    """Read into a flat array, in steps, since a compressed stream copies what it gives."""
    target = values.view(np.uint8)
    for start in range(0, len(target), _COLUMN_BLOCK_BYTES):
        part = target[start : start + _COLUMN_BLOCK_BYTES]
        if stream.readinto(part) < len(part):  # type: ignore[attr-defined]
            raise ValueError("it is not as long as its header says")


@dataclass(frozen=True, eq=False)
class Stored:
    """An array that is still in its file. numpy.asarray reads it."""

    file: File
    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype[Any]
    start: int  # of the values, in what the file's open gives

    def __array__(self, dtype: None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.dtype.hasobject:
            raise UserError(
                f"{self.file.path} holds pickled Python objects, which are unsafe to load; "
                "save it after .astype(str) or .astype(float)."
            )
        with self.file.open() as stream:
            values = np.empty(_count(self.shape, self.file.path), self.dtype)
            stream.seek(self.start)
            _fill(stream, values)
        return values.reshape(self.shape, order="F" if self.is_column_major else "C")

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Runs along the first axis."""
        count, *shape = self.shape
        size, itemsize = math.prod(shape), self.dtype.itemsize
        rows = block_samples(size * itemsize)
        is_strided = self.is_column_major and size > 1
        if is_strided and (self.file.is_gzipped or self.file.member):  # where seeking is slow
            whole = np.asarray(self)
            yield from (whole[first : first + rows] for first in range(0, count, rows))
            return
        # Each block of a column-major array costs a read for each column.
        stride = max(rows, _COLUMN_BLOCK_BYTES // (size * itemsize)) if is_strided else rows
        with self.file.open() as stream:
            stream.seek(self.start)
            for first in range(0, count, stride):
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


Array = Stored | NDArray[Any]


def _npy_header(whole: BinaryIO, path: str) -> Header:
    stream = io.BytesIO(whole.read(_MOST_HEADER_BYTES))  # numpy would read as much as it is told
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_column_major, dtype = read(stream)
        whole.seek(stream.tell())
        if min(shape, default=0) < 0:
            raise ValueError(shape)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError):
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
    if not dtype.hasobject and file.size not in (None, start + math.prod(shape) * dtype.itemsize):
        raise UserError(f"{file.path} is not as long as its header says; save or copy it again.")
    return Stored(file, shape, is_column_major, dtype, start)


def _open_npz(file: File) -> dict[str, Array]:
    with decoding(file.path):
        archive = zipfile.ZipFile(file.member[0].open(file.member[1]) if file.member else file.path)
    infos = {info.filename[:-4]: info for info in archive.filelist if info.filename[-4:] == ".npy"}
    return {k: open_array(File(f"{file.path}/{k}.npy", (), (archive, infos[k]))) for k in infos}


def _from_matlab(value: Any) -> NDArray[Any]:
    array: NDArray[Any] = value.toarray() if hasattr(value, "toarray") else np.asarray(value)
    if array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat):  # a cell array
        return np.array([cell.item() if cell.size else "" for cell in array.flat])
    return np.char.rstrip(array) if array.dtype.kind == "U" else array  # rows of text are padded


def _open_matlab(file: File) -> dict[str, Array]:
    matlab, values = library("scipy.io.matlab", file), dict[str, Any]()
    with file.open() as stream, decoding(file.path):
        if matlab.matfile_version(stream)[0] > 1:
            raise UserError(f"{file.path} is in MATLAB's v7.3 format; save it with -v7.")
        for _, shape, _ in matlab.whosmat(stream):
            _count(shape, file.path)
        for key, value in matlab.loadmat(stream).items():
            if not key.startswith("__"):
                fields = value.dtype.names if value.size == 1 else None  # of a struct
                values |= {f"{key}.{n}": value[n].item() for n in fields or ()} or {key: value}
        return {key: _from_matlab(value) for key, value in values.items()}


def _open_series(file: File) -> dict[str, Array]:
    """The UEA archive's .ts: lines of @settings, and then channel:channel:...:label."""
    series, labels, has_labels, number = [], [], True, 0
    with open_text(file) as text:
        while line := read_line(text, file):
            line, number = line.strip(), number + 1
            if line.lower().split()[:2] == ["@classlabel", "false"]:
                has_labels = False
            if not line or line[0] in "@#%":
                continue
            channels = line.split(":")
            labels.append(channels.pop().strip() if has_labels else "")
            try:
                series.append(np.loadtxt(channels or ["?"], np.float32, delimiter=",", ndmin=2).T)
            except ValueError:
                raise UserError(
                    f"{file.path}, row {number}: this is not channels of one length with a number "
                    "for every moment; fill the gaps, and leave out any time stamps."
                ) from None
    if len(lengths := {one.shape for one in series}) != 1:
        span = f"{min(lengths)[0]:,} to {max(lengths)[0]:,}" if lengths else "no"
        raise UserError(f"{file.path} has series of {span} readings; cut or pad them alike.")
    x = np.stack(series)
    x = x[..., 0] if x.shape[2] == 1 else x
    return {"x": x, "y": np.array(labels)} if has_labels else {"x": x}


KEYED = {"npz": _open_npz, "mat": _open_matlab, "ts": _open_series}  # files of named arrays


def unfold(samples: NDArray[Any], schema: Schema) -> NDArray[Any]:
    """Flat samples that were stored column by column, in the sample's shape. Others pass."""
    shape = schema.shape
    if schema.order != "columns" or samples.shape[1:] != (math.prod(shape),):
        return samples
    return samples.reshape(len(samples), *shape[::-1]).transpose(0, *range(len(shape), 0, -1))
