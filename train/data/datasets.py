"""Labelled samples: checked, numbered by class, and split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.errors import UserError
from fewbytes.files.arrays import unfold
from fewbytes.files.columns import list_names
from fewbytes.files.listing import TABLES
from fewbytes.front_ends.trigger import Trigger
from fewbytes.preparation import Preparation, describe_shape, require_finite
from fewbytes.sample import KINDS, SampleKind, SampleType, settle_sample_type
from fewbytes.schema import Schema
from train.data import copies, events, splits, windows
from train.data.downloads import locate
from train.data.labels import Labels, lookalikes, refuse_measurements
from train.data.readers import read_parts
from train.data.readers.load import DataLoad, LabelledArray, Part, Parts, Recording, require_size
from train.fleet import Samples

DIGITS = "digits"  # the source of the data set that ships inside scikit-learn
_LISTED_CLASSES = 50
Arrays = tuple[NDArray[Any], NDArray[Any]]  # samples and their labels


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Samples
    test: Samples | None
    classes: tuple[str, ...]
    source: str | None = None  # DIGITS or an absolute path, if it can be read again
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


def _as_array(samples: ArrayLike) -> NDArray[Any]:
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


def _labelled(found: LabelledArray, classes: Sequence[str], shape: Sequence[int] | None) -> Samples:
    """Samples whose labels must be among these classes."""
    x = _checked_samples(found.x, shape)
    return Samples(x, Labels.of(found.y, len(x)).numbered(classes))


def _for_test(found: LabelledArray, classes: Sequence[str], shape: Sequence[int] | None) -> Samples:
    """With their groups, over which the harness takes its intervals."""
    samples = _labelled(found, classes, shape)
    if found.groups is None or np.size(found.groups) != len(samples):
        return samples
    names, groups = np.unique(np.ravel(found.groups), return_inverse=True)
    named = tuple(map(str, names)) if found.has_named_groups else None
    return replace(samples, groups=groups, group_names=named)


def _grouped(samples: Samples, found: LabelledArray, *, is_cut: bool = False) -> Samples:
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


def _held_out(data: Dataset, found: LabelledArray, seed: int) -> Dataset:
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


def _untested(
    found: LabelledArray, shape: Sequence[int] | None, *, is_cut: bool = False
) -> Dataset:
    x = _checked_samples(found.x, shape)
    labels = Labels.of(found.y, len(x))
    if len(classes := labels.classes()) < 2:
        raise UserError(f"The data has one class only, {classes[0]!r}; add samples of another.")
    whole = _grouped(Samples(x, labels.numbered(classes)), found, is_cut=is_cut)
    return Dataset(whole, None, classes, reading=Schema(x.shape[1:], format="npy").settled())


def _with_given_test(data: Dataset, found: LabelledArray) -> Dataset:
    """A test part that the user chose stays as it is, but is named if it repeats the other."""
    test, notes = _for_test(found, data.classes, data.reading.shape), data.notes
    if count := round(len(test) * copies.share_found(test.x, data.train.x)):
        notes += (
            f"{count:,} of the {len(test):,} test samples are copies of training samples, so the "
            "error is optimistic; test on samples that training does not have.",
        )
    return replace(data, test=test, notes=notes)


def _checked_kind(kind: SampleKind | None) -> SampleKind | None:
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
    found = LabelledArray(_as_array(x), y, groups)
    data = _untested(found, shape)
    data = replace(data, reading=replace(data.reading, kind=_checked_kind(kind)))
    if test is not None:
        return _with_given_test(data, LabelledArray(_as_array(test[0]), test[1]))
    return _held_out(data, found, seed) if hold_out else data


def _read(path: Path | None, load: DataLoad) -> Parts:
    if path is None:
        from sklearn.datasets import load_digits

        load.refuse("pictures", "label", "ignore", "columns", "window", "events")
        digits = load_digits()
        load.set(kind=load.schema.kind or "picture", format="npy")
        parts: Parts = {"train": LabelledArray(digits.images.astype(np.uint8), digits.target)}
    else:
        parts = read_parts(path, load)
    if load.is_first and (load.schema.label or load.schema.width or load.format == "ts"):
        _require_class_labels(next(iter(parts.values())), load)
    if load.format not in (*TABLES, "picture", "sound", "impulse", "npy"):
        load.refuse("arrays of whole samples", "names")
    if load.format not in TABLES:
        load.refuse("files that are not tables", "sensor", "continuous")
    for role, part in parts.items():
        if isinstance(part, LabelledArray):
            flat = load.schema.events and not load.is_first  # whose shape is then the window's
            parts[role] = part if flat else replace(part, x=unfold(part.x, load.schema))
        elif not load.schema.events:
            parts[role] = windows.long_enough(part, load)
        if load.schema.events:
            parts[role] = events.as_recordings(parts[role], load)
    return parts


def _require_class_labels(part: Part, load: DataLoad) -> None:
    if isinstance(part, LabelledArray):
        refuse_measurements(Labels.of(part.y, len(part.x)).names, len(part.x), load.path)
    elif load.schema.label_at is not None:
        rows = sum(len(recording.readings) for recording in part)
        refuse_measurements([*{recording.label for recording in part}], rows, load.path)


def _as_tested(part: Part, load: DataLoad) -> LabelledArray:
    if isinstance(part, LabelledArray):
        return part
    return windows.testing_windows(events.cut_events(part, load), load)


def _groups_of(part: Part) -> NDArray[Any] | None:
    if isinstance(part, LabelledArray):
        return None if part.groups is None else np.ravel(part.groups).astype(str)
    return None if part[0].group is None else np.array([recording.group for recording in part])


def _with_useful_groups(part: Part, load: DataLoad) -> Part:
    """Groups that were found unasked count only if some can be held out with every class left."""
    is_asked = load.schema.group or "{group}" in (load.schema.names or "")
    if (groups := _groups_of(part)) is None:
        if load.schema.group and load.is_first:
            raise UserError(
                f"{load.path} has no column or key {load.schema.group!r} for --group; "
                "if the files' names say who made them, give --names."
            )
        return part
    y = (
        Labels.of(part.y, len(part.x)).index
        if isinstance(part, LabelledArray)
        else [r.label for r in part]
    )
    if is_asked or len(groups) != len(y):
        return part
    y, group = (np.unique(own, return_inverse=True)[1] for own in (y, groups))
    if np.median(np.bincount(np.unique(y * len(y) + group) // len(y))) > 1:
        return part
    load.notes.append("Most classes come from a single group, so the groups are not held out.")
    return (
        replace(part, groups=None)
        if isinstance(part, LabelledArray)
        else [replace(r, group=None) for r in part]
    )


def _with_test_part(
    data: Dataset, trained: NDArray[Any] | None, test: Part, load: DataLoad
) -> Dataset:
    """The user's own split stays as it is, but what is wrong with it is said."""
    found, notes, tested = _as_tested(test, load), [*data.notes], _groups_of(test)
    notes += [note for note in load.notes if note not in notes]
    if trained is not None and tested is not None:
        both = np.intersect1d(trained, tested).tolist()
        notes.append(
            f"The training and the test part share {len(both):,} groups ({list_names(both)}), "
            "so the error is optimistic; test on groups that training does not have."
            if both
            else "No group is in both the training and the test part."
        )
    elif trained is None:
        notes.append(splits.NO_GROUPS_GIVEN)
    data = _with_given_test(replace(data, notes=tuple(notes)), found)
    absent = sorted(
        set(range(len(data.classes))) - set(np.unique(data.test.y if data.test else []).tolist())
    )
    untested = (
        f"The test part has no sample of {list_names([repr(data.classes[y]) for y in absent])}; "
    )
    untested += "move the files away if that is no class."
    return replace(data, notes=(*data.notes, *[untested] * bool(absent)))


