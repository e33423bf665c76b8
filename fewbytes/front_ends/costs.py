"""What the trigger, the scaling and the front ends cost a device."""

from dataclasses import astuple, dataclass, field
from typing import Literal, get_args

from fewbytes.front_ends.rates import CODE_BYTES, INSTRUCTIONS

Core = Literal["cortex-m0", "cortex-m4", "cortex-m55", "rv32", "cortex-a53"]
CORES: tuple[Core, ...] = get_args(Core)  # in the order of the columns of rates.py
DSP_CORES = ("cortex-m4", "cortex-m55")


@dataclass(frozen=True)
class Costs:
    """For one sample. The code and the instructions are modelled, and the others are exact."""

    flash_bytes: int = 0  # of constants
    code_bytes: int = 0  # at most
    ram_bytes: int = 0  # the size of the C struct
    instructions: int = 0

    def __add__(self, other: "Costs") -> "Costs":
        return Costs(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Work:
    """What one part asks of a core, in the units that rates.py prices."""

    flash_bytes: int = 0
    ram_bytes: int = 0
    code: dict[str, int] = field(default_factory=dict)  # copies of each piece of code
    steps: dict[str, int] = field(default_factory=dict)  # times that a sample takes each step

    def __add__(self, other: "Work") -> "Work":
        """No two parts have a unit in common."""
        flash_bytes, ram_bytes = (
            self.flash_bytes + other.flash_bytes,
            self.ram_bytes + other.ram_bytes,
        )
        return Work(flash_bytes, ram_bytes, self.code | other.code, self.steps | other.steps)

    def costs(self, core: Core) -> Costs:
        code_bytes, instructions = (
            round(sum(count * rates[unit][CORES.index(core)] for unit, count in counts.items()))
            for counts, rates in ((self.code, CODE_BYTES), (self.steps, INSTRUCTIONS))
        )
        return Costs(self.flash_bytes, code_bytes, self.ram_bytes, instructions)
