"""Run everything that needs an NVIDIA GPU, and check it against the CPU, within 8 minutes.

It needs only torch, onnx, onnxruntime, cuda-bindings and scikit-learn, and uses TensorRT if that
is installed. The exit status is 1 if a part fails, and 2 with no GPU.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from benchmarks.gpu.part import LEFT_OUT, PARTS, TIMED
from fewbytes import engines
from fewbytes.cli import Parser, note, run, table
from fewbytes.errors import UserError

_CHECKS_S, _ALL_S = 370, 465  # from the start: so the timings always get their turn
_PART_S = 270  # so that one which hangs leaves time for others
_MOST_AT_ONCE = 6  # each takes about 1 GB of the GPU's memory, and twice that of the host's
_COMMAND = (sys.executable, "-X", "faulthandler", "-m", "benchmarks.gpu.part")
_ROOT = Path(__file__).parents[2]


class Outcome(NamedTuple):
    name: str
    verdict: str  # passed, left out or FAILED
    seconds: float
    said: str


def run_part(name: str, folder: Path, deadline: float) -> Outcome:
    """In a process of its own, since one error of CUDA's spoils every later call of a process."""
    start = monotonic()
    if (limit_s := min(_PART_S, deadline - start)) <= 0:
        return Outcome(name, "FAILED", 0, "No time was left for it; run it alone.")
    command, log = [*_COMMAND, name, str(folder)], folder / f"{name}.log"
    env, status, ending = {"OMP_NUM_THREADS": "1", **os.environ}, 1, ""
    with log.open("wb") as file:
        try:
            status = subprocess.call(
                command, stdout=file, stderr=file, cwd=_ROOT, env=env, timeout=limit_s
            )
        except subprocess.TimeoutExpired:
            ending = f"It was stopped after {limit_s:.0f} s."
    if status < 0:
        ending = f"It ended with {signal.Signals(-status).name}."
    verdict = {0: "passed", LEFT_OUT: "left out"}.get(status, "FAILED")
    said = log.read_text(encoding="utf-8", errors="replace") + ending
    return Outcome(name, verdict, monotonic() - start, said.strip())


def run_parts(names: Sequence[str]) -> list[Outcome]:
    """The checks side by side, and then the timings alone. Each is printed as it ends."""
    start = monotonic()

    def reported(limit_s: float, name: str) -> Outcome:
        outcome = run_part(name, Path(folder), start + limit_s)
        print(f"== {name}: {outcome.verdict}\n{outcome.said}\n\n", end="", flush=True)
        return outcome

    with (
        tempfile.TemporaryDirectory(prefix="fewbytes-gpu-") as folder,
        ThreadPoolExecutor(min(_MOST_AT_ONCE, os.cpu_count() or 1)) as pool,
    ):
        checks = [*pool.map(partial(reported, _CHECKS_S), [n for n in names if n not in TIMED])]
        return checks + [reported(_ALL_S, name) for name in names if name in TIMED]


def main() -> int:
    parser = Parser("benchmarks.gpu", __doc__, "", "--only streams train-cnn")
    listed = f"of {', '.join(PARTS)}"
    parser.add_argument("--only", nargs="+", choices=PARTS, metavar="PART", help=listed)
    wanted = parser.parse_args().only or PARTS
    if not (gpu := engines.find_gpu()):
        raise UserError("This machine shows no NVIDIA GPU, so nothing was run; see nvidia-smi.")
    note(f"Running on {gpu.name}, of compute capability {'.'.join(map(str, gpu.capability))}.")
    outcomes = run_parts([name for name in PARTS if name in wanted])
    rows = [(each.name, each.verdict, f"{each.seconds:.0f}") for each in outcomes]
    print(table([("part", "verdict", "seconds"), *rows]))
    for verdict in ("left out", "FAILED"):
        if names := [each.name for each in outcomes if each.verdict == verdict]:
            print(f"{verdict.capitalize()}: {', '.join(names)}.")
    return int(any(each.verdict == "FAILED" for each in outcomes))


if __name__ == "__main__":
    run(main)
