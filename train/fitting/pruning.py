"""Pruning within a fit: W starts dense, loses its weights by stages, and trains on without them."""

import math
from functools import cached_property

import torch
from torch import Tensor

from train.fitting.augmentation import Batches
from train.fitting.schedule import Schedule
from train.fitting.torch_setup import seed_torch
from train.model.projection import Projections
from train.model.sparse import Covariance, SparseRows

_FROM, _UNTIL = 0.2, 0.65  # as shares of the fit
_MOST_STAGES, _STAGE_STEPS = 12, 25
_SPARE = 0.4  # relative to the weights that a row keeps in the end
_SAMPLES, _VALUES = 4096, 1 << 24


def due(sparse: SparseRows, step: int, steps: int) -> tuple[int, int] | None:
    """If a stage follows this step, the weights that a row keeps, and the spare ones that it gets.

    The stages shrink, since the last weights are the hardest to lose.
    """
    first, last = int(_FROM * steps), int(_UNTIL * steps)
    gaps = min(_MOST_STAGES - 1, (last - first) // _STAGE_STEPS)
    apart = max(1, (last - first) // max(1, gaps))
    left, is_between = divmod(first + gaps * apart - step, apart)
    if is_between or not 0 <= left <= gaps or sparse.is_done:
        return None
    kept = math.ceil(sparse.target * (sparse.m / sparse.target) ** ((left / (gaps + 1)) ** 2))
    return kept, math.ceil(_SPARE * sparse.target) if left else 0


def augmented_samples(batches: Batches) -> Tensor:
    """Enough for a covariance, and as they are while the rows are being pruned."""
    count = -(-max(64, min(_SAMPLES, _VALUES // batches.statistics.m)) // batches.size)
    return torch.cat([batches.draw(_UNTIL * (1 - at / count / 2))[0] for at in range(count)])


class Pruner:
    """All its state is in the projections, so a fit resumes exactly."""

    def __init__(
        self, projections: Projections, batches: Batches, schedule: Schedule, seed: int
    ) -> None:
        self._projections, self._batches = projections, batches
        self._steps, self._seed = schedule.steps, seed

    @cached_property
    def _inputs(self) -> Covariance:
        device = self._batches.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            seed_torch(self._seed, device)
            u = augmented_samples(self._batches)
            return Covariance.of(u / self._batches.statistics.amplitudes(u))

    def advance(self, step: int) -> None:
        """Call it after each step's update."""
        for rows, sparse in self._projections.sparse_blocks():
            if counts := due(sparse, step, self._steps):
                weights = self._projections.weights().detach()[rows]
                sparse.prune(self._projections.rows.data[rows], weights, self._inputs, *counts)
