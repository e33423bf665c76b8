"""Whether a table is a log, and the order in time of its rows."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.table_cells import Cells
from fewbytes.files.table_layout import Table, is_number, plain, to_number
from train.data.readers.bulk import parse_pieces

_names_time = re.compile(
    r"(^|_)(time|date)|time($|[_(\[])|elapsed|zeit|temps|tiempo|"
    r"^(ts?|ticks?|epoch|millis|micros|s|secs?|seconds|[muµn]s)($|[_(\[])"
).search
_names_row = re.compile(r"(^|_)(id|index)$").search
_is_moment = re.compile(r"\d+([-/.])\d+\1\d|\d\d?:\d\d").match


def _sortable(cells: list[str]) -> NDArray[Any]:
    return np.array([*map(to_number, cells)] if all(map(is_number, cells)) else cells)


def _is_clock(table: Table, at: int) -> bool:
    """Row numbers are no clock: they say nothing of when a sample was taken."""
    cells, name = table.column(at), plain(table.header[at]) if table.header else ""
    if _names_time(name) or all(map(_is_moment, cells)):
        return True
    if _names_row(name) or not all(map(is_number, cells)):
        return False
    values = np.array([*map(to_number, cells)])
    steps = np.diff(values)
    return len(steps) >= 7 and steps.min() > 0 and bool((steps != 1).all() or values[0] > 1e9)


def time_order(table: Table, used: Collection[int], count: int) -> NDArray[np.int64] | None:
    """Its rows, so many, from earliest to latest, if a column that is not used is a clock."""
    clocks = [at for at in range(table.width) if at not in used and _is_clock(table, at)]
    if not clocks:
        return None
    head = _sortable(table.column(clocks[0]))
    rises = np.count_nonzero(head[1:] > head[:-1])
    falls = np.count_nonzero(head[1:] < head[:-1])
    if 4 * min(rises, falls) <= max(rises, falls):  # written in order, give or take a restart
        return np.arange(count)
    try:
        pieces = parse_pieces(Cells(table, [], clocks[0]))
        cells = [names[at] for _, (_, names, index) in pieces for at in index]
    except UserError:  # a column with gaps, which is no reason to refuse the table
        return np.arange(count)
    return np.argsort(_sortable(cells), kind="stable")
