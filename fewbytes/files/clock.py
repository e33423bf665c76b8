"""How far apart in time a log's rows are."""

import re

import numpy as np

from fewbytes.files.column_roles import spoken
from fewbytes.files.lines import is_number, to_number
from fewbytes.files.table_layout import Table

RATE_TOLERANCE = 1.25  # a logger's loop runs faster or slower with what it has to print
_LOOKED_CHARACTERS, _LOOKED_LINES = 1 << 16, 64
_time_of_day = re.compile(r"(\d\d?):(\d\d):(\d\d)(?:[.,:](\d+))?").search
_SECONDS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "millis": 1e-3}
_SECONDS |= {"us": 1e-6, "micros": 1e-6, "ns": 1e-9}


def _moment(cell: str) -> float:
    if is_number(cell):
        return to_number(cell)
    if not (time := _time_of_day(cell)):
        return np.nan
    return 3600 * int(time[1]) + 60 * int(time[2]) + float(f"{time[3]}.{time[4] or 0}")


def _step(table: Table, at: int, text: str) -> float | None:
    """In the clock's own units, by the rows some way into this text. None if they keep no pace."""
    lines = text[:_LOOKED_CHARACTERS].rsplit("\n", _LOOKED_LINES + 1)[1:-1]
    try:
        times = np.array([line.split(table.dialect.delimiter, at + 1)[at] for line in lines], float)
    except (ValueError, IndexError):
        rows = (row for _, row in table.dialect.rows(lines) if len(row) == table.width)
        times = np.array([_moment(row[at]) for row in rows])
    ticks = (times[1:] != times[:-1]).nonzero()[0] + 1  # a coarse clock stands still between them
    if len(ticks) < 3 or not np.isfinite(times).all():
        return None
    spans, counts = times[ticks[1:]] - times[ticks[:-1]], ticks[1:] - ticks[:-1]
    usual = np.sort(paces := spans / counts)[len(paces) // 2]
    is_usual = (paces > usual / 3) & (paces < 3 * usual)
    if np.count_nonzero(is_usual) < 0.9 * len(paces):
        return None
    return float(spans @ is_usual / (counts @ is_usual))


def clock_step(table: Table, clocks: list[int], text: str) -> tuple[float | None, int]:
    """From one row to the next by the first of these columns that keeps a pace, and that column."""
    return next(((step, at) for at in clocks if (step := _step(table, at, text))), (None, 0))


def clock_unit_s(table: Table, at: int) -> float | None:
    """If the clock's name or its values say. Unix time lies between 2001 and 2036."""
    if not is_number(cell := table.head[-1][at]):
        return 1
    named = [_SECONDS[word] for word in spoken(table.name(at)).split("_") if word in _SECONDS]
    unix = [unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 < to_number(cell) * unit < 2.1e9]
    return next(iter(named + unix), None)


def pace_ratio(step: float, wanted: float) -> float:
    """How many times slower one clock's rows come. One may count seconds, and the other ms."""
    return float(step / wanted / 1000.0 ** round(np.log10(step / wanted) / 3))
