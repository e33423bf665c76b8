"""The payloads that a fleet keeps of each profile, so that it can relearn without the samples."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes import packing

NO_CLASS = -1
_MOST_ROWS, _MOST_BYTES = 100_000, 1 << 24  # of each role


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
    groups: NDArray[np.uint64]  # [n]: the key of its group's first sample, or else its own

    @classmethod
    def of(
        cls,
        role: Role,
        levels: NDArray[np.uint8],
        y: ArrayLike,
        keys: ArrayLike,
        groups: NDArray[Any] | None = None,
    ) -> "Payloads":
        def column(values: ArrayLike, dtype: type) -> NDArray[Any]:
            return np.broadcast_to(np.asarray(values, dtype), len(levels)).copy()

        keys = firsts = column(keys, np.uint64)
        if groups is not None:
            _, first, group = np.unique(groups, return_index=True, return_inverse=True)
            firsts = keys[first[group]]
        return cls(levels, column(y, np.int64), column(role, np.uint8), keys, firsts)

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

    def in_role(self, role: Role) -> "Payloads":
        return replace(self, roles=np.full_like(self.roles, role))

    def renumbered(self, numbers: NDArray[np.int64]) -> "Payloads":
        return replace(self, y=np.append(numbers, NO_CLASS)[self.y])

    def validated_on_test(self) -> "Payloads":
        """For a device's side that has been trained on every other sample."""
        test, others = self.having(Role.TEST), self.take(self.roles != Role.VALIDATION)
        return Payloads.joined([others, test.in_role(Role.VALIDATION)])

    def bounded(self, bits: int) -> "Payloads":
        parts, size = (self.having(role) for role in Role), self.levels.shape[1] * bits
        return Payloads.joined(part.take(kept_rows(part.y, size)) for part in parts)

    def arrays(self, bits: int) -> dict[str, NDArray[Any]]:
        """With the levels packed, as a device sends them, and the groups only if there are any."""
        packed = packing.pack(self.levels << np.uint8(8 - bits), bits)
        arrays: dict[str, Any] = vars(self) | {"levels": packed, "y": self.y.astype(np.int32)}
        if np.array_equal(self.groups, self.keys):
            del arrays["groups"]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], d: int, bits: int) -> "Payloads":
        levels, y = packing.unpack(arrays["levels"], d, bits), arrays["y"].astype(np.int64)
        return cls(levels, y, arrays["roles"], arrays["keys"], arrays.get("groups", arrays["keys"]))


def sample_keys(prints: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """From a hash of each sample, a key that tells nothing of it. Equal samples are numbered."""
    order = np.argsort(prints, kind="stable")
    copy = np.empty(len(prints), np.uint64)
    copy[order] = np.arange(len(prints)) - np.searchsorted(prints[order], prints[order])
    pairs = np.stack([prints, copy], axis=1).astype("<u8")
    digests = b"".join(hashlib.blake2b(pair, digest_size=8).digest() for pair in pairs)
    return np.frombuffer(digests, "<u8").astype(np.uint64)


def kept_rows(y: NDArray[np.int64], payload_bits: int) -> NDArray[np.int64]:
    """Within the limits of one role. The commonest classes are thinned, evenly through the rows."""
    most = max(1, min(_MOST_ROWS, 8 * _MOST_BYTES // payload_bits))
    if len(y) <= most:
        return np.arange(len(y))
    classes, counts = np.unique(y, return_counts=True)
    by_class = np.split(np.argsort(y, kind="stable"), counts.cumsum()[:-1])
    ordered = np.sort(counts)
    shares = (most - ordered.cumsum() + ordered) // np.arange(len(classes), 0, -1)
    limit = max(1, shares[np.argmax(ordered > shares)])
    picks = [
        rows[np.linspace(0, len(rows) - 1, min(limit, len(rows)), dtype=int)] for rows in by_class
    ]
    return np.sort(np.concatenate(picks))
