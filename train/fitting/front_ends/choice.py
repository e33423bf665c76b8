"""Chooses a signal's front end, and how much to vary the signal, on validation data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train.fitting.front_ends.candidates import Base, Bytes, Candidate, candidates
from train.fitting.recipe import EFFORTS, Recipe, Settings
from train.fitting.signals import Copies
from train.fitting.training_set import Fold, TrainingSet
from train.fitting.validation import EVIDENCE, Mask, beats, fold_masks, trial_losses
from train.fleet import Samples
from train.model.sizes import ProfileSize
from train.progress import progress_bar

SizeFor = Callable[[Preparation], ProfileSize]  # refuses a preparation that is over the limits

_MILD = 0.3
_AGAINST_VARIETY = 2.0  # standard errors by which less variety must win on the clean samples
_LEVEL = 0.005  # of the loss: any smaller gain is not worth a dearer device
_NEAR = 0.05  # the most, as a share of the loss, that a cheaper device may cost
_TRIAL_SAMPLES = {"quick": 4000, "normal": 12_000, "best": 24_000}  # with their copies
_TRIAL_SHARE = 0.25  # of the effort that a front end gets in the end
_TRIAL_RECIPE = Recipe(whitening=0.3, noise=0.125, length=0.6)
_MOST_M = 8192  # a W for more readings than this is no small device's, if a front end can avoid it
_USUAL_M = 1024
_INSTRUCTIONS_A_WEIGHT, _INSTRUCTIONS_A_FLASH_BYTE = 2.3, 10


@dataclass(frozen=True, eq=False)
class _Trial:
    candidate: Candidate
    variety: float
    folds: list[Fold]
    size: ProfileSize
    losses: Tensor  # [copies, samples]

    @cached_property
    def cost(self) -> float:
        """Instructions and flash in one number."""
        preparation = self.folds[0][0].preparation
        costs, weights = preparation.costs, preparation.m * self.size.d
        flash_bytes = costs.flash_bytes + costs.code_bytes + weights
        instructions = costs.instructions + _INSTRUCTIONS_A_WEIGHT * weights
        return instructions + _INSTRUCTIONS_A_FLASH_BYTE * flash_bytes


def _clearly_better(new: Tensor, old: Tensor, evidence: float) -> bool:
    return beats(new + _LEVEL, old, evidence)


class _Trials:
    """Fits candidates to one set of samples, and keeps the bytes that they share."""

    def __init__(
        self,
        unfilled: TrainingSet,
        raw: Samples,
        masks: Sequence[tuple[Mask, Mask]],
        size_for: SizeFor,
        settings: Settings,
    ) -> None:
        self._unfilled, self._y, self._size_for, self._settings = (
            unfilled,
            raw.y,
            size_for,
            settings,
        )
        self.copies = Copies(raw.x, unfilled.preparation, settings.seed)
        self._masks = masks
        self._bytes: dict[tuple[Base, float, int], Bytes] = {}

    def _base_bytes(self, base: Base, variety: float, copies: int) -> NDArray[np.uint8]:
        """[copies, n, time, channels]: the samples as they are, and then the varied ones."""
        keys = [(base, variety * (copy > 0), copy) for copy in range(copies)]
        for key in keys:
            if key not in self._bytes:
                self._bytes[key] = self.copies.prepared(*key)
        return np.stack([self._bytes[key] for key in keys])

    def _behind(
        self, candidate: Candidate, x: NDArray[np.uint8], seen: Mask, *, is_final: bool
    ) -> TrainingSet:
        """All the samples behind this candidate, which learns from the seen ones alone."""
        preparation, flat = candidate.base.preparation, x.reshape(-1, *x.shape[2:])
        y, rows = np.tile(self._y, len(x)), np.tile(seen, len(x))
        if candidate.finish:
            effort = EFFORTS[self._settings.effort] * (1 if is_final else _TRIAL_SHARE)
            front_ends, step, varied_step = candidate.finish(flat[rows], y[rows], effort)
            preparation = replace(preparation, front_ends=front_ends)
            parts: list[Bytes] = []
            for copy, own in enumerate(x):
                for part in np.array_split(own, 1 + len(own) // 512):
                    # In a trial, all candidates must meet the same held-out samples.
                    vary = varied_step if copy and is_final else None
                    parts.append(vary(part, len(parts)) if vary else step(part))
            flat = np.concatenate(parts)
        flat = flat.reshape(len(y), -1)
        return replace(self._unfilled, x=flat, y=y, preparation=preparation, copies=len(x))

    def _run_one(self, candidate: Candidate, variety: float) -> _Trial:
        effort, seed = self._settings.effort, self._settings.seed
        copies = self.copies.count_for(_TRIAL_SAMPLES[effort], variety)
        x, folds, whole = self._base_bytes(candidate.base, variety, copies), [], None
        for trained, held in self._masks:
            if whole is None or candidate.needs_labels:
                whole = self._behind(candidate, x, trained, is_final=False)
            size = self._size_for(whole.preparation)
            folds.append((whole.take(trained), whole.take(held)))
        losses = trial_losses(folds, _TRIAL_RECIPE, size, effort, seed)
        return _Trial(candidate, variety, folds, size, losses)

    def run(self, options: Iterable[tuple[Candidate, float]], progress: bool) -> list[_Trial]:
        """Of these candidates and varieties, all that keep to the user's limits."""
        trials, refusals = [], []
        for option in progress_bar(
            "trying front ends", dict.fromkeys(options), shown=progress, leave=False
        ):
            try:
                trials.append(self._run_one(*option))
            except UserError as error:
                refusals.append(error)
        if not trials:
            raise refusals[0]
        return trials

    def final(self, candidate: Candidate, variety: float) -> TrainingSet:
        copies = self.copies.final_count(variety, self._settings.effort)
        x, everything = (
            self._base_bytes(candidate.base, variety, copies),
            np.ones(len(self._y), bool),
        )
        return replace(self._behind(candidate, x, everything, is_final=True), variety=variety)


