"""Test error on sound, motion and heartbeats with default settings, and how well events are found.

Each fleet is kept, so that a repeated run only scores it again.
"""

import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from benchmarks.meter import cpu_seconds
from benchmarks.public_data import SIGNALS
from fewbytes import cli
from fewbytes.front_ends.trigger import EventCutter, Trigger
from harness.conditions import errors_under_conditions
from train.fleet import Fleet
from train.fleets import create_fleet
from train.store import FLEET, load_fleet

Figures = dict[str, float]

_MINUTES, _WORDS, _NOISE_DB = 10, 200, 20
_BACKGROUND = "silence"  # the class whose clips hold no event


def _noises(clips: list[NDArray[Any]], count: int, rng: np.random.Generator) -> dict[str, Any]:
    """Of unit power: pink, and the data's own backgrounds, which change with every clip."""
    spectrum = np.fft.rfft(rng.normal(size=count))
    pink = np.fft.irfft(spectrum / np.arange(len(spectrum)).clip(count / 800) ** 0.5)
    audible = [clip / clip.std() for clip in clips if clip.std() > 3]
    drawn = rng.integers(len(audible), size=count // min(map(len, audible)) + 1)
    return {
        "pink": pink / pink.std(),
        "recorded": np.concatenate([audible[i] for i in drawn])[:count],
    }


def _found(trigger: Trigger, words: list[NDArray[Any]], noise: NDArray[Any]) -> tuple[float, float]:
    """The percentage of words with exactly one event, which holds their peak; and other events."""
    stream = noise * np.median([word.std() for word in words]) * 10 ** (-_NOISE_DB / 20)
    starts = np.arange(len(words)) * (len(noise) // len(words)) + trigger.window
    for start, word in zip(starts, words, strict=True):
        stream[start : start + len(word)] += word
    readings = stream.clip(-32768, 32767).astype(np.int16)[:, None]
    first = np.array([start for start, _ in EventCutter(trigger).feed(readings)])[:, None]
    peaks = starts + [np.abs(word.astype(int)).argmax() for word in words]
    holds_peak = (first <= peaks) & (peaks < first + trigger.window)
    is_within = (starts <= first + trigger.pre_roll) & (first < np.add(starts, [*map(len, words)]))
    once = holds_peak.any(axis=0) & (is_within.sum(axis=0) <= 1)
    return 100 * float(once.mean()), float((~is_within.any(axis=1)).sum())


def _event_figures(fleet: Fleet, test: Path, seed: int) -> Figures:
    trigger, rate_hz = fleet.preparation.trigger, fleet.preparation.sample_type.rate_hz
    assert trigger and rate_hz
    paths, rng = sorted(test.glob("*/*.wav")), np.random.default_rng(seed)
    clips = [soundfile.read(path, dtype="int16")[0] for path in paths]
    y = fleet.class_numbers([path.parent.name for path in paths])
    (results,) = errors_under_conditions(fleet, clips, y, seed=seed).values()
    figures = {f"error, {result.title}": result.error_percent for result in results[1:]}
    is_word = y != fleet.classes.index(_BACKGROUND)
    words = [clips[at] for at in rng.permutation(np.flatnonzero(is_word))[:_WORDS]]
    backgrounds = [clips[at] for at in np.flatnonzero(~is_word)]
    for name, noise in _noises(backgrounds, round(60 * _MINUTES * rate_hz), rng).items():
        once, false = _found(trigger, words, noise)
        figures[f"found once in {name} noise, %"] = once
        figures[f"false events a minute in {name} noise"] = false / _MINUTES
    return figures


def measure(name: str, root: Path, seed: int, kept: Path) -> Figures:
    folder, (load, payload_bytes) = kept / f"{name}-{seed}", SIGNALS[name]
    if not (folder / FLEET).exists():
        started = cpu_seconds()
        create_fleet(folder, load(root, seed), payload_bytes=payload_bytes, seed=seed)
        cli.note(f"  trained in {cpu_seconds() - started:.0f} s of CPU time")
    fleet = load_fleet(folder)
    profile = fleet.profile()
    assert profile.metrics
    cli.note(f"  {profile.name}; {fleet.preparation.describe_front_ends()}")
    figures = {f"error at {payload_bytes} bytes": profile.metrics.error_percent}
    if fleet.preparation.trigger:
        figures |= _event_figures(fleet, root / name / "test", seed)
    return figures


def main() -> None:
    parser = cli.Parser("benchmarks.signals", __doc__, "data", "data --only keywords --seeds 1")
    parser.add_argument("data", type=Path, help="a folder laid out as docs/results.md says")
    parser.add_argument("--only", nargs="+", choices=SIGNALS, default=list(SIGNALS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, default=Path("build/signals"), metavar="DIR")
    args = parser.parse_args()

    rows: list[list[str]] = [["data", "figure", "mean", "each seed"]]
    for name in args.only:
        runs = defaultdict(list)
        for seed in range(args.seeds):
            cli.note(f"{name}, seed {seed}")
            for figure, value in measure(name, args.data, seed, args.keep).items():
                runs[figure].append(value)
        for figure, each in runs.items():
            listed = " ".join(f"{value:.2f}" for value in each)
            rows.append([name, figure, f"{statistics.mean(each):.2f}", listed])
    print(cli.table(rows))


if __name__ == "__main__":
    cli.run(main)
