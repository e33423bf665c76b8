"""What the trigger and the front ends cost, for the kinds of sample that they are meant for."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import synthetic
from benchmarks.kernels import cores
from benchmarks.kernels.measure import STREAMED_PIECE, code_bytes, cycles_of, traced
from export.device.costs import front_end_costs
from export.device.targets import TARGETS
from fewbytes.encoder import Encoder
from fewbytes.preparation import Preparation, describe_shape
from train.scaling import choose_preparation

Case = tuple[Preparation, NDArray[Any]]  # with windows for it
_FLAGS = ("-O2", "-DSKIP_SELFTEST")


def _spectrum(shape: tuple[int, ...], kind: str, swells: bool = False) -> Case:
    windows = synthetic.noise_windows(shape, kind, swells)
    return choose_preparation(windows, spectrum=True), windows


def _fixed_filters(kind: str, kernels: int) -> Case:
    windows = synthetic.noise_windows((128, 6), kind)
    return synthetic.with_fixed_filters(windows, kernels, (1, 2, 4, 8)), windows


def _learned_filters() -> Case:
    windows = synthetic.noise_windows((128, 3), "int16")
    layers = [(16, 7, 2), (24, 5, 2)]
    return synthetic.with_learned_filters(synthetic.ranged(windows), windows, layers), windows


SPECTRA: list[Callable[[], Case]] = [
    partial(_spectrum, (125, 3), "float32"),
    partial(_spectrum, (125, 3), "int16"),
    partial(_spectrum, (512,), "int16"),
    partial(_spectrum, (4096,), "int16"),
    partial(_spectrum, (16000,), "int16", swells=True),
]
CHAINS: list[Callable[[], Case]] = [
    partial(_fixed_filters, "float32", 48),
    partial(_fixed_filters, "int16", 96),
    _learned_filters,
    synthetic.keyword_case,
]


def _count_front_ends(
    encoder: Encoder, sample: NDArray[Any], core: cores.Core, folder: Path
) -> tuple[dict[str, list[int]], Path]:
    program = cores.build(core, folder, _FLAGS)
    output, calls = traced(core, program, cores.request(sample, STREAMED_PIECE, offset=1))
    if not np.array_equal(cores.parse_answers(output, encoder)["z"], encoder.levels([sample])):
        raise AssertionError("The front ends differ from the reference.")
    names = [each.name for each in encoder.preparation.front_ends]
    return {name: calls[f"profile_{name}_feed"] for name in names}, program


def _count_trigger(
    encoder: Encoder, sample: NDArray[Any], core: cores.Core, folder: Path
) -> tuple[dict[str, list[int]], Path]:
    """For a window of background noise, less the first piece, which fills the ring."""
    program = cores.build(core, folder, _FLAGS, "listener.c")
    noise = np.random.default_rng(0).integers(1, 8, sample.size).astype(sample.dtype)
    first = cores.in_pieces(noise[:STREAMED_PIECE], [STREAMED_PIECE])
    starting = len(traced(core, program, first)[1]["profile_listen"])
    calls = traced(core, program, first + cores.in_pieces(noise, [STREAMED_PIECE]))[1]
    return {"trigger": calls["profile_listen"][starting:]}, program


def measure_front_ends(case: Case, target: str, core_name: str) -> list[dict[str, Any]]:
    """A row for each part. The code is that of all the parts together."""
    (preparation, windows), core, rows = case, cores.CORES[core_name], []
    encoder = synthetic.encoder_for(preparation)
    modelled = front_end_costs(preparation, TARGETS[target])
    counters = [_count_trigger] * bool(preparation.trigger)
    counters += [_count_front_ends] * bool(preparation.front_ends)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cores.write_profile(synthetic.random_encoder(preparation.m, encoder.d), target, folder)
        plain_bytes = code_bytes(core, folder)
        cores.write_profile(encoder, target, folder)
        added_bytes = code_bytes(core, folder) - plain_bytes
        for counter in counters:
            parts, program = counter(encoder, windows[0], core, folder)
            rows += [
                {
                    "target": target,
                    "core": core_name,
                    "window": describe_shape(preparation.shape),
                    "kind": preparation.kind,
                    "m": preparation.m,
                    "part": name,
                    "instructions": len(addresses),
                    "modelled_instructions": modelled[f"{name}_instructions"],
                    "modelled_cycles": cycles_of(core_name, addresses, program),
                    "table_bytes": modelled[f"{name}_flash_bytes"],
                    "ram_bytes": modelled[f"{name}_ram_bytes"],
                    "code_bytes": added_bytes,
                }
                for name, addresses in parts.items()
            ]
    return rows
