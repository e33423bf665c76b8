"""What a fit needs to know about its samples: their spread, its directions, and neighbours."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.preparation import Preparation

_SUBSET_VALUES = 1 << 24
_RANK = 128
_NEIGHBOURS, _NEIGHBOUR_BLOCK = 6, 1024
_CHUNK_VALUES = 1 << 22


class PrincipalComponents(NamedTuple):
    directions: Tensor  # [m, k], the leading ones
    variances: Tensor  # [k]
    mean_variance: float  # over all m directions


def zero_point(preparation: Preparation) -> NDArray[np.float64] | None:
    """The byte that stands for a reading of 0 in each feature, unless it is far out of range."""
    if preparation.front_ends:  # their bytes are not proportional to the readings
        return None
    low, high = preparation.low.astype(float), preparation.high.astype(float)
    zero = -low * 256 / (high - low + (preparation.kind != "float32"))
    zero -= 0.5 * (preparation.kind != "uint8")  # scaling rounds down
    return np.resize(zero, preparation.m) if (np.abs(zero - 128) <= 192).all() else None


class Statistics:
    """Of training samples, standardised as u = (x - origin) * gain to be about 1 in size.

    Only a subset of a few thousand samples is ever held as floats, and no matrix is m by m.
    """

    def __init__(self, x: Tensor, y: Tensor, preparation: Preparation, centre: bool) -> None:
        self.x, self.y, self.centre = x, y, centre  # x is [n, m] bytes
        self.m = x.shape[1]
        self.subset = self._shuffled_rows(max(64, min(4096, _SUBSET_VALUES // self.m)))
        some = x[self.subset].float()
        zero = None if centre else zero_point(preparation)
        self.origin = some.mean(dim=0) if zero is None else torch.tensor(zero).to(some)
        # A feature that never changed in training must count for nothing when it does.
        self.gain = (x.amax(dim=0) > x.amin(dim=0)).float()
        if centre and len(preparation.low) == self.m and not preparation.front_ends:
            self.gain /= some.std(dim=0, correction=0).clamp(min=16)
        self.gain /= ((some - self.origin) * self.gain).square().mean().sqrt().clamp(min=1e-3)

    def _shuffled_rows(self, count: int) -> Tensor:
        order = torch.randperm(len(self.x), generator=torch.Generator().manual_seed(0))
        return order[:count].to(self.x.device)

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.origin).mul_(self.gain)

    def amplitudes(self, u: Tensor) -> Tensor:
        """[n, 1]: the size that a sample's noise is relative to."""
        if self.centre:
            return u.new_ones(len(u), 1)
        amplitudes: Tensor = u.norm(dim=1, keepdim=True) / self.m**0.5
        return amplitudes.clamp(min=0.02)

    def normalised(self, rows: Tensor) -> Tensor:
        """These samples, standardised and brought to one amplitude."""
        u = self.standardise(self.x[rows])
        return u / self.amplitudes(u)

    @cached_property
    def weak_amplitude(self) -> float:
        """The amplitude of the weaker samples, which coarse values must still resolve."""
        return float(self.amplitudes(self.standardise(self.x[self.subset])).quantile(0.15))

    @cached_property
    def principal_components(self) -> PrincipalComponents:
        u = self.normalised(self.subset)
        u = (u - u.mean(dim=0)) / len(u) ** 0.5
        with torch.random.fork_rng(devices=[u.device] if u.is_cuda else []):
            torch.manual_seed(0)
            _, values, directions = torch.svd_lowrank(u, min(_RANK, *u.shape))
        mean_variance = max(float(u.square().sum()) / self.m, 1e-6)
        return PrincipalComponents(directions, values.square(), mean_variance)

    @cached_property
    def residuals(self) -> Tensor:
        """The subset's samples less the means of their classes."""
        u, (_, y) = self.normalised(self.subset), self.y[self.subset].unique(return_inverse=True)
        members = nn.functional.one_hot(y).T.float()
        return u - (members @ u / members.sum(dim=1, keepdim=True))[y]

    @cached_property
    def neighbours(self) -> Tensor:
        """[n, k]: near samples of the same class, sought within blocks to keep the time linear."""
        directions = self.principal_components.directions[:, :64]
        order = self._shuffled_rows(len(self.x))
        order = order[self.y[order].argsort(stable=True)]
        found = torch.empty(len(self.x), _NEIGHBOURS, dtype=torch.long, device=self.x.device)
        for members in order.split(self.y.bincount().tolist()):
            for block in members.tensor_split(1 + len(members) // _NEIGHBOUR_BLOCK):
                chunks = block.split(1 + _CHUNK_VALUES // self.m)
                points = torch.cat([self.normalised(chunk) @ directions for chunk in chunks])
                count = min(_NEIGHBOURS + 1, len(block))
                near = torch.cdist(points, points).topk(count, largest=False).indices
                if count:  # the nearest is the sample itself; a small class repeats its few
                    found[block] = block[near[:, (torch.arange(_NEIGHBOURS) + 1) % count]]
        return found
