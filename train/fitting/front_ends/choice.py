"""Chooses a signal's front end, and how much to vary the signal, on validation data."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train.fitting.front_ends.candidates import Candidate, candidates
from train.fitting.front_ends.trials import LEVEL, SizeFor, Trial, Trials
from train.fitting.recipe import Settings
from train.fitting.training_set import Fold, TrainingSet
from train.fitting.validation import EVIDENCE, STRONG_EVIDENCE, beats, fold_masks
from train.fleet import Samples

_MILD = 0.3
_AGAINST_VARIETY = 2.0  # standard errors by which less variety must win on the clean samples
_NEAR = 0.05  # the most, as a share of the loss, that a cheaper device may cost
_MOST_M = 8192  # a W for more readings than this is no small device's, if a front end can avoid it
_USUAL_M = 1024
_INSTRUCTIONS_A_WEIGHT, _INSTRUCTIONS_A_FLASH_BYTE = 1, 5


def _cost(preparation: Preparation, size_for: SizeFor) -> float:
    """A Cortex-M4's instructions and flash in one number."""
    costs, size = preparation.costs_on("cortex-m4"), size_for(preparation)
    weights = size.d * (size.kept or preparation.m)
    flash_bytes = costs.flash_bytes + costs.code_bytes + weights
    instructions = costs.instructions + _INSTRUCTIONS_A_WEIGHT * weights
    return instructions + _INSTRUCTIONS_A_FLASH_BYTE * flash_bytes


def _clearly_better(new: Tensor, old: Tensor, evidence: float) -> bool:
    return beats(new + LEVEL, old, evidence)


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


def _level_with_the_best(trials: Sequence[Trial]) -> list[Trial]:
    """On the clean and the varied samples together."""
    losses = {trial: trial.losses().mean(dim=0) for trial in trials}
    best = min(trials, key=lambda trial: float(losses[trial].sum()))

    def is_level(trial: Trial) -> bool:
        own, least = losses[trial], losses[best]
        pair = trial.candidate, best.candidate
        if pair[0].base is pair[1].base and all(each.needs_labels for each in pair):
            return not _clearly_better(least, own, STRONG_EVIDENCE)  # more kernels seldom pay
        # On few samples even a large gap is within chance, and is still likelier real than not.
        is_near = bool(own.mean() <= (1 + _NEAR) * least.mean() + LEVEL)
        return is_near and not _clearly_better(least, own, EVIDENCE)

    return list(filter(is_level, trials))


def _with_less_variety(
    trials: Trials, best: Trial, wanted: Sequence[Candidate], progress: bool
) -> Trial:
    """Clean samples cannot show what variety is for. So it stays unless it clearly harms them.

    It does where the exact moment, pace or level is what tells the classes apart.
    """

    def wins(rival: Trial, folds: int | None) -> bool:
        return _clearly_better(rival.losses(folds)[0], best.losses(folds)[0], _AGAINST_VARIETY)

    unvaried = (best.candidate, *(each for each in wanted[:2] if not each.finish))
    others = trials.start([(best.candidate, _MILD), *((each, 0.0) for each in unvaried)], progress)
    rival = min(others, key=lambda trial: float(trial.losses()[0].sum()))
    if not wins(rival, trials.first_folds):
        return best
    is_within = rival in trials.extend([best, rival])
    return rival if is_within and wins(rival, None) else best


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
    trials = Trials(replace(unfilled, groups=raw.groups), raw, masks, size_for, settings)
    windows, is_sound = trials.copies.windows, trials.copies.is_sound
    wanted = _wanted(
        candidates(unfilled.preparation, windows, is_sound, settings.seed), settings.front_end
    )
    if not masks:  # too few samples to validate on
        return trials.final(wanted[0], 1.0), []
    level = _level_with_the_best(trials.race(((each, 1.0) for each in wanted), progress))
    best = min(level, key=lambda trial: _cost(trial.preparation, size_for))
    best = _with_less_variety(trials, best, wanted, progress)
    trials.extend([best])
    if progress and best.candidate.needs_labels:
        note("Fitting the filters to all the samples.")
    return trials.final(best.candidate, best.variety), best.folds
