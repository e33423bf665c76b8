"""What the packet path notes for the page: lists that grow, and then become arrays all at once."""

from collections.abc import Callable
from dataclasses import dataclass
from time import time
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fewbytes.drift import is_odd
from fewbytes.packet import ANSWER, HEADER_BYTES, Status
from server_runtime.catalog import Route

_MAX_PACKETS, _MAX_BYTES = 4096, 1 << 19  # a digest is made when either is reached
_MAX_JUDGED = 256  # payloads of a digest that are compared with training's
_REPLY_HEAD = 2


@dataclass(frozen=True)
class ProfileFacts:
    name: str
    classes: tuple[str, ...]
    sends_events: bool
    tells_drift: bool


@dataclass(frozen=True, eq=False)
class Digest:
    """Packets in the order of their answers. It can be pickled, for a record in another process."""

    heard_at: float
    profiles: dict[int, ProfileFacts]  # by tag
    devices: list[str]  # this and each array has one item for each packet
    sampled_at: NDArray[np.float64]
    tags: NDArray[np.int32]
    statuses: NDArray[np.uint8]
    samples: NDArray[np.uint16]  # 0 if it was refused
    unknown: NDArray[np.uint16]  # of those
    labels: NDArray[np.int32]  # of its last sample that has one, or -1
    judged: NDArray[np.uint16]  # how many of its payloads were compared with training's
    odd: NDArray[np.uint16]  # of those


def _joined(messages: list[bytes]) -> tuple[NDArray[np.uint8], NDArray[Any], NDArray[Any]]:
    """Their bytes with a header's worth of padding, and where each starts and how long it is."""
    sizes = np.fromiter(map(len, messages), np.intp, len(messages))
    data = np.frombuffer(b"".join(messages) + bytes(HEADER_BYTES), np.uint8)
    return data, sizes.cumsum() - sizes, sizes


def _read_replies(replies: list[bytes]) -> tuple[NDArray[Any], ...]:
    """Of each reply: its status, its samples, its unknown ones, and its last label."""
    data, starts, sizes = _joined(replies)
    is_answer = np.ones(len(data) - HEADER_BYTES, bool)
    is_answer[starts] = is_answer[starts + 1] = False
    answers = data[:-HEADER_BYTES][is_answer].view(ANSWER)
    samples = (sizes - _REPLY_HEAD) // ANSWER.itemsize
    known = np.flatnonzero(answers["confidence"])
    known_up_to = np.append(0, (answers["confidence"] > 0).cumsum())[samples.cumsum()]
    known_here = np.diff(known_up_to, prepend=0)
    labels = np.append(-1, answers["label"][known])[known_up_to * (known_here > 0)]
    counts = samples.astype(np.uint16), (samples - known_here).astype(np.uint16)
    return data[starts], *counts, labels.astype(np.int32)


class Notes:
    def __init__(self, deliver: Callable[[Digest], object]) -> None:
        self._deliver = deliver
        self._routes: dict[bytes, Route] = {}
        self._rng = np.random.default_rng(0)
        self._start()

    def _start(self) -> None:
        self._devices: list[str] = []
        self._packets: list[bytes] = []
        self._replies: list[bytes] = []
        self._times: list[float] = []  # each holds for as many packets as _counts says
        self._counts: list[int] = []
        self._bytes = 0

    def add(
        self,
        devices: list[str],
        packets: list[bytes],
        replies: list[bytes],
        routes: dict[bytes, Route],
        sample_times: float | list[float],
    ) -> None:
        """Note an answered batch. The replies have the classifier's own labels."""
        if routes is not self._routes and routes:  # a batch that was refused whole has none
            self.flush()
            self._routes = routes
        self._devices += devices
        self._packets += packets
        self._replies += replies
        if isinstance(sample_times, list):
            self._times += sample_times
            self._counts += [1] * len(packets)
        else:
            self._times.append(sample_times)
            self._counts.append(len(packets))
        self._bytes += len(b"".join(packets))  # quicker than a sum
        if len(self._packets) >= _MAX_PACKETS or self._bytes >= _MAX_BYTES:
            self.flush()

    def flush(self) -> None:
        """Deliver a digest of all that was noted since the last one."""
        devices, packets, replies = self._devices, self._packets, self._replies
        if not packets:
            return
        sampled_at = np.repeat(self._times, self._counts)
        self._start()
        statuses, samples, unknown, labels = _read_replies(replies)
        data, starts, _ = _joined(packets)
        tags = (data[starts].astype(np.int32) << 8 | data[starts + 1]) << 8 | data[starts + 2]
        served = tags[statuses == Status.OK]
        routes = {r.profile.tag: r for r in self._routes.values() if r.profile.tag in served}
        profiles = {tag: _facts(route) for tag, route in routes.items()}
        judged, odd = np.zeros((2, len(packets)), np.uint16)
        if any(facts.tells_drift for facts in profiles.values()):
            rows, places = self._pick(devices, samples)
            for tag, route in routes.items():
                own = tags[rows] == tag
                if (reference := route.profile.drift_reference) and own.any():
                    at = starts[rows[own]] + HEADER_BYTES + places[own] * route.payload_bytes
                    payloads = sliding_window_view(data, route.payload_bytes)[at].tobytes()
                    np.add.at(judged, rows[own], 1)
                    np.add.at(odd, rows[own], is_odd(reference, route.profile.levels(payloads)))
        columns = sampled_at, tags, statuses, samples, unknown, labels, judged, odd
        self._deliver(Digest(time(), profiles, devices, *columns))

    def _pick(self, devices: list[str], samples: NDArray[np.uint16]) -> tuple[NDArray[Any], ...]:
        """The samples to judge, as their packets and their places there.

        When there are too many, each device is about as likely to be picked, however fast it sends.
        """
        if samples.sum() <= _MAX_JUDGED:
            rows = np.repeat(np.arange(len(samples)), samples)
            return rows, np.arange(len(rows)) - np.searchsorted(rows, rows)
        bins = np.fromiter(map(hash, devices), np.int64, len(devices)) & 0xFFF
        weights = (samples / np.bincount(bins, samples + 1e-9)[bins]).cumsum()
        marks = (np.arange(_MAX_JUDGED) + self._rng.random(_MAX_JUDGED)) / _MAX_JUDGED
        rows = np.searchsorted(weights, marks * weights[-1], "right").clip(max=len(samples) - 1)
        places = (self._rng.random(_MAX_JUDGED) * samples[rows]).astype(np.intp)
        # A slow device's sample counts once, however often it was drawn.
        return np.divmod(np.unique((rows << 16 | places)[samples[rows] > 0]), 1 << 16)


def _facts(route: Route) -> ProfileFacts:
    profile = route.profile
    tells_drift = bool(profile.drift_reference)
    return ProfileFacts(profile.name, route.model.classes, profile.sends_events, tells_drift)
