"""Batches of training samples, disturbed as new samples would be."""

import math
from dataclasses import astuple, replace

import torch
from torch import Tensor, nn

from train.fitting.recipe import Recipe, Schedule
from train.fitting.survey import Layout, Survey

_POOL_VALUES = 1 << 21  # random numbers are slow, so batches take theirs from a pool
_GROUP = 8  # samples of a batch that share one warp
_CLEAN_FROM = 0.8  # warps blur, so batch norm must end on samples like those it will meet
_GAIN_SIGMA, _NOISE_SIGMA = 0.3, 0.6  # both are log-normal


def _ripples(layout: Layout, count: int, planes: int, knots: int, device: torch.device) -> Tensor:
    """[count, planes, rows, columns]: smooth random surfaces, about 1 high."""
    coarse = torch.randn(count, planes, knots, knots, device=device)
    size = (layout.rows, layout.columns)
    ripples: Tensor = nn.functional.interpolate(coarse, size, mode="bicubic", align_corners=True)
    return ripples


def _warps(layout: Layout, strength: float, count: int, device: torch.device) -> Tensor:
    """[count, rows, columns, 2] sampling grids: an affine map plus a smooth ripple."""
    size = (layout.rows, layout.columns)
    affine = torch.eye(2, 3, device=device) + strength * torch.randn(count, 2, 3, device=device)
    grids = nn.functional.affine_grid(affine, [count, 1, *size], align_corners=False)
    return grids + strength * _ripples(layout, count, 2, 4, device).movedim(1, -1)


def _some(pool: Tensor, count: int) -> Tensor:
    start = int(torch.randint(len(pool) - count + 1, ()))
    return pool[start : start + count]


