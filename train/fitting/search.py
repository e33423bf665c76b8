"""Chooses the recipe and the profiles' sizes on validation data, one setting at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from train.data.splits import stratified_folds
from train.fitting.checkpoint import Checkpoint
from train.fitting.loop import train_with_own_mlp
from train.fitting.recipe import Recipe, Settings
from train.fitting.schedule import LARGE_M, mlp_schedule
from train.fitting.statistics import zero_point
from train.fitting.training_set import Plan, TrainingSet
from train.model.sizes import Choices, ProfileSize
from train.progress import progress_bar

T = TypeVar("T")

_FOLDS = 5
_TRIAL_SAMPLES, _TRIAL_VALUES = 16_000, 1 << 26  # a trial sees no more than either
_VALIDATION_SAMPLES = {"quick": 1, "normal": 300, "best": 1500}  # more folds run until this many
_TRIAL_SHARE = {"quick": 0.04, "normal": 0.1, "best": 0.25}  # of a normal fit
_TRIAL_STEPS = {"quick": 60, "normal": 200, "best": 400}  # at least
_ROUNDS = {"quick": 0, "normal": 1, "best": 2}
# There even the shortest trial of normal effort is a third of the final fit.
_FOR_LARGE_SAMPLES = {"quick": "quick", "normal": "quick", "best": "normal"}
_SHARPNESS = (0.35, 0.5, 0.7, 1, 1.4, 2, 3)
_WORST_LOSS = 5.0
_EVIDENCE, _STRONG_EVIDENCE = 0.75, 3.0  # standard errors by which a change must win

_NOISES = (0.03, 0.06, 0.125, 0.25, 0.5, 1.0)
_WARPS = (0.0, 0.006, 0.025, 0.05)
_SHIFTS = (0.03, 0.5)
_WHITENINGS = (0.55, 1.0)
_LIGHTING, _MIRROR = 0.25, 0.125
_DIM = 0.7  # the darker pictures' amplitude, relative to all, below which light is suspect
# For such photographs. A trial shows little of what these give together in a long fit, so they
# stand unless there is strong evidence against them.
_PHOTO: dict[str, Any] = {
    "centre": False,
    "whitening": _WHITENINGS[0],
    "noise": 0.125,
    "neighbours": True,
    "mirror": _MIRROR,
    "lighting": _LIGHTING,
}


def search_plan(
    samples: TrainingSet,
    choices: Sequence[Choices],
    settings: Settings,
    checkpoint: Checkpoint,
    progress: bool,
    *,
    for_cnn: bool = False,
) -> Plan:
    """Settle what the user left open: the recipe, and for each profile one of its choices."""
    recipe = settings.recipe
    searches = recipe is None or any(len(own) > 1 for own in choices)
    title = f"searching for {samples.name}" if samples.name else "searching"
    with progress_bar(title, shown=progress and searches, unit=" trials") as bar:
        search = Search(samples, settings, checkpoint, bar)
        if recipe is None:
            likely = sorted(_likely(own) for own in choices if not own[0].is_raw) or choices[0]
            middle = likely[len(likely) // 2]
            recipe = search.recipe(middle)
            if for_cnn:
                recipe = search.cnn_recipe(recipe, middle)
        sizes = dict.fromkeys(search.size(recipe, own) for own in choices)
    return samples.plan(recipe, list(sizes))


def validation_losses(logits: Tensor, y: Tensor) -> Tensor:
    """Each sample's cross-entropy, capped, at the best temperature: a smooth form of error."""
    losses = [
        nn.functional.cross_entropy(logits * sharpness, y, reduction="none").clamp(max=_WORST_LOSS)
        for sharpness in _SHARPNESS
    ]
    return min(losses, key=lambda each: float(each.sum()))


