"""What every front end provides."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.costs import Core, Work

Mask = NDArray[np.bool_]


def in_words(size: int) -> int:
    """Bytes, rounded up to a multiple of four, as C pads a struct."""
    return size + -size % 4


@dataclass(frozen=True, eq=False)
class Signal:
    """What one sample brings to a front end, and what is wanted of it."""

    time: int
    channels: int
    value_bytes: int = 1  # as C holds them: the first front end gets readings, and the others bytes
    is_float: bool = False
    wanted: Mask | None = None  # of the front end's bytes, those that are read; None for all

    def wanted_of(self, shape: tuple[int, ...]) -> Mask:
        return np.ones(shape, bool) if self.wanted is None else self.wanted.reshape(shape)


class FrontEnd(Protocol):
    """An integer stage between the scaled readings and W, which gives the same bytes in C.

    The first takes the scaling's levels, and each other one the bytes of the one before it, with
    all axes but the first as channels. export/device/templates/front_ends.c.jinja says what its
    C templates must define.
    """

    name: ClassVar[str]  # of its key in JSON, its C templates and its C struct
    level_bits: ClassVar[int]  # of the values that it takes; 8 if it may follow another
    keeps_time: ClassVar[bool]  # whether its bytes are still a signal, or else features
    skips_channels: ClassVar[bool]  # whether its C leaves a channel that it does not need unscaled

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        """Time first and channels last."""

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        """The reference: [n, time, channels] to [n, *output_shape]."""

    def needs(self, signal: Signal) -> Mask:
        """[time, channels]: the inputs on which its wanted bytes may depend."""

    def work(self, signal: Signal, core: Core) -> Work:
        """Of its C, which may give any value for a byte that is not wanted."""

    def describe(self) -> str:
        """Its settings, for people."""

    def describe_output(self) -> str:
        """What its bytes are, in their order."""

    def to_json(self) -> dict[str, Any]:
        """All that decides its bytes. Tags are hashed from this, so a released form is frozen."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self: ...