class Batches:
    """Draws rare classes more often than they occur; log_boost undoes that in the loss."""

    def __init__(self, survey: Survey, layout: Layout | None, recipe: Recipe, size: int) -> None:
        self.survey, self.layout, self.recipe, self.size = survey, layout, recipe, size
        self.device = survey.x.device
        self._counts = survey.y.bincount()
        self._by_class = survey.y.argsort(stable=True)
        self._starts = self._counts.cumsum(dim=0) - self._counts
        self._odds = self._counts.sqrt()
        self.log_boost = -self._odds.clamp(min=1).log()

        count = min(4096, max(2 * size, _POOL_VALUES // survey.m))
        self._white = torch.randn(count, survey.m, device=self.device)
        within = survey.residuals[torch.randint(len(survey.residuals), (count,))]
        # Whitening is chosen where faint directions matter, and even noise would drown them.
        even = survey.spectrum[2] ** 0.5 * min(1.0, 2.05 - 2 * recipe.whitening)
        self._noise = self._white.roll(count // 2, 0).mul_(even)
        self._noise.addcmul_(within, torch.randn(count, 1, device=self.device))
        if layout and recipe.warp:
            self._grids = _warps(layout, recipe.warp, count // 2, self.device)
        if layout and recipe.lighting:
            ripples = _ripples(layout, count // 2, 1, 3, self.device)
            self._lights = (recipe.lighting * ripples).exp()[..., None]
        if layout and recipe.mirror:
            self._mirror_axis = 2 if survey.lies_on_its_side(layout) else 3

    def draw(self, progress: float) -> tuple[Tensor, Tensor]:
        """Coordinates [size, m] and labels, when this share of the fit is done."""
        survey, recipe = self.survey, self.recipe
        rows = self._rows(progress)
        y, x = survey.y[rows], survey.x.index_select(0, rows).float()
        if recipe.neighbours:
            x = self._move_along_neighbours(x, rows)
        if self.layout and recipe.mirror:
            turned = x[:: round(1 / recipe.mirror)].unflatten(1, astuple(self.layout))
            turned.copy_(turned.flip(self._mirror_axis))
        if self.layout and recipe.warp:
            x = self._warp(x, self.layout)
        if self.layout and recipe.shift:
            x = (self._slide if self.layout.is_image else self._shift)(x, self.layout)
        u = survey.coordinates(x)
        if recipe.negate:
            u[::2].neg_()
        if self.layout and recipe.lighting:
            u.unflatten(1, astuple(self.layout)).mul_(_some(self._lights, self.size))
        jitter = torch.randn(2, self.size, 1, device=self.device)
        # Strong noise first finds a robust W; weak noise last sharpens the boundaries.
        noise = recipe.noise * (1.5 - progress) * (_NOISE_SIGMA * jitter[0]).exp()
        if not recipe.centre:
            u.addcmul_(u, _some(self._white, self.size) * (noise / 2))
            noise = noise * survey.amplitudes(u)
        u.addcmul_(_some(self._noise, self.size), noise)
        return u if recipe.centre else u.mul_((_GAIN_SIGMA * jitter[1]).exp()), y

    def _rows(self, progress: float) -> Tensor:
        y = torch.multinomial(self._odds, self.size, replacement=True)
        within = torch.randint(1 << 40, (self.size,), device=self.device) % self._counts[y]
        return self._by_class[self._starts[y] + within]

    def _move_along_neighbours(self, x: Tensor, rows: Tensor) -> Tensor:
        survey = self.survey
        which = torch.randint(survey.neighbours.shape[1], (self.size,), device=self.device)
        other = survey.x.index_select(0, survey.neighbours[rows, which]).float()
        if not survey.centre:
            other -= survey.origin
            norms = [v.norm(dim=1, keepdim=True) + 1 for v in (x - survey.origin, other)]
            other.mul_(norms[0] / norms[1]).add_(survey.origin)
        return x.lerp_(other, torch.empty(self.size, 1, device=self.device).uniform_(-0.6, 0.3))

    def _warp(self, x: Tensor, layout: Layout) -> Tensor:
        groups, size = self.size // _GROUP, (layout.rows, layout.columns)
        maps = x.view(groups, -1, *size, layout.channels).movedim(-1, 2)
        warped = nn.functional.grid_sample(
            maps.flatten(1, 2), _some(self._grids, groups), "bilinear", "border", False
        )
        return warped.view(maps.shape).movedim(2, -1).reshape(x.shape)

    def _slide(self, x: Tensor, layout: Layout) -> Tensor:
        """Move each image by whole pixels, which blurs nothing. Its edges are reflected."""
        sides = (layout.rows, layout.columns)
        down, across = (min(max(1, round(self.recipe.shift * side)), side - 1) for side in sides)
        maps = x.view(-1, *sides, layout.channels).movedim(-1, 1)
        padded = nn.functional.pad(maps, (across, across, down, down), "reflect")
        padded = padded.movedim(1, -1).unflatten(0, (self.size, -1))
        crops: Tensor = padded.unfold(2, sides[0], 1).unfold(3, sides[1], 1).movedim(4, -1)
        top, left = (torch.randint(n, (self.size,), device=self.device) for n in crops.shape[2:4])
        return crops[torch.arange(self.size, device=self.device), :, top, left].reshape(x.shape)

    def _shift(self, x: Tensor, layout: Layout) -> Tensor:
        """Rotate each window in time."""
        reach, times = max(1, round(self.recipe.shift * layout.rows)), layout.rows
        windows = x.view(self.size, layout.planes, times, layout.channels)
        starts = torch.randint(-reach, reach + 1, (self.size,), device=self.device) % times
        rotations = torch.cat([windows, windows], dim=2).unfold(2, times, 1).transpose(-1, -2)
        return rotations[torch.arange(self.size, device=self.device), :, starts].reshape(x.shape)


class Epochs(Batches):
    """Deals samples out in shuffled passes. A fit of only a few passes must not miss any."""

    def __init__(
        self, survey: Survey, layout: Layout | None, recipe: Recipe, schedule: Schedule
    ) -> None:
        super().__init__(survey, layout, recipe, schedule.batch)
        repeats = (self._odds.max() / self._odds.clamp(min=1)).round().long()
        self.log_boost = repeats.log()
        deck = torch.repeat_interleave(repeats[survey.y])
        passes = range(math.ceil(schedule.steps * self.size / len(deck)))
        self._deal = torch.cat([deck[torch.randperm(len(deck))] for _ in passes])
        self._steps = schedule.steps

    def draw(self, progress: float) -> tuple[Tensor, Tensor]:
        if progress > _CLEAN_FROM:
            self.recipe = replace(self.recipe, warp=0, lighting=0, noise=0, neighbours=False)
        return super().draw(progress)

    def _rows(self, progress: float) -> Tensor:
        return self._deal[round(progress * self._steps) * self.size :][: self.size]
