"""What a run of the harness finds."""

from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.encoder import RAW
from fewbytes.front_ends.trigger import Trigger
from fewbytes.packet import HEADER_BYTES
from harness.conditions import ConditionResult
from harness.junk import JunkResult
from harness.radios import RADIOS, Radio
from harness.samples import share_tests
from harness.uncertainty import error_interval
from harness.wording import METHOD_TITLES, TITLES_BEHIND_FRONT_END
from server_runtime.benchmark.sweep import Percentiles
from train.baselines.result import Baseline
from train.fleet import Samples


@dataclass(frozen=True)
class Latency(Percentiles):
    """From a raw sample to its label. Each part has percentiles of its own."""

    projection: Percentiles  # with preparing and packing
    link: Percentiles  # the round trip, less the server's own time
    server: Percentiles


@dataclass(frozen=True)
class GroupResult:
    name: str
    test_samples: int
    wrong: int
    error_percent: float


@dataclass(frozen=True)
class Stage:
    """The trigger or a front end, with what it costs a device for one sample."""

    name: str
    description: str
    flash_bytes: int
    code_bytes: int
    ram_bytes: int
    instructions: int  # modelled, for a Cortex-M0


@dataclass(frozen=True)
class ProfileResult:
    name: str
    d: int
    bits: int
    runtime: str
    raw_bytes: int
    payload_bytes: int
    wire_bytes: float  # up, for a sample in a packet of its own
    reply_bytes: float  # down, likewise
    batched_wire_bytes: float  # up, for a sample in a full packet
    hello_bytes: int  # both ways, once a connection
    reduction: float  # raw_bytes / wire_bytes
    flash_bytes: int | None  # None for the raw profile, which has no C
    ram_bytes: int | None
    multiply_adds: int
    test_samples: int
    effective_samples: float  # the independent samples that they are worth
    wrong: int
    error_percent: float
    error_interval_percent: tuple[float, float]
    samples_by_class: list[int]
    wrong_by_class: list[int]
    timed_samples: int
    latency_ms: Latency
    spectrum_instructions: int | None = None  # modelled, for a Cortex-M0, beside multiply_adds
    has_own_data: bool = False
    test_groups: int | None = None  # over which the interval is taken: named ones, or recordings
    groups: list[GroupResult] = field(default_factory=list)  # the named ones, the worst first
    conditions: list[ConditionResult] = field(default_factory=list)  # of signals
    stages: tuple[Stage, ...] = ()  # in front of W
    unknown_percent: float = 0.0  # of the test samples; error_percent is that of the nearest class
    junk: list[JunkResult] = field(default_factory=list)

    @property
    def has_front_end(self) -> bool:
        return any(stage.name != Trigger.name for stage in self.stages)


def junk_rows(profiles: list[ProfileResult]) -> dict[str, list[JunkResult | None]]:
    """Each kind of junk, starred if training never meets it, with each profile's result if any."""
    found = [{each.name + " *" * each.is_unseen: each for each in p.junk} for p in profiles]
    return {title: [own.get(title) for own in found] for kinds in found for title in kinds}


@dataclass(frozen=True)
class Crossing:
    """One sample's way to its label over a radio, by that radio's model."""

    profile: str | None  # None for a raw sample
    packet_bytes: int
    modelled_ms: float  # on the radio, there and back
    latency_ms: float  # that, and the median that was measured over loopback
    samples: int  # behind that median


@dataclass(frozen=True, eq=False)
class Measurement:
    backend: str
    profiles: list[ProfileResult]
    tests: dict[str, Samples]  # by profile
    served: dict[str, NDArray[np.uint16]]  # the server's label for each of those samples
    radio: Radio | None = None
    baselines: list[Baseline] = field(default_factory=list)

    @property
    def mean_error_percent(self) -> float:
        """Each profile counts the same, however many samples it has."""
        return fmean(profile.error_percent for profile in self.profiles)

    @property
    def rivals(self) -> list[ProfileResult]:
        """The profiles that differ only in size: trained on the same samples, and tested so too."""
        common = {p.name: self.tests[p.name] for p in self.profiles if not p.has_own_data}
        names = share_tests(common)[0] if common else []
        return [profile for profile in self.profiles if profile.name in names]

    @property
    def radios(self) -> list[Radio]:
        """Those that are built in, and the one that was asked for."""
        return list((RADIOS | ({self.radio.name: self.radio} if self.radio else {})).values())

    @property
    def crossings(self) -> list[Crossing]:
        """One for each profile, and one for each size of raw sample that no raw profile sends."""
        if self.radio is None:
            return []
        sent = {p.raw_bytes for p in self.profiles if p.name == RAW}
        raw = {p.raw_bytes: p for p in self.profiles if p.raw_bytes not in sent}
        bodies = [(p, p.name, p.payload_bytes) for p in self.profiles]
        crossings = []
        for profile, name, body_bytes in [*bodies, *((p, None, size) for size, p in raw.items())]:
            size = HEADER_BYTES + body_bytes
            radio_ms = round(1e3 * self.radio.exchange_s(size), 3)
            latency_ms = round(radio_ms + profile.latency_ms.p50, 3)
            crossings.append(Crossing(name, size, radio_ms, latency_ms, profile.timed_samples))
        return crossings

    def beside(self, result: ProfileResult | Baseline) -> ProfileResult:
        """The profile itself, or the one whose samples and front end a baseline has."""
        name = result.name if isinstance(result, ProfileResult) else result.profile
        return next((p for p in self.profiles if p.name == name), self.profiles[0])

    def interval_of(self, result: ProfileResult | Baseline) -> tuple[float, float]:
        """A baseline's samples are worth as much as they are to the profile beside it."""
        return error_interval(result.error_percent, self.beside(result).effective_samples)

    def title_of(self, baseline: Baseline) -> str:
        truer = TITLES_BEHIND_FRONT_END if self.beside(baseline).has_front_end else {}
        return (METHOD_TITLES | truer)[baseline.method]

    def to_json(self) -> dict[str, Any]:
        sizes = sorted({size for p in self.profiles for size in (p.payload_bytes, p.raw_bytes)})
        # limit_s and arrived_bytes are always null, and remain for programs that read them.
        link = self.radio and {
            "name": self.radio.name,
            "title": self.radio.title,
            "round_trip_ms": 1e3 * self.radio.round_trip_s,
            "limit_s": None,
            "crossings": [asdict(c) | {"arrived_bytes": None} for c in self.crossings],
        }
        return {
            "backend": self.backend,
            "profiles": [asdict(profile) for profile in self.profiles],
            "mean_error_percent": self.mean_error_percent,
            "baselines": [asdict(baseline) for baseline in self.baselines],
            "link": link,
            "modelled_radios": {
                radio.name: [asdict(radio.cost(HEADER_BYTES + size)) for size in sizes]
                for radio in self.radios
            },
        }
