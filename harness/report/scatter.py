"""The values that the server receives, in two dimensions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewbytes.encoder import Encoder
from train.fleet import Samples

MAX_CLASSES, MAX_DOTS = 10, 600


@dataclass(frozen=True)
class Scatter:
    clouds: dict[str, str]  # each class's dots, as an SVG path in a square of 400
    dots: int


def _plane(z: NDArray[np.float64], y: NDArray[np.int64]) -> NDArray[np.float64]:
    """[n, d] to [n, 2], along the two principal axes of the class means."""
    means = np.array([z[y == label].mean(axis=0) for label in np.unique(y)])
    # Two means span one axis; a little of the samples' own spread gives the other.
    spread = np.vstack([means - means.mean(axis=0), 1e-3 * (z - z.mean(axis=0))])
    return np.asarray(z @ np.linalg.svd(spread, full_matrices=False)[2][:2].T)


def scatter(encoder: Encoder, test: Samples, classes: tuple[str, ...]) -> Scatter:
    """Samples of the largest classes. With d = 1 each class gets a line of its own."""
    generator, sizes = np.random.default_rng(0), np.bincount(test.y)
    labels = np.sort(np.argsort(-sizes, kind="stable")[: min(MAX_CLASSES, np.count_nonzero(sizes))])
    picks = [generator.permutation(np.flatnonzero(test.y == label)) for label in labels]
    shown = test.take(np.concatenate([rows[: MAX_DOTS // len(labels)] for rows in picks]))
    z = encoder.levels(shown.x).astype(np.float64)
    if encoder.d == 1:
        z = np.column_stack([z, -np.searchsorted(labels, shown.y)])
    z += generator.uniform(-0.35, 0.35, z.shape)  # or coarse levels would hide one another
    z = z if z.shape[1] == 2 else _plane(z, shown.y)
    x, y = np.rint(10 + 380 * (z - z.min(axis=0)) / np.ptp(z, axis=0).clip(1e-9)).astype(int).T
    dots = np.array([f"M{across} {400 - up}h0" for across, up in zip(x, y, strict=True)])
    return Scatter({classes[k]: "".join(dots[shown.y == k]) for k in labels}, len(shown))
