"""What python -m export.device can generate C for. Light enough for --help to import."""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

from fewbytes.errors import UserError

_ANY = range(1 << 31)


@dataclass(frozen=True)
class Method:
    """One way to multiply by W: a template in templates/kernels/, and how it wants the weights."""

    template: str
    layouts: dict[str, int]  # of kernels.py: each takes all the rows it can, in multiples of this
    block: int  # columns at a time
    group_rows: int = 6
    zero: int = 0  # the kernel multiplies by x - zero
    weight_bytes: int = 1
    sums_have_24_bits: bool = False
    suits_d: Container[int] = _ANY


class Ratios(NamedTuple):
    """Of a core's instructions to a Cortex-M0's, for each kind that a front end's Costs count."""

    plain: float = 1
    wide: float = 1
    packed: float = 1
    floating: float = 1


_AS_ON_AN_M0 = Ratios()


@dataclass(frozen=True)
class Target:
    cores: str  # for people
    methods: tuple[Method, ...]  # the fastest first; the export takes the first that fits
    flags: str  # of the compiler, for the bare-metal example
    board: str | None  # on which QEMU runs that example; None for no example
    has_wide_product: bool = False  # one instruction multiplies 32 bits by 32 into 64
    has_dsp: bool = False  # Arm's extension for two halfwords at a time
    ratios: Ratios = _AS_ON_AN_M0  # fitted to python -m benchmarks.kernels --front-ends

    @property
    def summary(self) -> str:
        size = self.methods[0].weight_bytes
        return f"{self.cores}; {size} bytes a weight" if size > 1 else self.cores


PORTABLE = Method("portable", {"plain": 1}, block=1, group_rows=4)
_M0_BYTES = Method("cortex-m0", {"unsigned": 1}, block=4)
_M0_PAIRS = Method(
    "cortex-m0",
    {"wide_pairs": 2, "unsigned": 1},
    block=16,
    zero=128,
    weight_bytes=2,
    suits_d={2, *range(4, 1 << 11)},  # 1 and 3 have too few pairs to make up for the odd row
)
_M4_PAIRS = Method("cortex-m4", {"pairs": 2, "single": 1}, block=8, sums_have_24_bits=True)
_M4_QUADS = Method(
    "cortex-m4",
    {"quads": 4, "pairs": 2, "single": 1},
    block=8,
    group_rows=20,
    sums_have_24_bits=True,
    suits_d=_ANY[16:],  # quads need a pass that sums x, which pays only when many rows share it
)
_HELIUM = Method("cortex-m55", {"vectors": 1}, block=16, zero=128)
_NEON = Method("raspberry-pi", {"vectors": 1}, block=16, zero=128)

# The portable target's front ends are costed as on a Cortex-M0.
TARGETS = {
    "portable": Target(
        "any C99 compiler, 8-bit AVR included", (PORTABLE,), "-mcpu=cortex-m4 -mthumb", "mps2-an386"
    ),
    "cortex-m0": Target(
        "Cortex-M0, M0+, M3 and M23", (_M0_PAIRS, _M0_BYTES), "-mcpu=cortex-m0 -mthumb", "microbit"
    ),
    "cortex-m0-small": Target(
        "the same cores when flash is short", (_M0_BYTES,), "-mcpu=cortex-m0 -mthumb", "microbit"
    ),
    "cortex-m4": Target(
        "Cortex-M4, M7, and M33 with DSP",
        (_M4_QUADS, _M4_PAIRS),
        "-mcpu=cortex-m4 -mthumb",
        "mps2-an386",
        has_wide_product=True,
        has_dsp=True,
        ratios=Ratios(0.68, 0.35, 0.25, 0.49),
    ),
    "cortex-m55": Target(
        "Cortex-M55 and M85 with Helium",
        (_HELIUM,),
        "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
        "mps3-an547",
        has_wide_product=True,
        has_dsp=True,
        ratios=Ratios(0.67, 0.35, 0.26, 0.09),
    ),
    "raspberry-pi": Target(
        "32-bit and 64-bit Arm with NEON",
        (_NEON,),
        "",
        None,
        has_wide_product=True,
        ratios=Ratios(0.7, 0.47, 0.45, 0.02),
    ),
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UserError(f"There is no target {name}; pick one of {', '.join(TARGETS)}.")
    return TARGETS[name]
