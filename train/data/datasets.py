"""Labelled samples: checked, numbered by class, and split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.files.arrays import unfold
from fewbytes.files.columns import list_names
from fewbytes.preparation import Preparation, describe_shape, require_finite
from fewbytes.reading import Reading
from train.data import windows
from train.data.downloads import locate
from train.data.labels import Labels, lookalikes
from train.data.readers import read_parts
from train.data.readers.job import Job, Parts, Rows, require_size
from train.fleet import Samples

DIGITS = "digits"  # the source of the data set that ships inside scikit-learn
TEST_SHARE = 0.25
_LISTED_CLASSES = 50
Arrays = tuple[NDArray[Any], NDArray[Any]]  # samples and their labels


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Samples
    test: Samples | None
    classes: tuple[str, ...]
    source: str | None = None  # DIGITS or an absolute path, if it can be read again
    reading: Reading = field(default_factory=Reading)
    groups: NDArray[np.int64] | None = None  # of training samples that no split may part
    notes: tuple[str, ...] = ()  # how the files were understood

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
        lines = [
            f"Read {self.describe()}.",
            *self.notes,
            f"The values run from {self.train.x.min():.6g} to {self.train.x.max():.6g}.",
            f"Classes (training{'+test' * (len(parts) - 1)} samples): "
            + list_names(classes, _LISTED_CLASSES),
        ]
        if alike := lookalikes(self.classes):
            names = " and ".join(map(repr, alike))
            lines.append(f"{names} count as different classes; spell them alike if they are one.")
        return "\n  ".join(lines)


def _checked_samples(samples: ArrayLike, shape: Sequence[int] | None) -> NDArray[Any]:
    try:
        x = np.asarray(samples)
    except ValueError:
        raise UserError("The samples differ in length; cut or pad them to one shape.") from None
    if x.ndim < 2 or not x.size:
        raise UserError(f"The samples have shape {x.shape}; give one row of values per sample.")
    shape = tuple(shape or x.shape[1:])
    require_size(len(x), math.prod(shape))
    flat = Preparation.of_bytes(shape).flatten(x)
    require_finite(flat)
    return flat.astype(x.dtype.newbyteorder("="), copy=False).reshape(len(x), *shape)


def labelled(
    x: ArrayLike, y: ArrayLike | Labels, classes: Sequence[str], shape: Sequence[int] | None = None
) -> Samples:
    """Samples whose labels must be among these classes."""
    samples = _checked_samples(x, shape)
    return Samples(samples, Labels.of(y, len(samples)).numbered(classes))


def _random(seed: int) -> np.random.Generator:
    if seed < 0:
        raise UserError(f"The seed is {seed}; give one that is not negative.")
    return np.random.default_rng(seed)


def stratified_folds(
    y: NDArray[np.int64], folds: int, seed: int, groups: NDArray[np.int64] | None = None
) -> NDArray[np.int64]:
    """Each sample's fold, with every class spread evenly; -1 for a class's only sample or group.

    scikit-learn's splitters refuse such rare classes, which real data has.
    """
    if groups is not None:
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        return stratified_folds(y[first], folds, seed)[group]
    shuffled = _random(seed).permutation(len(y))
    narrow = y.astype(np.min_scalar_type(y.max(initial=0)))  # which numpy sorts by radix
    by_class = shuffled[np.argsort(narrow[shuffled], kind="stable")]
    counts = np.bincount(y)
    shared = by_class[np.repeat(counts > 1, counts)]
    fold = np.full(len(y), -1, np.min_scalar_type(-folds))  # small, so that it stays in the cache
    fold[shared] = np.tile(np.arange(folds, dtype=fold.dtype), len(y) // folds + 1)[: len(shared)]
    return fold.astype(np.int64)


def from_arrays(
    x: ArrayLike,
    y: ArrayLike | Labels,
    test: tuple[ArrayLike, ArrayLike | Labels] | None = None,
    *,
    shape: Sequence[int] | None = None,
    seed: int = 0,
    hold_out: bool = True,
    source: str | None = None,
) -> Dataset:
    """A data set from samples [n, ...] and n labels, numbers or text.

    With no test pair, a stratified quarter is held out, unless hold_out is false.
    """
    samples = _checked_samples(x, shape)
    labels = Labels.of(y, len(samples))
    if len(classes := labels.classes()) < 2:
        raise UserError(f"The data has one class only, {classes[0]!r}; add samples of another.")
    whole = Samples(samples, labels.numbered(classes))
    reading = Reading(shape=samples.shape[1:]).settled()
    if test is not None:
        return Dataset(whole, labelled(*test, classes, reading.shape), classes, source, reading)
    held = stratified_folds(whole.y, round(1 / TEST_SHARE), seed) == 0
    if not hold_out or not held.any():
        return Dataset(whole, None, classes, source, reading)
    reading = replace(reading, held_out=True)
    train, tested = (Samples(samples.compress(on, 0), whole.y.compress(on)) for on in (~held, held))
    return Dataset(train, tested, classes, source, reading)


def _read(path: Path | None, job: Job) -> Parts:
    if path is None:
        from sklearn.datasets import load_digits

        job.refuse("pictures", "label", "ignore", "columns", "window")
        digits = load_digits()
        parts: Parts = {"train": Rows(digits.images.astype(np.uint8), digits.target)}
    else:
        parts = read_parts(path, job)
    for role, part in parts.items():
        if isinstance(part, Rows):
            parts[role] = replace(part, x=unfold(part.x, job.reading))
        else:
            parts[role] = windows.long_enough(part, job)
    return parts


def _read_test(job: Job) -> Rows:
    part = _read(locate(job.path), job)["test"]
    return part if isinstance(part, Rows) else windows.testing_windows(part, job)


def _load(path: Path | None, job: Job, seed: int, *, hold_out: bool) -> Dataset:
    parts = _read(path, job)
    train, test = parts["train"], parts.get("test")
    hold_out = hold_out and test is None
    is_cut = not isinstance(train, Rows)
    if not isinstance(train, Rows):
        if hold_out:
            window = job.reading.window or 1
            train, test = windows.hold_out(train, TEST_SHARE, window, _random(seed))
            job.notes.append(
                "The test part is a quarter of each class's recordings, or of its only one the end."
            )
        train = windows.training_windows(train, job)
    if isinstance(test, list):
        test = windows.testing_windows(test, job) if test else None
    data = from_arrays(
        train.x,
        train.y,
        (test.x, test.y) if test else None,
        shape=job.reading.shape,
        seed=seed,
        hold_out=hold_out and not is_cut,
        source=DIGITS if path is None else str(path.resolve()),
    )
    if data.reading.held_out:
        job.notes.append("The test part is a quarter of each class, drawn at random.")
    reading = replace(job.reading, shape=data.reading.shape, held_out=hold_out).settled()
    return replace(data, reading=reading, groups=train.groups, notes=tuple(job.notes))


def load_dataset(
    path: str | Path | None = None,
    test: str | Path | None = None,
    *,
    label: str | int | Path | None = None,
    ignore: Sequence[str | int] = (),
    columns: Sequence[str | int] = (),
    window: int | None = None,
    stride: int | None = None,
    shape: Sequence[int] | None = None,
    order: str | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Dataset:
    """Read any form in docs/data.md; with no path, scikit-learn's digits."""

    def names(given: Sequence[str | int]) -> tuple[str, ...]:
        return (given,) if isinstance(given, str) else tuple(map(str, given))

    if any(count is not None and count < 1 for count in (window, stride)):
        raise UserError("The window and the stride count readings; give 1 or more.")
    if stride and not window:
        raise UserError("--stride is the step between windows; give --window too.")
    if order and (order not in ("rows", "columns") or not shape):
        raise UserError(
            "--order says how flat rows fill a shape; give rows or columns, and --shape."
        )
    asked = Reading(
        shape=tuple(shape or ()),
        order=order,
        label=None if label is None else str(label),
        ignore=names(ignore),
        columns=names(columns),
        window=window,
        stride=stride,
    )
    if test is not None:
        test = locate(test)
    wanted = ("train", "test") if test is None else ("train",)
    job = Job("The default data" if path is None else str(path), asked, wanted, progress)
    data = _load(None if path is None else locate(path), job, seed, hold_out=test is None)
    if test is None:
        return data
    rows = _read_test(job := Job(str(test), data.reading, ("test",), progress))
    data = replace(data, notes=tuple(dict.fromkeys((*data.notes, *job.notes))))
    return replace(data, test=labelled(rows.x, rows.y, data.classes, data.reading.shape))


