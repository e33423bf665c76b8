"""How fast a loaded model turns payloads into answers, and whether they are PyTorch's."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from fewbytes.server_model import TOLERANCE, logit_error
from server_runtime.backends import PRECISIONS
from server_runtime.model import Groups, Model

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
        return self.logit_error <= TOLERANCE[PRECISIONS[self.backend]]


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
