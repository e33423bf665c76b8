"""The data sets behind the accuracy figures. docs/results.md lists their files and credits."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from train.data.datasets import Arrays, Dataset, from_arrays
from train.data.loading import load_dataset


def _ecg(root: Path, name: str) -> Dataset:
    return load_dataset(root / f"ecg/{name}_TRAIN.tsv", root / f"ecg/{name}_TEST.tsv")


def unaligned_gestures(count: int, seed: int) -> Arrays:
    """Made-up 3-axis traces of 4 movements, at any moment, pace and strength, under heavy noise."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 4
    onset, pace = rng.uniform(15, 81, (count, 1)), rng.uniform(0.8, 1.25, (count, 1))
    t = (np.arange(96) - onset) * pace
    tap, swing, shake = np.exp(-((t / 6) ** 2)), np.sin(t / 5), np.sin(t / 2.5)
    envelope = np.exp(-((t / 20) ** 2))
    movements = np.array(
        [
            [2 * tap, 0 * t, swing * envelope],
            [swing * envelope, np.cos(t / 5) * envelope, 0 * t],
            [swing * envelope, -np.cos(t / 5) * envelope, 0 * t],
            [shake * envelope, 0 * t, -tap],
        ]
    )
    x = movements[y, :, np.arange(count)].transpose(0, 2, 1) * rng.lognormal(0, 0.3, (count, 1, 1))
    return (x + rng.normal(0, 0.8, x.shape)).astype(np.float32), y


def uneven_table(count: int, seed: int) -> Arrays:
    """Made-up readings of 128 sensors, on scales from 0.01 to 1,000, for 6 substances.

    Nearly all of their spread comes from the amount and from a drift that the sensors share.
    """
    rng = np.random.default_rng(seed)
    y, amounts = np.arange(count) % 6, rng.lognormal(0, 0.6, (count, 1))
    signatures = 1 + 0.05 * rng.normal(size=(6, 128))
    drift = (
        rng.normal(size=(count, 48)) * 0.3 / np.arange(1, 49) ** 0.5 @ rng.normal(size=(48, 128))
    )
    x = amounts ** rng.uniform(0.5, 1, 128) * signatures[y] + drift
    x += rng.normal(0, 0.05, x.shape)
    return (x * 10 ** rng.uniform(-2, 3, 128)).astype(np.float32), y


Loader = Callable[[Path, int], Dataset]  # from the data's folder and a seed

LOADERS: dict[str, Loader] = {
    "yaleb": lambda root, seed: load_dataset(root / "yaleb/YaleB_32x32.mat", seed=seed),
    "mnist": lambda root, seed: load_dataset(root / "mnist"),
    "optdigits": lambda root, seed: load_dataset(root / "optdigits"),
    "uneven-table": lambda root, seed: from_arrays(*uneven_table(2400, seed), seed=seed),
}
SIGNALS: dict[str, tuple[Loader, int]] = {  # each with its payload bytes
    "activity": (lambda root, seed: load_dataset(root / "activity.npz"), 7),
    "keywords": (
        lambda root, seed: load_dataset(root / "keywords", names="{group}_*", events=True),
        7,
    ),
    "bearing": (lambda root, seed: load_dataset(root / "bearing", window=512), 4),
    "gestures": (lambda root, seed: load_dataset(root / "gestures", window=208), 4),
    "ecg200": (lambda root, seed: _ecg(root, "ECG200"), 7),
    "twoleadecg": (lambda root, seed: _ecg(root, "TwoLeadECG"), 7),
}
