"""Error against bytes, laid out in percent of the plot's area.

The browser scales such a drawing to any width and leaves its text and marks their size, which the
picture of a plotting library would not allow.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from fewbytes.encoder import RAW
from harness.results import Measurement, ProfileResult
from harness.wording import (
    METHOD_TITLES,
    TITLES_BEHIND_FRONT_END,
    count_bytes,
    percent,
    percent_range,
)
from train.baselines.result import Baseline

_WIDTHS_PX = {"narrow": 280, "wide": 620}  # the least for which the labels are laid out
_HEIGHT_PX, _LETTER_PX, _LINE_PX = 320, 7.5, 14
_TIGHTER = 3
_ROUND_NUMBERS = [round(step * 10.0**power, 2) for power in range(-2, 3) for step in (1, 2, 5)]
_UNJOINED = ("forest", "neighbours")  # they follow the profiles of both other lines
_TITLES = {
    "ours": "fewbytes, 8-bit values",
    "packed": "fewbytes, coarser values",
    RAW: "Whole sample, raw profile",
    **METHOD_TITLES,
}

Scale = Callable[[float], float]


@dataclass(frozen=True)
class Point:
    series: str
    label: str
    tooltip: str
    x: float
    y: float
    low: float
    high: float
    is_pick: bool = False
    shown: str = ""  # on which screens there is room for the label: narrow, wide, or none


@dataclass(frozen=True)
class Series:
    key: str
    title: str
    points: list[Point]
    line: list[Point]


@dataclass(frozen=True)
class Tick:
    text: str
    at: float
    shown: str = "narrow"


@dataclass(frozen=True)
class Plot:
    series: list[Series]
    x_title: str
    x_scale: str  # in words
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    limit_at: float | None


def error_axis(errors: list[float], top: float) -> tuple[Scale, list[Tick]]:
    """Linear where the errors are alike. Else logarithmic, but for a linear start at zero."""
    knee = max(min(errors), top / 100)
    if top <= 10 * knee or not max(errors):
        step = next(step for step in _ROUND_NUMBERS if top <= 6 * step)
        ticks = [step * n for n in range(math.ceil(top / step) + 1)]
        knee = 1e6
    else:
        end = next(tick for tick in _ROUND_NUMBERS if tick >= top)
        ticks = [0, *(tick for tick in _ROUND_NUMBERS if knee / 3 < tick <= end)]

    def scale(error: float) -> float:
        return round(100 - 100 * math.asinh(error / knee) / math.asinh(ticks[-1] / knee), 2)

    return scale, [Tick(f"{tick:g}%", scale(tick)) for tick in ticks]


def _byte_axis(ours: list[float], sizes: list[float], knee: float) -> tuple[Scale, list[Tick]]:
    """Logarithmic, and tighter above the knee, or whole samples would crowd the projections.

    Ticks go to the profiles' sizes and then to powers of two, as far as there is room.
    """

    def stretched(size: float) -> float:
        return math.log2(min(size, knee)) + math.log2(max(size / knee, 1)) / _TIGHTER

    low, high = stretched(min(sizes)), stretched(max(sizes))
    margin = max(0.25, (high - low) / 12)

    def scale(size: float) -> float:
        return round(100 * (stretched(size) - low + margin / 2) / (high - low + 2 * margin), 2)

    powers = [size for size in (2**n for n in range(24)) if min(sizes) <= size <= max(sizes)]
    powers = [size for size in powers if size <= knee or size.bit_length() % 2]
    ticks: list[Tick] = []
    for (shown, width_px), size in itertools.product(_WIDTHS_PX.items(), [*ours, *powers]):
        tick = Tick(f"{size:,.0f}", scale(size), shown)
        if all(
            abs(tick.at - other.at) * width_px / 100
            > _LETTER_PX * (len(tick.text) + len(other.text) + 2) / 2
            for other in ticks
        ):
            ticks.append(tick)
    return scale, ticks


def labelled(points: list[Point]) -> list[Point]:
    """A label stands to the right of its point, unless it would cover a profile or a label."""
    shown: dict[Point, str] = {}
    for (screen, width_px), point in itertools.product(_WIDTHS_PX.items(), points):
        reach = 100 * _LETTER_PX * (len(point.label) + 2) / width_px
        in_line = (p for p in points if abs(p.y - point.y) * _HEIGHT_PX / 100 < _LINE_PX)
        is_free = not any(
            0 < p.x - point.x < reach or (p.x == point.x and p in shown) for p in in_line
        )
        if point not in shown and (is_free or point.is_pick) and point.x + reach < 106:
            shown[point] = screen
    return [replace(point, shown=shown.get(point, "")) for point in points]


def _best_of_each_size(points: Iterable[Point]) -> list[Point]:
    return list({point.x: point for point in sorted(points, key=lambda p: (p.x, p.y))}.values())


def _series_of(profile: ProfileResult) -> str:
    return RAW if profile.name == RAW else "ours" if profile.bits == 8 else "packed"


def error_plot(
    measurement: Measurement, pick: ProfileResult | None, max_error_percent: float | None
) -> Plot:
    """Every profile is drawn, and of each baseline the best at each size."""
    profiles, baselines = measurement.profiles, measurement.baselines
    results: list[ProfileResult | Baseline] = [*profiles, *baselines]
    top = max(measurement.interval_of(result)[1] for result in results)
    y, y_ticks = error_axis([r.error_percent for r in results], max(top, max_error_percent or 0))
    ours = [float(p.payload_bytes) for p in sorted(profiles, key=lambda p: p is not pick)]
    sizes = [max(1, result.payload_bytes) for result in results]
    knee = max((p.payload_bytes for p in profiles if p.name != RAW), default=max(sizes))
    x, x_ticks = _byte_axis(ours, sizes, knee)
    x_scale = "logarithmic" + f", and tighter above {knee:,}" * (max(sizes) > knee)

    titles = _TITLES | (TITLES_BEHIND_FRONT_END if any(p.has_front_end for p in profiles) else {})

    def point(result: ProfileResult | Baseline, series: str, label: str) -> Point:
        low, high = measurement.interval_of(result)
        tooltip = (
            f"{label or titles[series]}: {count_bytes(result.payload_bytes)}, "
            f"{percent(result.error_percent)} ({percent_range((low, high))})"
        )
        at = x(max(1, result.payload_bytes)), y(result.error_percent), y(low), y(high)
        return Point(series, label, tooltip, *at, is_pick=result is pick)

    points = [point(profile, _series_of(profile), profile.name) for profile in profiles]
    points = labelled(sorted(points, key=lambda point: not point.is_pick))
    points += [point(baseline, baseline.method, "") for baseline in baselines]
    are_rivals, series = len(measurement.rivals) == len(profiles), []
    for key, title in titles.items():
        if own := [point for point in points if point.series == key]:
            line = _best_of_each_size(own) if are_rivals else []
            shown = line if line and key in METHOD_TITLES else own
            series.append(Series(key, title, shown, [] if key in _UNJOINED else line))
    limit_at = None if max_error_percent is None else y(max_error_percent)
    return Plot(series, "Payload bytes a sample", x_scale, x_ticks, y_ticks, limit_at)
