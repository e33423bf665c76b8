"""Chooses the recipe and the profiles' sizes on validation data, one setting at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fewbytes.preparation import Preparation
from train.fitting.checkpoint import Checkpoint
from train.fitting.judge import Judge, Option
from train.fitting.recipe import Recipe, Settings
from train.fitting.statistics import zero_point
from train.fitting.thinning import thinned
from train.fitting.training_set import Fold, Plan, TrainingSet
from train.fitting.validation import CLEAR_EVIDENCE, EVIDENCE, STRONG_EVIDENCE
from train.fitting.walk import Walk, climb
from train.model.sizes import Choices, ProfileSize
from train.progress import progress_bar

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
_AMPLE_VALUES = 24  # without a front end: beyond so many, finer values gain more than further ones
_USUAL_LENGTH = 0.65  # of an MLP's fit to half as many or more: a longer one gains little
_PRUNED_LENGTH = 1.3  # in which W has the time to recover
_SAMPLES_A_WEIGHT = 10  # from here on, a W that a limit has pruned gains from a longer fit


def search_plan(
    samples: TrainingSet,
    choices: Sequence[Choices],
    settings: Settings,
    checkpoint: Checkpoint,
    progress: bool,
    *,
    for_cnn: bool = False,
    sizes_classifier: bool = True,
    folds: Sequence[Fold] | None = None,
) -> Plan:
    """Settle what the user left open: the recipe, and for each profile one of its choices."""
    searches = settings.recipe is None or any(own[0].may_thin for own in choices)
    title = f"searching for {samples.name}" if samples.name else "searching"
    with progress_bar(title, shown=progress and searches, unit=" trials") as bar:
        judge = Judge(samples, folds, settings, checkpoint, bar)
        search = Search(samples, judge)
        return judge.settle(
            partial(search.plan, settings.recipe, choices, for_cnn, sizes_classifier)
        )


class Search:
    def __init__(self, samples: TrainingSet, judge: Judge) -> None:
        self.samples, self.judge = samples, judge
        self.folds, self.effort = judge.folds, judge.effort

    def plan(
        self,
        given: Recipe | None,
        choices: Sequence[Choices],
        for_cnn: bool,
        sizes_classifier: bool,
    ) -> Plan:
        """From the trials so far. Judge calls it until none is missing."""
        samples, classes = self.samples, len(self.samples.classes)
        middle = trial_size(choices, samples.preparation, classes)
        # The strongest warp takes a long fit, and values to spare in every profile.
        fewest = min(_likely(own, samples.preparation, classes).d for own in choices)
        warps = _WARPS if fewest > classes and not for_cnn else _WARPS[:-1]
        recipe = replace(given, classifier="small") if given else self.recipe(middle, warps)
        if for_cnn and not given:
            recipe = self.cnn_recipe(recipe, middle)
        by_name: dict[str, ProfileSize] = {}
        for size in (self.size(recipe, own) for own in choices):
            by_name.setdefault(size.name, size)
        sizes = list(by_name.values())
        if given:
            return samples.plan(given, sizes)
        if is_thorough := bool(self.folds and _ROUNDS[self.effort] and not for_cnn):
            recipe = self.with_fixed_projection(recipe, sizes)
        if not (is_thorough and sizes_classifier) or self.needs_large_classifier(recipe, sizes):
            recipe = replace(recipe, classifier="large")
        if any(size.kept for size in sizes) and recipe.length >= _USUAL_LENGTH:
            is_starved = 0 < _SAMPLES_A_WEIGHT * middle.d * middle.kept <= samples.count
            recipe = replace(recipe, length=2.0 if is_starved else _PRUNED_LENGTH)
        share = self.folds[0][0].count / samples.count if self.folds else 1
        # More samples need less noise, and far less if the trials saw only a part of a large set.
        noise = recipe.noise * share ** (0.5 if share > 0.5 else 1)
        return samples.plan(replace(recipe, noise=noise), sizes)

    def recipe(self, size: ProfileSize, warps: Sequence[float]) -> Recipe:
        """With the small classifier, whose trials take half as long."""
        if not self.folds:
            return Recipe()
        samples, effort, walk = self.samples, self.effort, Walk(self.judge, size)
        kind = samples.preparation.x_type.kind
        has_zero = zero_point(samples.preparation) is not None
        has_front_end = bool(samples.preparation.front_ends)
        if has_front_end and samples.count >= _MANY_SAMPLES:
            walk.recipe = replace(walk.recipe, length=0.5)
        elif samples.count >= _MANY_SAMPLES / 2 and effort == "normal":
            walk.recipe = replace(walk.recipe, length=_USUAL_LENGTH)
        if kind == "picture":
            walk.recipe = replace(walk.recipe, warp=_WARPS[1])
        elif kind == "signal":
            # Where the moment is a nuisance at all, a short trial understates the far shift.
            near, far = ({"shift": shift} for shift in _SHIFTS)
            walk.attempt(far, evidence=-STRONG_EVIDENCE if walk.attempt(near) else EVIDENCE)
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
            mild, strong = ({"whitening": whitening} for whitening in _WHITENINGS)
            if walk.would_win(mild, -STRONG_EVIDENCE):  # or more of it is not worth a trial
                walk.attempt(mild, strong)
            if has_zero:
                walk.attempt({"centre": False}, evidence=0)
        for _ in range(_ROUNDS[effort]):
            if is_photo:
                walk.climb("noise", _NOISES)
                walk.climb("warp", _WARPS)
                for name in ("mirror", "lighting", "whitening"):
                    walk.attempt({name: 0.0})
            else:
                self._refine(walk, warps)
        if _ROUNDS[effort] and walk.recipe.length >= _USUAL_LENGTH:
            walk.attempt({"length": 0.3})
        if not _ROUNDS[effort] and size.d <= 2 and not samples.fixed_projection:
            walk.attempt({"start": "pca"})  # so few rows often get stuck
        return walk.recipe

    def _refine(self, walk: Walk, warps: Sequence[float]) -> None:
        samples, kind = self.samples, self.samples.preparation.x_type.kind
        if kind == "picture":
            walk.climb("warp", warps, favours_more=True)
            walk.climb("neighbours", (False, True), favours_more=True)
        else:
            walk.attempt({"neighbours": not walk.recipe.neighbours}, evidence=0)
        walk.climb("noise", _NOISES)
        if kind == "picture":
            # This pays more in a long fit than in a trial, so it need only do no harm.
            walk.attempt({"mirror": _MIRROR}, evidence=-EVIDENCE, careful=True)
            if not walk.recipe.centre:
                walk.attempt({"lighting": _LIGHTING})
        elif kind == "signal" and not samples.preparation.front_ends:
            walk.attempt({"negate": not walk.recipe.negate})
        if not samples.fixed_projection and not samples.preparation.front_ends:
            # A head start wins trials on a part of a large set, and then holds the long fit back.
            is_large = 2 * sum(part.count for part in self.folds[0]) < samples.count
            evidence = 2 * (STRONG_EVIDENCE if is_large else EVIDENCE)
            walk.attempt({"start": "pca"}, {"start": "lda"}, evidence=evidence)

    def cnn_recipe(self, recipe: Recipe, size: ProfileSize) -> Recipe:
        """The MLP's recipe, with what a CNN needs besides. The trials still use the small MLP.

        W starts where it keeps much of the sample, so that the transition has something to show.
        """

        def best(*recipes: Recipe) -> Recipe:
            if not self.folds:
                return recipes[0]
            return min(
                recipes, key=lambda each: float(self.judge.losses(Option(each, size)).mean())
            )

        if self.samples.preparation.x_type.kind == "picture":
            recipe = best(recipe, replace(recipe, mirror=0.5))
        if not size.is_raw:
            recipe = best(replace(recipe, start="pca"), replace(recipe, start="lda"))
        return replace(recipe, length=1.0) if recipe.length == _USUAL_LENGTH else recipe

    def size(self, recipe: Recipe, choices: Choices) -> ProfileSize:
        start = choices.index(_likely(choices, self.samples.preparation, len(self.samples.classes)))
        if not self.folds:
            return choices[start]
        judge, options = self.judge, [Option(recipe, size) for size in choices]
        # The two neighbours differ twice as much as either does from the middle, so the better of
        # them is a far surer guide to the direction than the first that happens to win.
        steps = [step for step in (1, -1) if 0 <= start + step < len(choices)]
        if len(steps) == 2 and judge.beats(options[start - 1], options[start + 1], 0, careful=True):
            steps.reverse()
        # Under a limit, coarser values also mean shorter rows, and that seldom pays.
        evidence = EVIDENCE * (2 if choices[start].kept and steps[:1] == [-1] else 1)
        wins = partial(judge.beats, evidence=evidence, careful=True)
        size = climb(options, start, wins, steps[:1]).size
        preparation, count = self.samples.preparation, self.samples.count
        return thinned(size, preparation, count, lambda each: judge.losses(Option(recipe, each)))

    def with_fixed_projection(self, recipe: Recipe, sizes: Sequence[ProfileSize]) -> Recipe:
        """LDA's own rows, where they win at every size. A learned W can overfit few samples."""
        samples, fixed = self.samples, replace(recipe, start="lda", frozen=True)
        is_open = not (samples.fixed_projection or samples.preparation.front_ends)
        is_enough = all(not size.is_raw and size.d >= len(samples.classes) - 1 for size in sizes)
        wins = (
            self.judge.beats(Option(fixed, size), Option(recipe, size), EVIDENCE, careful=True)
            for size in sizes
        )
        return fixed if is_open and is_enough and all(wins) else recipe

    def needs_large_classifier(self, recipe: Recipe, sizes: Sequence[ProfileSize]) -> bool:
        """Judged on the profile with the fewest values, which leaves a classifier most to do.

        The large one learns faster, so a short trial flatters it.
        """
        large = Option(replace(recipe, classifier="large"), min(sizes))
        return self.judge.beats(large, Option(recipe, large.size), CLEAR_EVIDENCE, careful=True)


def trial_size(choices: Sequence[Choices], preparation: Preparation, classes: int) -> ProfileSize:
    """The one size on which the trials run."""
    projected = [own for own in choices if not own[0].is_raw]
    likely = sorted(_likely(own, preparation, classes) for own in projected) or choices[0]
    return likely[len(likely) // 2]


def _likely(choices: Choices, preparation: Preparation, classes: int) -> ProfileSize:
    """The finest values of which there are enough. Behind a front end, classes lie nearly apart."""
    enough = classes + 1 if preparation.front_ends else max(classes + 1, _AMPLE_VALUES)
    bits = max([2, *(size.bits for size in choices if size.bits <= 4 and size.d >= enough)])
    return min(choices, key=lambda size: abs(size.bits - bits))
