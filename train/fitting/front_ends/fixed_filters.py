"""Draws many fixed kernels, with thresholds from the samples, and keeps the most telling."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.fixed_filters import TAPS, FixedFilters, Kernel, kernel_outputs
from fewbytes.front_ends.scaling import Scaling

MIN_TIME = 2 * TAPS
THRESHOLDS = 4
_PATTERNS = list(itertools.combinations(range(TAPS), 3))
_DRAWN_KERNELS, _DILATIONS = 384, 5
_MOST_DILATION = 32  # the device holds eight times as many instants
_MOST_POSITIONS = 256  # of a kernel in one sample; longer signals take a stride
_EXAMPLES = 256
_RIDGE = 0.1


def draw_filters(windows: NDArray[Any], scaling: Scaling, rng: np.random.Generator) -> FixedFilters:
    """For [n, time, channels]. A kernel's thresholds are random quantiles of its outputs."""
    count, time, channels = windows.shape
    widest = min(_MOST_DILATION, max(1, 2 * time // 3 // (TAPS - 1)))
    dilations = np.unique(np.geomspace(1, widest, _DILATIONS).round().astype(int)).tolist()
    places = list(itertools.product(range(channels), dilations))
    each = min(len(_PATTERNS), max(1, _DRAWN_KERNELS // len(places)))
    kernels = tuple(
        Kernel(channel, dilation, _PATTERNS[pattern])
        for channel, dilation in places
        for pattern in np.sort(rng.choice(len(_PATTERNS), each, replace=False))
    )
    stride = -(-time // _MOST_POSITIONS)
    some = windows[rng.permutation(count)[:_EXAMPLES]]
    outputs = kernel_outputs(
        kernels, scaling(some.reshape(len(some), -1)).reshape(some.shape), stride
    )
    bands = np.arange(THRESHOLDS)
    thresholds = (
        np.quantile(
            output, (bands + rng.uniform(0.1, 0.9, THRESHOLDS)) / THRESHOLDS, method="lower"
        )
        for output in outputs
    )
    return FixedFilters(kernels, tuple(tuple(own.tolist()) for own in thresholds), stride)


def most_telling(
    drawn: FixedFilters, x: NDArray[np.uint8], y: NDArray[np.int64], count: int
) -> tuple[FixedFilters, NDArray[np.intp]]:
    """Kernels by forward selection: each adds most to a ridge regression of the classes on x.

    x is the drawn filters' bytes. Returns the filters that are kept, and their columns of x.
    """
    centred = x - x.mean(axis=0, dtype=np.float32)
    centred /= centred.std(axis=0) + 2
    targets = np.eye(y.max() + 1, dtype=np.float32)[y]
    gram = (centred.T @ centred).astype(float) / len(x) + _RIDGE * np.eye(x.shape[1])
    cross = (centred.T @ targets).astype(float) / len(x)
    columns = np.arange(drawn.counts).reshape(-1, THRESHOLDS)
    own = gram[columns[:, :, None], columns[:, None]]  # of each kernel, given those that are kept
    factors = np.empty((0, x.shape[1]))
    kept: list[int] = []
    taken = np.arange(drawn.counts, x.shape[1])  # the channels' means are always there
    for _ in range(min(count, len(columns))):
        rows = gram[taken] - factors[:, taken].T @ factors
        lower = np.linalg.cholesky(rows[:, taken])
        new = np.linalg.solve(lower, rows)
        cross -= new.T @ np.linalg.solve(lower, cross[taken])
        own -= np.einsum("tki,tkj->kij", new[:, columns], new[:, columns])
        factors = np.concatenate([factors, new])
        own[kept] = np.eye(THRESHOLDS)
        gains = (cross[columns] * np.linalg.solve(own, cross[columns])).sum(axis=(1, 2))
        gains[kept] = -1
        kept.append(int(gains.argmax()))
        taken = columns[kept[-1]]
    kept.sort()
    kernels = tuple(drawn.kernels[k] for k in kept)
    filters = FixedFilters(kernels, tuple(drawn.thresholds[k] for k in kept), drawn.stride)
    return filters, np.concatenate([*columns[kept], np.arange(drawn.counts, x.shape[1])])
