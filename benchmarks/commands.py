"""Every command that a user types, timed from its start to its exit, on a small and a large input.

The small input is the demo's digits. The large one is made up, and no default was tuned on it.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.meter import run_python
from fewbytes import cli
from server_runtime.process import server_process
from train.data.loading import load_dataset

_WINDOWS, _TIME, _CHANNELS, _CLASSES, _PEOPLE = 24_000, 200, 4, 16, 40
_NEW_CLASSES = 2  # which the fleet meets only when it relearns
Arrays = dict[str, NDArray[Any]]


def _digits() -> Arrays:
    data = load_dataset()
    assert data.test
    return {
        key: np.concatenate([getattr(data.train, key), getattr(data.test, key)]) for key in "xy"
    }


def _swaying() -> Arrays:
    """Each class sways at two rates of its own, and each person at their own pace and strength."""
    rng = np.random.default_rng(0)
    y, people = rng.integers(_CLASSES, size=_WINDOWS), rng.integers(_PEOPLE, size=_WINDOWS)
    pace, strength = rng.lognormal(0, (0.05, 0.3), (_PEOPLE, 2))[people].T[:, :, None, None]
    x = rng.normal(size=(_WINDOWS, _TIME, _CHANNELS)).astype(np.float32)
    for _ in range(2):
        rates, phases = (
            rng.uniform(0.1, 1, (_CLASSES, 1, 1))[y],
            rng.uniform(0, 7, (_WINDOWS, 1, 1)),
        )
        axes = rng.normal(0, 0.3, (_CLASSES, 1, _CHANNELS))[y]
        x += strength * axes * np.sin(pace * rates * np.arange(_TIME)[:, None] + phases)
    return {"x": x, "y": y, "groups": people}


def _write_inputs(arrays: Arrays) -> None:
    y = arrays["y"]
    is_old, is_odd = y <= y.max() - _NEW_CLASSES, np.arange(len(y)) % 2 == 1
    parts = {"old": is_old, "new": ~is_old, "a": is_old & is_odd, "b": is_old & ~is_odd}
    for name, rows in parts.items():
        own: dict[str, Any] = {key: array[rows] for key, array in arrays.items()}
        np.savez(f"{name}.npz", **own)
    np.save("samples.npy", arrays["x"])
    Path("boot").mkdir()  # as Raspberry Pi Imager leaves a card
    for name in ("config.txt", "cmdline.txt", "bcm2711-rpi-4-b.dtb"):
        Path("boot", name).write_text("rootwait\n")


def _timed(line: str) -> tuple[float, float]:
    cli.note(line)
    return run_python(["-m", *line.split()])[1:]


def _session() -> Iterator[tuple[str, float, float | None]]:
    """Each command with its seconds and peak megabytes, in the order that a user comes to them."""
    for line in (
        "train --data old.npz --bytes 6",
        "train.add_device --d 4",
        "harness",
        "harness --compare",
        "export.device --bytes 6 --target cortex-m4 --out sensor",
        "export.server",
        "server_runtime.benchmark",
        "server_runtime.tokens door --tokens tokens.txt",
    ):
        yield line, *_timed(line)
    started = time.perf_counter()
    with server_process("fleet/server") as server:
        yield "server_runtime, until it listens", time.perf_counter() - started, None
        for line in (
            "edge_runtime --model sensor samples.npy",
            "edge_runtime.flash --model sensor boot",
        ):
            yield line, *_timed(f"{line} --server {server.url.replace('127.0.0.1', 'localhost')}")
    for line in (
        "train.relearn --data new.npz",
        "train.split --fleet split --device a a.npz d6 --device b b.npz d6",
    ):
        yield line, *_timed(line)


def main() -> None:
    inputs = {"small": _digits, "large": _swaying}
    parser = cli.Parser("benchmarks.commands", __doc__, "", "--only small")
    parser.add_argument("--only", nargs="+", choices=inputs, default=list(inputs))
    names, rows = parser.parse_args().only, dict[str, list[str]]()
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            _write_inputs(inputs[name]())
            for line, seconds, peak_mb in _session():
                cli.note(f"  {seconds:.1f} s")
                rows.setdefault(line, []).extend(
                    [f"{seconds:.1f}", f"{peak_mb:,.0f}" if peak_mb else ""]
                )
    heads = [head for name in names for head in (f"{name}: seconds", "peak MB")]
    print(cli.table([["python -m", *heads], *([line, *own] for line, own in rows.items())]))


if __name__ == "__main__":
    cli.run(main)
