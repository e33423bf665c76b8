"""Progress on stderr: a bar on a terminal, and a line now and then in a file."""

import math
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from fewbytes.cli import note

LINE_INTERVAL_S = 15.0


class _Lines(tqdm):  # type: ignore[misc]
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:  # any other is tqdm erasing its bar
            note(str(self))
        return False


def progress_bar(
    title: str, items: Iterable[Any] | None = None, *, shown: bool, **options: Any
) -> "tqdm[Any]":
    """The options are tqdm's."""
    options |= {"desc": title, "disable": not shown}
    if sys.stderr.isatty():
        return tqdm(items, **options)
    pace = {"delay": LINE_INTERVAL_S, "mininterval": LINE_INTERVAL_S, "maxinterval": math.inf}
    return _Lines(items, **options | pace | {"miniters": 1, "ncols": 0, "leave": False})
