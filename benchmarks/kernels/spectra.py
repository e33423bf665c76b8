"""What the log spectrum costs, for the kinds of window that it is meant for."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.kernels import cores
from benchmarks.kernels.measure import STREAMED_PIECE, code_bytes, traced
from benchmarks.synthetic import encoder_for, random_encoder
from export.device.costs import front_end_costs
from export.device.targets import TARGETS
from fewbytes.preparation import describe_shape
from train.scaling import choose_preparation

# shape, kind, and whether the signal swells and fades within the window
WINDOWS = [
    ((125, 3), "float32", False),
    ((125, 3), "int16", False),
    ((512,), "int16", False),
    ((4096,), "int16", False),
    ((16000,), "int16", True),
]


def measure_spectrum(windows: NDArray[Any], target: str, core_name: str) -> dict[str, Any]:
    core, preparation = cores.CORES[core_name], choose_preparation(windows, spectrum=True)
    encoder, modelled = encoder_for(preparation), front_end_costs(preparation, TARGETS[target])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cores.write_profile(random_encoder(preparation.m, encoder.d), target, folder)
        plain_bytes = code_bytes(core, folder)
        cores.write_profile(encoder, target, folder)
        program = cores.build(core, folder, ["-O2", "-DSKIP_SELFTEST"])
        output, calls = traced(core, program, cores.request(windows[0], STREAMED_PIECE, offset=1))
        answers = cores.parse_answers(output, encoder)
        if not np.array_equal(answers["z"], encoder.levels(windows[:1])):
            raise AssertionError(f"{target} on {core_name} differs from the reference.")
        return {
            "target": target,
            "core": core_name,
            "window": describe_shape(preparation.shape),
            "kind": preparation.kind,
            "m": preparation.m,
            "instructions": len(calls["profile_spectrum_feed"]),
            "modelled_instructions": modelled["spectrum_instructions"],
            "code_bytes": code_bytes(core, folder) - plain_bytes,
            "table_bytes": preparation.flash_bytes,
            "ram_bytes": preparation.costs.ram_bytes,
        }
