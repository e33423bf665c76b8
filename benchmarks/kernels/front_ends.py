"""What the trigger and the front ends cost, for the kinds of sample that they are meant for."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import synthetic
from benchmarks.kernels import cores
from benchmarks.kernels.measure import code_bytes, cycles_of, traced
from export.device.costs import exported_preparation, front_end_costs
from export.device.speeds import STREAMED_PIECE
from export.device.targets import TARGETS
from fewbytes.encoder import Encoder
from fewbytes.preparation import Preparation, describe_shape
from fewbytes.projection import Projection
from train.scaling import choose_preparation

Case = tuple[Preparation, NDArray[Any]]  # with windows for it
_FLAGS = ("-O2", "-DSKIP_SELFTEST")


def spectrum_case(shape: tuple[int, ...], kind: str, swells: bool = False) -> Case:
    windows = synthetic.noise_windows(shape, kind, swells)
    return choose_preparation(windows, spectrum=True), windows


def fixed_case(shape: tuple[int, ...], kind: str, *settings: Any) -> Case:
    windows = synthetic.noise_windows(shape, kind)[:4]
    return synthetic.with_fixed_filters(windows, *settings), windows


def learned_case(shape: tuple[int, ...], kind: str, layers: list[tuple[int, int, int]]) -> Case:
    windows = synthetic.noise_windows(shape, kind)[:4]
    return synthetic.with_learned_filters(synthetic.ranged(windows), windows, layers), windows


_ACTIVITY_DILATIONS = (1, 2, 3, 6, 10)
SPECTRA: list[Callable[[], Case]] = [
    partial(spectrum_case, (125, 3), "float32"),
    partial(spectrum_case, (125, 3), "int16"),
    partial(spectrum_case, (512,), "int16"),
    partial(spectrum_case, (4096,), "int16"),
    partial(spectrum_case, (16000,), "int16", swells=True),
]
CHAINS: list[Callable[[], Case]] = [
    partial(fixed_case, (128, 6), "float32", 96, _ACTIVITY_DILATIONS, 4, 2),
    partial(fixed_case, (128, 6), "int16", 96, _ACTIVITY_DILATIONS),
    partial(learned_case, (128, 3), "int16", [(16, 7, 2), (24, 5, 2)]),
    synthetic.keyword_case,
]


def encoder_reading(preparation: Preparation, d: int = 16) -> Encoder:
    """A random encoder whose W reads only the bytes that the preparation was pruned to."""
    encoder = synthetic.encoder_for(replace(preparation, used=None), d)
    if preparation.used is None:
        return encoder
    dense = encoder.projection
    assert isinstance(dense, Projection)
    lost = 128 * (dense.weights * ~preparation.used).sum(axis=1, dtype=np.int32)
    pruned = replace(dense, weights=dense.weights * preparation.used, bias=dense.bias + lost)
    return replace(encoder, projection=pruned)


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
    encoder = encoder_reading(preparation)
    modelled = front_end_costs(exported_preparation(encoder), TARGETS[target])
    counters = [_count_trigger] * bool(preparation.trigger)
    counters += [_count_front_ends] * bool(preparation.front_ends)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        cores.write_profile(
            replace(encoder, preparation=Preparation.of_bytes((preparation.m,))), target, folder
        )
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
                    "modelled_code_bytes": modelled["front_end_code_bytes"],
                }
                for name, addresses in parts.items()
            ]
    return rows
