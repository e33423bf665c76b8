"""A spectrum's levels relative to its loudest, so that the gain of a signal does not count."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.costs import Core, Work
from fewbytes.front_ends.interface import Mask, Signal


@dataclass(frozen=True)
class Relative:
    """Logarithms [time, channels] to max(0, x - their greatest + span), less the first channels.

    It holds one sample's bytes, since the greatest may come last.
    """

    name: ClassVar[str] = "relative"
    level_bits: ClassVar[int] = 8
    keeps_time: ClassVar[bool] = True
    skips_channels: ClassVar[bool] = False

    skip: int  # channels left out: a spectrum's mean level, and any band that is only rumble
    span: int  # what the greatest becomes, up to 255

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        return signal.time, signal.channels - self.skip

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        kept = levels[:, :, self.skip :].astype(np.int16)
        below = kept.max(axis=(1, 2), keepdims=True) - kept
        return np.asarray((self.span - below).clip(0), np.uint8)

    def needs(self, signal: Signal) -> Mask:
        """Any of them may be the greatest."""
        return np.tile(np.arange(signal.channels) >= self.skip, (signal.time, 1))

    def held(self, signal: Signal) -> int:
        """The bytes that the C holds, in whole vectors."""
        count = signal.time * (signal.channels - self.skip)
        return count + -count % 16

    def work(self, signal: Signal, core: Core) -> Work:
        steps = {"relative byte": self.held(signal), "relative instant": signal.time, "greatest": 1}
        return Work(0, 8 + self.held(signal), {"relative": 1}, steps)

    def describe(self) -> str:
        return f"levels within {self.span / 2:.0f} dB of the sample's loudest"

    def describe_output(self) -> str:
        return "the relative levels of the spectrum's bands from low to high, in each slice of time"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Relative":
        return cls(**fields)
