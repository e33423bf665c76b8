"""How far a count of errors can be trusted."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri


def effective_samples(wrong: NDArray[np.bool_], overlap: float) -> float:
    """How many independent samples these consecutive windows are worth.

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


def is_worse(wrong: NDArray[np.bool_], rival_wrong: NDArray[np.bool_], weight: float = 1) -> bool:
    """A one-sided sign test at 5%, on the samples that just one of the two gets wrong.

    weight is how much of an independent sample each one is worth.
    """
    wins, losses = (
        round(weight * int(only.sum())) for only in (rival_wrong & ~wrong, wrong & ~rival_wrong)
    )
    return bool(losses and bdtr(wins, wins + losses, 0.5) < 0.05)
