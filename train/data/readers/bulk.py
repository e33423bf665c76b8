"""A large table's pieces, parsed by Arrow on every core. Any oddity goes to the shared parser."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.files.table_cells import Cells, Piece, Report

_LEAST_BYTES = 1 << 22  # below this, importing Arrow takes longer than it saves
_PIECE_CHARACTERS = 1 << 21
_ROWS_IN_PIECE = 1024  # at least, since Arrow pays for each column in each piece
_MOST_THREADS = 8


def narrowed(x: NDArray[np.float64]) -> NDArray[Any]:
    """In the smallest type that gives the same bytes when prepared."""
    if not x.size:
        return x.astype(np.uint8)
    low, high = x.min(), x.max()
    types = () if (x[0] % 1).any() else (np.uint8, np.int16, np.int32)
    fitting = [own for own in types if np.iinfo(own).min <= low and high <= np.iinfo(own).max]
    if fitting and ((whole := x.astype(fitting[0])) == x).all():
        return whole
    return x.astype(np.float32) if max(-low, high) < 1 << 22 else x


def _with_arrow(cells: Cells, text: str) -> Piece:
    import pyarrow as pa
    from pyarrow import csv

    data, names = text.encode(), [str(at) for at in range(cells.table.width)]
    types = {names[at]: pa.float64() for at in cells.used}
    types |= {names[at]: pa.dictionary(pa.int32(), pa.string()) for at in cells.named}
    reading = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
    parsing = csv.ParseOptions(delimiter=cells.table.dialect.delimiter, ignore_empty_lines=False)
    converting = csv.ConvertOptions(column_types=types, include_columns=[*types], null_values=[])
    converting.check_utf8, converting.decimal_point = False, "," if cells.has_commas else "."
    (batch,) = csv.read_csv(pa.py_buffer(data), reading, parsing, converting).to_batches()
    return cells.from_arrow(batch)


def _narrowed(piece: Piece) -> Piece:
    return piece._replace(x=narrowed(piece.x))


def parse_pieces(cells: Cells, report: Report = len) -> Iterator[Piece]:
    """As cells.pieces, in small types. A piece's texts may repeat."""
    table = cells.table
    is_small = (table.file.size or _LEAST_BYTES) < _LEAST_BYTES
    if is_small or table.dialect.delimiter in " " or table.file.kind == "parquet":
        yield from map(_narrowed, cells.pieces(report))
        return
    least = _ROWS_IN_PIECE * (sum(map(len, table.head[0])) + table.width)
    characters = max(_PIECE_CHARACTERS, min(16 * _PIECE_CHARACTERS, least))
    parse = partial(cells.parse, convert=partial(_with_arrow, cells))
    with ThreadPoolExecutor(threads := min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        pending: deque[Future[Piece]] = deque()
        for run in cells.texts(report, characters):
            pending.append(pool.submit(lambda run: _narrowed(parse(*run)), run))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
