"""A measurement as text."""

from statistics import median

from fewbytes.cli import table
from harness.radios import Radio
from harness.results import Crossing, Measurement, ProfileResult, junk_rows
from harness.samples import share_tests
from harness.wording import count, duration, percent
from server_runtime.benchmark.sweep import Percentiles

_WORST_GROUPS = 3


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


def _unknown(profiles: list[ProfileResult]) -> str:
    junk = junk_rows(profiles)
    rows = [["profile", "test samples", *junk]]
    for p, *results in zip(profiles, *junk.values(), strict=True):
        shares = (f"{each.unknown_percent:.0f}%" if each else "" for each in results)
        rows.append([p.name, f"{p.unknown_percent:.2f}%", *shares])
    return f"Answered ?, of test samples and of junk (* never met in training)\n\n{table(rows)}"


def _groups(profiles: list[ProfileResult]) -> str:
    rows = [["profile", "groups", "lowest", "median", "highest"]]
    worst = []
    for p in profiles:
        errors = [group.error_percent for group in p.groups]
        spread = (f"{pick(errors):.2f}%" for pick in (min, median, max))
        rows.append([p.name, f"{len(errors):,}", *spread])
        named = [
            f"{g.name!r} {percent(g.error_percent)} ({g.wrong:,} of {g.test_samples:,})"
            for g in p.groups[:_WORST_GROUPS]
            if g.wrong
        ]
        worst += [f"\nWorst for {p.name}: {', '.join(named)}"] * bool(named)
    return f"Error for each group\n\n{table(rows)}" + "\n" * bool(worst) + "".join(worst)


def _conditions(profiles: list[ProfileResult]) -> str:
    """Devices with windows of their own are late by different times, so each has its heading."""
    rows, heading = list[list[str]](), None
    for p in profiles:
        if heading != (own := ["profile", "samples", *(c.title for c in p.conditions)]):
            rows.append(heading := own)
        errors = (f"{c.error_percent:.2f}%" for c in p.conditions)
        rows.append([p.name, f"{p.conditions[0].test_samples:,}", *errors])
        if p.conditions[0].untriggered is not None:
            rows.append(["  not triggered", "", *(f"{c.untriggered:,}" for c in p.conditions)])
    return f"Error on changed signals\n\n{table(rows)}"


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
        sizes = f"{c.packet_bytes:,} B", f"{cost.frames:,}"
        times = duration(cost.airtime_ms), duration(c.latency_ms)
        rows.append([c.profile or "raw sample", *sizes, *times])
    return (
        f"Modelled on {radio.title}, with a round trip of {duration(1e3 * radio.round_trip_s)}"
        f"\n\n{table(rows)}"
    )


def _baselines(measurement: Measurement) -> str:
    rows = [["baseline", "beside", "error", "payload", "flash", "multiply-adds"]]
    for b in measurement.baselines:
        costs = map(count, (b.payload_bytes, b.flash_bytes, b.multiply_adds))
        rows.append([measurement.title_of(b), b.profile or "", f"{b.error_percent:.2f}%", *costs])
    return table(rows)


def describe(measurement: Measurement) -> str:
    grouped = [profile for profile in measurement.profiles if profile.groups]
    changed = [profile for profile in measurement.profiles if profile.conditions]
    parts = [_sizes(measurement), _unknown(measurement.profiles)]
    parts += [_groups(grouped)] if grouped else []
    parts += [_conditions(changed)] if changed else []
    parts += [_latency(measurement)]
    parts += [_radio(measurement.radio, measurement.crossings)] if measurement.radio else []
    parts += [_baselines(measurement)] if measurement.baselines else []
    return "\n\n".join(parts)
