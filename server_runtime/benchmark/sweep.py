"""How fast a loaded model turns payloads into answers, and whether they are PyTorch's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np

from fewbytes import engines
from fewbytes.cli import note, table
from fewbytes.errors import UserError
from fewbytes.server_model import TOLERANCE, load_server_model, logit_error
from server_runtime.backends import PRECISIONS
from server_runtime.model import Groups, Model, load_model

RIVALS = {"pytorch": "fp32", "pytorch-fp16": "fp16"}  # timed beside TensorRT, and never served
_WARM_UP_SHARE = 0.2
_LEAST_CALLS = 3


@dataclass(frozen=True)
class Percentiles:
    p50: float
    p99: float


@dataclass(frozen=True)
class BatchResult:
    backend: str
    batch: int
    samples_per_s: float
    latency_ms: Percentiles
    agreement_percent: float  # of the labels, with PyTorch's
    logit_error: float

    @property
    def is_right(self) -> bool:
        return self.logit_error <= TOLERANCE[(PRECISIONS | RIVALS)[self.backend]]


def load_rival(folder: Path, name: str) -> Model:
    """The export on PyTorch, on the GPU that TensorRT would take."""
    if not engines.find_gpu():
        raise UserError("This machine shows no NVIDIA GPU.")
    try:
        from server_runtime.benchmark.pytorch import PyTorchBackend
    except ModuleNotFoundError as error:
        raise UserError(f"It needs the package {error.name}.") from None
    stored = load_server_model(folder, RIVALS[name])
    graph = stored.graphs[RIVALS[name]]
    return Model(stored, PyTorchBackend(name, graph, stored.width, len(stored.classes)))


def models_to_time(folder: Path, backend: str | None) -> list[Model]:
    """On the back end that is named, with its rival, or else on all that this machine can run."""
    first = backend or "onnxruntime"
    others = [name for name in PRECISIONS | RIVALS if name != first]
    if backend:
        others = [name for name in RIVALS if name == backend.replace("tensorrt", "pytorch")]
    models = [load_model(folder, first)]
    for name in others:
        try:
            models.append((load_rival if name in RIVALS else load_model)(folder, name))
        except UserError as error:
            note(f"{name} is left out. {error}")
    return models


def _time_calls(call: Callable[[int], object], seconds: float) -> list[float]:
    """The seconds that each call took; it is given its number."""
    times_s: list[float] = []
    end = perf_counter() + seconds
    while (start := perf_counter()) < end or len(times_s) < _LEAST_CALLS:
        call(len(times_s))
        times_s.append(perf_counter() - start)
    return times_s


def measure_batch(model: Model, batch: int, seconds: float) -> BatchResult:
    """Time batches of the self-test's payloads, taken from each profile in turn."""
    profiles = model.profiles
    cases = sum(len(profile.selftest_payloads) for profile in profiles)
    batches: list[Groups] = []
    expected = []
    for first in range(0, cases, batch):
        turn, owner = np.divmod(np.arange(first, first + batch), len(profiles))
        groups = []
        for index in np.unique(owner):
            profile = profiles[index]
            rows = turn[owner == index] % len(profile.selftest_payloads)
            groups.append((profile, profile.selftest_payloads[rows].tobytes()))
            expected.append(profile.selftest_logits[rows])
        batches.append(groups)

    def call(number: int) -> None:
        model.classify(batches[number % len(batches)])

    _time_calls(call, seconds * _WARM_UP_SHARE)
    times_s = _time_calls(call, seconds)
    reference = np.concatenate(expected)
    labels = np.concatenate([model.classify(groups)["label"] for groups in batches])
    return BatchResult(
        model.backend.name,
        batch,
        batch * len(times_s) / sum(times_s),
        Percentiles(*(1000 * np.percentile(times_s, [50, 99])).tolist()),
        100 * float(np.mean(labels == reference.argmax(axis=1))),
        logit_error(np.concatenate([model.logits(groups) for groups in batches]), reference),
    )


def batch_table(results: Sequence[BatchResult]) -> str:
    rows: list[tuple[object, ...]] = [
        ("back end", "batch", "samples/s", "p50 ms", "p99 ms", "PyTorch's labels", "logit error")
    ]
    for r in results:
        times = f"{r.latency_ms.p50:.3f}", f"{r.latency_ms.p99:.3f}"
        agreement = f"{r.agreement_percent:.1f}%", f"{r.logit_error:.1e}"
        rows.append((r.backend, r.batch, f"{r.samples_per_s:,.0f}", *times, *agreement))
    return table(rows)
