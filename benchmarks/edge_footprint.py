"""Time the edge runtime from start to exit, against a real server, and take its peak memory."""

import json
import statistics
import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmarks.meter import run_python
from fewbytes.cli import Parser, run, table

START_LIMIT_S, MEMORY_LIMIT_MB = 0.3, 60
_SHAPE = (32, 32)
# The least that any Python program on LiteRT can cost: no checks, no preparation, no link.
_BARE = """
import sys, numpy
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], numpy.zeros((1, 1024), "u1"))
interpreter.invoke()
"""


@dataclass(frozen=True)
class Result:
    case: str
    samples: int
    seconds: float  # the median
    peak_mb: float  # the greatest


def _measure(case: str, samples: int, arguments: list[str], stdin: Path, runs: int) -> Result:
    readings = []
    for _ in range(runs):
        with stdin.open("rb") as source:
            labels, elapsed_s, peak_mb = run_python(arguments, source)
        if samples and len(labels) != samples:
            raise RuntimeError(f"{case} printed {len(labels)} labels for {samples} samples.")
        readings.append((elapsed_s, peak_mb))
    seconds, peaks_mb = zip(*readings, strict=True)
    return Result(case, samples, round(statistics.median(seconds), 3), round(max(peaks_mb), 1))


def _write_inputs(folder: Path, samples: int) -> None:
    import numpy as np
    from PIL import Image
    from scipy.io import wavfile

    from benchmarks.synthetic import random_fleet
    from export.device import export_device
    from export.server import export_server
    from fewbytes.preparation import Preparation
    from fewbytes.schema import Schema

    fleet, pictures = random_fleet(1024, [(6, 8)]), Preparation.of_bytes(_SHAPE)
    encoder = replace(fleet.profiles[0].encoder, preparation=pictures)
    profile = replace(fleet.profiles[0], encoder=encoder)
    fleet = replace(fleet, preparation=pictures, profiles=(profile,))
    export_device(fleet, profile, folder / "device")
    export_server(fleet, folder / "server")
    x = np.random.default_rng(0).integers(0, 256, (samples, *_SHAPE), np.uint8)
    np.save(folder / "one.npy", x[:1])
    np.save(folder / "bytes.npy", x)
    np.save(folder / "floats.npy", x[: samples // 8].astype(np.float64))
    np.save(folder / "columns.npy", np.asfortranarray(x[: samples // 8]))
    x.tofile(folder / "frames")
    rows = "".join(",".join(map(str, row)) + "\n" for row in x[:100].reshape(100, -1).tolist())
    (folder / "one.csv").write_text(rows[: rows.index("\n")])
    (folder / "table.csv").write_text(rows * (samples // 800))
    sound = x.reshape(-1).view(np.int16)[: samples // 8 * 1024]
    wavfile.write(folder / "sound.wav", 16_000, sound & 0xFF)
    encoder = replace(encoder, preparation=replace(pictures, reading=Schema(window=1024, width=1)))
    export_device(fleet, replace(profile, encoder=encoder), folder / "listener")
    Image.fromarray(x[0]).convert("RGB").resize((4000, 3000)).save(folder / "photo.jpg")


def measure(folder: Path, samples: int, runs: int) -> list[Result]:
    from server_runtime.process import server_process

    _write_inputs(folder, samples)
    with server_process(folder / "server") as server:
        edge = ["-m", "edge_runtime", f"--model={folder / 'device'}", f"--server={server.url}"]
        one, frames = str(folder / "one.npy"), folder / "frames"
        cases = {
            "bare LiteRT script": (0, ["-c", _BARE, str(folder / "device" / "model.tflite")]),
            "--help": (0, [*edge, "--help"]),
            "one sample": (1, [*edge, one]),
            "one sample, on numpy": (1, [*edge, "--runtime=numpy", one]),
            "a 12-megapixel JPEG": (1, [*edge, str(folder / "photo.jpg")]),
            "one row of CSV": (1, [*edge, str(folder / "one.csv")]),
            "a CSV table": (samples // 800 * 100, [*edge, str(folder / "table.csv")]),
            "a WAV recording": (
                samples // 8,
                [*edge, f"--model={folder / 'listener'}", str(folder / "sound.wav")],
            ),
            ".npy of uint8": (samples, [*edge, str(folder / "bytes.npy")]),
            ".npy of float64": (samples // 8, [*edge, str(folder / "floats.npy")]),
            ".npy, column-major": (samples // 8, [*edge, str(folder / "columns.npy")]),
            "stdin, spooled on disk": (samples, [*edge, f"--spool={folder / 'spool'}", "-"]),
        }
        return [
            _measure(case, count, arguments, frames, runs if count <= 1 else min(runs, 3))
            for case, (count, arguments) in cases.items()
        ]


def main() -> int:
    parser = Parser("benchmarks.edge_footprint", __doc__, "", "--samples 50000 --json")
    parser.add_argument("--samples", type=int, default=500_000, help="of 1,024 bytes each")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder), options.samples, options.runs)
    if options.json:
        print(json.dumps({"results": [asdict(result) for result in results]}))
    else:
        rows = [(r.case, f"{r.samples:,}", f"{r.seconds:.3f}", r.peak_mb) for r in results]
        print(table([("Case", "Samples", "Seconds", "Peak MB"), *rows]))
    is_slow = any(r.seconds > START_LIMIT_S for r in results if r.samples <= 1)
    return int(is_slow or any(r.peak_mb > MEMORY_LIMIT_MB for r in results))


if __name__ == "__main__":
    run(main)
