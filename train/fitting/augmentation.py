"""Batches of training samples, augmented to vary as new samples will."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.sample import SampleType
from train.fitting.held_back import JOINING, steps_before_joining
from train.fitting.recipe import Recipe
from train.fitting.schedule import Schedule
from train.fitting.statistics import Statistics

_POOL_VALUES = 1 << 21  # random numbers are slow, so batches take theirs from a pool
_GROUP = 8  # samples of a batch that share one warp
_CLEAN_FROM = 0.8  # warps blur, so batch norm must end on samples like those it will meet
_GAIN_SIGMA, _NOISE_SIGMA = 0.3, 0.6  # both are log-normal


def _ripples(
    sample: SampleType, count: int, planes: int, knots: int, device: torch.device
) -> Tensor:
    """[count, planes, rows, columns]: smooth random surfaces, about 1 high."""
    coarse = torch.randn(count, planes, knots, knots, device=device)
    size = (sample.rows, sample.columns)
    ripples: Tensor = nn.functional.interpolate(coarse, size, mode="bicubic", align_corners=True)
    return ripples


def _warps(sample: SampleType, strength: float, count: int, device: torch.device) -> Tensor:
    """[count, rows, columns, 2] sampling grids: an affine map plus a smooth ripple."""
    size = (sample.rows, sample.columns)
    affine = torch.eye(2, 3, device=device) + strength * torch.randn(count, 2, 3, device=device)
    grids = nn.functional.affine_grid(affine, [count, 1, *size], align_corners=False)
    return grids + strength * _ripples(sample, count, 2, 4, device).movedim(1, -1)


def _some(pool: Tensor, count: int) -> Tensor:
    start = int(torch.randint(len(pool) - count + 1, ()))
    return pool[start : start + count]


def _mirror_axis(statistics: Statistics, sample: SampleType) -> int:
    """Left to right, unless the mean picture is far more symmetric from top to bottom.

    That is so of pictures that were stored column by column, as MATLAB's are.
    """
    mean = statistics.x[statistics.subset].float().mean(dim=0).view(1, *sample.axes)
    vertical, horizontal = ((mean - mean.flip(axis)).norm() for axis in (2, 3))
    return 2 if 1.5 * vertical < horizontal else 3


def _repeats(class_counts: Tensor) -> Tensor:
    odds = class_counts.sqrt()
    return (odds.max() / odds.clamp(min=1)).round().long()


def log_oversampling(class_counts: Tensor, in_epochs: bool) -> Tensor:
    """How much more often each class is drawn than it occurs. Added to logits, it undoes that."""
    return _repeats(class_counts).log() if in_epochs else -class_counts.sqrt().clamp(min=1).log()


class Batches:
    """Draws each class in proportion to the square root of its count.

    Samples that are held back have no part in any batch until they join, and then count twice.
    """

    def __init__(
        self,
        statistics: Statistics,
        sample: SampleType,
        recipe: Recipe,
        size: int,
        held: NDArray[np.bool_] | None = None,
    ) -> None:
        self.statistics, self.sample, self.size = statistics, sample, size
        self.recipe = recipe = recipe.for_kind(sample.kind)
        self.device = statistics.x.device
        self._counts = statistics.y.bincount()
        held = np.zeros(len(statistics.y), bool) if held is None else held
        self._held = torch.tensor(held, device=self.device)
        self._held_counts = statistics.y[self._held].bincount(minlength=len(self._counts))
        self._by_class = (2 * statistics.y + self._held).argsort(stable=True)
        self._starts = self._counts.cumsum(dim=0) - self._counts
        self._odds = self._counts.sqrt()

        count = min(4096, max(2 * size, _POOL_VALUES // statistics.m))
        self._white = torch.randn(count, statistics.m, device=self.device)
        residuals = statistics.residuals[~self._held[statistics.subset]]
        within_class = residuals[torch.randint(len(residuals), (count,))]
        # Whitening is chosen where faint directions matter, and isotropic noise would drown them.
        isotropic = statistics.principal_components.mean_variance**0.5
        isotropic *= min(1.0, 2.05 - 2 * recipe.whitening)
        self._noise = self._white.roll(count // 2, 0).mul_(isotropic)
        self._noise.addcmul_(within_class, torch.randn(count, 1, device=self.device))
        if recipe.warp:
            self._grids = _warps(sample, recipe.warp, count // 2, self.device)
        if recipe.lighting:
            ripples = _ripples(sample, count // 2, 1, 3, self.device)
            self._lights = (recipe.lighting * ripples).exp()[..., None]
        if recipe.mirror:
            self._mirror_axis = _mirror_axis(statistics, sample)

    def draw(self, progress: float) -> tuple[Tensor, Tensor]:
        """Standardised samples [size, m] and labels, when this share of the fit is done."""
        rows = self._rows(progress)
        return self.augmented(rows, progress), self.statistics.y[rows]

    def augmented(self, rows: Tensor, progress: float) -> Tensor:
        """These of the samples, which are as many as a batch has."""
        statistics, recipe, sample = self.statistics, self.recipe, self.sample
        x = statistics.x.index_select(0, rows).float()
        if recipe.neighbours:
            x = self._move_along_neighbours(x, rows, progress)
        if recipe.mirror:
            turned = x[:: round(1 / recipe.mirror)].unflatten(1, sample.axes)
            turned.copy_(turned.flip(self._mirror_axis))
        if recipe.warp:
            x = self._warp(x)
        if recipe.shift:
            x = self._shift_picture(x) if sample.kind == "picture" else self._shift_signal(x)
        u = statistics.standardise(x)
        if recipe.negate:
            u[::2].neg_()
        if recipe.lighting:
            u.unflatten(1, sample.axes).mul_(_some(self._lights, self.size))
        jitter = torch.randn(2, self.size, 1, device=self.device)
        # Strong noise first finds a robust W; weak noise last sharpens the boundaries.
        noise = recipe.noise * (1.5 - progress) * (_NOISE_SIGMA * jitter[0]).exp()
        if not recipe.centre:
            u.addcmul_(u, _some(self._white, self.size) * (noise / 2))
            noise = noise * statistics.amplitudes(u)
        u.addcmul_(_some(self._noise, self.size), noise)
        return u if recipe.centre else u.mul_((_GAIN_SIGMA * jitter[1]).exp())

    def _rows(self, progress: float) -> Tensor:
        y = torch.multinomial(self._odds, self.size, replacement=True)
        counts, held = self._counts[y], self._held_counts[y]
        within = torch.randint(1 << 40, (self.size,), device=self.device)
        if progress < JOINING:
            within %= counts - held
        else:
            within %= counts + held
            within -= held * (within >= counts)
        return self._by_class[self._starts[y] + within]

    def _move_along_neighbours(self, x: Tensor, rows: Tensor, progress: float) -> Tensor:
        statistics = self.statistics
        which = torch.randint(statistics.neighbours.shape[1], (self.size,), device=self.device)
        near = statistics.neighbours[rows, which]
        if progress < JOINING:
            near = torch.where(self._held[near], rows, near)
        other = statistics.x.index_select(0, near).float()
        if not statistics.centre:
            other -= statistics.origin
            norms = [v.norm(dim=1, keepdim=True) + 1 for v in (x - statistics.origin, other)]
            other.mul_(norms[0] / norms[1]).add_(statistics.origin)
        return x.lerp_(other, torch.empty(self.size, 1, device=self.device).uniform_(-0.6, 0.3))

    def _warp(self, x: Tensor) -> Tensor:
        groups = self.size // _GROUP
        maps = x.view(groups, -1, *self.sample.axes[1:]).movedim(-1, 2)
        warped = nn.functional.grid_sample(
            maps.flatten(1, 2), _some(self._grids, groups), "bilinear", "border", False
        )
        return warped.view(maps.shape).movedim(2, -1).reshape(x.shape)

    def _shift_picture(self, x: Tensor) -> Tensor:
        """Move each picture by whole pixels, which blurs nothing. Its edges are reflected."""
        sides = (self.sample.rows, self.sample.columns)
        down, across = (min(max(1, round(self.recipe.shift * side)), side - 1) for side in sides)
        maps = x.view(-1, *self.sample.axes[1:]).movedim(-1, 1)
        padded = nn.functional.pad(maps, (across, across, down, down), "reflect")
        padded = padded.movedim(1, -1).unflatten(0, (self.size, -1))
        crops: Tensor = padded.unfold(2, sides[0], 1).unfold(3, sides[1], 1).movedim(4, -1)
        top, left = (torch.randint(n, (self.size,), device=self.device) for n in crops.shape[2:4])
        return crops[torch.arange(self.size, device=self.device), :, top, left].reshape(x.shape)

    def _shift_signal(self, x: Tensor) -> Tensor:
        """Rotate each window in time."""
        leading, times, _, last = self.sample.axes
        reach = max(1, round(self.recipe.shift * times))
        windows = x.view(self.size, leading, times, last)
        starts = torch.randint(-reach, reach + 1, (self.size,), device=self.device) % times
        rotations = torch.cat([windows, windows], dim=2).unfold(2, times, 1).transpose(-1, -2)
        return rotations[torch.arange(self.size, device=self.device), :, starts].reshape(x.shape)


def _dealt(deck: Tensor, count: int) -> Tensor:
    passes = [deck[torch.randperm(len(deck))] for _ in range(math.ceil(count / len(deck)))]
    return torch.cat([*passes, deck])[:count]


class Epochs(Batches):
    """Deals samples out in shuffled passes. A fit of only a few passes must not miss any."""

    def __init__(
        self,
        statistics: Statistics,
        sample: SampleType,
        recipe: Recipe,
        schedule: Schedule,
        held: NDArray[np.bool_] | None = None,
    ) -> None:
        super().__init__(statistics, sample, recipe, schedule.batch, held)
        deck = torch.repeat_interleave(_repeats(self._counts)[statistics.y])
        is_held = self._held[deck]
        early = self.size * (steps_before_joining(schedule) if is_held.any() else schedule.steps)
        late = self.size * schedule.steps - early
        self._deal = torch.cat(
            [_dealt(deck[~is_held], early), _dealt(torch.cat([deck, deck[is_held]]), late)]
        )
        self._steps = schedule.steps

    def draw(self, progress: float) -> tuple[Tensor, Tensor]:
        if progress > _CLEAN_FROM:
            self.recipe = replace(self.recipe, warp=0, lighting=0, noise=0, neighbours=False)
        return super().draw(progress)

    def _rows(self, progress: float) -> Tensor:
        return self._deal[round(progress * self._steps) * self.size :][: self.size]
