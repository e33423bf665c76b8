"""How far a byte budget's W is pruned beyond what a limit asks for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from torch import Tensor

from fewbytes.preparation import Preparation
from fewbytes.sparse import GRANULE
from train.fitting.validation import CLEAR_EVIDENCE, STRONG_EVIDENCE, beats
from train.model.sizes import ProfileSize, flash_bytes

_OF_DENSE = 1 / 7  # which halves a Cortex-M4's work, since a sparse weight takes it longer
_MOST_OF_DENSE = 1 / 4  # at which that work is as much as before
_OF_LIMIT = 5 / 8  # which leaves room for the wider tables of the fastest kernels
_FEWEST_KEPT, _AMPLE_KEPT = 16, 64
_WEIGHTS_A_SAMPLE = 2  # with so many left, it is the samples that limit what W can learn
_WORTHWHILE = 0.8  # the most of a device's flash, front end and all, that a step may leave
_LEAST_HELD = 300
_MARGIN, _LEAST_MARGIN = 0.05, 0.005  # of the loss; absolute


def _ample(size: ProfileSize, samples: int) -> int:
    """The weights in a row with which pruning is unlikely to cost anything."""
    return max(_AMPLE_KEPT, GRANULE * math.ceil(_WEIGHTS_A_SAMPLE * samples / size.d / GRANULE))


def _rungs(size: ProfileSize, preparation: Preparation, ample: int) -> Iterator[ProfileSize]:
    """Ever thinner sizes, each of which saves the device enough to be worth a trial."""
    most = preparation.m * _OF_DENSE
    first = max(most, ample) if ample <= preparation.m * _MOST_OF_DENSE else most
    kept = size.kept * _OF_LIMIT or first
    while kept >= _FEWEST_KEPT:
        rung = replace(size, kept=GRANULE * round(kept / GRANULE))
        before, after = (flash_bytes(preparation, size.d, each.kept) for each in (size, rung))
        if after > _WORTHWHILE * before:
            return
        yield rung
        size, kept = rung, min(most, kept / 2)


def thinned(
    size: ProfileSize,
    preparation: Preparation,
    samples: int,
    losses: Callable[[ProfileSize], Tensor],
) -> ProfileSize:
    """The thinnest size that validation shows to be within a small margin of this one.

    A short trial leaves a pruned W little time to recover, and on a few hundred samples it is
    noisy. So a mild first step, below a limit or to ample weights, needs only that there be no
    strong evidence against it.
    """
    best, ample = size, _ample(size, samples)
    for rung in _rungs(size, preparation, ample) if size.may_thin else ():
        if len(reference := losses(size)) < _LEAST_HELD:
            break
        is_mild = best == size and (size.kept or rung.kept >= ample)
        if is_mild and preparation.sample_type.kind != "signal":
            is_harmless = not beats(reference, losses(rung), STRONG_EVIDENCE)
        else:
            margin = _MARGIN * reference.mean() + _LEAST_MARGIN
            can_tell = bool(reference.std() / len(reference) ** 0.5 < margin)
            is_harmless = can_tell and beats(losses(rung), reference + margin, CLEAR_EVIDENCE)
        if not is_harmless:
            break
        best = rung
    return best
