"""Takes back the advantage that later classes have over those that W was trained on.

W draws the payloads of its own training samples closer together than new samples of their classes
will lie. Those of a later class have their true spread, so it would claim the space around them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from train.fitting.calibrating import Early, class_counts
from train.fleet import Fleet
from train.payloads import Role
from train.relearn.lessons import Lesson

_HANDICAPS = np.arange(0, 6.1, 0.25)
_SHARPNESS = (0.35, 0.5, 0.7, 1, 1.4)
_WORST_LOSS, _PRIOR = 5.0, 0.1


def _handicapped(fleet: Fleet, first: int, handicap: float) -> Fleet:
    *_, (name, _) = fleet.classifier.named_parameters()
    bias = fleet.classifier_weights[name].copy()
    bias[first:] -= handicap
    return replace(fleet, classifier_weights=fleet.classifier_weights | {name: bias})


def balanced(
    fleet: Fleet, earlies: Sequence[Early], lessons: Sequence[Lesson]
) -> tuple[Fleet, list[Early]]:
    """With the later classes' logits lowered by as much as suits the validation samples best."""
    first = min(len(profile.encoder.classes) for profile in fleet.profiles)
    is_later, losses = np.arange(len(fleet.classes)) >= first, _PRIOR * _HANDICAPS**2
    for early, lesson in zip(earlies, lessons, strict=True):
        held = lesson.payloads.having(Role.VALIDATION)
        if len(np.unique(is_later[held.y])) < 2:
            continue
        counts = class_counts(lesson.profile, lesson.payloads, len(fleet.classes))
        weights = counts[held.y] / np.bincount(held.y)[held.y]
        logits, rows = early.fleet.logits(early.profile, held.levels), np.arange(len(held))
        for at, handicap in enumerate(_HANDICAPS):
            each = (log_softmax(s * (logits - handicap * is_later), axis=1) for s in _SHARPNESS)
            least = min(weights @ (-own[rows, held.y]).clip(max=_WORST_LOSS) for own in each)
            losses[at] += least / weights.mean()
    handicap = float(_HANDICAPS[losses.argmin()])
    early_fleet = _handicapped(earlies[0].fleet, first, handicap)
    return _handicapped(fleet, first, handicap), [Early(early_fleet, e.profile) for e in earlies]
