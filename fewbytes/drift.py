"""Which payloads are unlike those of training, told from a summary that holds no sample.

The summary is a few Gaussians for each class, and some for made-up junk. A payload is odd if junk
explains it better than any class does, or if it is far from every class. Distance alone is not
enough: at one bit a value no payload is far from another. Each payload is judged by itself, so a
device that sees one class only is as ordinary as one that sees them all.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

DriftReference = Mapping[str, NDArray[Any]]
Floats = NDArray[np.floating[Any]]

_MAX_VALUES = 64  # of a longer payload, evenly spaced ones stand for all
_MAX_SAMPLES = 8192
_SMALLEST_CLUSTER = 5  # the mean of fewer would give samples away
_CLASS_CLUSTERS, _CLASS_CLUSTERS_IN_ALL, _JUNK_CLUSTERS = 4, 64, 32
_LEVEL_VARIANCE = 1 / 24  # added, since a level may never vary within a class
_SHARED_VARIANCE = 0.1  # a cluster's variance takes this much from the pooled one
_JUNK_LIKE_SHARE = 0.03  # of the training payloads, at most
_FAR = 1.5  # times the squared distance within which 99% of them lie
_ONE_THREAD_MULTIPLIES = 1 << 18  # OpenBLAS would wake its threads for more


def _clusters(points: Floats, count: int) -> list[Floats]:
    """By k-means, which is written out because this package needs only numpy."""
    clusters = [points[[at]] for at in np.linspace(0, len(points) - 1, max(1, count)).astype(int)]
    for _ in range(8):
        centres = np.stack([cluster.mean(axis=0) for cluster in clusters])
        nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        clusters = [points[nearest == each] for each in np.unique(nearest)]
    return [cluster for cluster in clusters if len(cluster) >= _SMALLEST_CLUSTER]


def _product(rows: Floats, matrix: Floats) -> Floats:
    step = max(1, _ONE_THREAD_MULTIPLIES // matrix.size)
    return np.concatenate([rows[at : at + step] @ matrix for at in range(0, len(rows), step)])


def _scores(reference: DriftReference, levels: NDArray[np.uint8]) -> Floats:
    """[2, n]: the squared distance from the classes, and twice the log odds on junk."""
    values = levels[:, reference["columns"]].astype(np.float32)
    points = _product(values - reference["origin"], reference["whitening"])
    means, variances, good = reference["means"], reference["variances"], int(reference["good"])
    weights = np.hstack([1 / variances, -2 * means / variances]).T
    distances = np.ascontiguousarray(_product(np.hstack([points**2, points]), weights).T)
    distances += (means**2 / variances).sum(axis=1, keepdims=True)  # [clusters, n]
    surprise = distances + np.log(variances).sum(axis=1, keepdims=True)
    odds = surprise[:good].min(axis=0) - surprise[good:].min(axis=0, initial=1e30)
    return np.stack([distances[:good].min(axis=0), odds])


def drift_reference(
    levels: NDArray[np.uint8], labels: NDArray[Any], junk_levels: NDArray[np.uint8] | None = None
) -> DriftReference | None:
    """A summary of a profile's training levels [n, d], and of junk that went through the same W.

    None if no class has enough samples to be summarised.
    """
    names, counts = np.unique(labels, return_counts=True)
    if not len(names := names[counts >= _SMALLEST_CLUSTER]):
        return None
    columns = np.unique(np.linspace(0, levels.shape[1] - 1, _MAX_VALUES).astype(np.int32))
    rng, most = np.random.default_rng(0), max(200, _MAX_SAMPLES // len(names))
    rows = [rng.permutation(np.flatnonzero(labels == name))[:most] for name in names]
    origin = levels[:, columns].mean(axis=0).astype(np.float32)
    classes = [levels[own[:, None], columns] - origin for own in rows]
    spread = np.concatenate([own - own.mean(axis=0) for own in classes])
    pooled, axes = np.linalg.eigh(np.atleast_2d(np.cov(spread.T)))
    whitening = (axes / np.sqrt(pooled + _LEVEL_VARIANCE)).astype(np.float32)

    each = min(_CLASS_CLUSTERS, _CLASS_CLUSTERS_IN_ALL // len(classes))
    clusters = [c for own in classes for c in _clusters(own @ whitening, min(each, len(own) // 50))]
    good = len(clusters)
    if junk_levels is not None and len(junk_levels):
        junk = (rng.permutation(junk_levels[:, columns])[:_MAX_SAMPLES] - origin) @ whitening
        clusters += _clusters(junk, min(_JUNK_CLUSTERS, len(junk) // 20))
    variances = np.stack([cluster.var(axis=0) for cluster in clusters])
    reference = {
        "columns": columns,
        "origin": origin,
        "whitening": whitening,
        "means": np.stack([cluster.mean(axis=0) for cluster in clusters]),
        "variances": _SHARED_VARIANCE + (1 - _SHARED_VARIANCE) * variances,
        "good": np.array(good),  # the clusters after these are junk's
    }
    distances, odds = _scores(reference, levels[np.concatenate(rows)])
    far = _FAR * max(np.quantile(distances, 0.99), len(columns))
    limits = [far, max(0, np.quantile(odds, 1 - _JUNK_LIKE_SHARE))]
    return reference | {"limits": np.array(limits, np.float32)}


def is_odd(reference: DriftReference, levels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """For each of levels [n, d], with n above 0, whether it is unlike training."""
    return np.asarray((_scores(reference, levels) > reference["limits"][:, None]).any(axis=0))
