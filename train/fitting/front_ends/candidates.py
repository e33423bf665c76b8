"""The front ends that are worth a trial on these signals."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.front_ends.fixed_filters import LEVEL_BITS, FixedFilters
from fewbytes.front_ends.interface import FrontEnd
from fewbytes.front_ends.relative import Relative
from fewbytes.front_ends.scaling import Scaling
from fewbytes.preparation import Preparation
from train.fitting.front_ends import fixed_filters, learned_filters
from train.fitting.front_ends.ranges import MAX_CHANNELS, channel_scaling
from train.fitting.front_ends.spectrum import coarse_spectrum, mel_spectrogram, usual_spectrum

Bytes = NDArray[np.uint8]  # [n, time, channels]


class Chain(NamedTuple):
    front_ends: tuple[FrontEnd, ...]
    step: Callable[[Bytes], Bytes]  # from the base's bytes to the last front end's
    varied_step: Callable[[Bytes, int], Bytes] | None = None  # for copies, with a seed
    early_step: Callable[[Bytes], Bytes] | None = None  # as it was before the held samples joined


class Examples(NamedTuple):
    """What a front end may learn from."""

    x: Bytes
    y: NDArray[np.int64]
    held: NDArray[np.bool_]  # the fit calibrates on these, so they must not be learned by heart
    share: float  # of a normal effort


Finish = Callable[[Examples], Chain]

_MOST_MEL_CHANNELS = 4  # the bands of more would be too many inputs for a learned filter
_MOST_LEARNED_READINGS = 1 << 16  # in a sample; filters on more would take hours to learn
_RELATIVE_SPAN = 100  # 50 dB
_KERNEL_COUNTS = (48, 96)  # fewer are often level on a few folds, and worse on all of them


@dataclass(frozen=True, eq=False)
class Base:
    """The part of a candidate that needs no labels. Several may share one, and its bytes."""

    preparation: Preparation
    shape: tuple[int, int]  # of its bytes: time and channels
    scaling: Scaling | None = None  # if the bytes are only the levels of a first front end

    def __call__(self, windows: NDArray[Any]) -> Bytes:
        x = (self.scaling or self.preparation)(windows.reshape(len(windows), -1))
        return np.asarray(x, np.uint8).reshape(len(x), *self.shape)


@dataclass(frozen=True, eq=False)
class Candidate:
    family: str  # what --front-end calls it
    base: Base
    finish: Finish | None = None
    needs_labels: bool = False  # so that it must be made again for each validation fold


def _base(plain: Preparation, scaling: Scaling, front_end: FrontEnd) -> Base:
    ranged = replace(plain, kind=scaling.kind, low=scaling.low, high=scaling.high)
    preparation = replace(ranged, front_ends=(front_end,))
    time = front_end.output_shape(preparation.stages[0][1])[0]
    return Base(preparation, (time, preparation.m // time))


def _with_relative(base: Base, skip: int, examples: Examples) -> Chain:
    relative = Relative(skip, _RELATIVE_SPAN)
    return Chain((*base.preparation.front_ends, relative), relative)


def _with_filters(before: Finish | None, seed: int, examples: Examples) -> Chain:
    """Learned filters on the raw levels, or on the spectrum that comes before them."""
    first = before(examples) if before else Chain((), lambda same: same)
    step, (x, y, held, share) = first.step, examples
    early, filters = learned_filters.train_filters(
        step(x), y, held, share, seed, is_spectrum=bool(before)
    )

    def varied_step(some: Bytes, number: int) -> Bytes:
        return filters(learned_filters.varied_spectra(step(some), seed + number))

    return Chain(
        (*first.front_ends, filters),
        lambda some: filters(step(some)),
        before and varied_step,
        lambda some: early(step(some)),
    )


def _with_kernels(base: Base, count: int, examples: Examples) -> Chain:
    (drawn,) = base.preparation.front_ends
    assert isinstance(drawn, FixedFilters)
    x, y, held, _ = examples
    kept, columns = fixed_filters.most_telling(drawn, x[~held, 0], y[~held], count)
    return Chain((kept,), lambda some: some[:, :, columns])


def _spectra(
    plain: Preparation, windows: NDArray[Any], is_sound: bool, seed: int
) -> Iterator[Candidate]:
    scaling, channels = channel_scaling(windows, plain.seen), windows.shape[2]
    with suppress(UserError):  # a signal too short or too steady to have one
        spectrum = usual_spectrum(windows, scaling)
        yield Candidate("spectrum", usual := _base(plain, scaling, spectrum))
        if coarse := coarse_spectrum(windows, scaling, spectrum):
            yield Candidate("spectrum", _base(plain, scaling, coarse))
        if not is_sound:
            return
        mel = mel_spectrogram(windows, scaling, plain.sample_type.rate_hz)
        if not mel or channels > _MOST_MEL_CHANNELS:
            yield Candidate("spectrum", usual, partial(_with_relative, usual, channels))
            return
        base = _base(plain, scaling, mel)
        relative = partial(_with_relative, base, 2 * channels)
        yield Candidate("spectrum", base, relative)
        yield Candidate("filters", base, partial(_with_filters, relative, seed), True)


def _filters(plain: Preparation, windows: NDArray[Any], seed: int) -> Iterator[Candidate]:
    scaling = replace(channel_scaling(windows, plain.seen), level_bits=LEVEL_BITS)
    rng = np.random.default_rng(seed)
    base = _base(plain, scaling, fixed_filters.draw_filters(windows, scaling, rng))
    for count in _KERNEL_COUNTS:
        yield Candidate("filters", base, partial(_with_kernels, base, count), True)
    if windows[0].size > _MOST_LEARNED_READINGS:
        return
    tight = replace(channel_scaling(windows, plain.seen, headroom=0), level_bits=8)
    ranged = replace(plain, kind=tight.kind, low=tight.low, high=tight.high)
    levels = Base(ranged, (windows.shape[1], windows.shape[2]), tight)
    yield Candidate("filters", levels, partial(_with_filters, None, seed), True)


def candidates(
    plain: Preparation, windows: NDArray[Any], is_sound: bool, seed: int
) -> list[Candidate]:
    """For windows [n, time, channels], whose preparation with no front end is the plain one."""
    _, time, channels = windows.shape
    found = [Candidate("none", Base(plain, (time, channels)))]
    if channels <= MAX_CHANNELS and time >= fixed_filters.MIN_TIME:
        found += _spectra(plain, windows, is_sound, seed)
        if not any(candidate.family == "filters" for candidate in found):
            found += _filters(plain, windows, seed)
    return found
