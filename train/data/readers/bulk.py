"""A large table's pieces, parsed by Arrow on every core. Any oddity goes to the shared parser."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.files.table_cells import Cells, Piece

_LEAST_BYTES = 1 << 22  # below this, importing Arrow takes longer than it saves
_PIECE_CHARACTERS = 1 << 21
_ROWS_IN_PIECE = 1024  # at least, since Arrow pays for each column in each piece
_MOST_THREADS = 8


def narrowed(x: NDArray[np.float64]) -> NDArray[Any]:
    """In the smallest type that gives the same bytes when prepared."""
    if not x.size:
        return x.astype(np.uint8)
    if (x[0] % 1).any():
        return x.astype(np.float32) if max(-x.min(), x.max()) < 1 << 22 else x
    low, high = x.min(), x.max()
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            if ((whole := x.astype(dtype)) == x).all():
                return whole
            break
    return x.astype(np.float32) if max(-low, high) < 1 << 22 else x


def _parse_with_arrow(cells: Cells, text: str) -> Piece:
    import pyarrow as pa
    from pyarrow import csv

    table, data = cells.table, text.encode()
    names = [str(at) for at in range(table.width)]
    types = {names[at]: pa.float64() for at in cells.used}
    types |= {names[at]: pa.dictionary(pa.int32(), pa.string()) for at in cells.named}
    read = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        csv.ParseOptions(delimiter=table.dialect.delimiter, ignore_empty_lines=False),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types),
            null_values=[],
            decimal_point="," if cells.has_commas else ".",
        ),
    )
    (batch,) = read.to_batches()
    if not cells.is_regular(text, len(batch)):
        raise ValueError
    count = len(cells.used)
    texts = [
        ([text.strip() for text in column.dictionary.to_pylist()], column.indices.to_numpy())
        for column in map(batch.column, range(count, batch.num_columns))
    ]
    x = batch.select(range(count)).to_tensor().to_numpy() if count else np.empty((len(batch), 0))
    if (cells.has_label and texts and "" in texts[0][0]) or not np.isfinite(x).all():
        raise ValueError
    return Piece(x, texts)


def _parse(cells: Cells, offset: int, text: str, with_arrow: bool) -> tuple[int, Piece]:
    piece = None
    if with_arrow:
        with suppress(ValueError):
            piece = _parse_with_arrow(cells, text)
    piece = piece or cells.parse(offset, text)
    return len(text), piece._replace(x=narrowed(piece.x))


def parse_pieces(cells: Cells) -> Iterator[tuple[int, Piece]]:
    """Each piece, after the count of characters that it took. Its names may repeat."""
    table = cells.table
    if (table.file.size or _LEAST_BYTES) < _LEAST_BYTES or table.dialect.delimiter in " ":
        yield from (_parse(cells, offset, text, False) for offset, text in cells.texts())
        return
    row_characters = sum(map(len, table.head[0])) + table.width
    characters = max(
        _PIECE_CHARACTERS, min(16 * _PIECE_CHARACTERS, _ROWS_IN_PIECE * row_characters)
    )
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[tuple[int, Piece]]] = deque()
        for offset, text in cells.texts(characters):
            pending.append(pool.submit(_parse, cells, offset, text, True))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
