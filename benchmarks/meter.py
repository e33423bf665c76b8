"""The wall time and peak memory of a whole Python process, and processor time."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO

# A child's peak memory starts from its parent's, so the parent has to be a small one.
_METER = """
import os, sys, time
started = time.perf_counter()
child = os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(bool(status))
"""


def run_python(
    arguments: Sequence[object], stdin: IO[bytes] | None = None
) -> tuple[list[bytes], float, float]:
    """The lines that it printed, its seconds, and its peak megabytes."""
    command = [sys.executable, "-S", "-c", _METER, *map(str, arguments)]
    done = subprocess.run(command, stdin=stdin, capture_output=True, check=True)
    *lines, last = done.stdout.splitlines()
    seconds, peak_mb = map(float, last.split())
    return lines, seconds, peak_mb


def cpu_seconds() -> float:
    """Of this process and of those of its children that have ended, such as a search's workers."""
    return sum(os.times()[:4])
