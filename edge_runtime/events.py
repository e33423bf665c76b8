"""For a model with a trigger: an input is a stream of instants, and its events are the samples."""

import base64
import json
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.front_ends.trigger import Detector, EventCutter
from fewbytes.preparation import Preparation


def of_instants(preparation: Preparation) -> Preparation:
    """With which to read and check such a stream, one instant to a sample."""
    schema = replace(preparation.reading, window=1, stride=1)
    shape = (preparation.channels,)
    return replace(preparation, shape=shape, reading=schema, front_ends=(), trigger=None)


class Listener:
    """Cuts one source's events, as firmware would. A saved state lets another process go on."""

    def __init__(self, preparation: Preparation, state: str = "") -> None:
        assert preparation.trigger
        self._preparation, self._cutter = preparation, EventCutter(preparation.trigger)
        self.count = 0  # of the events so far
        if state:
            self.count, detector, held = json.loads(state)
            self._cutter.detector = Detector(preparation.trigger, **detector)
            readings = np.frombuffer(base64.b64decode(held), preparation.kind)
            self._cutter.held = readings.reshape(-1, preparation.channels)

    @property
    def is_in_event(self) -> bool:
        return self._cutter.detector.age >= 0

    def state(self) -> str:
        detector, held = asdict(self._cutter.detector), self._cutter.held
        del detector["trigger"]
        if held is None:
            return ""
        return json.dumps([self.count, detector, base64.b64encode(held.tobytes()).decode()])

    def hear(self, instants: NDArray[Any]) -> NDArray[Any]:
        """[time, channels] to the raw samples [n, m] of the events that they complete."""
        kind = np.dtype(self._preparation.kind)
        if kind.kind != "f" and instants.dtype != kind:
            instants = np.rint(instants, dtype=float).clip(np.iinfo(kind).min, np.iinfo(kind).max)
        return self._samples(self._cutter.feed(instants.astype(kind, copy=False)))

    def finish(self) -> NDArray[Any]:
        """The event, if any, that the end of the source has cut short."""
        return self._samples(self._cutter.finish())

    def _samples(self, events: list[tuple[int, NDArray[Any]]]) -> NDArray[Any]:
        self.count += len(events)
        windows = np.array([window for _, window in events], self._preparation.kind)
        return windows.reshape(len(events), self._preparation.raw_count)
