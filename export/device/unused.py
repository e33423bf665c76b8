"""The readings that no weight depends on, which a sensor need not deliver."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.preparation import Preparation


def needed_mask(preparation: Preparation) -> NDArray[np.uint8] | None:
    """Bit i % 8 of byte i // 8 is set if reading i is needed. None if they all are."""
    needed = preparation.needed_readings
    return None if needed.all() else np.packbits(needed, bitorder="little")


def unused_readings(preparation: Preparation) -> dict[str, Any]:
    """For the report: how many there are, and the channels or features that are wholly unused."""
    needed, kind = preparation.needed_readings, preparation.sample_type
    channels = needed.reshape(kind.axes).any(axis=(1, 2)).ravel()
    names = preparation.reading.column_names or kind.colours.split(", ")
    if len(names) != len(channels) or not all(names):
        names = [f"channel {number}" for number in range(len(channels))]
    return {
        "readings": len(needed),
        "unused_readings": int((~needed).sum()),
        "unused_channels": [names[at] for at in np.flatnonzero(~channels)],
    }
