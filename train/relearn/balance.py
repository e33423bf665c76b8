"""Takes back the advantage that later classes have over those that W was trained on.

W draws the payloads of its own training samples closer together than new samples of their classes
will lie. Those of a later class have their true spread, so it would claim the space around them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from train.fitting.calibrating import Early, class_counts
from train.fitting.validation import tempered_losses
from train.fleet import Fleet
from train.payloads import Role
from train.relearn.lessons import Lesson

_HANDICAPS = np.arange(0, 6.1, 0.25)
_PRIOR = 0.1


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
        logits, y = early.fleet.logits(early.profile, held.levels), torch.tensor(held.y)
        for at, handicap in enumerate(_HANDICAPS):
            tempered = tempered_losses(torch.tensor(logits - handicap * is_later), y).numpy()
            losses[at] += (tempered @ weights).min() / weights.mean()
    handicap = float(_HANDICAPS[losses.argmin()])
    early_fleet = _handicapped(earlies[0].fleet, first, handicap)
    return _handicapped(fleet, first, handicap), [Early(early_fleet, e.profile) for e in earlies]
