"""A measurement as one HTML page that needs nothing else, and its main plot as an SVG file."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

import fewbytes
from fewbytes.packet import HEADER_BYTES
from fewbytes.projection import Projection
from fewbytes.storage import staged_file
from harness import wording
from harness.advice import advise
from harness.radios import FAIR_USE_REPLIES, FAIR_USE_S, RADIOS, Radio
from harness.report.classes import Confusion, confusion
from harness.report.costs import Duel, cost_plots, duels_of, verdict
from harness.report.plot import error_plot
from harness.report.scatter import Scatter, scatter
from harness.report.weights import WeightPictures, draw_weights
from harness.results import Measurement, ProfileResult, Stage, junk_rows
from harness.samples import share_tests
from train.baselines.result import Baseline
from train.fleet import Fleet

MAX_DETAILED = 8  # profiles
_EXAMPLE_RADIO = RADIOS["eu868-sf9"]


@dataclass(frozen=True)
class _Detail:
    profile: ProfileResult
    confusion: Confusion
    weights: WeightPictures | None  # the raw profile has no W, and its z is the sample
    scatter: Scatter | None


_JINJA = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_JINJA.filters.update(
    bytes=wording.count_bytes,
    number=wording.count,
    many=wording.many,
    percent=wording.percent,
    duration=wording.duration,
    percent_range=wording.percent_range,
)
_JINJA.globals.update(
    HEADER_BYTES=HEADER_BYTES, FAIR_USE_S=FAIR_USE_S, FAIR_USE_REPLIES=FAIR_USE_REPLIES
)
_JINJA.globals.update(cost_plots=cost_plots, verdict=verdict)


def _write(path: Path, template: str, **context: Any) -> None:
    """In one step, so that a browser never shows half a page."""
    text = _JINJA.get_template(template).render(context)
    with staged_file(path) as file:
        file.write(text.encode(errors="replace"))


def _spread(profiles: list[ProfileResult], first: ProfileResult) -> list[ProfileResult]:
    """The one that matters most, and others from the smallest to the largest."""
    others = [profile.name for profile in profiles if profile is not first]
    steps = np.linspace(0, len(others) - 1, min(len(others), MAX_DETAILED - 1))
    names = {first.name, *(others[round(step)] for step in steps)}
    return [profile for profile in profiles if profile.name in names]


def _detail(fleet: Fleet, measurement: Measurement, profile: ProfileResult) -> _Detail:
    encoder, test = fleet.profile(profile.name).encoder, measurement.tests[profile.name]
    weights, dots = None, None
    if isinstance(encoder.projection, Projection):
        weights = draw_weights(encoder.projection.weights, encoder.preparation)
        dots = scatter(encoder, test, fleet.classes)
    mistakes = confusion(test.y, measurement.served[profile.name], fleet.classes)
    return _Detail(profile, mistakes, weights, dots)


def _packets(profiles: list[ProfileResult]) -> list[tuple[str, int]]:
    """The rows of the radio tables: who sends, and the bytes of the packet."""
    names: dict[int, list[str]] = {}
    for profile in profiles:
        names.setdefault(profile.payload_bytes, []).append(profile.name)
    for size in {profile.raw_bytes for profile in profiles}:
        names.setdefault(size, ["raw sample"])
    return [(", ".join(names[size]), HEADER_BYTES + size) for size in sorted(names)]


def write_report(
    path: str | Path,
    fleet: Fleet,
    measurement: Measurement,
    *,
    title: str = "fleet",
    max_error_percent: float | None = None,
) -> None:
    advice = advise(measurement, max_error_percent)
    focus = advice.profile or max(measurement.profiles, key=lambda profile: profile.error_percent)
    detailed = _spread(measurement.profiles, focus)
    families: dict[str, list[Radio]] = {}
    for radio in measurement.radios:
        families.setdefault(radio.family, []).append(radio)
    baselines: dict[str | None, list[Baseline]] = {}
    for baseline in sorted(measurement.baselines, key=lambda b: b.profile is None):
        baselines.setdefault(baseline.profile, []).append(baseline)
    front_ends: dict[tuple[Stage, ...], list[str]] = {}
    for profile in detailed:
        if profile.stages:
            front_ends.setdefault(profile.stages, []).append(profile.name)
    _write(
        Path(path),
        "page.html.jinja",
        title=title,
        classes=fleet.classes,
        measurement=measurement,
        advice=advice,
        focus=focus,
        shares_samples=len(share_tests(measurement.tests)) == 1,
        plot=error_plot(measurement, advice.profile, max_error_percent),
        duels=duels_of(fleet, measurement),
        baselines_by_profile=baselines,
        front_ends=front_ends,
        details=[_detail(fleet, measurement, profile) for profile in detailed],
        junk=junk_rows(detailed),
        packets=_packets(detailed),
        families=families,
        example_radio=measurement.radio or _EXAMPLE_RADIO,
        version=fewbytes.__version__,
        date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )


def write_plot(
    path: str | Path,
    measurement: Measurement,
    *,
    title: str = "fleet",
    max_error_percent: float | None = None,
) -> None:
    pick = advise(measurement, max_error_percent).profile
    plot = error_plot(measurement, pick, max_error_percent)
    _write(Path(path), "plot.svg.jinja", title=title, plot=plot)


def write_cost_plot(path: str | Path, duels: list[Duel], *, title: str = "fleet") -> None:
    _write(Path(path), "costs.svg.jinja", title=title, duels=duels)
