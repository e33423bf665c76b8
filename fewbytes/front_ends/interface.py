"""What every front end provides."""

from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray


def in_words(size: int) -> int:
    """Bytes, rounded up to a multiple of four, as C pads a struct."""
    return size + -size % 4


@dataclass(frozen=True)
class Costs:
    """On a device, for one sample.

    Instructions are a Cortex-M0's, in models that are fitted to the counts of
    python -m benchmarks.kernels --front-ends. They are of four kinds, because other cores save a
    different share of each.
    """

    flash_bytes: int = 0  # of constants
    code_bytes: int = 0  # at most
    ram_bytes: int = 0  # the size of the C struct
    plain: int = 0
    wide: int = 0  # around products of more than 32 bits
    packed: int = 0  # in loops that a DSP extension runs on two values at a time
    floating: int = 0  # in the library that stands in for an FPU

    @property
    def instructions(self) -> int:
        return self.plain + self.wide + self.packed + self.floating

    def __add__(self, other: "Costs") -> "Costs":
        return Costs(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Signal:
    """What one sample brings to a front end."""

    time: int
    channels: int
    value_bytes: int = 1  # as C holds them: the first front end gets readings, and the others bytes
    is_float: bool = False


class FrontEnd(Protocol):
    """An integer stage between the scaled readings and W, which gives the same bytes in C.

    The first takes the scaling's levels, and each other one the bytes of the one before it, with
    all axes but the first as channels. export/device/templates/front_ends.c.jinja says what its
    C templates must define.
    """

    name: ClassVar[str]  # of its key in JSON, its C templates and its C struct
    level_bits: ClassVar[int]  # of the values that it takes; 8 if it may follow another
    keeps_time: ClassVar[bool]  # whether its bytes are still a signal, or else features

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        """Time first and channels last."""

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        """The reference: [n, time, channels] to [n, *output_shape]."""

    def costs(self, signal: Signal) -> Costs: ...

    def describe(self) -> str:
        """Its settings, for people."""

    def describe_output(self) -> str:
        """What its bytes are, in their order."""

    def to_json(self) -> dict[str, Any]:
        """All that decides its bytes. Tags are hashed from this, so a released form is frozen."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self: ...
