"""Time a server export: batch sizes on each back end, then a real server under load.

On a GPU, PyTorch is timed beside TensorRT if it is installed.
Every answer is checked, and the exit status is 1 if one is wrong or lost.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import uvloop

from fewbytes.cli import Parser, note, print_next, run, table
from server_runtime.backends import PRECISIONS
from server_runtime.benchmark.load import drive, exchanges, staggered
from server_runtime.benchmark.sweep import BatchResult, batch_table, measure_batch, models_to_time
from server_runtime.model import Model
from server_runtime.process import server_process
from server_runtime.settings import DEFAULT_MODEL

_LIMITS = {
    "batch": (1, 65536),
    "seconds": (0.01, 600),
    "connections": (1, 10000),
    "rate": (10, 1000000),
}
_MAX_OFFERED = 10_000_000  # a request waits in memory until a server that is behind answers it


def _arguments() -> argparse.Namespace:
    parser = Parser(
        "server_runtime.benchmark",
        __doc__,
        "",
        "--backend tensorrt --batch 1 64 1024 --no-server --json",
        "--connections 1000 --rate 20000 --seconds 10",
    )
    add = parser.add_argument
    add("--model", type=Path, default=DEFAULT_MODEL, metavar="DIR", help="default: %(default)s")
    add("--backend", choices=PRECISIONS, help="default: each one that this machine can run")
    add(
        "--batch",
        type=int,
        nargs="+",
        default=[1, 4, 16, 64, 256, 1024, 4096],
        metavar="N",
        help="default: %(default)s",
    )
    add(
        "--seconds",
        type=float,
        default=1,
        help="for each load, and a fifth as long for each batch size (default: %(default)s)",
    )
    add("--connections", type=int, default=64, metavar="N", help="default: %(default)s")
    add(
        "--rate",
        type=float,
        metavar="N",
        help="requests/s of the fixed-rate load (default: half of what the closed loop reached)",
    )
    add("--no-server", action="store_true", help="only sweep the batch sizes")
    add("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    for name, (low, high) in _LIMITS.items():
        given = getattr(arguments, name)
        values = given if isinstance(given, list) else [given]
        if not all(value is None or low <= value <= high for value in values):
            parser.error(f"--{name} must be from {low} to {high}")
    if (arguments.rate or 0) * arguments.seconds > _MAX_OFFERED:
        parser.error(f"--rate times --seconds must be at most {_MAX_OFFERED}")
    return arguments


def server_loads(
    folder: Path, model: Model, connections: int, seconds: float, rate: float | None
) -> Iterator[dict[str, Any]]:
    """One-sample requests to a server in another process: closed-loop, then at a fixed rate."""
    pools = [exchanges(model, profile) for profile in model.profiles]
    with server_process(folder, "--backend", model.backend.name) as server:

        def load(connections: int, rate: float | None = None) -> dict[str, Any]:
            scripts = staggered(pools, connections)
            report = uvloop.run(drive(server.url, scripts, seconds, rate=rate))
            p50, p99 = (report.p50_ms, report.p99_ms) if report.requests else (None, None)
            return {
                "backend": server.backend,
                "connections": connections,
                "offered_per_s": rate,
                "requests_per_s": report.requests_per_s,
                "latency_ms": {"p50": p50, "p99": p99},
                "right": report.right,
                "wrong": report.wrong,
                "lost": report.lost,
            }

        if connections > 1:
            yield load(1)
        yield (closed := load(connections))
        yield load(connections, rate or max(1, round(closed["requests_per_s"] / 2)))


def load_table(loads: list[dict[str, Any]]) -> str:
    rows: list[tuple[object, ...]] = [
        ("server on", "connections", "offered/s", "requests/s", "p50 ms", "p99 ms", "wrong", "lost")
    ]
    for load in loads:
        offered = f"{load['offered_per_s']:,.0f}" if load["offered_per_s"] else "closed loop"
        rates = load["connections"], offered, f"{load['requests_per_s']:,.0f}"
        latency = (f"{ms:.3f}" if ms else "-" for ms in load["latency_ms"].values())
        rows.append((load["backend"], *rates, *latency, load["wrong"], load["lost"]))
    return table(rows)


def main() -> int:
    arguments = _arguments()

    folder, seconds = arguments.model, arguments.seconds
    results: list[BatchResult] = []
    loads: list[dict[str, Any]] = []
    for model in models_to_time(folder, arguments.backend):
        note(f"Sweeping batch sizes on {model.backend.name}.")
        results += (measure_batch(model, batch, seconds / 5) for batch in arguments.batch)
        if model.backend.name in PRECISIONS and not arguments.no_server:
            note(f"Loading a server on {model.backend.name}.")
            loads += server_loads(folder, model, arguments.connections, seconds, arguments.rate)

    if arguments.json:
        print(json.dumps({"results": list(map(asdict, results)), "loads": loads}))
    else:
        print(batch_table(results) + (f"\n\n{load_table(loads)}" if loads else ""))
    if not all(r.is_right for r in results) or any(load["wrong"] + load["lost"] for load in loads):
        note("Some answers were wrong, refused or lost.")
        return 1
    print_next("server_runtime", "--model", folder)
    return 0


if __name__ == "__main__":
    run(main)
