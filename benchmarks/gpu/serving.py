"""The classifier on the GPU: its answers against PyTorch's on the CPU, and its speed."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.gpu import LeftOut, require
from benchmarks.gpu.fits import FITS, without_gpu
from export.server import export_server
from fewbytes import engines
from fewbytes.errors import UserError
from fewbytes.server_model import MANIFEST, TOLERANCE, logit_error
from server_runtime.backends import PRECISIONS
from server_runtime.benchmark.sweep import RIVALS, batch_table, measure_batch, models_to_time
from server_runtime.model import Model, load_model
from train.fleet import Fleet

_BATCHES, _SECONDS = (1, 16, 64, 256, 1024, 4096), 0.2
_LEAST_AGREEMENT = {"fp32": 0.99, "fp16": 0.97}  # answers on a boundary may fall either way


def check_answers(fleet: Fleet, model: Model) -> Iterator[str]:
    """The test part through every profile, in batches that fill each bucket, and overfill it."""
    assert fleet.test
    name = model.backend.name
    precision, errors, agreed = (PRECISIONS | RIVALS)[name], [], []
    for served, profile in zip(model.profiles, fleet.profiles, strict=True):
        payloads, levels = (
            profile.encoder.payloads(fleet.test.x),
            profile.encoder.levels(fleet.test.x),
        )
        logits, wanted = fleet.logits(profile, levels), fleet.answers(profile, levels)
        for batch in (bucket + more for bucket in model.backend.buckets for more in (0, 1)):
            rows = (np.arange(batch) + batch) % len(levels)
            groups = [(served, payloads[rows].tobytes())]
            errors.append(logit_error(model.logits(groups), logits[rows]))
            answers = model.classify(groups)
            is_refused_alike = (answers["confidence"] == 0) == wanted.is_unknown[rows]
            agreed += [*((answers["label"] == wanted.nearest[rows]) & is_refused_alike)]
    error, agreement = max(errors), float(np.mean(agreed))
    yield f"{name}: a logit error of {error:.1e}, and {agreement:.2%} of the CPU's answers."
    require(error <= TOLERANCE[precision], f"The tolerance is {TOLERANCE[precision]:.0e}.")
    require(agreement >= _LEAST_AGREEMENT[precision], "Too many answers differ.")
    require(model.passes_selftest(TOLERANCE[precision]), f"The self-test fails on {name}.")


def _require_tensorrt() -> str:
    try:
        module = engines.tensorrt_module()
    except UserError as error:
        raise LeftOut(error) from None
    return f"{module.__name__} {module.__version__}"


def _exported(folder: Path, name: str) -> Fleet:
    """Trained on the CPU, so that a fault in training on the GPU hides none in serving."""
    with without_gpu():
        fleet = FITS[name]()
    export_server(fleet, folder / name)
    return fleet


def _default_export(folder: Path) -> Path:
    """With the engines that an earlier part has built."""
    if not (folder / "mlp" / MANIFEST).exists():
        _exported(folder, "mlp")
    return folder / "mlp"


def check_tensorrt(folder: Path, name: str) -> Iterator[str]:
    yield _require_tensorrt()
    fleet = _exported(folder, name)
    for backend in ("tensorrt-fp16", "tensorrt"):  # with tensorrt-rtx, Turing has only the first
        for _ in ("built", "read back"):
            model = load_model(folder / name, backend)
        yield from check_answers(fleet, model)


def measure_speed(folder: Path) -> Iterator[str]:
    models = models_to_time(_default_export(folder), None)
    results = [measure_batch(model, batch, _SECONDS) for model in models for batch in _BATCHES]
    yield batch_table(results)
    require(all(result.is_right for result in results), "Some logits were wrong.")
    require(len(models) > 1, "Nothing could be timed on the GPU.")


def load_server(folder: Path) -> Iterator[str]:
    """Over TCP, with every answer checked."""
    yield _require_tensorrt()
    try:
        import_module("server_runtime.__main__")
        from server_runtime.benchmark.__main__ import load_table, server_loads
    except ModuleNotFoundError as error:
        raise LeftOut(f"A server needs the package {error.name}.") from None
    export = _default_export(folder)
    loads = [*server_loads(export, load_model(export, "tensorrt"), 64, 1, None)]
    yield load_table(loads)
    require(not any(load["wrong"] + load["lost"] for load in loads), "Answers were wrong or lost.")