class Search:
    """Short trials on folds of the training data. The test part never comes here."""

    def __init__(
        self, samples: TrainingSet, settings: Settings, checkpoint: Checkpoint, bar: "tqdm[Any]"
    ) -> None:
        self.samples, self.settings, self.checkpoint, self.bar = samples, settings, checkpoint, bar
        is_large = samples.x.shape[1] > LARGE_M
        self.effort = _FOR_LARGE_SAMPLES[settings.effort] if is_large else settings.effort
        most = min(_TRIAL_SAMPLES, _TRIAL_VALUES // samples.x.shape[1])
        parts = max(_FOLDS, _FOLDS * len(samples.y) // most)
        kept = stratified_folds(samples.y, parts, settings.seed + 1) < _FOLDS
        fold = stratified_folds(samples.y, _FOLDS, settings.seed, samples.groups)
        self.splits: list[tuple[TrainingSet, TrainingSet]] = []  # to train on, and to validate on
        for held in range(_FOLDS):
            trained, validated = kept & (fold != held), kept & (fold == held)
            if validated.any():
                self.splits.append((samples.take(trained), samples.take(validated)))
            if sum(len(part.y) for _, part in self.splits) >= _VALIDATION_SAMPLES[self.effort]:
                break

    @torch.no_grad()
    def _trial(self, recipe: Recipe, size: ProfileSize, fold: int) -> Tensor:
        """Logits for the held-out samples, from a small classifier of the trial's own."""
        (trained, held), effort = self.splits[fold], self.effort
        schedule = mlp_schedule(len(trained.y), trained.preparation.m, _TRIAL_SHARE[effort])
        steps = max(schedule.steps, _TRIAL_STEPS[effort]) * recipe.length
        schedule = replace(schedule, steps=round(steps))
        plan, seed = trained.plan(recipe, [size]), self.settings.seed + fold
        device, server = train_with_own_mlp(trained, plan, schedule, seed, blocks=1)
        statistics = device.statistics
        x = statistics.standardise(torch.from_numpy(held.x).to(statistics.x.device))
        return server.logits(server.features(device.projections.eval()(x))).cpu()

    def losses(self, recipe: Recipe, size: ProfileSize) -> Tensor:
        key = repr((self.samples.name, recipe, size))
        if key not in self.checkpoint.trials:
            logits = [self._trial(recipe, size, fold) for fold in range(len(self.splits))]
            y = torch.from_numpy(np.concatenate([held.y for _, held in self.splits]))
            self.checkpoint.keep_trial(key, validation_losses(torch.cat(logits), y))
            self.bar.update()
        return self.checkpoint.trials[key]

    def recipe(self, size: ProfileSize) -> Recipe:
        """The recipe for the whole of the training data."""
        if not self.splits:
            return Recipe()
        samples, effort = self.samples, self.effort
        walk = _Walk(lambda recipe: self.losses(recipe, size))
        kind = samples.preparation.x_type.kind
        has_zero = zero_point(samples.preparation) is not None
        if kind == "picture":
            walk.recipe = Recipe(warp=_WARPS[1])
        elif kind == "signal":
            walk.attempt(*({"shift": shift} for shift in _SHIFTS))
        is_unevenly_lit = (
            kind == "picture"
            and has_zero
            and self.splits[0][0].statistics(False).weak_amplitude < _DIM
        )
        if is_photo := is_unevenly_lit and walk.attempt(_PHOTO, evidence=-_STRONG_EVIDENCE):
            walk.evidence = _STRONG_EVIDENCE
        else:
            walk.attempt(*({"whitening": whitening} for whitening in _WHITENINGS))
            if has_zero:
                walk.attempt({"centre": False}, evidence=0)
        for _ in range(_ROUNDS[effort]):
            if is_photo:
                walk.climb("noise", _NOISES)
                walk.climb("warp", _WARPS)
                for name in ("mirror", "lighting", "whitening"):
                    walk.attempt({name: 0.0})
            else:
                self._refine(walk)
        if _ROUNDS[effort]:
            walk.attempt({"length": 0.3})
        elif size.d <= 2 and not samples.fixed_projection:  # so few rows often get stuck
            walk.attempt({"start": "pca"})
        share = len(self.splits[0][0].y) / len(samples.y)  # more samples need less noise
        return replace(walk.recipe, noise=walk.recipe.noise * share**0.5)

    def _refine(self, walk: "_Walk") -> None:
        samples, kind = self.samples, self.samples.preparation.x_type.kind
        walk.attempt({"neighbours": not walk.recipe.neighbours}, evidence=0)
        walk.climb("noise", _NOISES)
        if kind == "picture":
            walk.climb("warp", _WARPS)
            # These pay more in a long fit than in a trial, so they need only do no harm.
            walk.attempt({"mirror": _MIRROR}, evidence=-_EVIDENCE)
            if not walk.recipe.centre:
                walk.attempt({"lighting": _LIGHTING}, evidence=-2 * _EVIDENCE)
        elif kind == "signal" and not samples.preparation.front_ends:
            walk.attempt({"negate": not walk.recipe.negate})
        if not samples.fixed_projection:
            walk.attempt({"start": "pca"}, {"start": "lda"}, evidence=2 * _EVIDENCE)

    def cnn_recipe(self, recipe: Recipe, size: ProfileSize) -> Recipe:
        """The MLP's recipe, with what a CNN needs besides. The trials still use the small MLP.

        W starts where it keeps much of the sample, so that the transition has something to show.
        """

        def best(*recipes: Recipe) -> Recipe:
            if not self.splits:
                return recipes[0]
            return min(recipes, key=lambda each: float(self.losses(each, size).mean()))

        if self.samples.preparation.x_type.kind == "picture":
            recipe = best(recipe, replace(recipe, mirror=0.5))
        if size.is_raw:
            return recipe
        return best(replace(recipe, start="pca"), replace(recipe, start="lda"))

    def size(self, recipe: Recipe, choices: Choices) -> ProfileSize:
        start = choices.index(_likely(choices))
        if not self.splits or len(choices) == 1:
            return choices[start]
        return _climb(choices, start, lambda size: self.losses(recipe, size), _EVIDENCE)


class _Walk:
    """The best recipe so far."""

    def __init__(self, losses: Callable[[Recipe], Tensor]) -> None:
        self._losses, self.recipe, self.evidence = losses, Recipe(), _EVIDENCE

    def attempt(self, *changes: dict[str, Any], evidence: float | None = None) -> bool:
        """Make the best of these changes, and say whether any was good enough."""
        before, needed = self.recipe, self.evidence if evidence is None else evidence
        for other in (replace(before, **change) for change in changes):
            if _beats(self._losses(other), self._losses(self.recipe), needed):
                self.recipe = other
        return self.recipe != before

    def climb(self, name: str, ladder: Sequence[float]) -> None:
        changes: list[dict[str, Any]] = [{name: value} for value in ladder]
        rungs = [replace(self.recipe, **change) for change in changes]
        self.recipe = _climb(rungs, rungs.index(self.recipe), self._losses, self.evidence)


def _likely(choices: Choices) -> ProfileSize:
    return min(choices, key=lambda size: abs(size.bits - 2))


def _beats(new: Tensor, old: Tensor, evidence: float) -> bool:
    gains = old - new
    return bool(gains.mean() > evidence * gains.std(correction=0) / len(gains) ** 0.5 + 1e-4)


def _climb(rungs: Sequence[T], start: int, losses: Callable[[T], Tensor], evidence: float) -> T:
    """Go up the ladder for as long as that helps, or else down."""
    for direction in (1, -1):
        at = start
        while 0 <= at + direction < len(rungs) and _beats(
            losses(rungs[at + direction]), losses(rungs[at]), evidence
        ):
            at += direction
        if at != start:
            return rungs[at]
    return rungs[start]