def _arrays(rows: Rows) -> Arrays:
    labels = Labels.of(rows.y, len(rows.x))
    return rows.x, np.array(labels.names)[labels.index]


def read_test(path: str | Path, reading: Reading | None = None) -> Arrays:
    """A source's test part, or all of it if it is not split, read as the training data was."""
    return _arrays(_read_test(Job(str(path), reading or Reading(), ("test",))))


def read_source(
    source: str | Path | None, reading: Reading | None = None
) -> tuple[Arrays, Arrays | None]:
    """A source's training arrays, and its test arrays if it has any. None is the digits."""
    job = Job(str(source), reading or Reading())
    parts = _read(None if source is None else locate(source), job)
    train, test = parts["train"], parts.get("test")
    if not isinstance(train, Rows):
        train = windows.training_windows(train, job)
    if isinstance(test, list):
        test = windows.testing_windows(test, job)
    return _arrays(train), _arrays(test) if test else None


def _load_again(source: str | Path | None, reading: Reading, seed: int) -> Dataset:
    path = None if source is None or source == DIGITS else locate(source)
    return _load(path, Job(str(source), reading, ("train",)), seed, hold_out=reading.held_out)


def training_part(source: str | Path | None, reading: Reading, seed: int) -> Arrays:
    """The samples and class names that load_dataset gave for training."""
    data = _load_again(source, reading, seed)
    return data.train.x, np.array(data.classes)[data.train.y]


def held_out_part(source: str | Path | None, reading: Reading, seed: int) -> Arrays | None:
    """Those that it took out of the source for the test, if it took any."""
    if not reading.held_out:
        return None
    data = _load_again(source, reading, seed)
    return (data.test.x, np.array(data.classes)[data.test.y]) if data.test else None
