"""A fit on the GPU against the same fit on the CPU, and against itself."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import torch

from benchmarks.gpu import require
from benchmarks.gpu.fits import FITS, without_gpu
from benchmarks.gpu.serving import check_answers
from export.server import export_server
from fewbytes.cli import table
from server_runtime.benchmark.sweep import RIVALS, load_rival
from server_runtime.model import load_model
from train.fleet import Fleet, Profile
from train.junk import junk_samples

# The two devices draw different random numbers, and short fits of a CNN differ widely by seed.
# So the GPU's best seed must be near the CPU's worst.
_SEEDS = (0, 1, 2)
_ALLOWED = {"error": 0.02, "?": 0.03, "junk answered": 0.1}


def _bad_shares(fleet: Fleet, profile: Profile) -> tuple[float, float, float]:
    assert fleet.test and profile.metrics
    junk = junk_samples(fleet.test.x[:200], fleet.preparation, 1, ("stuck", "noise"))
    answers = fleet.answers(profile, profile.encoder.levels(np.concatenate([*junk.values()])))
    wrong, refused = profile.metrics.error_percent / 100, profile.metrics.unknown_percent / 100
    return wrong, refused, 1 - float(answers.is_unknown.mean())


def compare(on_gpu: Sequence[Fleet], on_cpu: Sequence[Fleet]) -> Iterator[str]:
    """Each device has a fleet for each seed."""
    rows, faults = [["profile", *_ALLOWED]], []
    for at, profile in enumerate(on_gpu[0].profiles):
        gpu, cpu = (
            np.array([_bad_shares(fleet, fleet.profiles[at]) for fleet in own]).T
            for own in (on_gpu, on_cpu)
        )
        for device, shares in (("GPU", gpu), ("CPU", cpu)):
            spans = (f"{own.min():.1%} to {own.max():.1%}" for own in shares)
            rows.append([f"{profile.name} on the {device}", *spans])
        for (what, allowed), own, other in zip(_ALLOWED.items(), gpu, cpu, strict=True):
            if own.min() > other.max() + allowed:
                faults.append(f"{what} of {profile.name}")
    yield table(rows)
    require(not faults, f"The GPU's fleets are clearly worse in: {', '.join(faults)}.")


def _identity(fleet: Fleet) -> object:
    own = [(p.encoder.tag, p.transition_weight.tobytes(), p.calibration) for p in fleet.profiles]
    return fleet.classifier_digest, own


def _with_each_seed(name: str) -> tuple[list[Fleet], float]:
    """The fleets, and the seconds that each took."""
    start = perf_counter()
    return [FITS[name](seed=seed) for seed in _SEEDS], (perf_counter() - start) / len(_SEEDS)


def check_training(folder: Path, name: str) -> Iterator[str]:
    require(torch.cuda.is_available(), f"torch {torch.__version__} cannot use this GPU.")
    checkpoint = folder / f"{name}.checkpoint"
    fleet, resumed = (FITS[name](seed=_SEEDS[0], checkpoint=checkpoint) for _ in range(2))
    require(torch.cuda.max_memory_allocated(), "The fit left the GPU unused.")
    on_gpu, gpu_s = _with_each_seed(name)
    with without_gpu():
        on_cpu, cpu_s = _with_each_seed(name)
    yield f"Beside other parts, a fit took {gpu_s:.1f} s on the GPU and {cpu_s:.1f} s on the CPU."
    yield from compare(on_gpu, on_cpu)

    export_server(fleet, export := folder / f"trained-{name}")
    yield from check_answers(fleet, load_model(export, "onnxruntime"))
    for rival in RIVALS:
        yield from check_answers(fleet, load_rival(export, rival))
    require(_identity(on_gpu[0]) == _identity(fleet), "The same seed gave another fleet.")
    require(_identity(resumed) == _identity(fleet), "The checkpoint led to another fleet.")
    yield "The same seed gives the same fleet, also from a checkpoint."
