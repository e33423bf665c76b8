"""What every front end provides."""

from dataclasses import astuple, dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Costs:
    """On a device, for one sample."""

    flash_bytes: int = 0  # of constants
    code_bytes: int = 0  # at most
    ram_bytes: int = 0  # the size of the C struct
    instructions: int = 0  # modelled for a Cortex-M0; each target has its ratio to that
    float_readings: int = 0  # to be scaled, which costs far more where floats are in software

    def __add__(self, other: "Costs") -> "Costs":
        return Costs(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Signal:
    """What one sample brings to a front end."""

    time: int
    channels: int
    value_bytes: int = 1  # as C holds them: the first front end gets readings, and the others bytes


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
