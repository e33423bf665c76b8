"""The payloads that a fleet keeps of each profile, so that it can relearn without the samples."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes import packing

NO_CLASS = -1


class Role(IntEnum):
    TRAINING = 0  # a training sample as it was recorded
    AUGMENTED = 1  # an augmented copy of one
    VALIDATION = 2  # one of them, sent through a W that had not been trained on it
    JUNK = 3
    TEST = 4  # never trained on


@dataclass(frozen=True, eq=False)
class Payloads:
    levels: NDArray[np.uint8]  # [n, d]
    y: NDArray[np.int64]  # [n]; NO_CLASS for junk
    roles: NDArray[np.uint8]  # [n]
    keys: NDArray[np.uint64]  # [n]: a hash of the sample, which all rows made from it share

    @classmethod
    def of(cls, role: Role, levels: NDArray[np.uint8], y: ArrayLike, keys: ArrayLike) -> "Payloads":
        def column(values: ArrayLike, dtype: type) -> NDArray[Any]:
            return np.broadcast_to(np.asarray(values, dtype), len(levels)).copy()

        return cls(levels, column(y, np.int64), column(role, np.uint8), column(keys, np.uint64))

    @classmethod
    def joined(cls, parts: Iterable["Payloads"]) -> "Payloads":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[Any]) -> "Payloads":
        return Payloads(*(column[rows] for column in vars(self).values()))

    def having(self, *roles: Role) -> "Payloads":
        return self.take(np.isin(self.roles, roles))

    def arrays(self, bits: int) -> dict[str, NDArray[Any]]:
        """With the levels packed, as a device sends them."""
        packed = packing.pack(self.levels << np.uint8(8 - bits), bits)
        return vars(self) | {"levels": packed, "y": self.y.astype(np.int32)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], d: int, bits: int) -> "Payloads":
        packed, y, roles, keys = (arrays[each.name] for each in fields(cls))
        return cls(packing.unpack(packed, d, bits), y.astype(np.int64), roles, keys)
