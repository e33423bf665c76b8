"""A profile's errors before and after relearning, and whether it has clearly become worse."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from train.fitting.calibrating import Early
from train.fleet import Fleet, Profile
from train.payloads import Payloads, Role

_STANDARD_ERRORS = 2
# Some rise is the price of more classes. These are points of error: always; and times the share
# of the classes that are new, by themselves and for each point of the error before.
_ALLOWED, _FOR_NEW_CLASSES, _FOR_EACH_POINT = 1.0, 10.0, 3.0


@dataclass(frozen=True)
class Errors:
    samples: int
    before_percent: float
    after_percent: float

    @classmethod
    def of(cls, before: NDArray[np.bool_], after: NDArray[np.bool_]) -> "Errors | None":
        return (
            cls(len(after), *(100 * float(x.mean()) for x in (before, after)))
            if len(after)
            else None
        )


@dataclass(frozen=True)
class Change:
    profile: str
    old: Errors | None  # on the classes that it could answer before; None with no samples to tell
    new: Errors | None
    learned: tuple[str, ...]  # the classes that it can answer now, and could not before
    untaught: tuple[str, ...]  # those that it has no samples of, and never answers
    is_worse: bool


def change(old: Fleet, new: Fleet, after: Profile, early: Early, payloads: Payloads) -> Change:
    """On the test part, and where the new samples have none, on those of them that were held back.

    The classifier that scores those is the one from before they joined the training.
    """
    before, test = old.profile(after.name), payloads.having(Role.TEST)
    held = payloads.having(Role.VALIDATION)
    had = before.payloads.keys if before.payloads else test.keys
    if test:  # or else the old validation samples must do, which favours the old classifier
        held = held.take(
            ~np.isin(held.keys, had) & ~np.isin(held.y, test.y[~np.isin(test.keys, had)])
        )
    rows = Payloads.joined([test, held])
    early_profile = replace(early.profile, calibration=after.calibration, prototypes=None)
    nearest = new.answers(after, test.levels), early.fleet.answers(early_profile, held.levels)
    is_wrong = np.concatenate([each.nearest for each in nearest]) != rows.y
    was_wrong = old.answers(before, rows.levels).nearest != rows.y

    known = np.setdiff1d(range(len(old.classes)), before.calibration.untaught)
    learned = np.setdiff1d(range(len(new.classes)), [*known, *after.calibration.untaught])
    is_old, is_worse = np.isin(rows.y, known), False
    if errors := Errors.of(was_wrong[is_old], is_wrong[is_old]):
        share = len(learned) / (len(known) + len(learned))
        allowed = _ALLOWED + share * (_FOR_NEW_CLASSES + _FOR_EACH_POINT * errors.before_percent)
        chance = 100 * np.count_nonzero((was_wrong != is_wrong)[is_old]) ** 0.5 / errors.samples
        rise = errors.after_percent - errors.before_percent
        is_worse = rise > max(allowed, _STANDARD_ERRORS * chance)
    taught, untaught = (
        tuple(new.classes[k] for k in own) for own in (learned, after.calibration.untaught)
    )
    on_new = Errors.of(was_wrong[~is_old], is_wrong[~is_old])
    return Change(after.name, errors, on_new, taught, untaught, is_worse)