def _load(
    path: Path | None, load: DataLoad, seed: int, *, hold_out: bool, test_path: Path | None = None
) -> Dataset:
    parts = _read(path, load)
    train, test = _with_useful_groups(parts["train"], load), parts.get("test")
    hold_out = hold_out and test is None
    if isinstance(train, LabelledArray):
        data = _untested(train, load.schema.shape)
        if hold_out:
            data = _held_out(data, train, seed)
    else:
        train, held = windows.hold_out(train, load, seed) if hold_out else (train, [])
        found = windows.training_windows(events.cut_events(train, load), load)
        data = _untested(found, load.schema.shape, is_cut=True)
        if held:
            tested = _for_test(_as_tested(held, load), data.classes, data.reading.shape)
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
        test = _read(test_path, load)["test"]
    return _with_test_part(data, _groups_of(parts["train"]), test, load) if test else data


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
        kind=_checked_kind(kind),
        events=events,
        continuous=continuous,
    )
    tested = None if test is None else locate(test)
    wanted = ("train", "test") if test is None else ("train",)
    load = DataLoad("The default data" if path is None else str(path), asked, wanted, progress)
    found = None if path is None else locate(path)
    return _load(found, load, seed, hold_out=test is None, test_path=tested)


def _without_test(samples: Samples, test: Samples) -> Samples:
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
        load, part = DataLoad("The data", reading), LabelledArray(_as_array(source[0]), source[1])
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
        part = _with_useful_groups(next(iter(_read(path, load).values())), load)
        if role == "train" and not isinstance(part, LabelledArray):
            part = events.cut_events(part, load)
    if role == "test":
        return _for_test(_as_tested(part, load), classes, shape)
    if isinstance(part, LabelledArray):
        samples = _grouped(_labelled(part, classes, shape), part)
        if not without:
            return samples
        if not reading.window:
            return _without_test(samples, without)
        each = samples.x.reshape(len(samples), reading.window, -1)  # windows that were cut already
        part = [Recording(x, classes[y]) for x, y in zip(each, samples.y, strict=True)]
    if without and not (part := windows.without_test(part, without.x, load)):
        return without.take(np.arange(0))
    found = windows.training_windows(part, load)
    return _grouped(_labelled(found, classes, shape), found, is_cut=True)
