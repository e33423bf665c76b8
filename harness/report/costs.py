"""Error against what the device pays, for projections and for networks that run on the device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from export.device.costs import matrix_instructions
from fewbytes.projection import Projection
from harness.report.plot import Plot, Point, Series, Tick, error_axis, labelled
from harness.results import Measurement
from harness.uncertainty import error_interval
from harness.wording import METHOD_TITLES, count, percent, percent_range
from train.fleet import Fleet

_TITLES = {"ours": "fewbytes", "on-device": METHOD_TITLES["on-device"]}
_AXES = {"flash_bytes": "Bytes of flash", "instructions": "Cortex-M4 instructions"}


class Cost(NamedTuple):
    flash_bytes: int  # of constants, the front end's among them
    instructions: int  # modelled, without the front end's
    error_percent: float


class Duel(NamedTuple):
    """A profile, and the best network that was found for its flash."""

    name: str
    samples: float  # independent ones, behind both errors
    ours: Cost
    network: Cost

    @property
    def lead(self) -> int:
        """1 if the profile has clearly less error, -1 if the network has, and otherwise 0."""
        ours, network = self.ours.error_percent, self.network.error_percent
        variance = (ours * (100 - ours) + network * (100 - network)) / self.samples
        return (network > ours) - (network < ours) if (network - ours) ** 2 > 4 * variance else 0


def duels_of(fleet: Fleet, measurement: Measurement) -> list[Duel]:
    duels = []
    for network in measurement.baselines:
        if network.instructions is None or network.flash_bytes is None:
            continue
        profile = measurement.beside(network)
        projection = fleet.profile(profile.name).encoder.projection
        assert isinstance(projection, Projection) and profile.flash_bytes
        instructions = matrix_instructions(projection.weights)
        ours = Cost(profile.flash_bytes, instructions, profile.error_percent)
        theirs = Cost(network.flash_bytes, network.instructions, network.error_percent)
        duels.append(Duel(profile.name, profile.effective_samples, ours, theirs))
    return duels


def verdict(duels: Sequence[Duel]) -> str:
    """Says where each wins."""
    openings = {
        1: "fewbytes has clearly less error in the flash of",
        -1: "The network has clearly less error in the flash of",
        0: "These samples cannot tell the two apart in the flash of",
    }
    sentences = []
    for lead, opening in openings.items():
        if own := sorted((d.ours.flash_bytes, d.name) for d in duels if d.lead == lead):
            listed = ", ".join(f"{name} ({size:,} bytes)" for size, name in own)
            sentences.append(f"{opening} {listed}.")
    return " ".join(sentences)


def _front(points: Sequence[Point]) -> list[Point]:
    """Those that nothing cheaper beats. A lower error has a greater y."""
    front: list[Point] = []
    for point in sorted(points, key=lambda each: (each.x, -each.y)):
        if not front or point.y > front[-1].y:
            front.append(point)
    return front


def _plot(duels: Sequence[Duel], axis: str) -> Plot:
    entries = [
        (key, d, c) for d in duels for key, c in (("ours", d.ours), ("on-device", d.network))
    ]
    intervals = [error_interval(cost.error_percent, duel.samples) for _, duel, cost in entries]
    errors = [cost.error_percent for *_, cost in entries]
    y, y_ticks = error_axis(errors, max(high for _, high in intervals))
    sizes = [getattr(cost, axis) for *_, cost in entries]
    least, most = min(sizes) / 1.6, max(sizes) * 2.5  # with room for a label

    def x(size: float) -> float:
        return round(100 * math.log(size / least) / math.log(most / least), 2)

    points = []
    for (key, duel, cost), size, (low, high) in zip(entries, sizes, intervals, strict=True):
        tooltip = (
            f"{_TITLES[key]}, {duel.name}: {count(cost.flash_bytes)} bytes, "
            f"{count(cost.instructions)} instructions, {percent(cost.error_percent)} "
            f"({percent_range((low, high))})"
        )
        at = x(size), y(cost.error_percent), y(low), y(high)
        points.append(Point(key, duel.name, tooltip, *at))
    own = {"ours": labelled(points[::2]), "on-device": points[1::2]}
    series = [Series(key, _TITLES[key], each, _front(each)) for key, each in own.items()]
    steps = (1, 2, 5) if most < 100 * least else (1,)
    rounds = (step * 10**power for power in range(10) for step in steps)
    ticks = [Tick(_short(size), x(size)) for size in rounds if least <= size <= most]
    return Plot(series, _AXES[axis], "logarithmic", ticks, y_ticks, None)


def _short(size: int) -> str:
    return (
        f"{size // 10**6}M" if size >= 10**6 else f"{size // 1000}k" if size >= 1000 else f"{size}"
    )


def cost_plots(duels: Sequence[Duel]) -> list[Plot]:
    """Against flash and against instructions, if there is anything to draw."""
    return [_plot(duels, axis) for axis in _AXES if duels]
