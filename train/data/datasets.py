"""Labelled samples: checked, numbered by class, and split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.front_ends.trigger import Trigger
from fewbytes.preparation import Preparation, describe_shape, require_finite
from fewbytes.sample import KINDS, SampleKind, SampleType, settle_sample_type
from fewbytes.schema import Schema
from train.data import copies, splits
from train.data.labels import Labels, lookalikes
from train.data.readers.load import LabelledArray, require_size
from train.fleet import Samples

_LISTED_CLASSES = 50
Arrays = tuple[NDArray[Any], NDArray[Any]]  # samples and their labels


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Samples
    test: Samples | None
    classes: tuple[str, ...]
    source: str | None = None  # "digits" or an absolute path, if it can be read again
    reading: Schema = field(default_factory=Schema)
    notes: tuple[str, ...] = ()  # how the files were understood
    trigger: Trigger | None = None  # that cut the samples, if they are events

    @cached_property
    def sample_type(self) -> SampleType:
        return settle_sample_type(self.reading, self.train.x)

    def describe(self) -> str:
        shape, tested = describe_shape(self.train.x.shape[1:]), len(self.test or ())
        return (
            f"{len(self.train):,} training and {tested:,} test samples of {shape} "
            f"{self.train.x.dtype} values, in {len(self.classes)} classes"
        )

    def summary(self) -> str:
        """All that was understood, for the user to check."""
        parts = [part for part in (self.train, self.test) if part]
        counts = [np.bincount(part.y, minlength=len(self.classes)) for part in parts]
        classes = [
            f"{name if name.isprintable() else repr(name)} ({'+'.join(map(str, own))})"
            for name, *own in zip(self.classes, *counts, strict=True)
        ]
        kind = self.sample_type.kind
        rate = f" at {rate_hz:g} Hz" if (rate_hz := self.sample_type.rate_hz) else ""
        is_judged = not self.reading.kind and (self.reading.window or 1) == 1
        is_judged = is_judged and self.reading.format != "ts"
        lines = [
            f"Read {self.describe()}.",
            *self.notes,
            f"Each sample is a {'row of ' * (kind == 'features')}{kind}{rate}"
            + (", judging by the values; --kind says otherwise." if is_judged else "."),
            f"The values run from {self.train.x.min():.6g} to {self.train.x.max():.6g}.",
            f"Classes (training{'+test' * (len(parts) - 1)} samples): "
            + list_names(classes, _LISTED_CLASSES),
        ]
        if alike := lookalikes(self.classes):
            names = " and ".join(map(repr, alike))
            lines.append(f"{names} count as different classes; spell them alike if they are one.")
        return "\n  ".join(lines)


def as_array(samples: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(samples)
    except ValueError:
        raise UserError("The samples differ in length; cut or pad them to one shape.") from None


def _checked_samples(x: NDArray[Any], shape: Sequence[int] | None) -> NDArray[Any]:
    if x.ndim < 2 or not x.size:
        raise UserError(f"The samples have shape {x.shape}; give one row of values per sample.")
    shape = tuple(shape or x.shape[1:])
    require_size(len(x), math.prod(shape))
    flat = Preparation.of_bytes(shape).flatten(x)
    require_finite(flat)
    return flat.astype(x.dtype.newbyteorder("="), copy=False).reshape(len(x), *shape)


def labelled(found: LabelledArray, classes: Sequence[str], shape: Sequence[int] | None) -> Samples:
    """Samples whose labels must be among these classes."""
    x = _checked_samples(found.x, shape)
    return Samples(x, Labels.of(found.y, len(x)).numbered(classes))


def for_test(found: LabelledArray, classes: Sequence[str], shape: Sequence[int] | None) -> Samples:
    """With their groups, over which the harness takes its intervals."""
    samples = labelled(found, classes, shape)
    if found.groups is None or np.size(found.groups) != len(samples):
        return samples
    names, groups = np.unique(np.ravel(found.groups), return_inverse=True)
    named = tuple(map(str, names)) if found.has_named_groups else None
    return replace(samples, groups=groups, group_names=named)


def grouped(samples: Samples, found: LabelledArray, *, is_cut: bool = False) -> Samples:
    """With their groups. A copy goes with its original, whatever group it was found in."""
    groups = None
    if found.groups is not None:
        names = np.ravel(found.groups)
        if len(names) != len(samples):
            raise UserError(
                f"There are {len(samples)} samples but {len(names)} groups; give one each."
            )
        groups = np.unique(names, return_inverse=True)[1]
    elif found.in_time is not None:
        groups = splits.stretches(samples.y, found.in_time)
    if not is_cut and (first := copies.first_copies(samples.x)) is not None:
        groups = first if groups is None else groups[first]
    return replace(samples, groups=groups)


def with_held_out(data: Dataset, found: LabelledArray, seed: int) -> Dataset:
    whole = data.train
    if not (held := splits.held_out(whole.y, seed, whole.groups)).any():
        return replace(
            data, notes=("Nothing can be held out without losing a class from training.",)
        )
    what = (
        "different samples, each with its copies" if found.in_time is None else "stretches of time"
    )
    names = None if found.groups is None else np.ravel(found.groups)
    train, test = (Samples(whole.x.compress(on, 0), whole.y.compress(on)) for on in (~held, held))
    if names is not None:
        named, groups = np.unique(names[held], return_inverse=True)
        test = replace(test, groups=groups, group_names=tuple(map(str, named)))
    elif whole.groups is not None:
        test = replace(test, groups=whole.groups[held])
    return replace(
        data,
        train=replace(train, groups=None if whole.groups is None else whole.groups[~held]),
        test=test,
        reading=replace(data.reading, held_out=True),
        notes=tuple(splits.describe(held, whole.groups, what, names)),
    )


def untested(found: LabelledArray, shape: Sequence[int] | None, *, is_cut: bool = False) -> Dataset:
    x = _checked_samples(found.x, shape)
    labels = Labels.of(found.y, len(x))
    if len(classes := labels.classes()) < 2:
        raise UserError(f"The data has one class only, {classes[0]!r}; add samples of another.")
    whole = grouped(Samples(x, labels.numbered(classes)), found, is_cut=is_cut)
    return Dataset(whole, None, classes, reading=Schema(x.shape[1:], format="npy").settled())


def with_given_test(data: Dataset, found: LabelledArray) -> Dataset:
    """A test part that the user chose stays as it is, but is named if it repeats the other."""
    test, notes = for_test(found, data.classes, data.reading.shape), data.notes
    if count := round(len(test) * copies.share_found(test.x, data.train.x)):
        notes += (
            f"{count:,} of the {len(test):,} test samples are copies of training samples, so the "
            "error is optimistic; test on samples that training does not have.",
        )
    return replace(data, test=test, notes=notes)


def checked_kind(kind: SampleKind | None) -> SampleKind | None:
    if kind not in (None, *KINDS):
        raise UserError(f"There is no kind of sample {kind!r}; give {', '.join(KINDS)}.")
    return kind


def from_arrays(
    x: ArrayLike,
    y: ArrayLike | Labels,
    test: tuple[ArrayLike, ArrayLike | Labels] | None = None,
    *,
    groups: ArrayLike | None = None,
    shape: Sequence[int] | None = None,
    kind: SampleKind | None = None,
    seed: int = 0,
    hold_out: bool = True,
) -> Dataset:
    """A data set from samples [n, ...] and n labels, numbers or text.

    groups says who or what made each sample; no split then parts a group. With no test pair, about
    a quarter of each class is held out, unless hold_out is false.
    """
    found = LabelledArray(as_array(x), y, groups)
    data = untested(found, shape)
    data = replace(data, reading=replace(data.reading, kind=checked_kind(kind)))
    if test is not None:
        return with_given_test(data, LabelledArray(as_array(test[0]), test[1]))
    return with_held_out(data, found, seed) if hold_out else data
