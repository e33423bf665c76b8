"""Progress on stderr: a bar on a terminal, and a line now and then in a file."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Self

from fewbytes.cli import note

LINE_INTERVAL_S = 15.0


class Bar:
    """One that is not shown, and so needs no tqdm. Use no more of a shown one than this has."""

    def __init__(self, items: Iterable[Any] | None) -> None:
        self._items = () if items is None else items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self, n: float = 1) -> None:
        pass


def progress_bar(
    title: str, items: Iterable[Any] | None = None, *, shown: bool, **options: Any
) -> Bar:
    """The options are tqdm's."""
    if not shown:
        return Bar(items)
    from tqdm import tqdm

    class Lines(tqdm):  # type: ignore[misc]
        def display(self, msg: str | None = None, pos: int | None = None) -> bool:
            if msg is None:  # any other is tqdm erasing its bar
                note(str(self))
            return False

    is_terminal = sys.stderr.isatty()
    if not is_terminal:
        options |= {"delay": LINE_INTERVAL_S, "mininterval": LINE_INTERVAL_S, "miniters": 1}
        options |= {"maxinterval": math.inf, "ncols": 0, "leave": False}
    bar: Bar = (tqdm if is_terminal else Lines)(items, desc=title, **options)
    return bar
