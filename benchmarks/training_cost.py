"""Time and memory of the training commands, beside the paper's recipe and as the data grows.

The paper's recipe takes up to an hour, so some of its steps are timed and scaled to its length.
Ours is the whole command: start-up, reading, search, fit and saving. Both get the threads that
OMP_NUM_THREADS allows.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.meter import run_python
from benchmarks.shared_tables.paper_recipe import (
    PAPER_RECIPES,
    PaperNetwork,
    paper_optimiser,
    paper_step,
)
from fewbytes import cli
from train.data.loading import load_dataset

_TIMED_STEPS = 30
PAPER_RUNS = {"yaleb": ("yaleb/YaleB_32x32.mat", (4, 6, 10)), "mnist": ("mnist", (9,))}


def paper_seconds(name: str, root: Path) -> float:
    (path, d), recipe = PAPER_RUNS[name], PAPER_RECIPES[name]
    data = load_dataset(root / path)
    x, y = torch.tensor(data.train.x).flatten(1) / 255, torch.tensor(data.train.y)
    network = PaperNetwork(recipe, x.shape[1], len(data.classes), d)
    optimiser, times = paper_optimiser(network, recipe), []
    for _ in range(_TIMED_STEPS):
        started = time.perf_counter()
        rows = torch.randint(len(x), (len(d), recipe.batch))
        paper_step(network, optimiser, x[rows], y[rows])
        times.append(time.perf_counter() - started)
    return float(np.median(times)) * recipe.steps(len(x))


def _report(case: str, module: str, *arguments: object) -> float:
    (output,), seconds, peak_mb = run_python(["-m", module, *arguments, "--json"])
    errors = [f"{p['name']} {p['error_percent']:.2f}%" for p in json.loads(output)["profiles"]]
    print(f"{case:<34} {seconds:>7.1f} s {peak_mb:>7,.0f} MB  {', '.join(errors)}", flush=True)
    return seconds


def _against_the_paper(name: str, root: Path, fleet: Path) -> None:
    path, d = PAPER_RUNS[name]
    ours_s = _report(name, "train", "--data", root / path, "--fleet", fleet, "--d", *d)
    paper_s = paper_seconds(name, root)
    print(f"  the paper's recipe: {paper_s:,.0f} s, {paper_s / ours_s:.1f} times as long")
    added_s = _report(f"{name}, adding d=8", "train.add_device", "--fleet", fleet, "--d", 8)
    print(f"  {added_s / ours_s:.2f} of the fleet's time")


def _made_up(path: Path, count: int, shape: tuple[int, ...]) -> int:
    """Ten classes of two clusters each, in noisy bytes. Returns the size of the samples."""
    rng = np.random.default_rng(0)
    centres = rng.integers(0, 56, (20, *shape), dtype=np.uint8)
    cluster = np.arange(count) % 20
    x = centres[cluster] + rng.integers(0, 200, (count, *shape), dtype=np.uint8)
    np.savez(path, x=x, y=cluster % 10)
    return x.nbytes


def main() -> None:
    made_up: dict[str, tuple[int, tuple[int, ...]]]
    made_up = {f"{n}": (n * 4 // 3, (120,)) for n in (6000, 60_000, 600_000)}
    made_up["224x224x3"] = (800, (224, 224, 3))
    cases = [*PAPER_RUNS, *made_up]
    parser = cli.Parser("benchmarks.training_cost", __doc__, "data", "data --only yaleb 60000")
    parser.add_argument("data", type=Path, help="a folder laid out as docs/results.md says")
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    args = parser.parse_args()
    print(f"{torch.get_num_threads()} threads")
    for name in args.only:
        with tempfile.TemporaryDirectory() as scratch:
            fleet, path = Path(scratch, "fleet"), Path(scratch, "data.npz")
            if name in PAPER_RUNS:
                _against_the_paper(name, args.data, fleet)
            else:
                case = f"made up, {name} ({_made_up(path, *made_up[name]) / 1e6:,.0f} MB)"
                _report(case, "train", "--data", path, "--fleet", fleet, "--d", 6)


if __name__ == "__main__":
    cli.run(main)
