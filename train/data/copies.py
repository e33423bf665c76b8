"""Knows samples and readings again by their values, wherever and in whatever type they are kept."""

import hashlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.schema import Schema

Prints = NDArray[np.uint64]

_CHUNK_VALUES = 1 << 16
_TELLING_VALUES = 64  # so many values in a row do not come twice by chance
_MOST_COPIES = 8  # what comes more often may be a state of the sensor, such as silence


@cache
def _multipliers(count: int) -> Prints:
    return np.asarray(np.frombuffer(hashlib.shake_128().digest(8 * count), "<u8") | np.uint64(1))


def fingerprints(x: NDArray[Any]) -> Prints:
    """A 64-bit hash of each x[i]."""
    width = math.prod(x.shape[1:])
    prints, rows = np.empty(len(x), np.uint64), 1 + _CHUNK_VALUES // width
    for start in range(0, len(x), rows):
        with np.errstate(over="ignore"):  # adding 0 makes -0.0 the same as 0.0
            chunk = np.add(x[start : start + rows], 0, dtype=np.float32, order="C")
        prints[start : start + rows] = chunk.view(np.uint32).reshape(-1, width) @ _multipliers(
            width
        )
    return prints


def digest(x: NDArray[Any]) -> str:
    return hashlib.sha256(fingerprints(x).astype("<u8").tobytes()).hexdigest()[:16]


def is_coarse(x: NDArray[Any]) -> bool:
    """Whether samples can take so few values, as those of a few switches do, that all repeat."""
    possible = 1
    for column in x.reshape(len(x), -1).T:
        if 4 * (possible := possible * len(np.unique(column))) > len(x):
            return False
    return True


def first_copies(x: NDArray[Any]) -> NDArray[np.int64] | None:
    """For each sample the first that equals it, or None if there are no copies."""
    prints = fingerprints(x)
    ordered = np.sort(prints)
    if (ordered[1:] != ordered[:-1]).all() or is_coarse(x):
        return None
    # numpy sorts values far faster than it finds their order, so each carries its own index. That
    # costs the hash its last bits, which a second sort, of what is nearly in order, makes up for.
    mask = np.uint64((1 << len(x).bit_length()) - 1)
    order = (np.sort(prints & ~mask | np.arange(len(x), dtype=np.uint64)) & mask).view(np.int64)
    if ((found := prints[order]) != ordered).any():
        order = order[np.argsort(found, kind="stable")]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    first = np.empty(len(x), np.int64)
    first[order] = order[starts].repeat(np.diff(starts, append=len(x)))
    return first


def first_recordings(recordings: Sequence[NDArray[Any]]) -> NDArray[np.int64]:
    """For each recording the first that equals it."""
    seen: dict[tuple[int, bytes], list[int]] = {}
    first = np.arange(len(recordings))
    for at, readings in enumerate(recordings):
        some = readings[:: 1 + len(readings) // _TELLING_VALUES].astype(np.float32)
        alike = seen.setdefault((len(readings), some.tobytes()), [])
        first[at] = next((k for k in alike if np.array_equal(recordings[k], readings)), at)
        if first[at] == at:
            alike.append(at)
    return first


def _run_length(window: int, channels: int) -> int:
    return min(window, math.ceil(_TELLING_VALUES / channels))


def _run_prints(readings: NDArray[Any], length: int) -> Prints:
    """Of every run of so many readings: [..., time, channels] gives [..., time - length + 1]."""
    each = fingerprints(readings.reshape(-1, readings.shape[-1])).reshape(readings.shape[:-1])
    each ^= each >> np.uint64(32)
    count = max(0, readings.shape[-2] - length + 1)
    prints = np.zeros((*each.shape[:-1], count), np.uint64)
    for offset, multiplier in enumerate(_multipliers(length)):
        prints += each[..., offset : offset + count] * multiplier
    return prints


def share_found(wanted: NDArray[Any], x: NDArray[Any], reading: Schema | None = None) -> float:
    """The share of the wanted samples that x holds too. Windows may be cut at other places."""
    if is_coarse(x):
        return 0
    if not reading or not (window := reading.window):
        return float(np.isin(fingerprints(wanted), fingerprints(x)).mean())
    wanted, x = (windows.reshape(len(windows), window, -1) for windows in (wanted, x))
    length, joined = _run_length(window, x.shape[2]), np.concatenate(x[:, : reading.step])
    held, runs = np.sort(_run_prints(joined, length)), np.sort(_run_prints(wanted, length).ravel())
    counts = np.searchsorted(held, runs, "right") - np.searchsorted(held, runs)
    telling = counts[counts <= _MOST_COPIES]
    return np.count_nonzero(telling) / max(1, len(telling))


def tested_samples(x: NDArray[Any], y: NDArray[np.int64], test: NDArray[Any]) -> NDArray[np.bool_]:
    """Which samples are test samples or copies of them.

    Coarse samples are not, nor is one that most of a class repeats: those are what the sensor
    always says, and the class could not be learned without them.
    """
    if is_coarse(x):
        return np.zeros(len(x), bool)
    prints, copy, counts = np.unique(fingerprints(x), return_inverse=True, return_counts=True)
    is_usual = counts[copy] > np.maximum(_MOST_COPIES, np.bincount(y)[y] / 2)
    return np.asarray(np.isin(prints, fingerprints(test))[copy] & ~is_usual)


def tested_readings(
    recordings: Sequence[NDArray[Any]], test: NDArray[Any], window: int
) -> list[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
    """For each recording [time, channels], which readings lie in the test windows, at any offset.

    Beside those are the readings of which that cannot be told, since their pattern is everywhere.
    """
    test = test.reshape(len(test), window, -1)
    length = _run_length(window, test.shape[2])
    known = np.sort(_run_prints(test, length), axis=None)
    first, matches = first_recordings(recordings), {}
    for at in np.unique(first):
        prints = _run_prints(recordings[at], length)
        by_print = np.argsort(prints)  # a search in order stays in the cache
        places = np.searchsorted(known, prints[by_print]).clip(max=len(known) - 1)
        is_match = known[places] == prints[by_print]
        matches[at] = by_print[is_match], places[is_match]
    counts = np.bincount(np.concatenate([places for _, places in matches.values()]))

    def covered(starts: NDArray[np.int64], size: int) -> NDArray[np.bool_]:
        edges = np.zeros(size + 1, np.int8)
        edges[starts] += 1
        edges[starts + length] -= 1
        return np.asarray(edges.cumsum(dtype=np.int8)[:-1] > 0)

    found = {}
    for at, (starts, places) in matches.items():
        is_usual, size = counts[places] > _MOST_COPIES, len(recordings[at])
        tested = covered(starts[~is_usual], size)
        found[at] = tested, covered(starts[is_usual], size) & ~tested
    return [found[at] for at in first]
