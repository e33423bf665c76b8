"""Tables that are not text, written out as CSV, so that one set of rules reads every table."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from fewbytes.errors import UserError
from fewbytes.files.lines import open_text
from fewbytes.files.listing import MAX_DECODED_BYTES, File, InMemory, decoding, library


def _as_csv(rows: Iterable[Iterable[Any]]) -> Iterator[bytes]:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for row in rows:
        writer.writerow(int(c) if isinstance(c, float) and c.is_integer() else c for c in row)
        yield text.getvalue().encode()
        text.truncate(text.seek(0))


def _workbook(file: File) -> Iterator[bytes]:
    book = library("python_calamine", file).load_workbook(io.BytesIO(file.read()))
    sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names]
    most = max(sheet.height for sheet in sheets)
    first, *others = (sheet for sheet in sheets if 2 * sheet.height >= most)  # not a cover or notes
    if any(next(other.iter_rows(), 0) == next(first.iter_rows(), 1) for other in others):
        raise UserError(f"{file.path} has several sheets of one table; save each as a file.")
    return _as_csv(first.iter_rows())


def _arff(file: File) -> Iterator[bytes]:
    with open_text(InMemory(file.path, content=file.read())) as text:
        rows, about = library("scipy.io.arff", file).loadarff(text)
    if rows.dtype.hasobject:
        raise UserError(f"{file.path} has series within its cells; give its .ts file instead.")
    cells = ([c.decode() if isinstance(c, bytes) else c for c in row] for row in rows.tolist())
    return _as_csv(chain([about.names()], cells))


def _parquet(file: File) -> Iterator[bytes]:
    parquet, arrow_csv = library("pyarrow.parquet", file), library("pyarrow.csv", file)
    with file.open() as stream:
        for at, batch in enumerate(parquet.ParquetFile(stream).iter_batches(4096)):
            arrow_csv.write_csv(
                batch, text := io.BytesIO(), arrow_csv.WriteOptions(include_header=not at)
            )
            yield text.getvalue()


def as_text(file: File) -> File:
    convert = {"workbook": _workbook, "arff": _arff, "parquet": _parquet}.get(file.kind or "")
    if not convert:
        return file
    content = io.BytesIO()
    with decoding(file.path):
        for piece in convert(file):
            if content.write(piece) and content.tell() > 4 * MAX_DECODED_BYTES:
                raise UserError(f"{file.path} makes over 1 GiB of text; save it as CSV or .npz.")
    return InMemory(file.path, (f"{file.name}.csv",), content=content.getvalue())
