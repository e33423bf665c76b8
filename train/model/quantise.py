"""From a float projection to the integer one that devices run."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.projection import Projection
from fewbytes.rounding import exact_divisor


def _round_row(row: NDArray[np.float64], centred: NDArray[np.float32]) -> NDArray[np.float64]:
    """Round to the nearest, or pass each error on to the next weight: whichever moves z less.

    The second suits large images, whose neighbouring pixels are alike and whose weights are small.
    """
    nearest = np.rint(row)
    diffused = np.diff(np.rint(np.cumsum(row)), prepend=0).clip(-127, 127)
    return min(nearest, diffused, key=lambda r: float(np.std(centred @ (r - row).astype("f4"))))


def quantise(
    weights: NDArray[Any],
    bias: NDArray[Any],
    x: NDArray[np.uint8],
    exact_at: NDArray[Any] | None = None,
) -> Projection:
    """The integer form of z = floor(weights @ x + bias), calibrated on a few prepared samples.

    The bias makes up for the rounding of the weights at one input: by default the samples' mean.
    """
    mean = x.mean(axis=0)
    anchor = mean if exact_at is None else exact_at
    centred = x - mean.astype(np.float32)
    rows, biases, divisors = [], [], []
    for row, offset in zip(weights.astype(np.float64), bias, strict=True):
        largest, total = np.abs(row).max() + 1e-12, np.abs(row).sum() + 1e-12
        # Rounding may add up to 1 to each weight, and the bias may be as large again as W·x.
        room = (2**30 - 2**24) / 255 - len(row)
        divisor = exact_divisor(min(127 / largest, room / total))
        rounded = _round_row((row * divisor).clip(-127, 127), centred)
        rows.append(rounded)
        biases.append(round(divisor * (offset + row @ anchor) - rounded @ anchor))
        divisors.append(divisor)
    return Projection(
        np.array(rows, np.int8), np.array(biases, np.int32), np.array(divisors, np.int32)
    )
