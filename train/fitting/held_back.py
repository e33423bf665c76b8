"""Samples that a fit holds back for most of its schedule, to calibrate on, and then trains on."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from train.data.splits import stratified_folds
from train.fitting.schedule import Schedule

JOINING = 0.75  # the share of a fit that is done when they join
_LEAST_FOLDS, _MOST_FOLDS, _ENOUGH_SAMPLES = 6, 64, 2000


def held_back(y: NDArray[np.int64], groups: NDArray[Any] | None, seed: int) -> NDArray[np.bool_]:
    """About a sixth of the samples, or less of many, in whole groups."""
    folds = int(np.clip(len(y) // _ENOUGH_SAMPLES, _LEAST_FOLDS, _MOST_FOLDS))
    return np.asarray(stratified_folds(y, folds, seed, groups) == 0)


def steps_before_joining(schedule: Schedule) -> int:
    return math.ceil(JOINING * schedule.steps)
