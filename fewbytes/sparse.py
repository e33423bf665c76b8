"""How a device stores a W that is mostly zeros, and the flash that any W needs.

Each row is a list of entries of two bytes: a step from the column before, and a weight. Entries of
weight 0 bridge the gaps that are too long for one step, and pad the row to a multiple of GRANULE.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

GRANULE = 4  # no kernel pads a row that has a multiple of this many entries
MAX_STEP = 255
DENSE_ROW_BYTES = 8  # a bias and a divisor
_SPARSE_ROW_BYTES = 12  # at most: also the row's length. One more such record ends the list.


def entry_columns(row: NDArray[Any]) -> NDArray[np.intp]:
    """The columns of a row's weights, and those between that keep each step to one byte.

    A row of zeros has one entry, so that no kernel needs a case for it.
    """
    columns = np.flatnonzero(row) if row.any() else np.zeros(1, np.intp)
    starts = np.concatenate([[0], columns[:-1]])
    gaps = np.flatnonzero(columns - starts > MAX_STEP)
    bridges = [np.arange(starts[gap] + MAX_STEP, columns[gap], MAX_STEP) for gap in gaps]
    return np.sort(np.concatenate([columns, *bridges]))


def _smaller_form(m: int, row_entries: list[int]) -> int:
    d, entries = len(row_entries), sum(count + -count % GRANULE for count in row_entries)
    return min(d * (m + DENSE_ROW_BYTES), _SPARSE_ROW_BYTES * (d + 1) + 2 * entries)


def flash_bytes(weights: NDArray[Any]) -> int:
    """The constants within which every target can hold a W with these zeros: [d, m], or a mask."""
    return _smaller_form(weights.shape[1], [len(entry_columns(row)) for row in weights])


def pruned_flash_bytes(d: int, m: int, kept: int) -> int:
    """The most that flash_bytes gives with up to `kept` weights in each row, wherever they lie."""
    return _smaller_form(m, [max(1, kept) + max(0, m - 2) // MAX_STEP] * d)
