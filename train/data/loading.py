"""Loads a data set from files, for training and again later as a fleet has recorded."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.files.arrays import unfold
from fewbytes.files.columns import list_names
from fewbytes.files.listing import TABLES
from fewbytes.preparation import Preparation
from fewbytes.sample import SampleKind
from fewbytes.schema import Schema
from train.data import copies, datasets, events, splits, windows
from train.data.datasets import Dataset
from train.data.downloads import locate
from train.data.labels import Labels, refuse_measurements
from train.data.readers import read_parts
from train.data.readers.load import DataLoad, LabelledArray, Part, Parts, Recording
from train.fleet import Samples

DIGITS = "digits"  # the source of the data set that ships inside scikit-learn


def _read_digits(load: DataLoad) -> Parts:
    from sklearn.datasets import load_digits

    load.refuse("pictures", "label", "ignore", "columns", "window", "events")
    load.set(kind=load.schema.kind or "picture", format="npy")
    digits = load_digits()
    return {"train": LabelledArray(digits.images.astype(np.uint8), digits.target)}


def _require_class_labels(part: Part, load: DataLoad) -> None:
    """Labels in a column or after a series may be a measurement instead."""
    if not isinstance(part, LabelledArray):
        if load.schema.label_at is not None:
            rows = sum(len(recording.readings) for recording in part)
            refuse_measurements([*{recording.label for recording in part}], rows, load.path)
    elif load.schema.label or load.schema.width or load.format == "ts":
        refuse_measurements(Labels.of(part.y, len(part.x)).names, len(part.x), load.path)


def _as_events(part: Part, load: DataLoad) -> list[Recording]:
    """Each of any length, since the trigger cuts its window only later."""
    if isinstance(part, LabelledArray) and load.is_first:  # afterwards the shape is the window's
        part = replace(part, x=unfold(part.x, load.schema))
    return events.as_recordings(part, load)


def _as_samples(part: Part, load: DataLoad) -> Part:
    """Samples in their shape, or recordings that fill a window."""
    if isinstance(part, LabelledArray):
        return replace(part, x=unfold(part.x, load.schema))
    return windows.long_enough(part, load)


def read_source(path: Path | None, load: DataLoad) -> Parts:
    parts = read_parts(path, load) if path else _read_digits(load)
    if load.is_first:
        _require_class_labels(next(iter(parts.values())), load)
    if load.format not in (*TABLES, "picture", "sound", "impulse", "npy"):
        load.refuse("arrays of whole samples", "names")
    if load.format not in TABLES:
        load.refuse("files that are not tables", "sensor", "continuous")
    prepared = _as_events if load.schema.events else _as_samples
    return {role: prepared(part, load) for role, part in parts.items()}


def as_tested(part: Part, load: DataLoad) -> LabelledArray:
    if isinstance(part, LabelledArray):
        return part
    return windows.testing_windows(events.cut_events(part, load), load)


def _groups_of(part: Part) -> NDArray[Any] | None:
    if isinstance(part, LabelledArray):
        return None if part.groups is None else np.ravel(part.groups).astype(str)
    return None if part[0].group is None else np.array([recording.group for recording in part])


def _groups_per_class(part: Part, groups: NDArray[Any]) -> float:
    """The median."""
    if isinstance(part, LabelledArray):
        labels = Labels.of(part.y, len(part.x))
    else:
        labels = Labels.of([recording.label for recording in part], len(part))
    y = labels.index.astype(np.int64)
    if len(groups) != len(y):  # which is refused later
        return np.inf
    pairs = np.unique(y * len(y) + np.unique(groups, return_inverse=True)[1])
    return float(np.median(np.bincount(pairs // len(y))))


def with_useful_groups(part: Part, load: DataLoad) -> Part:
    """Groups that were found unasked count only if some can be held out with every class left."""
    groups, asked = _groups_of(part), load.schema.group
    if groups is None and asked and load.is_first:
        raise UserError(
            f"{load.path} has no column or key {asked!r} for --group; "
            "if the files' names say who made them, give --names."
        )
    is_asked = asked or "{group}" in (load.schema.names or "")
    if groups is None or is_asked or _groups_per_class(part, groups) > 1:
        return part
    load.notes.append("Most classes come from a single group, so the groups are not held out.")
    if isinstance(part, LabelledArray):
        return replace(part, groups=None)
    return [replace(recording, group=None) for recording in part]


def _describe_groups(train: Part, test: Part) -> list[str]:
    trained, tested = _groups_of(train), _groups_of(test)
    if trained is None:
        return [splits.NO_GROUPS_GIVEN]
    if tested is None:
        return []
    if not (both := np.intersect1d(trained, tested).tolist()):
        return ["No group is in both the training and the test part."]
    return [
        f"The training and the test part share {len(both):,} groups ({list_names(both)}), "
        "so the error is optimistic; test on groups that training does not have."
    ]


def _with_test_part(data: Dataset, train: Part, test: Part, load: DataLoad) -> Dataset:
    """The user's own split stays as it is, but what is wrong with it is said."""
    found = as_tested(test, load)
    news = [note for note in load.notes if note not in data.notes]
    data = replace(data, notes=(*data.notes, *news, *_describe_groups(train, test)))
    data = datasets.with_given_test(data, found)
    tested = np.bincount(data.test.y if data.test else [], minlength=len(data.classes))
    if absent := list_names([repr(data.classes[y]) for y in np.flatnonzero(tested == 0)]):
        note = f"The test part has no sample of {absent}; move the files away if that is no class."
        return replace(data, notes=(*data.notes, note))
    return data


