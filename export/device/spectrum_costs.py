"""What the log spectrum costs a device."""

import numpy as np

from fewbytes.preparation import Preparation

MAX_CODE_BYTES = 2048
# Instructions for each butterfly, each point of a frame and each byte of x, and what a float
# reading adds (in software on the M0 and M4). They are fitted to counts under QEMU, such as those
# of python -m benchmarks.kernels --spectrum.
_INSTRUCTIONS = {
    "cortex-m0": (61, 92, 145, 341),
    "cortex-m4": (30, 69, 101, 177),
    "cortex-m55": (35, 65, 111, 6),
    "raspberry-pi": (24, 60, 89, 11),
}


def spectrum_ram_bytes(preparation: Preparation) -> int:
    """The size of the C struct."""
    spectrum, channels = preparation.spectrum, len(preparation.low)
    if spectrum is None:
        return 0
    held = spectrum.frame * channels * np.dtype(preparation.kind).itemsize
    return 4 * (spectrum.frame + spectrum.bands * channels) + held + 12


def spectrum_instructions(preparation: Preparation, target: str) -> int:
    """Modelled, for one sample. The portable target is taken to run on a Cortex-M0."""
    spectrum = preparation.spectrum
    if spectrum is None:
        return 0
    points = spectrum.frames * len(preparation.low) * spectrum.frame
    butterflies = points // 4 * (spectrum.frame.bit_length() - 2)
    floats = preparation.raw_count * (preparation.kind == "float32")
    costs = _INSTRUCTIONS.get(target, _INSTRUCTIONS["cortex-m0"])
    return round(int(np.dot(costs, (butterflies, points, preparation.m, floats))), -3)


def spectrum_report(preparation: Preparation, target: str) -> dict[str, int]:
    """Empty without a spectrum. The export's flash and RAM include the tables and the struct."""
    if preparation.spectrum is None:
        return {}
    return {
        "spectrum_flash_bytes": preparation.flash_bytes,
        "spectrum_code_bytes": MAX_CODE_BYTES,
        "spectrum_ram_bytes": spectrum_ram_bytes(preparation),
        "spectrum_instructions": spectrum_instructions(preparation, target),
    }
