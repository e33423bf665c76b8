"""The manners that every command shares."""

import argparse
import atexit
import gc
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from fewbytes.errors import UserError


class Parser(argparse.ArgumentParser):
    """An argument parser whose help ends with examples and whose errors are one line."""

    def __init__(self, module: str, description: str | None, *examples: str) -> None:
        prog = f"python -m {module}"
        super().__init__(
            prog=prog,
            description=description,
            epilog="examples:\n" + "\n".join(f"  {prog} {line}".rstrip() for line in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; see {self.prog} --help.")


def note(text: str) -> None:
    """Tell the user of progress, keeping stdout for results."""
    print(text, file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned columns: the first to the left, and the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def command(module: str, *arguments: object) -> str:
    """A command line that is safe to paste into a shell."""
    return shlex.join(["python", "-m", module, *map(str, arguments)])


def print_next(module: str, *arguments: object) -> None:
    note(f"Next: {command(module, *arguments)}")


def run(main: Callable[[], int | None]) -> NoReturn:
    """Exit with main's status; a user's mistake becomes one line and status 2."""
    atexit.register(gc.freeze)  # or Python spends most of a second collecting torch as it exits
    gc.set_threshold(50_000)  # and a fifth of its start
    try:
        status = main() or 0
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (UserError, OSError) as error:
        note(f"error: {error}")
        status = 2
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)