def _load(
    path: Path | None, load: DataLoad, seed: int, *, hold_out: bool, test_path: Path | None = None
) -> Dataset:
    parts = read_source(path, load)
    train, test = with_useful_groups(parts["train"], load), parts.get("test")
    hold_out = hold_out and test is None
    if isinstance(train, LabelledArray):
        data = datasets.untested(train, load.schema.shape)
        if hold_out:
            data = datasets.with_held_out(data, train, seed)
    else:
        train, held = windows.hold_out(train, load, seed) if hold_out else (train, [])
        found = windows.training_windows(events.cut_events(train, load), load)
        data = datasets.untested(found, load.schema.shape, is_cut=True)
        if held:
            tested = datasets.for_test(as_tested(held, load), data.classes, data.reading.shape)
            data = replace(data, test=tested)
    reading = replace(load.schema, shape=data.reading.shape, held_out=hold_out).settled()
    if data.test:
        reading = replace(reading, test_digest=copies.digest(data.test.x))
    source = DIGITS if path is None else str(path.resolve())
    data = replace(
        data, source=source, reading=reading, notes=(*load.notes, *data.notes), trigger=load.trigger
    )
    if test_path:
        load = DataLoad(
            str(test_path), data.reading, ("test",), load.progress, trigger=load.trigger
        )
        test = read_source(test_path, load)["test"]
    return _with_test_part(data, parts["train"], test, load) if test else data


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
    names: str | None = None,
    group: str | int | None = None,
    sensor: str | None = None,
    kind: SampleKind | None = None,
    events: bool = False,
    continuous: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> Dataset:
    """Read any form in docs/data.md; with no path, scikit-learn's digits."""

    def listed(given: Sequence[str | int]) -> tuple[str, ...]:
        return (given,) if isinstance(given, str) else tuple(map(str, given))

    if any(count is not None and count < 1 for count in (window, stride)):
        raise UserError("The window and the stride count readings; give 1 or more.")
    if stride and events:
        raise UserError("With --events a trigger decides where windows start; leave out --stride.")
    if stride and not window:
        raise UserError("--stride is the step between windows; give --window too.")
    if order and (order not in ("rows", "columns") or not shape):
        raise UserError(
            "--order says how flat rows fill a shape; give rows or columns, and --shape."
        )
    asked = Schema(
        shape=tuple(shape or ()),
        order=order,
        label=None if label is None else str(label),
        ignore=listed(ignore),
        columns=listed(columns),
        window=window,
        stride=stride,
        names=names,
        group=None if group is None else str(group),
        sensor=sensor,
        kind=datasets.checked_kind(kind),
        events=events,
        continuous=continuous,
    )
    tested = None if test is None else locate(test)
    wanted = ("train", "test") if test is None else ("train",)
    load = DataLoad("The default data" if path is None else str(path), asked, wanted, progress)
    found = None if path is None else locate(path)
    return _load(found, load, seed, hold_out=test is None, test_path=tested)


def without_test(samples: Samples, test: Samples) -> Samples:
    """A group that is mostly in the test part goes altogether."""
    is_tested = copies.tested_samples(samples.x, samples.y, test.x)
    if (groups := samples.groups) is not None:
        is_tested |= (2 * np.bincount(groups, is_tested) > np.bincount(groups))[groups]
    return samples.take(~is_tested) if is_tested.any() else samples


def read_again(
    source: str | Path | tuple[ArrayLike, ArrayLike],
    preparation: Preparation,
    classes: Sequence[str],
    role: str = "train",
    *,
    without: Samples | None = None,
    seed: int | None = None,
) -> Samples:
    """The "train" or "test" part of a source, read and numbered as a fleet's data was.

    A source that is not split counts as that part, unless a seed says to split it as training did.
    The training part has no reading of the samples in without, wherever the source holds them now.
    """
    reading, shape = preparation.reading, preparation.shape
    part: Part
    if isinstance(source, tuple):
        load, part = (
            DataLoad("The data", reading),
            LabelledArray(datasets.as_array(source[0]), source[1]),
        )
    else:
        path = None if source == DIGITS else locate(source)
        load = DataLoad(
            str(source), reading, (role if seed is None else "train",), trigger=preparation.trigger
        )
        if seed is not None:
            data = _load(path, load, seed, hold_out=reading.held_out)
            if not (samples := data.train if role == "train" else data.test):
                raise UserError(f"Nothing of {source} is held out; give test samples of their own.")
            return replace(samples, y=Labels([*data.classes], samples.y).numbered(classes))
        part = with_useful_groups(next(iter(read_source(path, load).values())), load)
        if role == "train" and not isinstance(part, LabelledArray):
            part = events.cut_events(part, load)
    if role == "test":
        return datasets.for_test(as_tested(part, load), classes, shape)
    return as_trained(part, load, classes, shape, without)


def as_trained(
    part: Part,
    load: DataLoad,
    classes: Sequence[str],
    shape: Sequence[int],
    without: Samples | None,
) -> Samples:
    """Of samples, or of recordings whose events are cut already."""
    reading = load.schema
    if isinstance(part, LabelledArray):
        samples = datasets.grouped(datasets.labelled(part, classes, shape), part)
        if not without:
            return samples
        if not reading.window:
            return without_test(samples, without)
        each = samples.x.reshape(len(samples), reading.window, -1)  # windows that were cut already
        part = [Recording(x, classes[y]) for x, y in zip(each, samples.y, strict=True)]
    if without and not (part := windows.without_test(part, without.x, load)):
        return without.take(np.arange(0))
    found = windows.training_windows(part, load)
    return datasets.grouped(datasets.labelled(found, classes, shape), found, is_cut=True)
