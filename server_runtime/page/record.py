"""All that the page knows: a bounded record of devices, into which digests are folded."""

import re
from itertools import repeat
from string import digits
from typing import Any

import numpy as np
from numpy.typing import NDArray

from server_runtime.page import health
from server_runtime.page.history import Stretches, Timeline, lazy_zeros, run_starts
from server_runtime.page.notes import Digest, ProfileFacts

Array = NDArray[Any]

MAX_DEVICES = 50_000  # below 2^16, where numpy sorts by radix
_MAX_LABELS = 0xFFFF
_LONGEST_PAUSE_S = 600  # within a stretch, unless the device always sends that slowly
# What the server calls a connection that gave no name: its host and port.
_ADDRESS = re.compile(r"((\d+\.){3}\d+|.*::.*|([0-9a-f]+:){7}[0-9a-f]+):\d+")


class Record:
    def __init__(self, capacity: int = MAX_DEVICES) -> None:
        self.capacity = capacity
        self.slots: dict[str, int] = {}
        self.names: list[str] = []  # by slot
        self.profiles: dict[int, ProfileFacts] = {}  # by tag
        self.forgotten = 0  # devices, to make room for others
        self.timeline, self.stretches = Timeline(capacity), Stretches(capacity)
        # Labels are numbered here, from 1: a classifier's numbers hold only until the next reload.
        self.labels = [""]
        self._label_numbers: dict[str, int] = {}
        self._translations: dict[int, Array] = {}  # by tag, from a classifier's numbers plus 1
        self._fields = {name: lazy_zeros((capacity,), kind) for name, kind in health.FIELDS.items()}
        self._free: list[int] = []
        self._sort_keys: list[str] = []  # by slot
        self._by_name: list[int] = []
        self._sorted: Array | None = None

    def devices(self, slots: Array | None = None) -> health.Devices:
        """The fields of these slots, or of all that were ever used."""
        rows = slice(len(self.names)) if slots is None else slots
        return {name: values[rows] for name, values in self._fields.items()}

    def by_name(self) -> Array:
        """The slots that are in use, with pump-9 before pump-10."""
        if self._sorted is None:
            self._by_name.sort(key=self._sort_keys.__getitem__)  # quick: most are in order
            slots = np.array(self._by_name, np.intp)
            self._sorted = slots[self._fields["first_heard"][slots] > 0]
        return self._sorted

    def add(self, digest: Digest) -> None:
        fields, now = self._fields, digest.heard_at
        self.timeline.advance(now, len(self.names))
        slots, labels = self._admit(digest.devices, now), self._labels(digest)
        self.timeline.add(slots, digest.sampled_at, digest.samples, digest.unknown, labels)

        order = np.argsort(slots.astype(np.uint16), kind="stable")  # each device's packets together
        slots = slots[order]
        firsts = run_starts(slots)
        own, ends = slots[firsts], np.append(firsts[1:], len(slots)) - 1
        last = order[ends]

        def total(counts: Array) -> Array:
            running = counts[order].cumsum(dtype=np.intp)[ends]
            return np.asarray(np.diff(running, prepend=0), np.float32)

        self._add_stretches(digest, order, slots, np.repeat(firsts, ends - firsts + 1))
        heard = fields["last_heard"][own]
        health.add_gaps(fields, own[heard > 0], now - heard[heard > 0])
        self._follow_tags(own, digest.tags[last])
        fields["last_heard"][own], fields["status"][own] = now, digest.statuses[last]
        fields["label"][own] = labels[last]
        fields["samples"][own] += (samples := total(digest.samples))
        health.add_recent(
            fields["answered"], fields["unknown"], own, samples, total(digest.unknown)
        )
        if digest.judged.any():
            judged = total(digest.judged)
            some = np.flatnonzero(judged)
            counts = judged[some], total(digest.odd)[some]
            health.add_recent(fields["judged"], fields["odd"], own[some], *counts)

    def _add_stretches(self, digest: Digest, order: Array, slots: Array, firsts: Array) -> None:
        """Firsts are, for each packet in that order, where its device's packets begin."""
        samples, unknown = digest.samples[order], digest.unknown[order]
        if not len(rows := np.flatnonzero(2 * unknown >= np.maximum(samples, 1))):
            return
        before, slots = samples.cumsum(dtype=np.intp) - samples, slots[rows]
        start = self._fields["samples"][slots] + before[rows] - before[firsts[rows]]
        times = digest.sampled_at[order[rows]]
        pieces = np.column_stack([times, times, start, start + samples[rows], unknown[rows]])
        usual_gap_s = health.usual_gap_s({"log_gap": self._fields["log_gap"][slots]})
        self.stretches.add(slots, pieces, np.maximum(_LONGEST_PAUSE_S, 3 * usual_gap_s))

    def _follow_tags(self, slots: Array, tags: Array) -> None:
        """New weights make a new start."""
        is_changed = self._fields["tag"][slots] != tags
        for name in health.RECENT_FIELDS:
            self._fields[name][slots[is_changed]] = 0
        self._fields["tag"][slots] = tags
        event_tags = [tag for tag, profile in self.profiles.items() if profile.sends_events]
        self._fields["sends_events"][slots] = np.isin(tags, event_tags) if event_tags else False

    def _labels(self, digest: Digest) -> Array:
        labels = np.zeros(len(digest.labels), np.uint16)
        for tag, profile in digest.profiles.items():
            if self.profiles.get(tag) != profile:
                self.profiles[tag] = profile
                self._translations[tag] = np.array([0, *map(self._number, profile.classes)])
            own = digest.tags == tag
            labels[own] = self._translations[tag][digest.labels[own] + 1]
        return labels

    def _number(self, label: str) -> int:
        if label not in self._label_numbers and len(self.labels) <= _MAX_LABELS:
            self._label_numbers[label] = len(self.labels)
            self.labels.append(label)
        return self._label_numbers.get(label, 0)

    def _admit(self, names: list[str], now: float) -> Array:
        """Each one's slot."""
        slots = np.fromiter(map(self.slots.get, names, repeat(-1)), np.intp, len(names))
        if not len(rows := np.flatnonzero(slots < 0).tolist()):
            return slots
        new = dict.fromkeys(names[row] for row in rows)
        if (missing := len(self.slots) + len(new) - self.capacity) > 0:
            self._forget(max(missing, self.capacity // 100), spared=slots[slots >= 0])
        for name in new:
            stem = name.rstrip(digits)
            key = stem.casefold() + name[len(stem) :].zfill(8)
            if self._free:
                slot = self._free.pop()
                self.names[slot], self._sort_keys[slot] = name, key
            else:
                self._by_name.append(slot := len(self.names))
                self.names.append(name)
                self._sort_keys.append(key)
            self.slots[name] = slot
            self._fields["is_named"][slot] = not (":" in name and _ADDRESS.fullmatch(name))
        slots[rows] = [self.slots[names[row]] for row in rows]
        self._fields["first_heard"][slots[rows]], self._sorted = now, None
        return slots

    def _forget(self, count: int, spared: Array) -> None:
        """Passers-by go first, so that no flood of names pushes out a device that went silent."""
        devices = self.devices()
        is_established = devices["is_named"] & (devices["gaps"] > 0)
        worth = devices["last_heard"] + 1e10 * is_established
        worth[spared] = worth[self._free] = np.inf
        slots = np.argpartition(worth, count - 1)[:count]
        slots = np.sort(slots[worth[slots] < np.inf])
        for values in self._fields.values():
            values[slots] = 0
        self.timeline.forget(slots)
        self.stretches.forget(slots)
        for slot in slots.tolist():
            del self.slots[self.names[slot]]
            self._free.append(slot)
        self.forgotten += len(slots)
