"""Sends a fleet's test samples through a real device runtime, socket and server."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_runtime import AUTO
from edge_runtime.client import Client
from edge_runtime.endpoint import Endpoint
from edge_runtime.link import Link
from edge_runtime.projector import Projector, load_projector
from edge_runtime.tcp import TcpConnection
from export.device import export_device
from export.device.costs import front_end_costs
from export.device.targets import TARGETS
from export.server import export_server
from fewbytes.preparation import Preparation
from harness.conditions import ConditionResult, errors_under_conditions
from harness.junk import junk_results
from harness.radios import Radio
from harness.results import GroupResult, Latency, Measurement, ProfileResult, Stage
from harness.samples import load_tests, share_tests
from harness.uncertainty import effective_samples, effective_samples_in_groups, error_interval
from server_runtime.benchmark.sweep import Percentiles
from server_runtime.process import server_process
from train.fleet import Fleet, Profile, Samples
from train.progress import progress_bar

MAX_TIMED_SAMPLES = 2000
TIMED_S = 5.0  # for the lone samples of all profiles together
MAX_CHANGED_SAMPLES, MAX_CHANGED_VALUES = 5000, 1 << 25  # under each condition
TIE_LOGITS = 1e-3  # two float32 implementations may order logits this close either way
_LEAST_TIMED_SAMPLES, _WARM_UP_SAMPLES = 100, 20
_CHUNK_VALUES = 1 << 20


class Disagreement(Exception):
    """The running system does not compute what the fleet defines."""


def _connected(url: str, projector: Projector, *, timing: bool) -> tuple[Client, TcpConnection]:
    endpoint = Endpoint(url, f"harness-{projector.encoder.name}")
    connection = TcpConnection(endpoint, timing=timing)
    # With no patience, a broken link ends the measurement instead of blurring it.
    return Client(projector, Link(endpoint, 0, lambda _: connection)), connection


def _one_by_one(
    client: Client, connection: TcpConnection, test: Samples, rows: NDArray[Any], limit_s: float
) -> tuple[NDArray[np.int64], NDArray[np.void]]:
    """For the first n rows, nanoseconds of projection, link and server [n, 3], and the answers."""
    timings, served, deadline = [], [], time.perf_counter() + limit_s
    for row in rows.tolist():
        started = time.perf_counter_ns()
        payloads = client.projector.payloads(test.x[row : row + 1])
        projected = time.perf_counter_ns()
        [(_, answers)] = client.send(payloads)
        link_ns = time.perf_counter_ns() - projected - connection.server_ns
        served.append(answers.numbers)
        timings.append((projected - started, link_ns, connection.server_ns))
        if len(timings) >= _LEAST_TIMED_SAMPLES and time.perf_counter() > deadline:
            break
    return np.array(timings, np.int64), np.concatenate(served)


def _percentiles(times_ns: NDArray[np.int64]) -> Percentiles:
    return Percentiles(*np.percentile(times_ns / 1e6, (50, 99)).round(4).tolist())


def _chunks(fleet: Fleet, x: NDArray[Any]) -> list[slice]:
    size = max(1, _CHUNK_VALUES // max(x[0].size, len(fleet.classes), 256))
    return [slice(start, start + size) for start in range(0, len(x), size)]


def _require_agreement(
    fleet: Fleet, profile: Profile, x: NDArray[Any], served: NDArray[Any]
) -> None:
    """served has an ANSWER for each raw sample."""
    wrong, calibration = 0, profile.calibration
    for rows in _chunks(fleet, x):
        levels, answers = profile.encoder.levels(x[rows]), served[rows]
        logits = fleet.logits(profile, levels)
        scores = calibration.scores(logits, profile.distances(levels))
        gap = np.abs(calibration.scores(logits) - logits[np.arange(len(logits)), answers["label"]])
        margin = np.where(answers["confidence"], 1, -1) * (scores - calibration.threshold)
        wrong += int(np.count_nonzero(~((gap <= TIE_LOGITS) & (margin >= -TIE_LOGITS))))
    if wrong:
        raise Disagreement(
            f"For profile {profile.name}, {wrong:,} of {len(x):,} served labels are not those "
            "of the fleet's integer path; run the parity tests on this fleet to find where."
        )


def stages_of(preparation: Preparation) -> tuple[Stage, ...]:
    report = front_end_costs(preparation, TARGETS["portable"])
    keys = "flash_bytes", "code_bytes", "ram_bytes", "instructions"
    return tuple(
        Stage(part.name, part.describe(), *(report[f"{part.name}_{key}"] for key in keys))
        for part in (preparation.trigger, *preparation.front_ends)
        if part
    )


def errors_by_group(test: Samples, is_wrong: NDArray[np.bool_]) -> list[GroupResult]:
    """Of the named groups that have test samples, the worst first."""
    if test.groups is None or not test.group_names:
        return []
    sizes, errors = np.bincount(test.groups), np.bincount(test.groups, is_wrong).astype(int)
    counts = zip(test.group_names, sizes.tolist(), errors.tolist(), strict=False)
    found = [GroupResult(name, n, wrong, 100 * wrong / n) for name, n, wrong in counts if n]
    return sorted(found, key=lambda group: (-group.error_percent, -group.wrong))


def _independent(test: Samples, is_wrong: NDArray[np.bool_], preparation: Preparation) -> float:
    if test.groups is not None:
        return effective_samples_in_groups(is_wrong, test.groups)
    if (schema := preparation.reading).window:
        return effective_samples(is_wrong, schema.window / schema.step)
    return float(len(test))


def _under_conditions(
    fleet: Fleet, tests: Mapping[str, Samples]
) -> dict[str, list[ConditionResult]]:
    """For the profiles that take signals. Of very many samples, a random draw is changed."""
    results: dict[str, list[ConditionResult]] = {}
    for names in share_tests(tests):
        test, profiles = tests[names[0]], map(fleet.profile, names)
        signals = [p for p in profiles if p.encoder.preparation.sample_type.kind == "signal"]
        most = min(MAX_CHANGED_SAMPLES, 1 + MAX_CHANGED_VALUES // test.x[0].size)
        if len(test) > most:
            test = test.take(np.random.default_rng(0).choice(len(test), most, replace=False))
        results |= errors_under_conditions(fleet, test.x, test.y, signals)
    return results


def _measure_profile(
    fleet: Fleet,
    projector: Projector,
    costs: dict[str, Any],
    url: str,
    test: Samples,
    timed_s: float,
) -> tuple[ProfileResult, NDArray[np.uint16]]:
    """Send all the samples in full packets, then time some that travel alone."""
    profile = fleet.profile(projector.encoder.name)
    client, batched = _connected(url, projector, timing=False)

    def ask(x: NDArray[Any]) -> NDArray[np.void]:
        payloads = np.concatenate([projector.payloads(x[rows]) for rows in _chunks(fleet, x)])
        answers = np.concatenate([each.numbers for _, each in client.send(payloads)])
        _require_agreement(fleet, profile, x, answers)
        return answers

    with client.link:
        answers = ask(test.x)
        batched_bytes, hello_bytes = batched.sent_bytes, batched.hello_bytes
        junk = junk_results(test, profile.encoder.preparation, ask)
    served = answers["label"]

    order = np.random.default_rng(0).permutation(len(test))[:MAX_TIMED_SAMPLES]
    client, alone = _connected(url, projector, timing=True)
    with client.link:
        warm_up, _ = _one_by_one(client, alone, test, np.resize(order, _WARM_UP_SAMPLES), timed_s)
        timings, lone = _one_by_one(client, alone, test, order, timed_s)
    # An answer that the first pass also gave has been checked already.
    if len(others := np.flatnonzero(lone != answers[order[: len(lone)]])):
        _require_agreement(fleet, profile, test.x[order[others]], lone[others])

    encoder, sent, classes = profile.encoder, len(warm_up) + len(timings), len(fleet.classes)
    whole, is_wrong = _percentiles(timings.sum(axis=1)), served != test.y
    mistaken, independent = test.y[is_wrong], _independent(test, is_wrong, encoder.preparation)
    error_percent = 100 * len(mistaken) / len(test)
    result = ProfileResult(
        name=encoder.name,
        d=encoder.d,
        bits=encoder.bits,
        runtime=projector.runtime,
        raw_bytes=encoder.preparation.raw_bytes,
        payload_bytes=encoder.payload_bytes,
        wire_bytes=alone.sent_bytes / sent,
        reply_bytes=alone.received_bytes / sent,
        batched_wire_bytes=batched_bytes / len(test),
        hello_bytes=hello_bytes,
        reduction=encoder.preparation.raw_bytes * sent / alone.sent_bytes,
        flash_bytes=costs.get("flash_bytes"),
        ram_bytes=costs.get("ram_bytes"),
        multiply_adds=costs["multiply_adds"],
        test_samples=len(test),
        effective_samples=independent,
        wrong=len(mistaken),
        error_percent=error_percent,
        error_interval_percent=error_interval(error_percent, independent),
        samples_by_class=np.bincount(test.y, minlength=classes).tolist(),
        wrong_by_class=np.bincount(mistaken, minlength=classes).tolist(),
        timed_samples=len(timings),
        latency_ms=Latency(whole.p50, whole.p99, *map(_percentiles, timings.T)),
        spectrum_instructions=costs.get("spectrum_instructions"),
        has_own_data=profile.has_own_data,
        test_groups=None if test.groups is None else len(np.unique(test.groups)),
        groups=errors_by_group(test, is_wrong),
        stages=stages_of(encoder.preparation),
        unknown_percent=100 * float(np.mean(answers["confidence"] == 0)),
        junk=junk,
    )
    return result, served


def measure(
    fleet: Fleet,
    tests: Mapping[str, Samples] | Samples | None = None,
    *,
    radio: Radio | None = None,
    runtime: str = AUTO,
    backend: str = AUTO,
    progress: bool = False,
) -> Measurement:
    """Measure profiles over loopback. With a radio, the result also models their latency on it.

    tests holds the samples of each profile to measure, or those of all; by default each has its
    own test part. The exports are made for the purpose, so that none can be stale.
    """
    if isinstance(tests, Samples):
        tests = dict.fromkeys((profile.name for profile in fleet.profiles), tests)
    tests = load_tests(fleet) if tests is None else tests
    results, served = [], {}
    with tempfile.TemporaryDirectory(prefix="fewbytes-harness-") as scratch:
        exports = Path(scratch)
        export_server(fleet, exports / "server")
        with server_process(exports / "server", "--backend", backend) as server:
            for name in progress_bar("Measuring", tests, shown=progress, leave=False):
                costs = export_device(fleet, name, exports / "device" / name)
                projector = load_projector(exports / "device" / name, runtime)
                result, served[name] = _measure_profile(
                    fleet, projector, costs, server.url, tests[name], TIMED_S / len(tests)
                )
                results.append(result)
    changed = _under_conditions(fleet, tests)
    results = [replace(result, conditions=changed.get(result.name, [])) for result in results]
    return Measurement(server.backend, results, dict(tests), served, radio)
