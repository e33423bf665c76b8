"""The integer projection. Every device runtime must give the bytes that this file gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError

MAX_VALUES = 1024
MAX_FEATURES = 1 << 18
_CHUNK_VALUES = 1 << 17


@dataclass(frozen=True, eq=False)
class Projection:
    """z = clamp((W·x + bias) // N, 0, 255), for x of m bytes."""

    weights: NDArray[np.int8]  # [d, m], -127..127
    bias: NDArray[np.int32]  # [d]
    divisors: NDArray[np.int32]  # [d], each one accepted by rounding.exact_scale

    def __post_init__(self) -> None:
        types = [array.dtype.name for array in self.arrays().values()]
        if types != ["int8", "int32", "int32"] or self.weights.ndim != 2:
            raise UserError("A projection needs an int8 matrix, an int32 bias and int32 divisors.")
        if not self.bias.shape == self.divisors.shape == (self.d,):
            raise UserError("A projection needs one bias and one divisor for each row.")
        if self.weights.min() < -127 or self.divisors.min() < 2:
            raise UserError("A projection's weights lie in -127..127 and its divisors above 1.")
        reach = 255 * np.abs(self.weights).sum(axis=1, dtype=np.int64)
        if (reach + np.abs(self.bias.astype(np.int64)) + self.divisors).max() >= 2**31:
            raise UserError("This projection could overflow a 32-bit accumulator.")

    @property
    def d(self) -> int:
        return len(self.weights)

    @property
    def m(self) -> int:
        return int(self.weights.shape[1])

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"weights": self.weights, "bias": self.bias, "divisors": self.divisors}

    @cached_property
    def _columns(self) -> NDArray[np.float64]:
        # BLAS has no integer product, and float64 holds every 32-bit sum exactly.
        return self.weights.T.astype(np.float64)

    def accumulate(self, x: NDArray[np.uint8]) -> NDArray[np.int32]:
        """W·x + bias: [n, m] to [n, d]."""
        sums = np.empty((len(x), self.d), np.int32)
        rows = max(1, _CHUNK_VALUES // self.m)
        for start in range(0, len(x), rows):
            sums[start : start + rows] = x[start : start + rows] @ self._columns
        sums += self.bias
        return sums

    def __call__(self, x: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """[n, m] to [n, d]."""
        return (self.accumulate(x) // self.divisors).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Identity:
    """z = x, for the raw profile."""

    m: int
    fingerprint: bytes = b""  # stands in for W in the tag; the first release stored none

    @property
    def d(self) -> int:
        return self.m

    def arrays(self) -> dict[str, NDArray[Any]]:
        stored = np.frombuffer(self.fingerprint, np.uint8)
        return {"fingerprint": stored} if self.fingerprint else {}

    def __call__(self, x: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return x


def from_arrays(arrays: Mapping[str, NDArray[Any]], m: int) -> Projection | Identity:
    """The projection whose arrays() are among these."""
    if "weights" not in arrays:
        return Identity(m, arrays["fingerprint"].tobytes() if "fingerprint" in arrays else b"")
    return Projection(arrays["weights"], arrays["bias"], arrays["divisors"])
