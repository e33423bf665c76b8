"""Fits candidate front ends to validation folds, and spends less on those that are losing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train.fitting.front_ends.candidates import Base, Bytes, Candidate, Chain, Examples
from train.fitting.held_back import held_back
from train.fitting.recipe import EFFORTS, Recipe, Settings
from train.fitting.signals import Copies
from train.fitting.training_set import Fold, Held, TrainingSet
from train.fitting.validation import Mask, enough_folds, losses_over_folds, shortened, trial_logits
from train.fitting.workers import side_by_side
from train.fleet import Samples
from train.model.sizes import ProfileSize
from train.progress import progress_bar

SizeFor = Callable[[Preparation], ProfileSize]  # refuses a preparation that is over the limits

LEVEL = 0.005  # of the loss: any smaller gain is not worth a dearer device
_TRIAL_SAMPLES = {"quick": 4000, "normal": 12_000, "best": 24_000}  # with their copies
_TRIAL_SHARE = 0.12  # of the effort that a front end gets in the end
_TRIAL_RECIPE = Recipe(whitening=0.3, noise=0.125, length=0.6, classifier="small")
_RIDGE = 1000.0  # in squared bytes; it matters only with fewer samples than bytes
_HOPELESS = 1.5  # times the best loss, after the first folds


@dataclass(eq=False)
class Trial:
    """One candidate on the folds that it has met so far."""

    candidate: Candidate
    variety: float  # of the copies
    folds: list[Fold] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)

    @property
    def preparation(self) -> Preparation:
        return self.folds[0][0].preparation

    def losses(self, folds: int | None = None) -> Tensor:
        """[copies, held-out samples], of all its folds or of the first so many."""
        return losses_over_folds(self.folds[:folds], self.logits[:folds])


def _as_if_new(chain: Chain, base: Bytes, prepared: Bytes, held: Mask) -> Bytes:
    """The prepared bytes of the samples, with the held ones' as a front end gives them unseen.

    Learned filters know their training samples by heart, so a threshold set on those would refuse
    far too many new ones. The early filters' outputs are mapped to the units of the final ones.
    """
    x = prepared[: len(held)].copy()
    if chain.early_step and held.any():
        from sklearn.linear_model import Ridge  # slow to load, and only filters need it

        parts = np.array_split(base, 1 + len(base) // 512)
        early = np.concatenate([chain.early_step(part) for part in parts]).reshape(x.shape)
        change = Ridge(_RIDGE).fit(early[~held], x[~held] - early[~held].astype(np.float32))
        x[held] = (early[held] + change.predict(early[held])).round().clip(0, 255)
    return x


class Trials:
    """Fits candidates to one set of samples, and keeps the bytes that they share."""

    def __init__(
        self,
        unfilled: TrainingSet,
        raw: Samples,
        masks: Sequence[tuple[Mask, Mask]],
        size_for: SizeFor,
        settings: Settings,
    ) -> None:
        self._unfilled, self._y, self._masks = unfilled, raw.y, masks
        self._size_for, self._settings = size_for, settings
        self.copies = Copies(raw.x, unfilled.preparation, settings.seed)
        self._held_counts = [int(held.sum()) for _, held in masks]
        self.first_folds = enough_folds(self._held_counts, settings.effort)
        self._bytes: dict[tuple[Base, float, int], Bytes] = {}

    def _base_bytes(self, base: Base, variety: float, copies: int) -> NDArray[np.uint8]:
        """[copies, n, time, channels]: the samples as they are, and then the varied ones."""
        keys = [(base, variety * (copy > 0), copy) for copy in range(copies)]
        for key in keys:
            if key not in self._bytes:
                self._bytes[key] = self.copies.prepared(*key)
        return np.stack([self._bytes[key] for key in keys])

    def _behind(
        self, candidate: Candidate, x: Bytes, seen: Mask, held: Mask | None = None
    ) -> TrainingSet:
        """All the samples behind this candidate, which learns from the seen ones alone.

        The final fit, unlike a trial, says which samples it holds back.
        """
        preparation, flat = candidate.base.preparation, x.reshape(-1, *x.shape[2:])
        y, rows, is_final = np.tile(self._y, len(x)), np.tile(seen, len(x)), held is not None
        held = np.zeros_like(seen) if held is None else held
        chain = Chain(preparation.front_ends, lambda same: same)
        if candidate.finish:
            share = EFFORTS[self._settings.effort] * (1 if is_final else _TRIAL_SHARE)
            late = np.tile(held, len(x))[rows]
            chain = candidate.finish(Examples(flat[rows], y[rows], late, share))
        parts: list[Bytes] = []
        for copy, own in enumerate(x):
            for part in np.array_split(own, 1 + len(own) // 512):
                # In a trial, all candidates must meet the same held-out samples.
                vary = chain.varied_step if copy and is_final else None
                parts.append(vary(part, len(parts)) if vary else chain.step(part))
        prepared = np.concatenate(parts).reshape(len(y), -1)
        return replace(
            self._unfilled,
            x=prepared,
            y=y,
            preparation=replace(preparation, front_ends=chain.front_ends),
            copies=len(x),
            held=Held(held, _as_if_new(chain, x[0], prepared, held)) if is_final else None,
        )

    def _on_fold(self, trial: Trial, at: int) -> tuple[Fold, Tensor] | UserError:
        """The samples and the logits, or why this candidate is over the limits."""
        effort, (trained, held) = self._settings.effort, self._masks[at]
        try:
            whole = self._behind(trial.candidate, self._trial_bytes(trial), trained)
            size = self._size_for(whole.preparation)
        except UserError as error:
            return error
        recipe = shortened(_TRIAL_RECIPE, self._held_counts, effort)
        fold = whole.take(trained), whole.take(held)
        own = replace(fold[0]), fold[1]  # so that the statistics which a fit adds are not sent back
        return fold, trial_logits(own, recipe, size, effort, self._settings.seed + at)

    def _trial_bytes(self, trial: Trial) -> Bytes:
        copies = self.copies.count_for(_TRIAL_SAMPLES[self._settings.effort], trial.variety)
        return self._base_bytes(trial.candidate.base, trial.variety, copies)

    def extend(
        self, trials: Sequence[Trial], folds: int | None = None, progress: bool = False
    ) -> list[Trial]:
        """Let them meet all the folds, or the first so many. Returns those within the limits."""
        numbers = range(len(self._masks))
        jobs = [(trial, at) for trial in trials for at in numbers[len(trial.folds) : folds]]
        for trial in dict(jobs):
            self._trial_bytes(trial)  # here, so that every worker has them
        jobs.reverse()  # the later candidates take longest
        outcomes, refusals = side_by_side(lambda job: self._on_fold(*job), jobs), {}
        bar = progress_bar(
            "trying front ends", outcomes, shown=progress, leave=False, total=len(jobs)
        )
        for (trial, _), outcome in reversed(list(zip(jobs, bar, strict=True))):
            if isinstance(outcome, UserError):
                refusals[trial] = outcome
            else:
                trial.folds.append(outcome[0])
                trial.logits.append(outcome[1])
        if not (within := [trial for trial in trials if trial not in refusals]):
            raise refusals[trials[0]]
        return within

    def start(self, options: Iterable[tuple[Candidate, float]], progress: bool) -> list[Trial]:
        """Of these candidates and varieties, all that keep to the limits, on the first folds."""
        trials = [Trial(*option) for option in dict.fromkeys(options)]
        return self.extend(trials, self.first_folds, progress)

    def race(self, options: Iterable[tuple[Candidate, float]], progress: bool) -> list[Trial]:
        """Those that stay near the best from fold to fold, until one is left or the folds end."""
        trials = self.start(options, progress)
        while True:
            means = [float(trial.losses().mean()) for trial in trials]
            bound = _HOPELESS * min(means) + LEVEL
            trials = [trial for trial, mean in zip(trials, means, strict=True) if mean <= bound]
            if len(trials) == 1 or len(trials[0].folds) == len(self._masks):
                return trials
            trials = self.extend(trials, len(trials[0].folds) + 1, progress)

    def final(self, candidate: Candidate, variety: float) -> TrainingSet:
        copies = self.copies.final_count(variety, self._settings.effort)
        held = held_back(self._y, self._unfilled.groups, self._settings.seed)
        x = self._base_bytes(candidate.base, variety, copies)
        return replace(self._behind(candidate, x, np.ones_like(held), held), variety=variety)
