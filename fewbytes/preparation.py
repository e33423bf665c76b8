"""How a raw sample becomes the m bytes that are projected, in training and on the device alike."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.spectrum import LEVEL_BITS, Spectrum
from fewbytes.reading import Reading

Kind = Literal["uint8", "int16", "int32", "float32"]
MAX_INTEGER_SPAN = 1 << 24
_CHUNK_VALUES = 1 << 18


def describe_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "1"


def require_finite(samples: NDArray[Any], first: int = 0) -> None:
    """Refuse [n, m] samples that hold NaN or infinity; first is the number of the first row."""
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        row, column = np.argwhere(~np.isfinite(samples))[0]
        raise UserError(
            f"Sample {first + row} holds {samples[row, column]} at position {column} "
            "(both counted from 0); drop that sample or fill the gap."
        )


@dataclass(frozen=True, eq=False)
class Preparation:
    """Maps readings to bytes, row by row with channels last (RGB for colour images).

    uint8 readings pass unchanged. Any other kind is mapped from low..high to 0..255. Those two
    hold one range for all readings, one for each channel or one for each reading: reading i
    takes entry i % len(low).

    With a spectrum there is one range for each channel, readings of every kind are mapped to
    levels of LEVEL_BITS, and the spectrum turns those into the bytes.
    """

    shape: tuple[int, ...]  # of a raw sample
    kind: Kind
    low: NDArray[Any]  # float32 for that kind, else int32
    high: NDArray[Any]
    seen: tuple[float, float]  # the least and the greatest raw reading in the training data
    spectrum: Spectrum | None = None
    reading: Reading = field(default_factory=Reading)  # how files become raw samples

    @classmethod
    def of_bytes(
        cls, shape: tuple[int, ...], seen: tuple[float, float] = (0, 255)
    ) -> "Preparation":
        return cls(shape, "uint8", np.array([0], np.int32), np.array([255], np.int32), seen)

    @property
    def raw_count(self) -> int:
        """The readings in a raw sample."""
        return math.prod(self.shape)

    @property
    def raw_bytes(self) -> int:
        """What a sample weighs when it is sent whole."""
        return self.raw_count * np.dtype(self.kind).itemsize

    @property
    def x_shape(self) -> tuple[int, ...]:
        """Of the prepared bytes. A spectrum's is [slices, bands, channels], less axes of 1."""
        if self.spectrum is None:
            return self.shape
        sizes = (self.spectrum.slices, self.spectrum.bands, len(self.low))
        return tuple(size for size in sizes if size > 1)

    @property
    def m(self) -> int:
        """The prepared bytes, which W takes."""
        return math.prod(self.x_shape)

    def describe_spectrum(self) -> str:
        """One line for people."""
        spectrum = self.spectrum
        assert spectrum is not None
        parts = "summed" if spectrum.slices == 1 else f"summed in {spectrum.slices} slices of time"
        return (
            f"Spectrum: {spectrum.frames} frames of {spectrum.frame} instants, {spectrum.hop} "
            f"apart, {parts}, in {spectrum.bands} bands; W takes {self.m:,} bytes."
        )

    @property
    def scales(self) -> bool:
        """Whether readings are mapped from low..high at all."""
        return self.kind != "uint8" or self.spectrum is not None

    @property
    def level_bits(self) -> int:
        return LEVEL_BITS if self.spectrum else 8

    @property
    def flash_bytes(self) -> int:
        """The constants on a device: low and gain, for integers high, and a spectrum's tables."""
        ranges = self.scales * len(self.low) * (8 if self.kind == "float32" else 12)
        return ranges + (self.spectrum.flash_bytes if self.spectrum else 0)

    @cached_property
    def gain(self) -> NDArray[Any]:
        """Levels to the unit: float32, or for integers uint32 times 2^(32 - level_bits)."""
        if self.kind == "float32":
            return np.asarray(np.float32(1 << self.level_bits) / (self.high - self.low))
        return np.asarray(0xFFFFFFFF // (self.high.astype(np.int64) - self.low + 1), np.uint32)

    @cached_property
    def _ranges(self) -> list[NDArray[Any]]:
        """low, high and gain for a whole sample: numpy is slow to broadcast over a few channels."""
        repeats = self.raw_count // len(self.low) if len(self.low) > 1 else 1
        return [np.tile(array, repeats) for array in (self.low, self.high, self.gain)]

    def flatten(self, samples: ArrayLike) -> NDArray[Any]:
        """Raw samples as [n, raw_count], or an error if they are not of this shape."""
        raw = np.asarray(samples)
        if raw.dtype.kind not in "biuf":
            raise UserError(f"Samples must be real numbers, not {raw.dtype}; convert them first.")
        given = tuple(size for size in raw.shape[1:] if size != 1)
        wanted = tuple(size for size in self.shape if size != 1)
        either_is_flat = min(len(given), len(wanted)) <= 1 and math.prod(given) == self.raw_count
        if raw.ndim == 0 or not (given == wanted or either_is_flat):
            raise UserError(
                f"Each sample has {describe_shape(raw.shape[1:])} values but the model takes "
                f"{describe_shape(self.shape)}; give an array whose first axis counts samples "
                "of that shape."
            )
        return raw.reshape(len(raw), self.raw_count)

    def __call__(self, samples: ArrayLike) -> NDArray[np.uint8]:
        """Raw samples [n, *shape] to bytes [n, m]."""
        raw = self.flatten(samples)
        if not self.scales and raw.dtype == np.uint8:
            return raw
        x = np.empty((len(raw), self.m), np.uint8)
        rows = max(1, _CHUNK_VALUES // self.raw_count)
        for start in range(0, len(raw), rows):
            chunk = raw[start : start + rows]
            require_finite(chunk, start)
            levels = self.levels(chunk)
            if self.spectrum:
                levels = self.spectrum(levels.reshape(len(chunk), -1, len(self.low)))
            x[start : start + rows] = levels.reshape(len(chunk), -1)
        return x

    def levels(self, readings: NDArray[Any]) -> NDArray[Any]:
        """Finite readings [n, raw_count] as whole numbers of level_bits."""
        low, high, gain = self._ranges
        if self.kind == "float32":
            # A subtraction and then a product: no compiler can fuse them and round otherwise.
            with np.errstate(over="ignore"):
                scaled = (readings.astype(np.float32) - low) * gain
            return np.asarray(scaled.clip(0, (1 << self.level_bits) - 1), np.uint32)
        if readings.dtype.kind == "f":
            readings = np.rint(readings)
        # The difference may wrap in int32, and is right again as uint32.
        steps: NDArray[Any] = (readings.clip(low, high) - low).astype(np.uint32)
        return steps * gain >> 32 - self.level_bits if self.scales else steps

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "kind": self.kind,
            "low": self.low.tolist(),
            "high": self.high.tolist(),
            "seen": list(self.seen),
            "spectrum": self.spectrum.to_json() if self.spectrum else None,
            "reading": self.reading.to_json(),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Preparation":
        dtype = np.float32 if fields["kind"] == "float32" else np.int32
        low, high = np.array(fields["low"], dtype), np.array(fields["high"], dtype)
        return cls(
            tuple(fields["shape"]),
            fields["kind"],
            low,
            high,
            tuple(fields["seen"]),
            Spectrum.from_json(fields["spectrum"]) if fields["spectrum"] else None,
            Reading.from_json(fields["reading"]),
        )
