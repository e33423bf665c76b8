"""A measurement as text."""

from fewbytes.cli import table
from harness.radios import Radio
from harness.results import Crossing, Measurement, Percentiles
from harness.samples import share_tests
from harness.wording import METHOD_TITLES, count, duration
from train.baselines.result import Baseline


def _sizes(measurement: Measurement) -> str:
    rows = [["profile", "samples", "error", "95% interval", "raw", "payload", "wire", "batched"]]
    for p in measurement.profiles:
        sizes = (p.raw_bytes, p.payload_bytes, p.wire_bytes, round(p.batched_wire_bytes, 2))
        interval = "{:.2f} to {:.2f}".format(*p.error_interval_percent)
        errors = [f"{p.test_samples:,}", f"{p.error_percent:.2f}%", interval]
        rows.append([p.name, *errors, *(f"{size:,g} B" for size in sizes)])
    if len(rows) > 2:
        rows.append(["mean", "", f"{measurement.mean_error_percent:.2f}%", *[""] * 5])
    samples = "the same" if len(share_tests(measurement.tests)) == 1 else "each device's own"
    return (
        f"On {samples} test samples, projected on {measurement.profiles[0].runtime} and "
        f"classified on {measurement.backend}\n\n{table(rows)}"
    )


def _pair(times: Percentiles) -> str:
    return f"{times.p50:.3f} / {times.p99:.3f}"


def _latency(measurement: Measurement) -> str:
    rows = [["profile", "in all", "projection", "link", "server"]]
    for p in measurement.profiles:
        ms = p.latency_ms
        rows.append([p.name, *map(_pair, (ms, ms.projection, ms.link, ms.server))])
    return f"Latency in ms (p50 / p99), one sample a packet over loopback TCP\n\n{table(rows)}"


def _radio(radio: Radio, crossings: list[Crossing]) -> str:
    rows = [["sends", "packet", "frames", "airtime", "label back after"]]
    for c in crossings:
        cost = radio.cost(c.packet_bytes)
        times = duration(cost.airtime_ms), duration(c.latency_ms)
        rows.append(
            [c.profile or "raw sample", f"{c.packet_bytes:,} B", f"{cost.frames:,}", *times]
        )
    return (
        f"Modelled on {radio.title}, with a round trip of {duration(1e3 * radio.round_trip_s)}"
        f"\n\n{table(rows)}"
    )


def _baselines(baselines: list[Baseline]) -> str:
    rows = [["baseline", "beside", "error", "payload", "flash", "multiply-adds"]]
    for b in baselines:
        costs = map(count, (b.payload_bytes, b.flash_bytes, b.multiply_adds))
        rows.append([METHOD_TITLES[b.method], b.profile or "", f"{b.error_percent:.2f}%", *costs])
    return table(rows)


def describe(measurement: Measurement) -> str:
    parts = [_sizes(measurement), _latency(measurement)]
    parts += [_radio(measurement.radio, measurement.crossings)] if measurement.radio else []
    parts += [_baselines(measurement.baselines)] if measurement.baselines else []
    return "\n\n".join(parts)
