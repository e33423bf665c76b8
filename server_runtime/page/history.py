"""Each device's past, in a fixed space: its labels over time, and its stretches of "?".

A device is a slot, which is an index into these arrays.
"""

import math
import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

SPANS_S = {"5 minutes": 300, "hour": 3600, "day": 86400}
BARS = 60  # in each span
MAX_STRETCHES = 16  # that have ended, for each device
MIN_UNKNOWN = 4  # in a stretch; 2% of good samples get "?" too, and seldom so many together
_KNOWN_TO_END = 5  # samples in a row with a label end a stretch
_JITTER_S = 2  # a spooled sample's time is known to a second or so
# The columns of a stretch. START and END count the device's samples before it and up to its end.
FROM, TO, START, END, UNKNOWN = range(5)


def lazy_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """They take memory only where they are written. numpy's own would take it by huge pages."""
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(memory, dtype).reshape(shape)


def run_starts(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


@dataclass(frozen=True)
class Bars:
    """Each is [devices, BARS], with the oldest first."""

    samples: Array
    unknown: Array
    labels: Array  # the last in the interval, or 0


class Timeline:
    def __init__(self, slots: int) -> None:
        shape = len(SPANS_S), BARS, slots  # rings, so that packets of one moment write close by
        self._samples, self._unknown = lazy_zeros(shape, np.uint32), lazy_zeros(shape, np.uint32)
        self._labels = lazy_zeros(shape, np.uint16)
        self._arrays = self._samples, self._unknown, self._labels
        self._widths_s = [span_s / BARS for span_s in SPANS_S.values()]
        self._newest = [0] * len(SPANS_S)  # intervals since 1970

    def advance(self, now: float, used_slots: int) -> None:
        for span, width_s in enumerate(self._widths_s):
            if (passed := int(now // width_s) - self._newest[span]) > 0:
                self._newest[span] += passed
                fresh = (self._newest[span] - np.arange(min(passed, BARS))) % BARS
                for array in self._arrays:
                    array[span, fresh, :used_slots] = 0

    def add(
        self, slots: Array, times: Array, samples: Array, unknown: Array, labels: Array
    ) -> None:
        has_unknown, has_label = np.flatnonzero(unknown), np.flatnonzero(labels)
        samples, unknown = samples.astype(np.uint32), unknown[has_unknown].astype(np.uint32)
        labels = labels[has_label]
        for span, (width_s, newest) in enumerate(zip(self._widths_s, self._newest, strict=True)):
            # A spooled sample may be older than the span, and a network's clock may be ahead.
            age = (newest - (times / width_s).astype(np.intp)).clip(0, BARS)
            rows = (newest - np.arange(BARS + 1)) % BARS * self._samples.shape[2]
            cells, is_shown = rows[age] + slots, age < BARS
            counts, unknown_counts, last = (array[span].reshape(-1) for array in self._arrays)
            np.add.at(counts, cells, samples * is_shown)
            np.add.at(unknown_counts, cells[has_unknown], unknown * is_shown[has_unknown])
            is_shown = is_shown[has_label]
            last[cells[has_label][is_shown]] = labels[is_shown]

    def bars(self, span_name: str, slots: Array) -> Bars:
        span = list(SPANS_S).index(span_name)
        oldest_first = (self._newest[span] + 1 + np.arange(BARS)) % BARS
        return Bars(*(array[span][oldest_first, slots[:, None]] for array in self._arrays))

    def forget(self, slots: Array) -> None:
        for array in self._arrays:
            array[:, :, slots] = 0


class Stretches:
    """Runs of samples that were mostly answered "?"."""

    def __init__(self, slots: int) -> None:
        self._latest = lazy_zeros((slots, 5), np.float64)  # it may go on, or be too short to show
        self._ended = lazy_zeros((slots, MAX_STRETCHES, 5), np.float64)
        self._counts = lazy_zeros((slots,), np.uint8)  # of those

    def add(self, slots: Array, pieces: Array, longest_pause_s: Array) -> None:
        """Each piece is a packet, as a stretch of its own. They are in order, slot by slot."""
        firsts = run_starts(slots)
        devices = slots[firsts]
        before = np.roll(pieces, 1, axis=0)
        before[firsts] = latest = self._latest[devices]
        pause_s = pieces[:, FROM] - before[:, TO]
        is_new = pieces[:, START] - before[:, END] >= _KNOWN_TO_END
        is_new |= (pause_s > longest_pause_s) | (pause_s < -_JITTER_S)
        goes_on = ~is_new[firsts]
        is_new[firsts] = True
        starts = np.flatnonzero(is_new)
        runs, owners = pieces[starts], slots[starts]
        if len(runs) < len(pieces):
            for column, merge in (FROM, np.minimum), (TO, np.maximum), (END, np.maximum):
                runs[:, column] = merge.reduceat(pieces[:, column], starts)
            runs[:, UNKNOWN] = np.add.reduceat(pieces[:, UNKNOWN], starts)
        first_runs = run_starts(owners)
        longer, earlier = first_runs[goes_on], latest[goes_on]
        runs[longer, FROM] = np.minimum(runs[longer, FROM], earlier[:, FROM])
        runs[longer, TO] = np.maximum(runs[longer, TO], earlier[:, TO])
        runs[longer, START] = earlier[:, START]
        runs[longer, UNKNOWN] += earlier[:, UNKNOWN]
        last_runs = np.append(first_runs[1:], len(runs)) - 1
        self._latest[devices] = runs[last_runs]
        has_ended = ~goes_on & (latest[:, UNKNOWN] >= MIN_UNKNOWN)
        self._keep(devices[has_ended], latest[has_ended])
        has_ended = runs[:, UNKNOWN] >= MIN_UNKNOWN
        has_ended[last_runs] = False
        self._keep(owners[has_ended], runs[has_ended])

    def _keep(self, slots: Array, stretches: Array) -> None:
        """A stretch takes the place of the one that is smallest for its age."""
        from_last = np.searchsorted(slots, slots, "right") - np.arange(len(slots))
        for turn in range(min(from_last.max(initial=0), MAX_STRETCHES), 0, -1):
            own, new = slots[from_last == turn], stretches[from_last == turn]
            kept = self._ended[own]
            worth = kept[:, :, UNKNOWN] / (np.abs(new[:, TO, None] - kept[:, :, TO]) + 600)
            self._ended[own, worth.argmin(axis=1)] = new
            self._counts[own] = np.minimum(self._counts[own] + 1, MAX_STRETCHES)

    def counts(self, used_slots: int) -> Array:
        return self._counts[:used_slots] + (self._latest[:used_slots, UNKNOWN] >= MIN_UNKNOWN)

    def of(self, slot: int) -> Array:
        """With the newest first."""
        found = np.vstack([self._latest[slot], self._ended[slot]])
        found = found[found[:, UNKNOWN] >= MIN_UNKNOWN]
        return found[np.argsort(-found[:, START])]

    def forget(self, slots: Array) -> None:
        self._latest[slots] = self._counts[slots] = 0
        self._ended[slots[self._ended[slots, 0, UNKNOWN] > 0]] = 0
