"""Test error on the integer path, with default settings, beside the published figures."""

import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from benchmarks.public_data import LOADERS
from fewbytes import cli
from train.data.datasets import Dataset
from train.fleet import Profile
from train.fleets import add_profile, create_fleet
from train.training import fit

# From "Distributed Linear Dimensionality Reduction Assisted by Centralized NN for Classification",
# whose values are 4-byte floats.
PUBLISHED = {
    "yaleb": {"d4": 19.43, "d6": 11.26, "d10": 7.55, "d20": 5.86}
    | {"d5 added": 13.35, "d8 added": 9.31, "d15 added": 7.85},
    "mnist": {"d9": 3.92},
}
Errors = dict[str, float]


def _error(profile: Profile) -> float:
    assert profile.metrics
    return profile.metrics.error_percent


def _mixed_fleet(data: Dataset, seed: int, d: int, budgets: tuple[int, ...]) -> Errors:
    fleet = fit(data, d, payload_bytes=budgets, seed=seed)
    cli.note(f"  {', '.join(p.name for p in fleet.profiles)}; {fleet.training['recipe']}")
    wide, *narrow = fleet.profiles
    return {wide.name: _error(wide)} | {
        f"{budget} bytes": _error(profile) for budget, profile in zip(budgets, narrow, strict=True)
    }


def _yaleb(data: Dataset, seed: int) -> Errors:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "fleet")
        fleet = create_fleet(folder, data, d=(4, 6, 10), seed=seed)
        errors = {profile.name: _error(profile) for profile in fleet.profiles}
        errors |= {f"d{d} added": _error(add_profile(folder, d, seed=seed)) for d in (5, 8, 15)}
    return errors | _mixed_fleet(data, seed, 20, (4, 6))


def neighbours_errors(data: Dataset, d: int) -> Errors:
    """PCA and LDA in floats, then nearest neighbours, whose number is cross-validated."""
    assert data.test
    x, test_x = (part.x.reshape(len(part), -1).astype(float) for part in (data.train, data.test))
    projections = {
        "PCA": PCA(d, random_state=0),
        "LDA": LinearDiscriminantAnalysis(n_components=min(d, len(data.classes) - 1)),
    }
    errors = {}
    for name, projection in projections.items():
        pipeline = Pipeline([("project", projection), ("vote", KNeighborsClassifier())])
        tuned = GridSearchCV(pipeline, {"vote__n_neighbors": [1, 3, 5, 10]}).fit(x, data.train.y)
        errors[f"{name} + neighbours"] = 100 * float(np.mean(tuned.predict(test_x) != data.test.y))
    return errors


def measure(name: str, root: Path, seed: int) -> Errors:
    data = LOADERS[name](root, seed)
    if name == "yaleb":
        return _yaleb(data, seed)
    if name == "mnist":
        return _mixed_fleet(data, seed, 9, (6, 9))
    return {"d6": _error(fit(data, 6, seed=seed).profile())} | neighbours_errors(data, 6)


def main() -> None:
    parser = cli.Parser("benchmarks.accuracy", __doc__, "data", "data --only yaleb --seeds 1")
    parser.add_argument("data", type=Path, help="a folder laid out as docs/results.md says")
    parser.add_argument("--only", nargs="+", choices=LOADERS, default=list(LOADERS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keeps finished runs, to resume")
    args = parser.parse_args()

    print(f"{'data':<11} {'profile':<17} {'published':>9} {'mean':>6}  each seed")
    for name in args.only:
        runs = defaultdict(list)
        for seed in range(args.seeds):
            cli.note(f"{name}, seed {seed}")
            kept = args.keep and args.keep / f"{name}-{seed}.json"
            if kept and kept.exists():
                errors = json.loads(kept.read_bytes())
            else:
                errors = measure(name, args.data, seed)
            if kept:
                args.keep.mkdir(parents=True, exist_ok=True)
                kept.write_text(json.dumps(errors))
            for row, error in errors.items():
                runs[row].append(error)
        for row, each in runs.items():
            published = PUBLISHED.get(name, {}).get(row, "")
            listed = " ".join(f"{error:.2f}" for error in each)
            mean = statistics.mean(each)
            print(f"{name:<11} {row:<17} {published:>9} {mean:>6.2f}  {listed}", flush=True)


if __name__ == "__main__":
    cli.run(main)
