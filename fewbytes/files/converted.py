"""Tables that are not text: as CSV, so that one set of rules reads all, or as Arrow's batches."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from fewbytes.errors import UserError
from fewbytes.files.lines import Dialect, Row, open_text
from fewbytes.files.listing import MAX_DECODED_BYTES, File, InMemory, decoding, joined, library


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


def parquet_batches(file: File, rows: int) -> Iterator[Any]:
    with file.open() as stream, decoding(file.path):
        yield from library("pyarrow.parquet", file).ParquetFile(stream).iter_batches(rows)


def typed(batch: Any, numbers: list[int], texts: list[int]) -> Any:
    """These columns of a batch as floats, and then those as dictionaries."""
    columns = [batch[at].cast("float64") for at in numbers]
    columns += [batch[at].cast("string").fill_null("").dictionary_encode() for at in texts]
    return batch.from_arrays(columns, [""] * len(columns))


def batch_as_csv(batch: Any, file: File, *, has_header: bool = False) -> bytes:
    arrow = library("pyarrow.csv", file)
    arrow.write_csv(batch, text := io.BytesIO(), arrow.WriteOptions(include_header=has_header))
    return text.getvalue()


def as_text(file: File, most_batches: int | None = None) -> File:
    """Of Parquet, if that is asked, only so many batches of 256 rows."""

    def parquet(file: File) -> Iterator[bytes]:
        batches = islice(parquet_batches(file, 256), most_batches)
        return (batch_as_csv(batch, file, has_header=not at) for at, batch in enumerate(batches))

    convert = {"workbook": _workbook, "arff": _arff, "parquet": parquet}.get(file.kind or "")
    if not convert:
        return file
    with decoding(file.path):
        return InMemory(file.path, content=joined(convert(file), file, 4 * MAX_DECODED_BYTES))


def read_rows(file: File, most_characters: int = -1) -> list[Row]:
    """A small table that need have no numbers, such as a list of files or of labels."""
    with open_text(as_text(file)) as text:
        lines = text.readlines(most_characters)
    delimiter = max(",;\t", key="".join(lines[:20]).count)
    return [row for _, row in Dialect(delimiter).rows(lines, file.path) if row]
