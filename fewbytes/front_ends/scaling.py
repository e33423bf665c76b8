"""Readings to whole levels. export/device/templates/front_ends/scaling.c.jinja gives the same."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.interface import Costs

Kind = Literal["uint8", "int16", "int32", "float32"]
MAX_INTEGER_SPAN = 1 << 24
_FOR_A_FLOAT = 209  # a subtraction and a product


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps low..high to the whole numbers of level_bits. Reading i takes range i % len(low)."""

    kind: Kind
    low: NDArray[Any]  # float32 for that kind, else int32
    high: NDArray[Any]
    level_bits: int
    readings: int  # in a sample

    @cached_property
    def gain(self) -> NDArray[Any]:
        """Levels to the unit: float32, or for integers uint32 times 2^(32 - level_bits)."""
        if self.kind == "float32":
            return np.asarray(np.float32(1 << self.level_bits) / (self.high - self.low))
        return np.asarray(0xFFFFFFFF // (self.high.astype(np.int64) - self.low + 1), np.uint32)

    @property
    def costs(self) -> Costs:
        """The constants are low and gain, and for integers high."""
        if self.kind == "float32":
            return Costs(flash_bytes=8 * len(self.low), floating=_FOR_A_FLOAT * self.readings)
        return Costs(flash_bytes=12 * len(self.low))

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
