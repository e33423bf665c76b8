"""The device's half of a profile: raw samples in, payloads out."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes import packing
from fewbytes.packet import MAX_TAG
from fewbytes.preparation import Preparation
from fewbytes.projection import Identity, Projection

RAW = "raw"  # the name of the profile that sends the m prepared bytes


def profile_name(d: int, bits: int) -> str:
    return f"d{d}" if bits == 8 else f"d{d}b{bits}"


@dataclass(frozen=True, eq=False)
class Encoder:
    name: str
    preparation: Preparation
    projection: Projection | Identity
    bits: int
    classes: tuple[str, ...]  # a reply's label is an index into these

    @property
    def d(self) -> int:
        return self.projection.d

    @property
    def payload_bytes(self) -> int:
        return packing.payload_bytes(self.d, self.bits)

    @cached_property
    def tag(self) -> int:
        """1..MAX_TAG, hashed from all that gives a payload and its answer their meaning."""
        preparation, projection = self.preparation, self.projection
        words: list[object] = [preparation.shape, preparation.kind, self.d, self.bits, self.classes]
        words += [front_end.to_json() for front_end in preparation.front_ends]
        words += [preparation.trigger.to_json()] if preparation.trigger else []
        digest = hashlib.sha256(json.dumps(words).encode())
        for array in (preparation.low, preparation.high):
            digest.update(array.astype("<f8").tobytes())
        if isinstance(projection, Projection):
            for array in (projection.bias, projection.divisors):
                digest.update(array.astype("<f8").tobytes())
            digest.update(projection.weights.tobytes())
        else:
            digest.update(projection.fingerprint)
        return int.from_bytes(digest.digest()[:8], "big") % MAX_TAG + 1

    def levels(self, samples: ArrayLike) -> NDArray[np.uint8]:
        """What the server gets out of each sample's payload: [n, d], each below 2^bits."""
        return self.projection(self.preparation(samples)) >> np.uint8(8 - self.bits)

    def payloads(self, samples: ArrayLike) -> NDArray[np.uint8]:
        """[n, payload_bytes]."""
        return packing.pack(self.projection(self.preparation(samples)), self.bits)
