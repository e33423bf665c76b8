"""Compares the search's options fold by fold, and keeps every core busy with their trials.

The search decides one thing after another, so it is run again after each trial that ends. Where a
trial is missing it guesses the outcome and goes on, which shows the trials that are likely to come
next. Its last run has no guess in it, so the result does not depend on the number of cores.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from train.fitting.checkpoint import Checkpoint
from train.fitting.recipe import Recipe, Settings
from train.fitting.training_set import Fold, TrainingSet
from train.fitting.validation import (
    at_best_temperature,
    beats,
    fold_masks,
    search_effort,
    shortened,
    tempered_losses,
    trial_logits,
)
from train.fitting.workers import Workers, worker_count
from train.model.sizes import ProfileSize
from train.progress import Bar

T = TypeVar("T")

_HOPELESS = 2.5  # standard errors short of the evidence, at which an option meets no more folds
_CLOSE = 1.5  # within so many of it, a careful comparison takes another fold
_SPARE_FOLDS = {"quick": 0, "normal": 2, "best": 4}
_MOST_AHEAD = 4  # trials at a time: any more would mostly rest on wrong guesses


class Option(NamedTuple):
    recipe: Recipe
    size: ProfileSize


Trial = tuple[Option, int]  # with the number of its fold


class Judge:
    def __init__(
        self,
        samples: TrainingSet,
        folds: Sequence[Fold] | None,
        settings: Settings,
        checkpoint: Checkpoint,
        bar: Bar,
    ) -> None:
        """Unless it is given its folds, it draws them, with spare ones for close calls."""
        self._samples, self._seed, self._checkpoint = samples, settings.seed, checkpoint
        self._bar, self._wanted, m = bar, list[Trial](), samples.preparation.m
        self.effort = effort = search_effort(settings, m)
        self._spare = []
        if folds is None:
            drawn = samples.y[: samples.count], samples.groups, m, effort, settings.seed
            folds = [
                (samples.take(trained), samples.take(held)) for trained, held in fold_masks(*drawn)
            ]
            self._spare = fold_masks(*drawn, spare=_SPARE_FOLDS[effort])[len(folds) :]
        self.folds = folds

    def settle(self, decide: Callable[[], T]) -> T:
        """What decide returns once it has every trial that it asks for. It must keep no state."""
        with Workers(self._run, min(worker_count(), _MOST_AHEAD)) as workers:
            while True:
                self._wanted.clear()
                decision = decide()
                if not self._wanted:
                    return decision
                trial, losses = workers.next_result(self._wanted)
                self._checkpoint.keep_trial(self._key(trial), losses)
                self._bar.update()

    def losses(self, option: Option, folds: int | None = None) -> Tensor:
        """Of each held-out sample, in the usual folds or the first so many. NaN until all ran."""
        trials = [(option, at) for at in range(folds or len(self.folds))]
        done = self._checkpoint.trials
        if missing := [trial for trial in trials if self._key(trial) not in done]:
            self._wanted += missing
            return torch.tensor([torch.nan])
        return at_best_temperature(torch.cat([done[self._key(trial)] for trial in trials], dim=1))

    def beats(self, new: Option, old: Option, evidence: float, *, careful: bool = False) -> bool:
        """Whether new is better by so many standard errors. Until that is known, they are level."""
        usual = len(self.folds)
        for folds in range(1, usual + careful * len(self._spare) + 1):
            pair = self.losses(new, folds), self.losses(old, folds)
            if any(losses.isnan().any() for losses in pair):
                return evidence < 0
            if not beats(*pair, evidence - (_HOPELESS if folds < usual else _CLOSE)):
                return False
            if folds >= usual and beats(*pair, evidence + _CLOSE):
                return True
        return beats(*pair, evidence)

    def _key(self, trial: Trial) -> str:
        return repr((self._samples.name, *trial))

    def _run(self, trial: Trial) -> Tensor:
        """[temperatures, held-out samples], each the mean over its varied copies."""
        (recipe, size), at = trial
        if at < len(self.folds):
            trained, held = self.folds[at]
        else:
            trained, held = map(self._samples.take, self._spare[at - len(self.folds)])
        recipe = shortened(recipe, [each.count for _, each in self.folds], self.effort)
        logits = trial_logits((trained, held), recipe, size, self.effort, self._seed + at)
        losses = tempered_losses(logits.flatten(0, 1), torch.from_numpy(held.y))
        return losses.view(-1, held.copies, held.count).mean(dim=1)
