"""The paper's two toy cases: rectangles in a plane, to be projected onto one line.

Its text gives their arrangement but not their sizes. Ours leave LDA the 16.7% that it reports.
"""

import numpy as np

from benchmarks.shared_tables.cells import TOYS_PUBLISHED
from train.data.datasets import Dataset, from_arrays
from train.training import fit

# Each rectangle is its class, and the ranges of its two coordinates as bytes.
_RECTANGLES = {
    "LDA fails": [
        (0, (80, 140), (0, 40)),
        (0, (80, 140), (216, 256)),
        *[(1, (120, 180), (108, 148))] * 2,
    ],
    "PCA fails": [(0, (90, 120), (0, 256)), (1, (136, 166), (0, 256))],
}


def toy_data(case: str, seed: int, count: int = 1200) -> Dataset:
    rng, rectangles = np.random.default_rng(seed), _RECTANGLES[case]
    own = np.arange(count) % len(rectangles)
    ranges = np.array([sides for _, *sides in rectangles])[own]
    x = rng.integers(ranges[:, :, 0], ranges[:, :, 1]).astype(np.uint8)
    return from_arrays(x, np.array([label for label, *_ in rectangles])[own], seed=seed)


def toy_error(case: str, projection: str, seed: int, effort: str) -> float:
    """The product's test error in percent, at d = 1."""
    fleet = fit(toy_data(case, seed), 1, projection=projection, seed=seed, effort=effort)
    metrics = fleet.profile().metrics
    assert metrics
    return metrics.error_percent


def toy_errors(seed: int) -> dict[str, float]:
    """A quick fit is enough where only the classifier learns."""
    return {
        f"{case} {name}": toy_error(case, name, seed, "normal" if name == "learned" else "quick")
        for case, names in TOYS_PUBLISHED.items()
        for name in names
    }
