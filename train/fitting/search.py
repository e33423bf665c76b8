"""Chooses the recipe and the profiles' sizes on validation data, one setting at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from fewbytes.preparation import Preparation
from train.fitting.checkpoint import Checkpoint
from train.fitting.recipe import Recipe, Settings
from train.fitting.statistics import zero_point
from train.fitting.thinning import thinned
from train.fitting.training_set import Fold, Plan, TrainingSet
from train.fitting.validation import (
    EVIDENCE,
    STRONG_EVIDENCE,
    beats,
    fold_masks,
    search_effort,
    trial_losses,
)
from train.model.sizes import Choices, ProfileSize
from train.progress import Bar, progress_bar

T = TypeVar("T")

_ROUNDS = {"quick": 0, "normal": 1, "best": 2}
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
# A front end's bytes are alike, and differ from one person to the next. Whitening and noise pay
# only together there, which a search of one setting at a time would miss.
_BEHIND_FRONT_ENDS = ({"whitening": 0.55, "noise": 0.5}, {"whitening": 1.0, "noise": 1.0})
_MANY_SAMPLES = 2000  # from here on, half a fit is enough behind a front end
_SAMPLES_A_WEIGHT = 10  # from here on, a W that a limit has pruned gains from a longer fit


def search_plan(
    samples: TrainingSet,
    choices: Sequence[Choices],
    settings: Settings,
    checkpoint: Checkpoint,
    progress: bool,
    *,
    for_cnn: bool = False,
    folds: Sequence[Fold] | None = None,
) -> Plan:
    """Settle what the user left open: the recipe, and for each profile one of its choices."""
    recipe = settings.recipe
    searches = recipe is None or any(own[0].may_thin for own in choices)
    title = f"searching for {samples.name}" if samples.name else "searching"
    with progress_bar(title, shown=progress and searches, unit=" trials") as bar:
        search = Search(samples, folds, settings, checkpoint, bar)
        middle = trial_size(choices, samples.preparation, len(samples.classes))
        if recipe is None:
            recipe = search.recipe(middle)
            if for_cnn:
                recipe = search.cnn_recipe(recipe, middle)
        sizes: dict[str, ProfileSize] = {}
        for size in (search.size(recipe, own) for own in choices):
            sizes.setdefault(size.name, size)
    is_starved = 0 < _SAMPLES_A_WEIGHT * middle.d * middle.kept <= samples.count
    if is_starved and settings.recipe is None and recipe.length == 1:
        recipe = replace(recipe, length=2.0)
    return samples.plan(recipe, list(sizes.values()))


class Search:
    def __init__(
        self,
        samples: TrainingSet,
        folds: Sequence[Fold] | None,
        settings: Settings,
        checkpoint: Checkpoint,
        bar: Bar,
    ) -> None:
        self.samples, self.settings, self.checkpoint, self.bar = samples, settings, checkpoint, bar
        m = samples.preparation.m
        self.effort = search_effort(settings, m)
        if folds is None:
            y = samples.y[: samples.count]
            masks = fold_masks(y, samples.groups, m, self.effort, settings.seed)
            folds = [(samples.take(trained), samples.take(held)) for trained, held in masks]
        self.folds = folds

    def losses(self, recipe: Recipe, size: ProfileSize) -> Tensor:
        key = repr((self.samples.name, recipe, size))
        if key not in self.checkpoint.trials:
            losses = trial_losses(self.folds, recipe, size, self.effort, self.settings.seed)
            self.checkpoint.keep_trial(key, losses.mean(dim=0))
            self.bar.update()
        return self.checkpoint.trials[key]

    def recipe(self, size: ProfileSize) -> Recipe:
        """The recipe for the whole of the training data."""
        if not self.folds:
            return Recipe()
        samples, effort = self.samples, self.effort
        walk = _Walk(lambda recipe: self.losses(recipe, size))
        kind = samples.preparation.x_type.kind
        has_zero = zero_point(samples.preparation) is not None
        has_front_end = bool(samples.preparation.front_ends)
        if has_front_end and samples.count >= _MANY_SAMPLES:
            walk.recipe = Recipe(length=0.5)
        if kind == "picture":
            walk.recipe = Recipe(warp=_WARPS[1])
        elif kind == "signal":
            walk.attempt(*({"shift": shift} for shift in _SHIFTS))
        is_unevenly_lit = (
            kind == "picture"
            and has_zero
            and self.folds[0][0].statistics(False).weak_amplitude < _DIM
        )
        if is_photo := is_unevenly_lit and walk.attempt(_PHOTO, evidence=-STRONG_EVIDENCE):
            walk.evidence = STRONG_EVIDENCE
        elif has_front_end:
            walk.attempt(*_BEHIND_FRONT_ENDS)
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
        if _ROUNDS[effort] and walk.recipe.length == 1:
            walk.attempt({"length": 0.3})
        if not _ROUNDS[effort] and size.d <= 2 and not samples.fixed_projection:
            walk.attempt({"start": "pca"})  # so few rows often get stuck
        share = self.folds[0][0].count / samples.count  # more samples need less noise
        return replace(walk.recipe, noise=walk.recipe.noise * share**0.5)

    def _refine(self, walk: "_Walk") -> None:
        samples, kind = self.samples, self.samples.preparation.x_type.kind
        walk.attempt({"neighbours": not walk.recipe.neighbours}, evidence=0)
        walk.climb("noise", _NOISES)
        if kind == "picture":
            walk.climb("warp", _WARPS)
            # These pay more in a long fit than in a trial, so they need only do no harm.
            walk.attempt({"mirror": _MIRROR}, evidence=-EVIDENCE)
            if not walk.recipe.centre:
                walk.attempt({"lighting": _LIGHTING}, evidence=-2 * EVIDENCE)
        elif kind == "signal" and not samples.preparation.front_ends:
            walk.attempt({"negate": not walk.recipe.negate})
        if not samples.fixed_projection and not samples.preparation.front_ends:
            walk.attempt({"start": "pca"}, {"start": "lda"}, evidence=2 * EVIDENCE)

    def cnn_recipe(self, recipe: Recipe, size: ProfileSize) -> Recipe:
        """The MLP's recipe, with what a CNN needs besides. The trials still use the small MLP.

        W starts where it keeps much of the sample, so that the transition has something to show.
        """

        def best(*recipes: Recipe) -> Recipe:
            if not self.folds:
                return recipes[0]
            return min(recipes, key=lambda each: float(self.losses(each, size).mean()))

        if self.samples.preparation.x_type.kind == "picture":
            recipe = best(recipe, replace(recipe, mirror=0.5))
        if size.is_raw:
            return recipe
        return best(replace(recipe, start="pca"), replace(recipe, start="lda"))

    def size(self, recipe: Recipe, choices: Choices) -> ProfileSize:
        start = choices.index(_likely(choices, self.samples.preparation, len(self.samples.classes)))
        if not self.folds:
            return choices[start]
        losses = partial(self.losses, recipe)
        # The two neighbours differ twice as much as either does from the middle, so the better of
        # them is a far surer guide to the direction than the first that happens to win.
        steps = [step for step in (1, -1) if 0 <= start + step < len(choices)]
        steps.sort(key=lambda step: float(losses(choices[start + step]).mean()))
        # Under a limit, coarser values also mean shorter rows, and that seldom pays.
        evidence = EVIDENCE * (2 if choices[start].kept and steps[:1] == [-1] else 1)
        size = _climb(choices, start, losses, evidence, steps[:1])
        return thinned(size, self.samples.preparation, losses)


class _Walk:
    """The best recipe so far."""

    def __init__(self, losses: Callable[[Recipe], Tensor]) -> None:
        self._losses, self.recipe, self.evidence = losses, Recipe(), EVIDENCE

    def attempt(self, *changes: dict[str, Any], evidence: float | None = None) -> bool:
        """Make the best of these changes, and say whether any was good enough."""
        before, needed = self.recipe, self.evidence if evidence is None else evidence
        for other in (replace(before, **change) for change in changes):
            if beats(self._losses(other), self._losses(self.recipe), needed):
                self.recipe = other
        return self.recipe != before

    def climb(self, name: str, ladder: Sequence[float]) -> None:
        changes: list[dict[str, Any]] = [{name: value} for value in ladder]
        rungs = [replace(self.recipe, **change) for change in changes]
        self.recipe = _climb(rungs, rungs.index(self.recipe), self._losses, self.evidence)


def trial_size(choices: Sequence[Choices], preparation: Preparation, classes: int) -> ProfileSize:
    """The one size on which the trials run."""
    projected = [own for own in choices if not own[0].is_raw]
    likely = sorted(_likely(own, preparation, classes) for own in projected) or choices[0]
    return likely[len(likely) // 2]


def _likely(choices: Choices, preparation: Preparation, classes: int) -> ProfileSize:
    """Behind a front end the classes lie nearly apart, so fewer and finer values do better."""
    finer = [size for size in choices if size.bits <= 4 and size.d > classes]
    bits = max(2, finer[-1].bits) if finer and preparation.front_ends else 2
    return min(choices, key=lambda size: abs(size.bits - bits))


def _climb(
    rungs: Sequence[T],
    start: int,
    losses: Callable[[T], Tensor],
    evidence: float,
    directions: Sequence[int] = (1, -1),
) -> T:
    """Go up the ladder for as long as that helps, or else down."""
    for direction in directions:
        at = start
        while 0 <= at + direction < len(rungs) and beats(
            losses(rungs[at + direction]), losses(rungs[at]), evidence
        ):
            at += direction
        if at != start:
            return rungs[at]
    return rungs[start]
