"""Raw samples that are none of the classes, as a broken sensor or wrong firmware gives them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.preparation import Preparation

Floats = NDArray[np.float32]

_WRONG_SCALES = (8, 256)  # from m/s² for g, through 12 bits for 8, to 16 bits for 8


class _Maker:
    """Each method gives junk in the shape of x, [n, leading, rows, columns, last]."""

    def __init__(self, x: Floats, channels_first: bool, rng: np.random.Generator) -> None:
        self.x, self.rng = x, rng
        others = (0, 2, 3, 4) if channels_first else (0, 1, 2, 3)
        self.low, self.high = x.min(others, keepdims=True), x.max(others, keepdims=True)

    def _each(self, low: float, high: float) -> Floats:
        return self.rng.uniform(low, high, (len(self.x), 1, 1, 1, 1)).astype(np.float32)

    def _log_each(self, low: float, high: float) -> Floats:
        return np.exp(self._each(np.log(low), np.log(high)))

    def _in_range(self, shares: NDArray[Any]) -> Floats:
        """Shares of each channel's range."""
        return np.broadcast_to(self.low + shares * (self.high - self.low), self.x.shape)

    def _positions(self) -> Floats:
        """From 0 to 1 through time, across a picture in any direction, or along the features."""
        _, _, rows, columns, last = self.x.shape
        if rows == columns == 1:
            return np.linspace(0, 1, last, dtype=np.float32)
        down, across = (np.linspace(0, 1, size, dtype=np.float32) for size in (rows, columns))
        share = self._each(0, 1) if columns > 1 else 1
        return share * down[:, None, None] + (1 - share) * across[:, None]

    def stuck(self) -> Floats:
        """At one level. One in ten is at each end of the range, and one in ten reads 0."""
        return self._in_range(self._each(-0.125, 1.125).clip(0, 1)) * (self._each(0, 1) > 0.1)

    def noise(self) -> Floats:
        return self._in_range(self.rng.random(self.x.shape, np.float32))

    def scaled_up(self) -> Floats:
        return self.x * self._log_each(*_WRONG_SCALES)

    def scaled_down(self) -> Floats:
        return self.x / self._log_each(*_WRONG_SCALES)

    def hum(self) -> Floats:
        cycles = self._log_each(2, max(3, self.x.shape[2] / 4))
        wave = np.sin(2 * np.pi * (cycles * self._positions() + self._each(0, 1)))
        return self._in_range(0.5 + self._log_each(0.02, 0.5) * wave)

    def stripes(self) -> Floats:
        return self._in_range((self._each(2, 8) * self._positions() + self._each(0, 1)) % 1 < 0.5)

    def ramp(self) -> Floats:
        return self._in_range(np.abs(self._positions() - (self._each(0, 1) < 0.5)))

    def spikes(self) -> Floats:
        is_spike = self.rng.random(self.x.shape, np.float32) < self._each(0.02, 0.1)
        return np.where(is_spike, self.high, np.median(self.x[:64], axis=(0, 2, 3), keepdims=True))


_MAKERS: dict[str, Callable[[_Maker], Floats]] = {
    "stuck": _Maker.stuck,
    "noise": _Maker.noise,
    "scaled up": _Maker.scaled_up,
    "scaled down": _Maker.scaled_down,
    "hum": _Maker.hum,
    "stripes": _Maker.stripes,
    "ramp": _Maker.ramp,
    "spikes": _Maker.spikes,
}
UNSEEN_KINDS = ("stripes", "ramp", "spikes")  # training never makes these up
SCALED_KINDS = ("scaled up", "scaled down")  # which may still show their sample's class


def junk_samples(
    x: NDArray[Any], preparation: Preparation, seed: int = 0, kinds: Iterable[str] = _MAKERS
) -> dict[str, Floats]:
    """For each kind, one piece of junk for each of these raw samples. Only signals get hum."""
    sample = preparation.sample_type
    shaped = preparation.flatten(x).astype(np.float32).reshape(len(x), *sample.axes)
    maker = _Maker(shaped, sample.channels_first, np.random.default_rng(seed))
    return {
        kind: np.ascontiguousarray(_MAKERS[kind](maker), np.float32).reshape(x.shape)
        for kind in kinds
        if kind != "hum" or sample.kind == "signal"
    }
