"""Short fits that between them reach all of training. Each takes a seed and a checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.gpu import require
from benchmarks.public_data import unaligned_gestures
from fewbytes.front_ends.learned_filters import LearnedFilters
from train.data.datasets import from_arrays
from train.data.loading import load_dataset
from train.fitting.recipe import Recipe
from train.fleet import Fleet
from train.model.architecture import Architecture
from train.model.sizes import ProfileSize
from train.relearn.relearning import relearn
from train.training import fit, fit_profile

_EVERY_AUGMENTATION = Recipe(
    centre=False,
    whitening=0.55,
    noise=0.125,
    neighbours=True,
    warp=0.006,
    shift=0.03,
    mirror=0.125,
    lighting=0.25,
    start="lda",
)
_PRUNED_FLASH_BYTES = 500
_FIRST_CLASSES = 8
_fit = partial(fit, effort="quick")


@contextmanager
def without_gpu() -> Iterator[None]:
    """Training takes the GPU whenever torch shows one."""
    with mock.patch("torch.cuda.is_available", lambda: False):
        yield


def _searched(**run: Any) -> Fleet:
    return _fit(load_dataset(), 6, payload_bytes=4, **run)


def _of_kind(architecture: Architecture, **run: Any) -> Fleet:
    settings: dict[str, Any] = {"recipe": Recipe(start="pca"), "epochs": 12, "raw": True}
    return _fit(load_dataset(), 16, architecture=architecture, **settings | run)


def _pruning(**run: Any) -> Fleet:
    settings: dict[str, Any] = {"recipe": _EVERY_AUGMENTATION, "epochs": 60}
    fleet = _fit(load_dataset(), 10, 4, max_flash=_PRUNED_FLASH_BYTES, **settings | run)
    projection: Any = fleet.profile().encoder.projection
    require(np.mean(projection.weights == 0) >= 0.5, "W was not pruned.")
    return fleet


def _signal_cnn(**run: Any) -> Fleet:
    data = from_arrays(*unaligned_gestures(1200, 0))
    settings: dict[str, Any] = {"recipe": Recipe(shift=0.03, negate=True), "epochs": 12}
    small = Architecture("cnn", (16, 32), 64)
    return _fit(data, raw=True, architecture=small, **settings | run)


def _filters(**run: Any) -> Fleet:
    """On sound, where they follow a spectrum: one, two or three beeps of any pitch."""
    rng, y, t = np.random.default_rng(0), np.arange(480) % 3, np.arange(3200) / 8000
    since = t - rng.uniform(0.03, 0.1, (len(y), 1))
    beeps = np.sin(10 * np.pi * since) ** 4 * (since > 0) * (since < 0.1 * (1 + y[:, None]))
    x = 8000 * beeps * np.sin(2 * np.pi * rng.uniform(800, 2400, (len(y), 1)) * t)
    data = from_arrays(rng.normal(x, 60).astype(np.int16), y)
    fleet = _fit(data, 4, front_end="filters", **run)
    require(isinstance(fleet.preparation.front_ends[-1], LearnedFilters), "No filter was learned.")
    return fleet


def _relearning(**run: Any) -> Fleet:
    """A profile is added behind the frozen classifier, and then both learn two more classes."""
    digits = load_dataset()
    assert digits.test
    parts = digits.train, digits.test
    first = [(own.x[own.y < _FIRST_CLASSES], own.y[own.y < _FIRST_CLASSES]) for own in parts]
    later = [(own.x[own.y >= _FIRST_CLASSES], own.y[own.y >= _FIRST_CLASSES]) for own in parts]
    data = from_arrays(*first[0], first[1])
    fleet = _fit(data, 16, recipe=Recipe(), **run)
    added = fit_profile(fleet, data.train, (ProfileSize(12),), effort="quick")
    fleet = replace(fleet, profiles=(*fleet.profiles, added))
    return relearn(fleet, later[0], test=later[1], force=True).fleet


FITS: dict[str, Callable[..., Fleet]] = {
    "filters": _filters,
    "relearning": _relearning,
    "pruning": _pruning,
    "signal-cnn": _signal_cnn,
    "mlp": _searched,
    "cnn": partial(_of_kind, Architecture("cnn", (32, 64), 128)),
    "rp-mlp": partial(_of_kind, Architecture("rp-mlp")),
    "rp-cnn": partial(_of_kind, Architecture("rp-cnn", (32, 64), 128)),
    "rp-cnn-2": partial(_of_kind, Architecture("rp-cnn", (32, 64), 128, approach=2)),
    "dense": partial(_of_kind, Architecture("dense", (256, 256))),
    "rp-dense": partial(_of_kind, Architecture("rp-dense", (256, 256), n=48)),
}
