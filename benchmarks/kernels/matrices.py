"""Untrained encoders whose W is mostly zeros."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.synthetic import random_encoder
from fewbytes.encoder import Encoder
from fewbytes.projection import Projection
from fewbytes.rounding import exact_divisor


def pruned_encoder(m: int, d: int, kept: ArrayLike, bits: int = 8) -> Encoder:
    """With `kept` weights in each row, or kept[row], at random columns. Noise spreads over z."""
    rng, weights = np.random.default_rng([m, d]), np.zeros((d, m), np.int8)
    for row, count in zip(weights, np.broadcast_to(kept, d), strict=True):
        values = rng.integers(1, 128, count) * rng.choice([-1, 1], count)
        row[rng.choice(m, count, replace=False)] = values
    norms = np.linalg.norm(weights, axis=1)
    divisors = np.array([exact_divisor(norm / 0.6) for norm in norms], np.int32)
    bias = (128 * divisors - 127.5 * weights.sum(axis=1)).astype(np.int32)
    return replace(random_encoder(m, d, bits), projection=Projection(weights, bias, divisors))