def _wanted(found: list[Candidate], family: str) -> list[Candidate]:
    if family == "auto":
        is_too_large = found[0].base.preparation.m > _MOST_M and len(found) > 1
        return found[is_too_large:]
    if not (wanted := [candidate for candidate in found if candidate.family == family]):
        raise UserError(
            f"These samples are too short, too steady or have too many channels for --front-end "
            f"{family}; leave it out, or give a longer --window."
        )
    return wanted


def _cheapest_of_the_best(trials: Sequence[_Trial]) -> _Trial:
    """Of those that are level with the best, on the clean and the varied samples together."""
    least = min((trial.losses.mean(dim=0) for trial in trials), key=lambda each: float(each.sum()))

    def is_level(losses: Tensor) -> bool:
        # On few samples even a large gap is within chance, and is still likelier real than not.
        is_near = losses.mean() <= (1 + _NEAR) * least.mean() + _LEVEL
        return bool(is_near) and not _clearly_better(least, losses, EVIDENCE)

    return min((t for t in trials if is_level(t.losses.mean(dim=0))), key=lambda trial: trial.cost)


def choose_front_end(
    unfilled: TrainingSet, raw: Samples, size_for: SizeFor, settings: Settings, progress: bool
) -> tuple[TrainingSet, list[Fold]]:
    """The samples behind the chosen front end, and folds whose own has not seen their held part.

    unfilled has all but its bytes, and the preparation with no front end. Of a large data set,
    only the samples that the trials use are returned.
    """
    masks = fold_masks(raw.y, raw.groups, _USUAL_M, settings.effort, settings.seed)
    if masks and not (used := masks[0][0] | masks[0][1]).all():
        raw, masks = raw.take(used), [(trained[used], held[used]) for trained, held in masks]
    trials = _Trials(replace(unfilled, groups=raw.groups), raw, masks, size_for, settings)
    windows, is_sound = trials.copies.windows, trials.copies.is_sound
    wanted = _wanted(
        candidates(unfilled.preparation, windows, is_sound, settings.seed), settings.front_end
    )
    if not masks:  # too few samples to validate on
        return trials.final(wanted[0], 1.0), []
    best = _cheapest_of_the_best(trials.run(((each, 1.0) for each in wanted), progress))

    # Clean samples cannot show what variety is for. So it stays unless it clearly harms them, as
    # it does where the exact moment, pace or level is what tells the classes apart.
    unvaried = (best.candidate, *(each for each in wanted[:2] if not each.finish))
    others = trials.run([(best.candidate, _MILD), *((each, 0.0) for each in unvaried)], progress)
    rival = min(others, key=lambda trial: float(trial.losses[0].sum()))
    if _clearly_better(rival.losses[0], best.losses[0], _AGAINST_VARIETY):
        best = rival
    if progress and best.candidate.needs_labels:
        note("Fitting the filters to all the samples.")
    return trials.final(best.candidate, best.variety), best.folds
