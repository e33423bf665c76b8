"""Readings to whole levels. export/device/templates/front_ends/scaling.c.jinja gives the same."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.costs import Core, Work

Kind = Literal["uint8", "int16", "int32", "float32"]
MAX_INTEGER_SPAN = 1 << 24
_SOFT_FLOAT_CORES = ("cortex-m0", "cortex-m4", "rv32")  # as they are built unless told otherwise
_MOST_ESTIMATED_BITS, _LEAST_FRACTION_BITS = 12, 8  # beyond which too many estimates are in doubt


class Estimate(NamedTuple):
    """How a core with no FPU finds a float's level in fixed point: see scaling.c.jinja."""

    ranges: NDArray[np.int32]  # [ranges, 3]: the gain's mantissa, an exponent and an offset
    fraction_bits: int
    margin: int  # a power of two that exceeds every error, in the last of those bits


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps low..high to the whole numbers of level_bits. Reading i takes range i % len(low)."""

    kind: Kind
    low: NDArray[Any]  # float32 for that kind, else int32
    high: NDArray[Any]
    level_bits: int
    readings: int  # in a sample
    has_front_end: bool = False  # so that the ranges are few, and a third table of them is small

    @cached_property
    def gain(self) -> NDArray[Any]:
        """Levels to the unit: float32, or for integers uint32 times 2^(32 - level_bits)."""
        if self.kind == "float32":
            return np.asarray(np.float32(1 << self.level_bits) / (self.high - self.low))
        return np.asarray(0xFFFFFFFF // (self.high.astype(np.int64) - self.low + 1), np.uint32)

    @cached_property
    def estimate(self) -> Estimate | None:
        if self.kind != "float32" or not self.has_front_end:
            return None
        gain = self.gain.astype(np.float64)
        if self.level_bits > _MOST_ESTIMATED_BITS or not ((gain > 1e-30) & (gain < 1e30)).all():
            return None
        # Every reading in its range, times the gain, must fit 28 bits.
        bits = min(16, 28 - int(np.frexp(np.abs([self.low, self.high]) * gain)[1].max()))
        if bits < _LEAST_FRACTION_BITS:
            return None
        # Two roundings of a float lose 2^-23 of a level's value, and the fixed point under 5 units.
        # A margin of 2^-9 covers both, and leaves eight bits to test, as one Arm instruction can.
        margin = max(8, 2**bits >> 9)
        mantissa, exponent = np.frexp(gain)
        offset = np.rint(self.low * gain * 2**bits) - margin
        ranges = np.stack([mantissa * 2**30, 156 - exponent - bits, offset], axis=1)
        return Estimate(ranges.astype(np.int32), bits, margin)

    def work(self, scaled: int, core: Core) -> Work:
        """For so many readings. What an integer takes is among the steps of its front end."""
        if self.kind != "float32":
            return Work(12 * len(self.low))
        if not self.estimate:
            return Work(8 * len(self.low), code={"floats": 1}, steps={"float": scaled})
        tables = 8 * len(self.low) + self.estimate.ranges.nbytes * (core in _SOFT_FLOAT_CORES)
        return Work(tables, code={"floats": 1, "estimate": 1}, steps={"estimated float": scaled})

    @cached_property
    def _ranges(self) -> list[NDArray[Any]]:
        """low, high and gain for a whole sample: numpy is slow to broadcast over a few channels."""
        repeats = self.readings // len(self.low) if len(self.low) > 1 else 1
        return [np.tile(array, repeats) for array in (self.low, self.high, self.gain)]

    def __call__(self, samples: NDArray[Any]) -> NDArray[np.uint32]:
        """Finite readings [n, readings] to their levels."""
        low, high, gain = self._ranges
        if self.kind == "float32":
            # A subtraction and then a product: no compiler can fuse them and round otherwise.
            with np.errstate(over="ignore"):
                scaled = (samples.astype(np.float32) - low) * gain
            return np.asarray(scaled.clip(0, (1 << self.level_bits) - 1), np.uint32)
        if samples.dtype.kind == "f":
            samples = np.rint(samples)
        # The difference may wrap in int32, and is right again as uint32.
        steps = (samples.clip(low, high) - low).astype(np.uint32)
        return np.asarray(steps * gain >> 32 - self.level_bits)
