"""What the server counts. Plain integers: a Prometheus counter costs more than a packet does."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from fewbytes.packet import Status
from fewbytes.server_model import ServedProfile

_UNCOUNTED_BYTES = 4096


class Report(NamedTuple):
    """How one of the server's processes is doing."""

    faults: list[str]
    metrics: list[Any]  # Prometheus's families, if they were asked for


class Histogram:
    def __init__(self, bounds: Sequence[int]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # the last is for values above every bound
        self.total = 0

    def add(self, value: int, times: int = 1) -> None:
        self.counts[bisect_left(self.bounds, value)] += times
        self.total += value * times


class ProfileStats:
    """Looks for clipped values in runs of payloads, because each look has a fixed cost."""

    def __init__(self, profile: ServedProfile) -> None:
        self.profile = profile
        self.samples = self.clipped = 0  # up to date after count()
        self.unknown = 0
        self._uncounted = bytearray()

    def add(self, payloads: bytes, answers: bytes) -> None:
        self.unknown += answers[2::3].count(0)
        self._uncounted += payloads
        if len(self._uncounted) >= _UNCOUNTED_BYTES:
            self.count()

    def count(self) -> None:
        self.samples += len(self._uncounted) // self.profile.payload_bytes
        self.clipped += self.profile.count_clipped(bytes(self._uncounted))
        self._uncounted.clear()


class Stats:
    def __init__(self) -> None:
        self.requests = 0
        self.refusals = {status: 0 for status in Status if status}  # all but OK
        self.batch_samples = Histogram([4**power for power in range(8)])
        self.latency_ns = Histogram([int(n * 10**p) for p in range(4, 10) for n in (2.5, 5, 10)])
        self.profiles: dict[tuple[str, int], ProfileStats] = {}  # these outlive a reload

    def add_samples(self, profile: ServedProfile, payloads: bytes, answers: bytes) -> None:
        key = profile.name, profile.tag
        if key not in self.profiles:
            self.profiles[key] = ProfileStats(profile)
        self.profiles[key].add(payloads, answers)

    def add_replies(self, replies: list[bytes], server_ns: int) -> None:
        self.requests += len(replies)
        self.latency_ns.add(server_ns, len(replies))
        for reply in replies:
            if reply[0]:
                self.refusals[Status(reply[0])] += 1

    def add_refused(self, status: Status) -> None:
        """Count a request that never came as far as a batch."""
        self.requests += 1
        self.refusals[status] += 1
