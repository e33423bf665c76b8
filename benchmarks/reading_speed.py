"""Time the reading of large data sets beside the bare library that decodes them."""

import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.meter import run_python
from fewbytes.cli import Parser, note, run

MOST_RATIO = 1.5
# Each script reads sys.argv[1], and prints the seconds that it took after its imports.
_TIMED = (
    "import sys, time\n{}\nstarted = time.perf_counter()\n{}\nprint(time.perf_counter() - started)"
)
_OURS = _TIMED.format(
    "import pyarrow.csv, PIL.Image, soundfile, scipy.sparse; "
    "from train.data.loading import load_dataset",
    "load_dataset(sys.argv[1], progress=True).summary()",
)
_PILLOW = _TIMED.format(
    "import glob, numpy; from PIL import Image",
    "numpy.stack([numpy.asarray(Image.open(p)) for p in sorted(glob.glob(sys.argv[1] + '/*/*'))])",
)
_ARROW = _TIMED.format("from pyarrow import csv", "csv.read_csv(sys.argv[1])")
_SOUNDFILE = _TIMED.format(
    "import glob, numpy, soundfile",
    "numpy.stack([soundfile.read(p, dtype='int16')[0] for p in glob.glob(sys.argv[1] + '/*/*')])",
)
_ARROW_EACH = _TIMED.format(
    "import glob; from pyarrow import csv",
    "[csv.read_csv(p) for p in glob.glob(sys.argv[1] + '/*/*')]",
)
CASES = {"wav": _SOUNDFILE, "logs": _ARROW_EACH}
CASES |= {"png": _PILLOW, "jpeg": _PILLOW, "sensors": _ARROW, "floats": _ARROW, "pixels": _ARROW}


@dataclass(frozen=True)
class Result:
    case: str
    seconds: float  # the least of the runs
    bare_seconds: float
    peak_mb: float
    bare_peak_mb: float


def _write_pictures(folder: Path, count: int, kind: str) -> None:
    """Grey 28x28 PNG files or colour 32x32 JPEG files, in ten classes."""
    import io

    import numpy as np
    from PIL import Image

    rng, contents = np.random.default_rng(0), []
    for _ in range(100):
        coarse = rng.integers(0, 256, (7, 7) if kind == "png" else (8, 8, 3), np.uint8)
        Image.fromarray(coarse).resize((4 * len(coarse),) * 2).save(file := io.BytesIO(), kind)
        contents.append(file.getvalue())
    for label in range(10):
        (folder / str(label)).mkdir(parents=True)
    for index in range(count):
        (folder / f"{index % 10}/{index}.{kind}").write_bytes(contents[index % len(contents)])


def _write_recordings(folder: Path, count: int, kind: str) -> None:
    """A quarter of a second of sound, or 200 rows of a clock and three axes, in ten classes."""
    import numpy as np
    import soundfile

    rng = np.random.default_rng(0)
    rows = [f"{x:.3f},{y:.3f},{z:.3f}" for x, y, z in rng.normal(size=(count + 200, 3))]
    for index in range(count):
        (place := folder / str(index % 10)).mkdir(exist_ok=True)
        if kind == "wav":
            soundfile.write(place / f"{index}.wav", rng.integers(-999, 999, 4000, np.int16), 16000)
        else:
            lines = (f"{10 * at},{row}\n" for at, row in enumerate(rows[index : index + 200]))
            (place / f"{index}.csv").write_text("time_ms,x,y,z\n" + "".join(lines))


def _write_table(path: Path, megabytes: int, kind: str) -> None:
    """8 floats, 64 floats or 784 bytes a row, and a text label."""
    import numpy as np

    rng = np.random.default_rng(0)
    floats = rng.normal(size=(1000, 8 if kind == "sensors" else 64)).round(5)
    x = rng.integers(0, 256, (1000, 784)) if kind == "pixels" else floats
    rows = "".join(f"{','.join(map(str, row))},c{at % 10}\n" for at, row in enumerate(x.tolist()))
    with path.open("w") as file:
        file.write("".join(f"v{at}," for at in range(x.shape[1])) + "label\n")
        for _ in range(max(1, round(megabytes * 1e6 / len(rows)))):
            file.write(rows)


def measure(case: str, pictures: int, megabytes: int, runs: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        if CASES[case] is _PILLOW:
            _write_pictures(path := Path(folder), pictures, case)
        elif CASES[case] is not _ARROW:
            _write_recordings(path := Path(folder), pictures // 10, case)
        else:
            _write_table(path := Path(folder) / "table.csv", megabytes, case)
        taken: dict[str, list[tuple[float, float]]] = {_OURS: [], CASES[case]: []}
        for _ in range(runs):
            for script, readings in taken.items():
                lines, _, peak_mb = run_python(["-c", script, path])
                readings.append((round(float(lines[-1]), 3), round(peak_mb)))
    ours, bare = map(min, taken.values())
    return Result(case, ours[0], bare[0], ours[1], bare[1])


def main() -> int:
    parser = Parser("benchmarks.reading_speed", __doc__, "", "--case floats --megabytes 50 --json")
    parser.add_argument("--case", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument(
        "--pictures", type=int, default=60_000, help="and a tenth as many recordings"
    )
    parser.add_argument("--megabytes", type=int, default=500, help="of a table")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
    results = []
    for case in options.case:
        results.append(r := measure(case, options.pictures, options.megabytes, options.runs))
        (note if options.json else print)(
            f"{case:8}{r.seconds:7.2f} s{r.peak_mb:7,} MB   bare{r.bare_seconds:7.2f} s"
            f"{r.bare_peak_mb:7,} MB   ratio {r.seconds / r.bare_seconds:.2f}"
        )
    if options.json:
        print(json.dumps({"results": [asdict(result) for result in results]}))
    return int(any(r.seconds > MOST_RATIO * r.bare_seconds for r in results))


if __name__ == "__main__":
    run(main)
