"""Whether a table is a log, and the order in time of its rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.lines import is_number, to_number
from fewbytes.files.table_cells import Cells
from fewbytes.files.table_layout import Table
from train.data.readers.bulk import parse_pieces


def _sortable(cells: list[str]) -> NDArray[Any]:
    return np.array([*map(to_number, cells)] if all(map(is_number, cells)) else cells)


def time_order(table: Table, clocks: list[int], count: int) -> NDArray[np.int64] | None:
    """Its rows, so many, from earliest to latest, if some of its columns are clocks."""
    if not clocks:
        return None
    head = _sortable(table.column(clocks[0]))
    rises = np.count_nonzero(head[1:] > head[:-1])
    falls = np.count_nonzero(head[1:] < head[:-1])
    if 4 * min(rises, falls) <= max(rises, falls):  # written in order, give or take a restart
        return np.arange(count)
    try:
        pieces = parse_pieces(Cells(table, [], clocks[:1]))
        cells = [names[at] for _, piece in pieces for names, index in piece.texts for at in index]
    except UserError:  # a column with gaps, which is no reason to refuse the table
        return np.arange(count)
    return np.argsort(_sortable(cells), kind="stable")
