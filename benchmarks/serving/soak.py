"""Keep many devices of many profiles connected, check every answer, and watch the memory."""

import asyncio
import tempfile
from pathlib import Path

import psutil
import uvloop

from fewbytes.cli import Parser, note, run
from server_runtime.benchmark.load import LoadReport, drive, exchanges, staggered
from server_runtime.model import load_model
from server_runtime.process import server_process

SHAPES = [(d, bits) for d in range(4, 29) for bits in (2, 3, 4, 8)]
MAX_MB = 500
MAX_GROWTH_MB = 2  # after the first fifth, by when every device has sent
_READINGS = 10


async def soak(
    folder: Path, devices: int, rate: float, seconds: float
) -> tuple[LoadReport, list[float]]:
    """Also gives the server's resident megabytes at the end of each tenth of the time."""
    model, resident_mb = load_model(folder, "onnxruntime"), []
    scripts = staggered([exchanges(model, profile) for profile in model.profiles], devices)
    with server_process(folder, "--backend", "onnxruntime") as server:
        process = psutil.Process(server.process.pid)
        load = asyncio.create_task(drive(server.url, scripts, seconds, rate=rate))
        for _ in range(_READINGS):
            await asyncio.wait([load], timeout=seconds / _READINGS)
            if load.done():
                load.result()  # a failure to connect is told now, not at the end
            resident_mb.append(process.memory_info().rss / 1e6)
            note(f"{resident_mb[-1]:.1f} MB, {process.num_fds():,} open files")
        return await load, resident_mb


def main() -> int:
    parser = Parser("benchmarks.serving.soak", __doc__, "", "--devices 1000 --seconds 30")
    parser.add_argument("--devices", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=500, help="packets/s (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=600, help="default: %(default)s")
    arguments = parser.parse_args()
    from benchmarks.synthetic import random_fleet
    from export.server import export_server

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "server")
        export_server(random_fleet(64, SHAPES), folder)
        report, mb = uvloop.run(soak(folder, arguments.devices, arguments.rate, arguments.seconds))
    peak, growth = max(mb), max(mb) - mb[_READINGS // 5 - 1]
    print(f"{report.connections:,} devices over {len(SHAPES)} profiles, {arguments.seconds:g} s")
    print(f"Answers: {report.right:,} right, {report.wrong} wrong, {report.lost} lost")
    print(f"Latency: p50 {report.p50_ms:.2f} ms, p99 {report.p99_ms:.2f} ms")
    print(f"Memory: at most {peak:.1f} MB, {growth:.1f} MB more than after the first fifth")
    is_right = report.right and not (report.wrong or report.lost)
    return 0 if is_right and peak < MAX_MB and growth <= MAX_GROWTH_MB else 1


if __name__ == "__main__":
    run(main)
