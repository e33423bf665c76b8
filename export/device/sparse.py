"""How each target lays out a W that is mostly zeros. fewbytes/sparse.py describes the entries.

A record for each row goes with them. Beside the bias, the divisor and where the row ends, it holds
what saves the kernel in templates/sparse/ from working things out for every sample.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from export.device.speeds import STREAMED_PIECE, Work
from export.device.targets import SparseMethod, Target
from fewbytes.front_ends.interface import in_words
from fewbytes.projection import Projection
from fewbytes.rounding import MAX_DIVISOR
from fewbytes.sparse import entry_columns

Fields = dict[str, NDArray[Any]]  # of the rows' records, in their order and with their types

_M4_PAIRS_A_TURN = 7
_M0_QUADS_A_TURN = 8
# Bytes of code in cortex-m0.c.jinja: of four entries, and from where its jump counts, back to the
# end of the last four and on to the way out.
_M0_QUAD_CODE_BYTES, _M0_ROW_CODE_BYTES, _M0_EXIT = 42, 56, 6


def _reciprocals(divisors: NDArray[Any]) -> NDArray[np.uint32]:
    """A sum below 256 N <= 2^22, times this and shifted by 23, gives sum // N or one more."""
    return np.asarray(np.ceil(2.0**23 / divisors), np.uint32)


def _plain(row: Fields, counts: NDArray[np.intp]) -> Fields:
    return row


def _cortex_m0_small(row: Fields, counts: NDArray[np.intp]) -> Fields:
    return row | {"reciprocal": _reciprocals(row["divisor"])}


def _cortex_m0(row: Fields, counts: NDArray[np.intp]) -> Fields:
    first_turn = (counts // 4 - 1) % _M0_QUADS_A_TURN + 1
    jumps = -_M0_ROW_CODE_BYTES - _M0_QUAD_CODE_BYTES * first_turn
    start = {"jump": np.append(jumps, _M0_EXIT).astype("i2"), "bytes": (3 * counts).astype("u2")}
    return start | _cortex_m0_small(row, counts)


def _cortex_m4(row: Fields, counts: NDArray[np.intp]) -> Fields:
    negative_turns, pairs = np.divmod(-(counts // 2), _M4_PAIRS_A_TURN)
    return {
        "skip": np.append(pairs, _M4_PAIRS_A_TURN).astype("u2"),
        "end": row["end"],
        "bias": row["bias"],
        "divisor": row["divisor"],
        "turns": negative_turns.astype("i2"),
    }


_RECORDS: dict[str, Callable[[Fields, NDArray[np.intp]], Fields]] = {
    "portable": _plain,
    "cortex-m0": _cortex_m0,
    "cortex-m0-small": _cortex_m0_small,
    "cortex-m4": _cortex_m4,
    "cortex-m55": _plain,
}


@dataclass(frozen=True, eq=False)
class SparseKernel:
    form: ClassVar[str] = "sparse"
    method: SparseMethod
    projection: Projection
    counts: NDArray[np.intp]  # [d]: of each row's entries
    weights: NDArray[np.int8]  # [entries]
    columns: NDArray[np.intp]  # [entries]

    @cached_property
    def records(self) -> NDArray[np.void]:
        """One for each row, and for some kernels one more that ends the list."""
        ends = self.counts.cumsum()
        row: Fields = {
            "bias": self.projection.bias,
            "divisor": self.projection.divisors.astype(np.uint16),
            "end": ends.astype(np.uint16 if ends[-1] < 1 << 16 else np.uint32),
        }
        fields = _RECORDS[self.method.template](row, self.counts)
        layout = np.dtype([(name, values.dtype) for name, values in fields.items()], align=True)
        records = np.zeros(max(map(len, fields.values())), layout)
        for name, values in fields.items():
            records[name][: len(values)] = values
        return records

    @property
    def steps(self) -> NDArray[np.intp]:
        """From the column before, or for a row's first entry from column 0."""
        steps, firsts = np.diff(self.columns, prepend=0), self.counts.cumsum() - self.counts
        steps[firsts] = self.columns[firsts]
        return steps

    @property
    def index_type(self) -> str:
        """Holds any entry's number, and any column up to m."""
        return "uint16" if max(len(self.weights), self.projection.m) < 1 << 16 else "uint32"

    @property
    def weight_bytes(self) -> int:
        return in_words(len(self.weights) * (3 if self.method.is_wide else 2))

    @property
    def flash_bytes(self) -> int:
        return self.weight_bytes + self.records.nbytes

    @property
    def ram_bytes(self) -> int:
        return (4 + 2 * np.dtype(self.index_type).itemsize) * self.projection.d + 4

    @property
    def multiply_adds(self) -> int:
        return int(np.count_nonzero(self.weights))

    @cached_property
    def work(self) -> Work:
        d, pieces = self.projection.d, -(-self.projection.m // STREAMED_PIECE)
        places = np.arange(d).repeat(self.counts) * pieces + self.columns // STREAMED_PIECE
        visits = 1 + np.count_nonzero(np.diff(places))
        return Work(len(self.weights), d, int(visits), row_pieces=d * pieces)


def _lay_out(projection: Projection, method: SparseMethod) -> SparseKernel:
    weights, columns = [], []
    for row in projection.weights:
        own = entry_columns(row)
        if method.is_wide and row.any():
            own = own[row[own] != 0]  # it needs no bridges
        padding = (0, -len(own) % method.granule)
        weights.append(np.pad(row[own], padding))
        columns.append(np.pad(own, padding, "edge"))
    counts = np.array([len(own) for own in columns])
    return SparseKernel(method, projection, counts, np.hstack(weights), np.hstack(columns))


def sparse_kernels(projection: Projection, target: Target) -> Iterator[SparseKernel]:
    """From the fastest to the smallest. There are none for a W that they cannot make smaller."""
    weights = projection.weights
    if 2 * np.count_nonzero(weights) >= weights.size or projection.divisors.max() > MAX_DIVISOR:
        return
    for method in target.sparse_methods:
        if not method.is_wide or projection.m <= 1 << 16:
            kernel = _lay_out(projection, method)
            if len(kernel.weights) <= method.most_entries:
                yield kernel
