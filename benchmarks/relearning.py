"""How well a fleet says ?, and learns classes that it never met, at 7 bytes.

Some classes are left out of training. They should get ?, and then be learned behind the frozen W:
once from their raw samples, and once from their logged payloads alone. Each first fleet is kept,
so that a repeated run only relearns and scores again.
"""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.meter import cpu_seconds
from benchmarks.public_data import LOADERS, SIGNALS
from fewbytes import cli
from train.data.datasets import Dataset
from train.fleet import Fleet, Samples
from train.junk import SCALED_KINDS, UNSEEN_KINDS, junk_samples
from train.relearn.relearning import relearn
from train.store import FLEET, load_fleet, save_fleet
from train.training import fit

Figures = dict[str, float]

PAYLOAD_BYTES, _JUNK_SAMPLES = 7, 500
SEEDS = {"yaleb": 3, "mnist": 1, "keywords": 1}


def left_out(name: str, classes: Sequence[str], seed: int) -> list[str]:
    if name == "yaleb":
        return [classes[at] for at in np.random.default_rng(seed).permutation(len(classes))[:10]]
    return ["6", "7", "8", "9"] if name == "mnist" else ["up", "yes"]


def only(data: Dataset, names: Sequence[str]) -> Dataset:
    """The samples of these classes, numbered in this order."""
    numbers = np.array([names.index(name) if name in names else -1 for name in data.classes])

    def part(samples: Samples | None) -> Samples:
        assert samples
        return replace(samples, y=numbers[samples.y]).take(numbers[samples.y] >= 0)

    return replace(
        data, train=part(data.train), test=part(data.test), classes=tuple(names), source=None
    )


def _percent(flags: Any) -> float:
    return 100 * float(np.mean(flags))


def unknown_figures(fleet: Fleet, good: Samples, others: Samples, seed: int) -> Figures:
    profile = fleet.profile()
    levels = [profile.encoder.levels(part.x) for part in (good, others)]
    answers, unheard = (fleet.answers(profile, own) for own in levels)
    both, is_known = np.concatenate(levels), ~answers.is_unknown
    scores = profile.calibration.scores(fleet.logits(profile, both), profile.distances(both))
    figures = {
        "error before relearning": _percent(answers.nearest != good.y),
        "good samples answered ?": _percent(answers.is_unknown),
        "good samples with a label: mean confidence": _percent(answers.confidence[is_known]),
        "good samples with a label: right": _percent((answers.nearest == good.y)[is_known]),
        "classes left out answered ?": _percent(unheard.is_unknown),
        "classes left out: AUROC": 100 * roc_auc_score(np.arange(len(both)) < len(good), scores),
    }
    some = good.take(np.random.default_rng(seed).permutation(len(good))[:_JUNK_SAMPLES])
    for kind, x in junk_samples(some.x, fleet.preparation, seed + 1).items():
        junk = fleet.answers(profile, profile.encoder.levels(x))
        title = f"junk, {kind}{' (never made up)' * (kind in UNSEEN_KINDS)}: ?"
        figures[title] = _percent(junk.is_unknown)
        if kind in SCALED_KINDS:
            figures[f"{title} or right"] = _percent(junk.is_unknown | (junk.nearest == some.y))
    return figures


def write_logs(fleet: Fleet, new: Dataset, folder: Path) -> dict[str, Any]:
    """As if one device had seen each new class. Of a result, only what relearning reads."""
    encoder, moment = fleet.profile().encoder, "2027-01-01T00:00:00.000+00:00"
    with (folder / "results.jsonl").open("w") as file:
        for at, payload in enumerate(encoder.payloads(new.train.x)):
            result = {"device": f"unit-{new.train.y[at]}", "sequence": at, "sample": 0}
            result |= {"tag": f"{encoder.tag:06x}", "payload": payload.tobytes().hex()}
            print(json.dumps(result | {"sample_time": moment}), file=file)
    rows = (f"unit-{at},{moment},{moment},{name}" for at, name in enumerate(new.classes))
    (folder / "labels.csv").write_text("\n".join(["device,from,to,label", *rows]))
    return {"results": folder / "results.jsonl", "labels": folder / "labels.csv"}


def relearned_figures(fleet: Fleet, old: Dataset, new: Dataset, seed: int, fit_s: float) -> Figures:
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        ways = {"raw samples": {"data": replace(new, test=None)}}
        for way, given in (
            ways | {"logged payloads": write_logs(fleet, new, Path(scratch))}
        ).items():
            started = cpu_seconds()
            done = relearn(fleet, seed=seed, force=True, **given)
            later = done.fleet
            if done.changes[0].is_worse:
                cli.note(f"  Without --force, the classifier from {way} would have been refused.")
            share = (cpu_seconds() - started) / fit_s
            wrong, unknown = [], []
            for data in (old, new):
                assert data.test
                answers = later.answers(
                    later.profile(), later.profile().encoder.levels(data.test.x)
                )
                wrong.append(answers.nearest != later.class_numbers(data.classes)[data.test.y])
                unknown.append(answers.is_unknown)
            figures |= {
                f"from {way}: error, old classes": _percent(wrong[0]),
                f"from {way}: error, new classes": _percent(wrong[1]),
                f"from {way}: error, all": _percent(np.concatenate(wrong)),
                f"from {way}: answered ?": _percent(np.concatenate(unknown)),
                f"from {way}: CPU time, of training's": 100 * share,
            }
    return figures


def measure(name: str, root: Path, seed: int, kept: Path) -> Figures:
    data = (SIGNALS[name][0] if name in SIGNALS else LOADERS[name])(root, seed)
    new = only(data, left_out(name, data.classes, seed))
    old = only(data, [each for each in data.classes if each not in new.classes])
    folder = kept / f"{name}-{seed}"
    if not (folder / FLEET).exists():
        started = cpu_seconds()
        fleet = fit(old, payload_bytes=PAYLOAD_BYTES, seed=seed)
        training = fleet.training | {"cpu_s": cpu_seconds() - started}
        save_fleet(replace(fleet, training=training), folder)
    fleet = load_fleet(folder)
    cli.note(f"  {fleet.profile().name}, trained in {fleet.training['cpu_s']:.0f} s of CPU time")
    assert old.test and new.test
    figures = unknown_figures(fleet, old.test, new.test, seed)
    return figures | relearned_figures(fleet, old, new, seed, fleet.training["cpu_s"])


def main() -> None:
    parser = cli.Parser("benchmarks.relearning", __doc__, "data", "data --only yaleb --seed 2")
    parser.add_argument("data", type=Path, help="a folder laid out as docs/results.md says")
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seed", type=int, nargs="+", help="default: 0 1 2 for yaleb, else 0")
    parser.add_argument("--keep", type=Path, default=Path("build/relearning"), metavar="DIR")
    args = parser.parse_args()

    for name in args.only:
        runs = defaultdict(list)
        for seed in args.seed or range(SEEDS[name]):
            cli.note(f"{name}, seed {seed}")
            for figure, value in measure(name, args.data, seed, args.keep).items():
                runs[figure].append(value)
        rows = [
            [figure, f"{statistics.mean(each):.2f}", " ".join(f"{x:.2f}" for x in each)]
            for figure, each in runs.items()
        ]
        print(cli.table([[f"{name}, in percent", "mean", "each seed"], *rows]), flush=True)


if __name__ == "__main__":
    cli.run(main)
