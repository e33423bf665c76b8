"""Short trials on folds of the training data, which decide every choice. No test sample is here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.data.splits import stratified_folds
from train.fitting.loop import train_with_own_mlp
from train.fitting.recipe import Recipe, Settings
from train.fitting.schedule import LARGE_M, mlp_schedule
from train.fitting.training_set import Fold
from train.model.sizes import ProfileSize

Mask = NDArray[np.bool_]

EVIDENCE, CLEAR_EVIDENCE, STRONG_EVIDENCE = 0.75, 2.0, 3.0  # standard errors by which to win
_FOLDS = 5
_TRIAL_SAMPLES, _TRIAL_VALUES = 16_000, 1 << 26  # a trial sees no more than either
_VALIDATION_SAMPLES = {"quick": 1, "normal": 300, "best": 1500}  # more folds run until this many
# People differ more than their samples do, so a few of them settle little however much they gave.
_VALIDATION_GROUPS = {"quick": 1, "normal": 12, "best": 24}
_TRIAL_SHARE = {"quick": 0.04, "normal": 0.1, "best": 0.25}  # of a normal fit
_TRIAL_STEPS = {"quick": 60, "normal": 200, "best": 400}  # at least
# There even the shortest trial of normal effort is a third of the final fit.
_FOR_LARGE_SAMPLES = {"quick": "quick", "normal": "quick", "best": "normal"}
_SHARPNESS = (0.35, 0.5, 0.7, 1, 1.4, 2, 3)
_WORST_LOSS = 5.0


def search_effort(settings: Settings, m: int) -> str:
    return _FOR_LARGE_SAMPLES[settings.effort] if m > LARGE_M else settings.effort


def fold_masks(
    y: NDArray[np.int64],
    groups: NDArray[Any] | None,
    m: int,
    effort: str,
    seed: int,
    spare: int = 0,
) -> list[tuple[Mask, Mask]]:
    """For each fold, which samples to train on and which to validate on. No group is parted.

    The folds go on until they hold enough samples and groups, and then for the spare ones.
    """
    parts = max(_FOLDS, _FOLDS * len(y) // min(_TRIAL_SAMPLES, _TRIAL_VALUES // m))
    kept = stratified_folds(y, parts, seed + 1) < _FOLDS
    fold = stratified_folds(y, _FOLDS, seed, groups)
    masks: list[tuple[Mask, Mask]] = []
    for held in range(_FOLDS):
        if (validated := kept & (fold == held)).any():
            masks.append((kept & (fold != held), validated))
        rows = np.flatnonzero(kept & (fold >= 0) & (fold <= held))
        met = len(rows if groups is None else np.unique(groups[rows]))
        spare -= len(rows) >= _VALIDATION_SAMPLES[effort] and met >= _VALIDATION_GROUPS[effort]
        if spare < 0:
            break
    return masks


def enough_folds(held_counts: Sequence[int], effort: str) -> int:
    """How many of the folds hold enough samples. Any others are there to meet more groups."""
    short = int(np.count_nonzero(np.cumsum(held_counts) < _VALIDATION_SAMPLES[effort]))
    return min(short + 1, len(held_counts))


def shortened(recipe: Recipe, held_counts: Sequence[int], effort: str) -> Recipe:
    """For the trials on these folds: the more of them are there for their groups, the shorter."""
    share = enough_folds(held_counts, effort) / len(held_counts)
    return replace(recipe, length=recipe.length * share**0.5)


def tempered_losses(logits: Tensor, y: Tensor) -> Tensor:
    """[temperatures, samples]: the cross-entropy, capped, which is a smooth form of error."""
    losses = [nn.functional.cross_entropy(logits * s, y, reduction="none") for s in _SHARPNESS]
    return torch.stack(losses).nan_to_num(_WORST_LOSS).clamp(max=_WORST_LOSS)


def at_best_temperature(losses: Tensor) -> Tensor:
    return losses[losses.sum(dim=1).argmin()]


def validation_losses(logits: Tensor, y: Tensor) -> Tensor:
    return at_best_temperature(tempered_losses(logits, y))


@torch.no_grad()
def trial_logits(fold: Fold, recipe: Recipe, size: ProfileSize, effort: str, seed: int) -> Tensor:
    """[copies, held-out samples, classes], from a classifier of the trial's own."""
    trained, held = fold
    schedule = mlp_schedule(trained.count, trained.preparation.m, _TRIAL_SHARE[effort])
    steps = max(schedule.steps, _TRIAL_STEPS[effort]) * recipe.length
    schedule, plan = replace(schedule, steps=round(steps)), trained.plan(recipe, [size])
    device, server = train_with_own_mlp(trained, plan, schedule, seed)
    statistics = device.statistics
    x = statistics.standardise(torch.from_numpy(held.x).to(statistics.x.device))
    logits = server.logits(server.features(device.projections.eval()(x)))
    return logits.cpu().view(held.copies, held.count, -1)


def losses_over_folds(folds: Sequence[Fold], logits: Sequence[Tensor]) -> Tensor:
    """[copies, held-out samples of all the folds]. Copy 0 is the samples as they were recorded."""
    y = torch.cat([torch.from_numpy(held.y).view(held.copies, -1) for _, held in folds], dim=1)
    joined = torch.cat(list(logits), dim=1).flatten(0, 1)
    return validation_losses(joined, y.flatten()).view(y.shape)


def beats(new: Tensor, old: Tensor, evidence: float) -> bool:
    """Whether the same samples' losses are lower by so many standard errors."""
    gains = old - new
    return bool(gains.mean() > evidence * gains.std(correction=0) / len(gains) ** 0.5 + 1e-4)
