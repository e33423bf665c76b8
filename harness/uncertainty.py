"""How far a count of errors can be trusted."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri, stdtrit


def group_totals(values: NDArray[Any], groups: NDArray[np.int64]) -> NDArray[Any]:
    """The sum in each group that has samples."""
    return np.bincount(np.unique(groups, return_inverse=True)[1], values)


def effective_samples_in_groups(wrong: NDArray[np.bool_], groups: NDArray[np.int64]) -> float:
    """How many independent samples these are worth, if it is their groups that were drawn.

    Their number is divided by a design effect: the cluster-robust variance of the error over the
    binomial one, widened by Student's t (Korn and Graubard, 1998). That says little where few
    groups have errors, so it is averaged with one vote for the worst case, in which every group is
    right or wrong as a whole. With no errors, that case is all that remains.
    """
    sizes, errors = group_totals(np.ones(len(wrong)), groups), group_totals(wrong, groups)
    count, rate = len(wrong), float(wrong.mean())
    worst = float(np.square(sizes).sum()) / count
    votes = min(np.count_nonzero(errors), np.count_nonzero(errors < sizes))
    if not votes or len(sizes) == 1:
        return count / worst
    squares = np.square(errors - rate * sizes) / (1 - sizes / count)  # Bell and McCaffrey's form
    seen = max(1.0, squares.sum() / (count * rate * (1 - rate)))
    seen *= (stdtrit(len(sizes) - 1, 0.975) / ndtri(0.975)) ** 2
    return float(count / min(worst, (votes * seen + worst) / (votes + 1)))


def effective_samples(wrong: NDArray[np.bool_], overlap: float) -> float:
    """How many independent samples these consecutive windows are worth, with no groups known.

    Neighbouring windows tend to be wrong together. So their number is divided by the integrated
    autocorrelation time of the errors, and at least by how many windows share a reading.
    """
    power = np.abs(np.fft.rfft(wrong - wrong.mean(), 2 * len(wrong))) ** 2
    covariance = np.fft.irfft(power)[: len(wrong)]  # by lag
    positive = covariance[: np.argmax(covariance <= 0)]  # later lags are noise
    run = 2 * float(positive.sum() / positive[0]) - 1 if len(positive) else 1
    return max(1.0, len(wrong) / max(1, run, overlap))


def error_interval(error_percent: float, samples: float, choices: int = 1) -> tuple[float, float]:
    """Wilson's 95% interval, in percent.

    For an error that was picked from several choices, Bonferroni's correction widens it, so that it
    holds whichever was picked.
    """
    z, wrong = float(ndtri(1 - 0.025 / choices)), samples * error_percent / 100
    centre = wrong + z**2 / 2
    reach = z * math.sqrt(wrong * (samples - wrong) / samples + z**2 / 4)
    low, high = (100 * (centre + side * reach) / (samples + z**2) for side in (-1, 1))
    return max(0.0, round(low, 6)), min(100.0, round(high, 6))


def is_worse(wrong: NDArray[Any], rival_wrong: NDArray[Any], weight: float = 1) -> bool:
    """A one-sided sign test at 5%, on the errors of each sample, or of each group.

    weight is how much of an independent sample each one is worth.
    """
    wins = round(weight * int(np.sum(wrong < rival_wrong)))
    losses = round(weight * int(np.sum(wrong > rival_wrong)))
    return bool(losses and bdtr(wins, wins + losses, 0.5) < 0.05)
