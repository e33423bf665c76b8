"""What python -m export.device can generate C for. Light enough for --help to import."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from export.device import speeds
from fewbytes.errors import UserError
from fewbytes.sparse import GRANULE

if TYPE_CHECKING:
    from fewbytes.front_ends.costs import Core

_ANY = range(1 << 31)


@dataclass(frozen=True)
class Method:
    """One way to multiply by all of W: a template in templates/kernels/, and its layouts."""

    template: str
    speed: speeds.Speed
    layouts: dict[str, int]  # of dense.py: each takes all the rows it can, in multiples of this
    block: int  # columns at a time
    group_rows: int = 6
    zero: int = 0  # the kernel multiplies by x - zero
    weight_bytes: int = 1
    sums_have_24_bits: bool = False
    suits_d: Container[int] = _ANY


@dataclass(frozen=True)
class SparseMethod:
    """One way to multiply by the weights that are not zero: a template in templates/sparse/."""

    template: str
    speed: speeds.Speed
    granule: int = GRANULE  # rows are padded to a multiple of this many entries
    is_wide: bool = False  # an entry has a column of two bytes, in place of a step of one
    most_entries: int = (1 << 16) - 1


@dataclass(frozen=True)
class Target:
    cores: str  # for people
    methods: tuple[Method, ...]  # the fastest first; the export takes the first that fits
    sparse_methods: tuple[SparseMethod, ...]  # likewise; the last holds any W
    flags: str  # of the compiler, for the bare-metal example
    board: str | None  # on which QEMU runs that example; None for no example
    has_wide_product: bool = False  # one instruction multiplies 32 bits by 32 into 64
    has_dsp: bool = False  # Arm's extension for two halfwords at a time
    core: "Core" = "cortex-m0"  # for which its front ends are written and costed

    @property
    def summary(self) -> str:
        size = self.methods[0].weight_bytes
        return f"{self.cores}; {size} bytes a weight" if size > 1 else self.cores


PORTABLE = Method("portable", speeds.PORTABLE, {"plain": 1}, block=1, group_rows=4)
_M0_BYTES = Method("cortex-m0", speeds.M0_BYTES, {"unsigned": 1}, block=4)
_M0_PAIRS = Method(
    "cortex-m0",
    speeds.M0_PAIRS,
    {"wide_pairs": 2, "unsigned": 1},
    block=16,
    zero=128,
    weight_bytes=2,
    suits_d={2, *range(4, 1 << 11)},  # 1 and 3 have too few pairs to make up for the odd row
)
_M4_PAIRS = Method(
    "cortex-m4", speeds.M4_PAIRS, {"pairs": 2, "single": 1}, block=8, sums_have_24_bits=True
)
_M4_QUADS = Method(
    "cortex-m4",
    speeds.M4_QUADS,
    {"quads": 4, "pairs": 2, "single": 1},
    block=8,
    group_rows=20,
    sums_have_24_bits=True,
    suits_d=_ANY[16:],  # quads need a pass that sums x, which pays only when many rows share it
)
_HELIUM = Method("cortex-m55", speeds.HELIUM, {"vectors": 1}, block=16, zero=128)
_NEON = Method("raspberry-pi", speeds.NEON, {"vectors": 1}, block=16, zero=128)
_RV32 = Method("rv32", speeds.RV32, {"columns": 1}, block=4, group_rows=8)

_C_ON_AN_M0 = SparseMethod("portable", speeds.C_ON_AN_M0, most_entries=len(_ANY))
_C_ON_AN_M4 = replace(_C_ON_AN_M0, speed=speeds.C_ON_AN_M4)
_C_ON_A_PI = replace(_C_ON_AN_M0, speed=speeds.C_ON_A_PI)
_C_ON_RV32 = replace(_C_ON_AN_M0, speed=speeds.C_ON_RV32)
_M0_STEPS = SparseMethod("cortex-m0-small", speeds.M0_STEPS)
_M0_COLUMNS = SparseMethod(
    "cortex-m0", speeds.M0_COLUMNS, is_wide=True, most_entries=(1 << 16) // 3
)
_M4_STEPS = SparseMethod("cortex-m4", speeds.M4_STEPS, granule=2)
_HELIUM_GATHER = SparseMethod("cortex-m55", speeds.HELIUM_GATHER, granule=8, is_wide=True)

# The portable target is costed as on a Cortex-M0.
TARGETS = {
    "portable": Target(
        "any C99 compiler, 8-bit AVR included",
        (PORTABLE,),
        (_C_ON_AN_M0,),
        "-mcpu=cortex-m4 -mthumb",
        "mps2-an386",
    ),
    "cortex-m0": Target(
        "Cortex-M0, M0+, M3 and M23",
        (_M0_PAIRS, _M0_BYTES),
        (_M0_COLUMNS, _M0_STEPS, _C_ON_AN_M0),
        "-mcpu=cortex-m0 -mthumb",
        "microbit",
    ),
    "cortex-m0-small": Target(
        "the same cores when flash is short",
        (_M0_BYTES,),
        (_M0_STEPS, _C_ON_AN_M0),
        "-mcpu=cortex-m0 -mthumb",
        "microbit",
    ),
    "cortex-m4": Target(
        "Cortex-M4, M7, and M33 with DSP",
        (_M4_QUADS, _M4_PAIRS),
        (_M4_STEPS, _C_ON_AN_M4),
        "-mcpu=cortex-m4 -mthumb",
        "mps2-an386",
        has_wide_product=True,
        has_dsp=True,
        core="cortex-m4",
    ),
    "cortex-m55": Target(
        "Cortex-M55 and M85 with Helium",
        (_HELIUM,),
        (_HELIUM_GATHER, _M4_STEPS, _C_ON_AN_M4),
        "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard",
        "mps3-an547",
        has_wide_product=True,
        has_dsp=True,
        core="cortex-m55",
    ),
    "rv32": Target(
        "32-bit RISC-V with a multiplier, such as the ESP32-C3",
        (_RV32,),
        (_C_ON_RV32,),
        "-march=rv32imc -mabi=ilp32",
        None,
        has_wide_product=True,
        core="rv32",
    ),
    "raspberry-pi": Target(
        "32-bit and 64-bit Arm with NEON",
        (_NEON,),
        (_C_ON_A_PI,),
        "",
        None,
        has_wide_product=True,
        core="cortex-a53",
    ),
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise UserError(f"There is no target {name}; pick one of {', '.join(TARGETS)}.")
    return TARGETS[name]
