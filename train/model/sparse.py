"""Second-order pruning of a matrix's rows, and the form in which what is left trains on.

The pruning is the optimal brain surgeon's (Hassibi and Stork, 1993), for each row's own output.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_RANK, _WHITENED_RANK = 128, 32
_LEAST_VARIANCE = 0.003  # of an input by itself, relative to the inputs' mean
_CHUNK_VALUES = 1 << 23


class Covariance(NamedTuple):
    """The mean of x·xᵀ, as S (I + axes·axesᵀ) S with S = diag(spread). No matrix is m by m."""

    spread: Tensor  # [m]: of each input, beyond what it shares with the others
    axes: Tensor  # [m, rank], the strongest first

    @classmethod
    def of(cls, x: Tensor) -> "Covariance":
        """From inputs [n, m]."""
        x = x / (x.square().mean().sqrt() * len(x) ** 0.5 + 1e-20)
        rank = max(1, min(_RANK, len(x) // 4, x.shape[1] // 2))
        _, values, directions = torch.svd_lowrank(x, rank)
        shared = directions * values
        own = x.square().sum(dim=0) - shared.square().sum(dim=1)
        spread = (own.clamp(min=0) + _LEAST_VARIANCE).sqrt()
        return cls(spread, shared / spread[:, None])


def _factor(axes: Tensor) -> Tensor:
    """For each row's axes [rows, inputs, rank], the Cholesky factor of I + axesᵀ·axes."""
    gram = axes.mT @ axes
    gram.diagonal(dim1=1, dim2=2).add_(1)
    factor: Tensor = torch.linalg.cholesky(gram)
    return factor


def _eliminate(w: Tensor, at: Tensor, axes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Weights and their columns, both [rows, k], cut to [rows, count].

    Those that the others can best stand in for go first, a few at a time, and the others are refit
    by least squares. Woodbury's identity keeps every system as small as the rank.
    """
    own = axes[at]
    factor = _factor(own)
    while (left := w.shape[1]) > count:
        shared = torch.linalg.solve_triangular(factor, own.mT, upper=False).square().sum(dim=1)
        harm = w.square() / (1 - shared).clamp(min=1e-4)
        # Among many inputs, no few are each other's only stand-ins, so more can go at once.
        fewer = max(count, left // 2 if left > 4 * axes.shape[1] else left * 7 // 8)
        best, rest = harm.argsort(dim=1, descending=True).split([fewer, left - fewer], dim=1)
        lost = axes[at.gather(1, rest)].mT @ w.gather(1, rest)[..., None]
        at = at.gather(1, best)
        own = axes[at]
        factor = _factor(own)
        w = w.gather(1, best) + (own @ torch.cholesky_solve(lost, factor))[..., 0]
    return w, at


def _regrown(pull: Tensor, at: Tensor, axes: Tensor, count: int) -> Tensor:
    """[rows, count]: the columns with the most gradient that the kept ones cannot answer."""
    own = axes[at]
    answered = torch.cholesky_solve(own.mT @ pull.gather(1, at)[..., None], _factor(own))
    return (pull - answered[..., 0] @ axes.T).abs().scatter(1, at, -1).topk(count).indices


def _pruned(
    weights: Tensor, mask: Tensor, pull: Tensor, inputs: Covariance, kept: int, spare: int
) -> tuple[Tensor, Tensor]:
    """The weights that are kept, and a mask that has spare columns besides."""
    spread, axes = inputs
    at = mask.nonzero()[:, 1].view(len(mask), -1)
    w, at = _eliminate((weights * spread).gather(1, at), at, axes, kept)
    allowed = torch.cat([at, _regrown(pull / spread, at, axes, spare)], dim=1)
    zeros = torch.zeros_like(weights)
    return zeros.scatter(1, at, w) / spread, zeros.scatter(1, allowed, 1)


class SparseRows(nn.Module):
    """From trainable coordinates [rows, m] to weights, of which each row keeps a few.

    Each row's kept inputs are whitened by themselves. What they have in common would otherwise
    swamp every step, since so few weights cannot cancel it by chance.
    """

    count: Tensor  # of each row's mask; 0 while its owner still trains the rows in its dense way
    mask: Tensor  # [rows, m]
    pull: Tensor  # [rows, m]: the sum of the gradients since the last pruning, masked or not
    gain: Tensor  # [rows, 1]
    axes: Tensor  # [m, rank]
    mixing: Tensor  # [rows, rank, rank]

    def __init__(self, rows: int, m: int, target: int) -> None:
        super().__init__()
        self.m, self.target, rank = m, target, min(_WHITENED_RANK, m)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mask", torch.ones(rows, m))
        self.register_buffer("pull", torch.zeros(rows, m))
        self.register_buffer("gain", torch.ones(rows, 1))
        self.register_buffer("axes", torch.zeros(m, rank))
        self.register_buffer("mixing", torch.zeros(rows, rank, rank))

    @property
    def has_begun(self) -> bool:
        return bool(self.count)

    @property
    def is_done(self) -> bool:
        return int(self.count) == self.target

    def _mixed(self, rows: Tensor, mixing: Tensor) -> Tensor:
        rows = rows * self.mask
        return rows + ((rows @ self.axes)[:, None] @ mixing)[:, 0] @ self.axes.T * self.mask

    def _gather_pull(self, gradient: Tensor) -> None:
        self.pull += gradient

    def forward(self, coordinates: Tensor) -> Tensor:
        weights = self._mixed(coordinates, self.mixing) * self.gain
        if weights.requires_grad and not self.is_done:
            weights.register_hook(self._gather_pull)
        return weights

    @torch.no_grad()
    def prune(
        self, coordinates: Tensor, weights: Tensor, inputs: Covariance, kept: int, spare: int
    ) -> None:
        """Cut each row to so many weights, and set the coordinates that give what is left.

        It also gets spare ones, which start at 0 and compete with the others next time.
        """
        before = int(self.count) or self.m
        kept = min(kept, before)
        spare = min(spare, self.m - kept) * self.has_begun
        size = (coordinates * self.mask).norm(dim=1, keepdim=True) * (
            (kept + spare) / before
        ) ** 0.5
        rows = max(1, _CHUNK_VALUES // (before * inputs.axes.shape[1]))
        chunks = zip(weights.split(rows), self.mask.split(rows), self.pull.split(rows), strict=True)
        found = [_pruned(*chunk, inputs, kept, spare) for chunk in chunks]
        weights, self.mask = map(torch.cat, zip(*found, strict=True))
        self.count.fill_(kept + spare)
        self.pull.zero_()

        leading = (inputs.axes * inputs.spread[:, None])[:, : self.axes.shape[1]]
        self.axes[:, : leading.shape[1]] = leading
        grams = torch.stack([own.T @ own for own in (self.axes[row > 0] for row in self.mask)])
        variances, turns = torch.linalg.eigh(grams)
        root = (1 + variances[:, None].clamp(min=0)).sqrt()
        self.mixing.copy_(turns / -(root * (1 + root)) @ turns.mT)  # (I + axes·axesᵀ) ** -0.5
        unmixed = self._mixed(weights, turns / (1 + root) @ turns.mT)
        # Each coordinate keeps its size, so that a step turns a row as far as it did before.
        self.gain.copy_(unmixed.norm(dim=1, keepdim=True) / (size + 1e-20) + 1e-20)
        coordinates.copy_(unmixed / self.gain)
