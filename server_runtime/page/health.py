"""What is known of each device now, and which devices need the operator's attention."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.packet import Status

Array = NDArray[Any]
Devices = dict[str, Array]  # one array for each of FIELDS

FIELDS = {
    "first_heard": np.float64,
    "last_heard": np.float64,
    "status": np.uint8,  # of its last packet
    "tag": np.int32,  # likewise
    "label": np.uint16,  # its last one, as the record numbers them; 0 for "?" or none
    "samples": np.float64,
    "is_named": np.bool_,  # and not only known by its connection's address
    "sends_events": np.bool_,
    # Its rhythm, from the gaps between its packets
    "gaps": np.float32,
    "log_gap": np.float32,  # a running mean
    "jitter": np.float32,  # likewise, of the distance from that
    "longest_gap_s": np.float32,
    "second_longest_gap_s": np.float32,
    # Counts that fade, so that each pair tells of the last _RECENT or so
    "answered": np.float32,
    "unknown": np.float32,
    "judged": np.float32,
    "odd": np.float32,
}
RECENT_FIELDS = ("answered", "unknown", "judged", "odd")
_RECENT = 100
_SHORTEST_GAP_S = 10  # shorter ones count as this
_GAPS_TO_KNOW, _SECONDS_TO_KNOW = 8, 30  # before a rhythm is believed
_STEADY_JITTER = 0.35  # one packet in ten lost gives about 0.1, and random events about 1
_MISSED_PACKETS = 6
_DAY_S = 86400
DRIFTED_SHARE, _JUDGED_TO_KNOW = 0.6, 25
UNKNOWN_SHARE, _ANSWERS_TO_KNOW = 0.5, 10


class State(IntEnum):
    """In the order of the list."""

    SILENT = 0
    STALE = 1
    MALFORMED = 2
    DRIFTED = 3
    UNKNOWN = 4
    OK = 5


def add_gaps(devices: Devices, slots: Array, gaps_s: Array) -> None:
    gaps_s = np.maximum(gaps_s, _SHORTEST_GAP_S).astype(np.float32)
    devices["gaps"][slots] = count = devices["gaps"][slots] + 1
    weight = np.maximum(1 / count, 1 / 32)
    mean, jitter = devices["log_gap"][slots], devices["jitter"][slots]
    surprise = np.log(gaps_s) - mean
    devices["log_gap"][slots] = mean + weight * surprise
    devices["jitter"][slots] = jitter + weight * (np.abs(surprise) * (count > 1) - jitter)
    # Both halve in a fortnight, so that old outages are forgotten.
    fading = np.exp2(gaps_s / np.float32(-14 * _DAY_S))
    longest, second = (devices[f"{k}_gap_s"][slots] * fading for k in ("longest", "second_longest"))
    devices["longest_gap_s"][slots] = np.maximum(longest, gaps_s)
    devices["second_longest_gap_s"][slots] = np.maximum(second, np.minimum(longest, gaps_s))


def add_recent(totals: Array, parts: Array, slots: Array, total: Array, part: Array) -> None:
    """Count total more, of which part are of some kind, and let what was counted before fade."""
    kept = np.exp(total / np.float32(-_RECENT))
    added = _RECENT * (1 - kept)
    totals[slots] = totals[slots] * kept + added
    parts[slots] = parts[slots] * kept + added * part / np.maximum(total, 1)


def usual_gap_s(devices: Devices) -> Array:
    return np.asarray(np.exp(devices["log_gap"]))


def patience_s(devices: Devices) -> Array:
    """How long each may be quiet. One long gap was an outage, but two are a habit."""
    is_steady = (devices["gaps"] >= _GAPS_TO_KNOW) & (devices["jitter"] < _STEADY_JITTER)
    is_steady &= devices["last_heard"] - devices["first_heard"] >= _SECONDS_TO_KNOW
    steady = np.maximum(
        _MISSED_PACKETS * usual_gap_s(devices), 1.5 * devices["second_longest_gap_s"]
    )
    irregular = np.maximum(_DAY_S, 3 * devices["longest_gap_s"])
    return np.asarray(np.where(is_steady & ~devices["sends_events"], steady, irregular))


def odd_share(devices: Devices) -> Array:
    """NaN until enough payloads were judged."""
    judged = devices["judged"]
    return np.asarray(devices["odd"] / np.where(judged >= _JUDGED_TO_KNOW, judged, np.nan))


def unknown_share(devices: Devices) -> Array:
    answered = devices["answered"]
    return np.asarray(devices["unknown"] / np.where(answered >= _ANSWERS_TO_KNOW, answered, np.nan))


def states(devices: Devices, now: float) -> Array:
    status, is_quiet = devices["status"], now - devices["last_heard"] > patience_s(devices)
    faults = {
        # A device may stop once it is refused, and then the refusal is the news.
        State.STALE: status == Status.UNKNOWN_TAG,
        State.MALFORMED: (status == Status.MALFORMED) | (status == Status.TOO_LARGE),
        State.SILENT: is_quiet & devices["is_named"],
        State.DRIFTED: odd_share(devices) >= DRIFTED_SHARE,
        State.UNKNOWN: unknown_share(devices) >= UNKNOWN_SHARE,
    }
    return np.select(list(faults.values()), list(map(int, faults)), int(State.OK))
