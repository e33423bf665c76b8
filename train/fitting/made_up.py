"""The junk that a fit teaches its classifier to refuse."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.preparation import Preparation
from train.fitting.statistics import Statistics
from train.junk import SCALED_KINDS, junk_samples
from train.payloads import NO_CLASS

_KINDS = ("stuck", "noise", "hum", *SCALED_KINDS)
_OF_A_KIND, _LEAST_OF_A_KIND, _RAW_VALUES = 512, 16, 1 << 21
_ALIKE = 0.8  # the cosine above which a spoilt sample still shows its class
_LOUDEST = 1.5  # relative to the samples
ROWS_FOR_EACH = 32  # of a batch, for one made-up row and one blend


def made_up_junk(
    raw: NDArray[Any], preparation: Preparation, statistics: Statistics, seed: int
) -> NDArray[np.uint8]:
    """Prepared bytes [n, m]: of a broken sensor, and of these raw samples spoilt in many ways."""
    rng = np.random.default_rng(seed)
    count = np.clip(_RAW_VALUES // preparation.raw_count, _LEAST_OF_A_KIND, _OF_A_KIND)
    some = raw[rng.integers(len(raw), size=count)]
    x = preparation(some)
    junk = {k: preparation(v) for k, v in junk_samples(some, preparation, seed, _KINDS).items()}
    inverted = x.min() + (x.max() - x)
    junk |= {"inverted": inverted, "shuffled": rng.permuted(x, axis=1)}

    def standardised(values: NDArray[np.uint8]) -> Tensor:
        return statistics.standardise(torch.tensor(values, device=statistics.x.device))

    for kind in (*SCALED_KINDS, "inverted", "shuffled"):
        cosines = nn.functional.cosine_similarity(standardised(junk[kind]), standardised(x))
        junk[kind] = junk[kind][(cosines < _ALIKE).cpu().numpy()]
    return np.concatenate([*junk.values()])


def quietened(rows: Tensor) -> Tensor:
    """Standardised rows for a CNN, whose batch norm a single loud one would upset."""
    return rows / (rows.square().mean(dim=1, keepdim=True).sqrt() / _LOUDEST).clamp(min=1)


def with_junk(x: Tensor, y: Tensor, junk: Tensor, amplitudes: Tensor) -> tuple[Tensor, Tensor, int]:
    """The batch, whose last rows are overwritten with junk, and how many real rows are left.

    Half of those are drawn from the junk. The others blend samples of two classes, which is the
    nearest thing that training has to a class that it has not met.
    """
    count = len(x) // ROWS_FOR_EACH
    real, last = len(x) - 2 * count, slice(len(x) - count, None)
    other = slice(real, real + count)
    x[last].lerp_(x[other] * (amplitudes[last] / amplitudes[other]), 0.5)
    x[other] = junk[torch.randint(len(junk), (count,), device=x.device)]
    y[last].masked_fill_(y[last] != y[other], NO_CLASS)
    y[other] = NO_CLASS
    return x, y, real
