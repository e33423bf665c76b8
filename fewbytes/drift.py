"""How far payloads lie from those of training, told from a summary that holds no sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

DriftReference = Mapping[str, NDArray[Any]]
_MAX_VALUES = 64


def _distances(reference: DriftReference, levels: NDArray[np.uint8]) -> NDArray[np.float32]:
    points, centres = levels[:, reference["columns"]] @ reference["whitening"], reference["centres"]
    nearest = ((centres**2).sum(axis=1) - 2 * points @ centres.T).min(axis=1)
    return np.asarray(nearest + (points**2).sum(axis=1))


def drift_reference(levels: NDArray[np.uint8], labels: NDArray[Any]) -> DriftReference | None:
    """A summary of a profile's training levels [n, d], whose classes are labels [n]."""
    if len(labels) < 20:
        return None
    columns = np.unique(np.linspace(0, levels.shape[1] - 1, _MAX_VALUES).astype(np.int32))
    values = levels[:, columns].astype(np.float64)
    _, classes = np.unique(labels, return_inverse=True)
    means = np.stack([values[classes == each].mean(axis=0) for each in range(classes.max() + 1)])
    spread = values - means[classes]
    variances, axes = np.linalg.eigh(spread.T @ spread / len(spread))
    whitening = (axes / np.sqrt(variances + 1 / 12)).astype(np.float32)
    centres = (means @ whitening).astype(np.float32)
    reference = {"columns": columns, "whitening": whitening, "centres": centres}
    return reference | {"limit": np.quantile(_distances(reference, levels), [0.99])}
