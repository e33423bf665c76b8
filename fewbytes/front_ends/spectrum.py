"""The integer log spectrum. export/device/templates/front_ends/spectrum.c.jinja gives the same."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fewbytes.front_ends.costs import DSP_CORES, Core, Work
from fewbytes.front_ends.interface import Mask, Signal

LEVEL_BITS = 20  # of a scaled reading
MIN_FRAME, MAX_FRAME = 16, 2048  # a longer frame could overflow 32 bits
MAX_FRAMES = 1 << 16  # and so could the sum of more means
STEPS_AN_OCTAVE = 12  # so a step is 0.502 dB
# The logarithm of 1 + i/32, for the five bits that follow a number's leading one.
MANTISSAS = np.rint(STEPS_AN_OCTAVE * np.log2(1 + np.arange(32) / 32)).astype(np.uint8)
_CHUNK_VALUES = 1 << 16  # a transform of this many stays in the cache

Integers = NDArray[np.int64]
# Whole numbers held as floats, which numpy multiplies fastest. No product needs over 46 of their
# 53 bits, so nothing is rounded but where it says so.
Wholes = NDArray[np.complex128]


def _rounded_down(values: Wholes) -> Wholes:
    parts = values.view(np.float64)
    np.floor(parts, out=parts)
    return values


def _magnitude(values: Wholes) -> NDArray[np.int32]:
    """Within 3% of the root of the squares."""
    re, im = (np.abs(part.astype(np.int32)) for part in (values.real, values.imag))
    large, small = np.maximum(re, im), np.minimum(re, im)
    magnitude: NDArray[np.int32] = np.maximum(large, large - (large >> 3) + (small >> 1))
    return magnitude


def logarithm(sums: Integers) -> Integers:
    """About 12 log2, and 0 for 0."""
    fraction, exponent = np.frexp(np.maximum(sums, 1))
    mantissa = MANTISSAS[(64 * fraction).astype(np.intp) - 32]
    logs: Integers = STEPS_AN_OCTAVE * (exponent.astype(np.int64) - 1) + mantissa
    return logs


def _span(numbers: NDArray[np.intp], default: int) -> range:
    """From the least to the greatest."""
    return range(numbers.min(), numbers.max() + 1) if len(numbers) else range(default, default + 1)


class Extent(NamedTuple):
    """The part of a spectrum that the C computes."""

    slices: range
    bands: range  # besides band 0
    channels: Mask
    pairs: range  # of bins k and frame / 2 - k, which are found together; from odd to even


@dataclass(frozen=True)
class Spectrum:
    """Levels [time, channels] to bytes [slices, bands, channels].

    Band 0 is the mean level. Each other band is the logarithm of the magnitudes in its bins,
    summed over the frames of a slice.
    """

    name: ClassVar[str] = "spectrum"
    level_bits: ClassVar[int] = LEVEL_BITS
    keeps_time: ClassVar[bool] = True
    skips_channels: ClassVar[bool] = True

    frame: int  # instants in one transform, a power of two
    hop: int  # instants from one frame to the next, at most a frame
    slices: int
    slice_frames: int
    edges: tuple[int, ...]  # band b ends before bin edges[b]; they rise from 1 to frame / 2
    floor: int = 0  # the logarithm that becomes byte 0

    @property
    def bands(self) -> int:
        return len(self.edges)

    @property
    def frames(self) -> int:
        return self.slices * self.slice_frames

    @cached_property
    def shift(self) -> int:
        """The bits that a magnitude loses so that a band's sum fits 32."""
        terms = self.slice_frames * max(end - start for start, end in pairwise(self.edges))
        # By Cauchy-Schwarz no magnitude exceeds 0.62 x frame x 2^LEVEL_BITS.
        return max(0, (terms * self.frame - 1).bit_length() + LEVEL_BITS - 32)

    @cached_property
    def cosines(self) -> NDArray[np.int16]:
        """Half a turn, times 2^14. None is near a tie, so every platform rounds them alike."""
        angles = 2 * np.pi * np.arange(self.frame // 2 + 1) / self.frame
        return np.asarray(np.rint(2**14 * np.cos(angles)), np.int16)

    @cached_property
    def places(self) -> NDArray[np.unsignedinteger[Any]]:
        """Where the transform leaves each bin: at its number with the bits reversed."""
        half = self.frame // 2
        places = np.arange(half).reshape([2] * (half.bit_length() - 1)).T.ravel()
        return places.astype(np.min_scalar_type(half - 1))

    @property
    def merges_bins(self) -> bool:
        return self.bands < self.frame // 2

    def output_shape(self, signal: Signal) -> tuple[int, ...]:
        return self.slices, self.bands, signal.channels

    def extent(self, signal: Signal) -> Extent:
        shape, half = self.output_shape(signal), self.frame // 2
        slices, bands_read, channels = np.nonzero(signal.wanted_of(shape))
        bands = _span(bands_read[bands_read > 0], 1)
        bins = np.arange(self.edges[bands[0] - 1], self.edges[bands[-1]])
        pairs = np.minimum(bins, half - bins).tolist()
        whole_twos = range(min(pairs) - 1 | 1, max(pairs) + 1 | 1)
        return Extent(
            _span(slices, 0), bands, np.isin(range(signal.channels), channels), whole_twos
        )

    def needs(self, signal: Signal) -> Mask:
        needed = np.zeros((signal.time, signal.channels), bool)
        step = self.slice_frames * self.hop
        for at, wanted in enumerate(signal.wanted_of(self.output_shape(signal))):
            needed[at * step : (at + 1) * step - self.hop + self.frame] |= wanted.any(axis=0)
        return needed

    def work(self, signal: Signal, core: Core) -> Work:
        extent, half = self.extent(signal), self.frame // 2
        tables = self.cosines[: half // 2 + 1].nbytes + MANTISSAS.nbytes
        tables += self.places.nbytes * (core not in DSP_CORES) + 2 * self.bands * self.merges_bins
        held_bytes = self.frame * signal.channels * signal.value_bytes
        frames = len(extent.slices) * self.slice_frames * int(extent.channels.sum())
        stages = half.bit_length() - 1
        # Longer frames than these do without the Cortex-M4's assembly, and without Helium.
        size = "" if self.frame <= 512 else " of 1024" if self.frame == 1024 else " of 2048"
        bins = self.edges[extent.bands[-1]] - self.edges[extent.bands[0] - 1]
        return Work(
            flash_bytes=tables,
            ram_bytes=4 * (self.frame + self.bands * signal.channels) + held_bytes + 8,
            code={
                "spectrum": 1,
                "several channels": signal.channels > 1,
                "spectrum's pass": (stages - 1) // 2 * (not size),
            },
            steps={
                "held word" if signal.value_bytes == 4 else "held reading": signal.time
                * signal.channels,
                "frame": frames,
                "point" if signal.value_bytes == 4 else "scaled point": frames * self.frame,
                f"butterfly{size}": frames * half // 2 * (stages - 2),
                "pair of bins": frames * len(extent.pairs),
                "merged bin": frames * (bins + 2 * len(extent.bands)) * self.merges_bins,
                "logarithm": self.slices * len(extent.bands) * signal.channels,
            },
        )

    def describe(self) -> str:
        parts = "summed" if self.slices == 1 else f"summed in {self.slices} slices of time"
        return (
            f"spectrum: {self.frames} frames of {self.frame} instants, {self.hop} apart, "
            f"{parts}, in {self.bands} bands"
        )

    def describe_output(self) -> str:
        slices = f", in each of {self.slices} slices of time" * (self.slices > 1)
        return f"{self.bands} bands of the spectrum from low to high{slices}"

    @cached_property
    def _turns(self) -> Wholes:
        """A column of cos - i sin over half a turn."""
        cos = self.cosines[:, None] / 2**14
        return np.asarray(cos - 1j * cos[np.abs(self.frame // 4 - np.arange(len(cos)))])

    @cached_property
    def _hann(self) -> NDArray[np.float64]:
        return np.asarray(0.5 - np.concatenate([self.cosines, self.cosines[-2:0:-1]]) / 2**15)

    def _transform(self, pairs: Wholes) -> None:
        """The radix-2 FFT, decimating in frequency, of each column and in place."""
        half, count = pairs.shape
        span, spare = half // 2, np.empty((half // 2, count), np.complex128)
        while span:
            top, low = pairs.reshape(-1, 2, span, count).swapaxes(0, 1)
            apart = np.subtract(top, low, out=spare.reshape(top.shape))
            top += low
            if span > 1:
                apart *= self._turns[: half : half // span]
            np.floor(apart.view(np.float64), out=low.view(np.float64))
            span //= 2

    def _terms(self, frames: NDArray[Any]) -> NDArray[np.int32]:
        """What frames of levels [count, frame] add to each bin: [frame / 2, count]."""
        half, windowed = self.frame // 2, frames.astype(np.float64, order="C")
        mean = windowed.sum(axis=1) // self.frame
        windowed -= mean[:, None]
        windowed *= self._hann
        # Even instants are the real parts, and odd ones the imaginary, of a transform half as long.
        pairs = _rounded_down(windowed.view(np.complex128)).T.copy()
        self._transform(pairs)
        bins = np.arange(1, half // 2 + 1)
        here, mirror = pairs[self.places[bins]], pairs[self.places[half - bins]].conj()
        even, odd = here + mirror, _rounded_down((here - mirror) * (-1j * self._turns[bins]))
        terms = np.empty(pairs.shape, np.int32)
        terms[bins], terms[half - bins] = _magnitude(even + odd), _magnitude(even - odd)
        terms >>= self.shift
        terms[0] = mean // 16
        return terms

    def sums(self, levels: NDArray[Any]) -> Integers:
        """[n, time, channels] to [n, slices, bands, channels]."""
        n, _, channels = levels.shape
        windows = sliding_window_view(levels, self.frame, axis=1)[:, :: self.hop][:, : self.frames]
        frames = windows.transpose(0, 2, 1, 3).reshape(-1, self.frame)
        terms = np.empty((self.frame // 2, len(frames)), np.int64)
        count = _CHUNK_VALUES // self.frame
        for start in range(0, len(frames), count):
            terms[:, start : start + count] = self._terms(frames[start : start + count])
        terms = terms.reshape(len(terms), n, channels, self.slices, self.slice_frames)
        sums: Integers = np.einsum("bncsf->nsbc", terms)
        if self.merges_bins:
            sums = np.add.reduceat(sums, (0, *self.edges[:-1]), axis=2)
        return sums

    def __call__(self, levels: NDArray[Any]) -> NDArray[np.uint8]:
        """[n, time, channels] to [n, slices, bands, channels]."""
        sums = self.sums(levels)
        x = (logarithm(sums) - self.floor).clip(0, 255).astype(np.uint8)
        x[:, :, 0] = sums[:, :, 0] // (self.slice_frames << LEVEL_BITS - 12)
        return x

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"edges": list(self.edges)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return replace(cls(**fields), edges=tuple(fields["edges"]))
