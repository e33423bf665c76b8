"""The page's numbers and verdicts, in words."""

from collections.abc import Callable
from typing import Any

from server_runtime.page.health import State
from server_runtime.results import clock

TITLES = {
    State.SILENT: "Silent",
    State.STALE: "Stale weights",
    State.MALFORMED: "Malformed",
    State.DRIFTED: "Drifted",
    State.UNKNOWN: "Often unknown",
    State.OK: "OK",
}


def duration(seconds: float) -> str:
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def ago(seconds: float) -> str:
    return f"{duration(seconds)} ago" if seconds >= 2 else "just now"


def percent(share: float | None) -> str:
    return "–" if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": ago,
    "clock": clock,  # as a result's sample_time, which the table of labels is matched with
    "count": "{:,.0f}".format,
    "duration": duration,
    "percent": percent,
    "tag": "{:06x}".format,
}
