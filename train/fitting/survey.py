"""What a fit needs to know about its samples: their layout, their spread and its directions."""

import math
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.preparation import Preparation

_SURVEY_VALUES = 1 << 24
_RANK = 128
_NEIGHBOURS, _NEIGHBOUR_BLOCK = 6, 1024
_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class Layout:
    """A sample as [planes, rows, columns, channels]. A time window has one column."""

    planes: int
    rows: int
    columns: int
    channels: int

    @property
    def is_image(self) -> bool:
        return self.columns > 1


def _is_square_image(x: NDArray[np.uint8]) -> bool:
    """Whether flat samples are pictures: a pixel is more like the next row's than like others."""
    side = math.isqrt(x.shape[1])
    if side < 6 or side * side != x.shape[1]:
        return False
    centred = x[:: 1 + len(x) // 256].astype(np.float32)
    centred -= centred.mean(axis=0)
    below, before, after = (
        np.square(centred[:, lag:] - centred[:, :-lag]).mean()
        for lag in (side, side // 2, side + side // 2)
    )
    return bool(below < 0.8 * min(before, after))


def guess_layout(preparation: Preparation, x: NDArray[np.uint8]) -> Layout | None:
    """Which augmentations are worth a trial. A wrong guess costs time, as validation rejects it."""
    match tuple(size for size in preparation.x_shape if size > 1):
        case (m,) if _is_square_image(x):
            return Layout(1, math.isqrt(m), math.isqrt(m), 1)
        case (m,) if m >= 16:
            return Layout(1, m, 1, 1)
        case (rows, columns) if min(rows, columns) >= 6 and 1 / 4 < rows / columns < 4:
            return Layout(1, rows, columns, 1)
        case (rows, columns):
            return Layout(1, rows, 1, columns) if rows >= columns else Layout(rows, columns, 1, 1)
        case (first, middle, last):
            return (
                Layout(1, first, middle, last) if last <= first else Layout(first, middle, last, 1)
            )
    return None


def zero_point(preparation: Preparation) -> NDArray[np.float64] | None:
    """The byte that stands for a reading of 0 in each feature, unless it is far out of range."""
    if preparation.spectrum:  # it is logarithmic
        return None
    low, high = preparation.low.astype(float), preparation.high.astype(float)
    zero = -low * 256 / (high - low + (preparation.kind != "float32"))
    zero -= 0.5 * (preparation.kind != "uint8")  # scaling rounds down
    return np.resize(zero, preparation.m) if (np.abs(zero - 128) <= 192).all() else None


class Survey:
    """Training samples in the coordinates u = (x - origin) * gain, where they are about 1 in size.

    Only a few thousand samples are ever held as floats, and no matrix is m by m.
    """

    def __init__(self, x: Tensor, y: Tensor, preparation: Preparation, centre: bool) -> None:
        self.x, self.y, self.centre = x, y, centre  # x is [n, m] bytes
        self.m = x.shape[1]
        self.rows = self._spread_rows(max(64, min(4096, _SURVEY_VALUES // self.m)))
        some = x[self.rows].float()
        zero = None if centre else zero_point(preparation)
        self.origin = some.mean(dim=0) if zero is None else torch.tensor(zero).to(some)
        # A feature that never changed in training must count for nothing when it does.
        self.gain = (x.amax(dim=0) > x.amin(dim=0)).float()
        if centre and len(preparation.low) == self.m and not preparation.spectrum:
            self.gain /= some.std(dim=0, correction=0).clamp(min=16)
        self.gain /= ((some - self.origin) * self.gain).square().mean().sqrt().clamp(min=1e-3)

    def _spread_rows(self, count: int) -> Tensor:
        order = torch.randperm(len(self.x), generator=torch.Generator().manual_seed(0))
        return order[:count].to(self.x.device)

    def coordinates(self, x: Tensor) -> Tensor:
        return (x - self.origin).mul_(self.gain)

    def amplitudes(self, u: Tensor) -> Tensor:
        """[n, 1]: the size that a sample's noise is relative to."""
        if self.centre:
            return u.new_ones(len(u), 1)
        amplitudes: Tensor = u.norm(dim=1, keepdim=True) / self.m**0.5
        return amplitudes.clamp(min=0.02)

    def levelled(self, rows: Tensor) -> Tensor:
        u = self.coordinates(self.x[rows])
        return u / self.amplitudes(u)

    def lies_on_its_side(self, layout: Layout) -> bool:
        """Whether the mean image is far more symmetric top to bottom, as MATLAB's often are."""
        mean = self.x[self.rows].float().mean(dim=0).view(astuple(layout))
        across_rows, across_columns = ((mean - mean.flip(axis)).norm() for axis in (1, 2))
        return bool(1.5 * across_rows < across_columns)

    @cached_property
    def faint(self) -> float:
        """The amplitude of the weaker samples, which coarse values must still resolve."""
        return float(self.amplitudes(self.coordinates(self.x[self.rows])).quantile(0.15))

    @cached_property
    def spectrum(self) -> tuple[Tensor, Tensor, float]:
        """The leading directions [m, k], their variances [k], and the mean variance."""
        u = self.levelled(self.rows)
        u = (u - u.mean(dim=0)) / len(u) ** 0.5
        with torch.random.fork_rng(devices=[u.device] if u.is_cuda else []):
            torch.manual_seed(0)
            _, values, directions = torch.svd_lowrank(u, min(_RANK, *u.shape))
        return directions, values.square(), max(float(u.square().sum()) / self.m, 1e-6)

    @cached_property
    def residuals(self) -> Tensor:
        """Surveyed samples less the means of their classes."""
        u, (_, y) = self.levelled(self.rows), self.y[self.rows].unique(return_inverse=True)
        members = nn.functional.one_hot(y).T.float()
        return u - (members @ u / members.sum(dim=1, keepdim=True))[y]

    @cached_property
    def neighbours(self) -> Tensor:
        """[n, k]: near samples of the same class, sought within blocks to keep the time linear."""
        directions = self.spectrum[0][:, :64]
        order = self._spread_rows(len(self.x))
        order = order[self.y[order].argsort(stable=True)]
        found = torch.empty(len(self.x), _NEIGHBOURS, dtype=torch.long, device=self.x.device)
        for members in order.split(self.y.bincount().tolist()):
            for block in members.tensor_split(1 + len(members) // _NEIGHBOUR_BLOCK):
                chunks = block.split(1 + _CHUNK_VALUES // self.m)
                points = torch.cat([self.levelled(chunk) @ directions for chunk in chunks])
                count = min(_NEIGHBOURS + 1, len(block))
                near = torch.cdist(points, points).topk(count, largest=False).indices
                if count:  # the nearest is the sample itself; a small class repeats its few
                    found[block] = block[near[:, (torch.arange(_NEIGHBOURS) + 1) % count]]
        return found
