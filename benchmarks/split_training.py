"""Yale B dealt out to three devices: together against alone, and split against central."""

import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.meter import run_python
from benchmarks.public_data import LOADERS
from fewbytes import cli
from train.data.datasets import Dataset
from train.data.splits import stratified_folds
from train.fitting.recipe import EFFORTS, Recipe
from train.store import load_fleet
from train.training import fit

SIZES = {"a": 4, "b": 6, "c": 10}


def _dealt(data: Dataset, seed: int) -> dict[str, Dataset]:
    """Each has a third of the training part, and all of the test part."""
    hands = stratified_folds(data.train.y, len(SIZES), seed)
    return {name: replace(data, train=data.train.take(hands == k)) for k, name in enumerate(SIZES)}


def _line(case: str, errors: list[float], more: str = "") -> None:
    each = "  ".join(f"d={d} {error:5.2f}" for d, error in zip(SIZES.values(), errors, strict=True))
    print(f"{case:<8} {each}  mean {statistics.mean(errors):5.2f}  {more}", flush=True)


def measure(root: Path, seed: int, effort: str, scratch: Path) -> None:
    dealt = _dealt(LOADERS["yaleb"](root, seed), seed)
    arguments: list[object] = ["--seed", seed, "--effort", effort, "--json"]
    for name, data in dealt.items():
        assert data.test
        path = scratch / f"{name}.npz"
        np.savez(
            path, x_train=data.train.x, y_train=data.train.y, x_test=data.test.x, y_test=data.test.y
        )
        arguments += ["--device", name, path, f"d{SIZES[name]}"]
    for case, module in (("central", "train"), ("split", "train.split")):
        (output,), seconds, _ = run_python(["-m", module, *arguments, "--fleet", scratch / case])
        report = json.loads(output)
        traffic = [
            f"{row['up_bytes'] / 1e6:.1f} MB up and {row['down_bytes'] / 1e6:.1f} down"
            for row in report.get("traffic", ())
        ]
        errors = [profile["error_percent"] for profile in report["profiles"]]
        _line(case, errors, ", ".join([f"{seconds:.0f} s", *traffic]))

    errors, central = [], load_fleet(scratch / "central")
    for name, data in dealt.items():
        recipe = Recipe(**central.profile(name).training["recipe"])  # as its own search would find
        metrics = fit(data, SIZES[name], recipe=recipe, effort=effort, seed=seed).profile().metrics
        assert metrics
        errors.append(metrics.error_percent)
    _line("alone", errors)


def main() -> None:
    parser = cli.Parser("benchmarks.split_training", __doc__, "data")
    parser.add_argument("data", type=Path, help="a folder laid out as docs/results.md says")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", choices=EFFORTS, default="normal")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.data, args.seed, args.effort, Path(scratch))


if __name__ == "__main__":
    cli.run(main)
