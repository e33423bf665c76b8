"""A page that is fed by hand, on a clock that the test sets."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from fewbytes.packet import ANSWER, Status, build_packet, build_reply
from server_runtime.page import health, views
from server_runtime.page.notes import Notes
from server_runtime.page.record import Record

START = 1_800_000_000.0  # a whole number of every bar's width


class Fed:
    def __init__(self, route, record=None):
        self.record, self.now = record or Record(1000), START
        self.notes = Notes(self._deliver)
        self.serve(route)

    def serve(self, route, classes="abcdefghij", **changes):
        """As after a reload, with these classes and these changes to the profile."""
        self.profile = profile = replace(route.profile, **changes)
        model = SimpleNamespace(classes=tuple(classes))
        self.routes = {profile.tag.to_bytes(3): replace(route, profile=profile, model=model)}

    def _deliver(self, digest):
        self.record.add(replace(pickle.loads(pickle.dumps(digest)), heard_at=self.now))

    def note(self, device, answers="a", *, payloads=None, status=Status.OK, at=None):
        """One packet, with a sample for each letter or question mark."""
        rows = [(0, 0) if each == "?" else (ord(each) - ord("a"), 200) for each in answers]
        payloads = payloads or bytes(self.profile.payload_bytes * len(rows))
        tag = self.profile.tag + (status is Status.UNKNOWN_TAG)
        reply = build_reply(status, 0, b"" if status else np.array(rows, ANSWER).tobytes())
        times = self.now if at is None else [at]
        self.notes.add([device], [build_packet(tag, 0, payloads)], [reply], self.routes, times)

    def send(self, device, answers="a", gap_s=0.0, **options):
        """A packet for each answer, each after a gap."""
        for answer in answers:
            self.now += gap_s
            self.note(device, answer, **options)
            self.notes.flush()

    def device(self, name):
        self.notes.flush()
        self.record.timeline.advance(self.now, len(self.record.names))
        return views.device(self.record, name, self.now)

    def state(self, name, later_s=0):
        self.notes.flush()
        states = health.states(self.record.devices(), self.now + later_s)
        return health.State(states[self.record.slots[name]])

    def listed(self, **given):
        self.notes.flush()
        return [device.name for device, _ in views.fleet(self.record, given, self.now)["rows"]]
