"""How often the page would flag devices that send a fleet's test samples, in each unit."""

from pathlib import Path

import numpy as np

from export.server import export_server
from fewbytes.drift import is_odd
from fewbytes.errors import UserError
from server_runtime.page.health import DRIFTED_SHARE, UNKNOWN_SHARE
from train.fleet import Fleet

_SCALES = {"as recorded": 1, "times 9.81": 9.81, "over 9.81": 1 / 9.81}
_DEVICE_SAMPLES = 48


def flagged(fleet: Fleet, folder: Path) -> list[list[str]]:
    """A device is a run of test samples of one class: in most data sets, one person's."""
    rows = [["profile", "readings", "devices", "drifted", "or often unknown"]]
    for profile, served in zip(fleet.profiles, export_server(fleet, folder).profiles, strict=True):
        if not ((test := fleet.test_of(profile)) and served.drift_reference):
            raise UserError(f"{profile.name} has no test samples or payloads; train it again.")
        classes = [np.flatnonzero(test.y == label) for label in np.unique(test.y)]
        devices = [
            run for own in classes for run in np.array_split(own, len(own) // _DEVICE_SAMPLES or 1)
        ]
        for title, scale in _SCALES.items():
            levels = profile.encoder.levels(test.x * float(scale))
            odd = is_odd(served.drift_reference, levels)
            unknown = fleet.answers(profile, levels).is_unknown
            drifted = np.array([odd[run].mean() >= DRIFTED_SHARE for run in devices])
            either = drifted | [unknown[run].mean() >= UNKNOWN_SHARE for run in devices]
            counts = len(devices), drifted.sum(), either.sum()
            rows.append([profile.name, title, *map(str, counts)])
    return rows
