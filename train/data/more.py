"""Reads more data for a fleet, as its own was read, but with classes that it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train.data import copies, datasets, events
from train.data.datasets import Dataset
from train.data.downloads import locate
from train.data.labels import Labels
from train.data.loading import (
    DIGITS,
    as_tested,
    as_trained,
    read_source,
    with_useful_groups,
    without_test,
)
from train.data.readers.load import DataLoad, LabelledArray, Parts
from train.fleet import Samples

Source = str | Path | tuple[ArrayLike, ArrayLike] | Dataset


@dataclass(frozen=True, eq=False)
class MoreData:
    classes: tuple[str, ...]  # a fleet's, and then the new ones
    train: Samples
    test: Samples | None
    whole: Samples  # train, and what it would have of the fleet's test part


def _more_parts(source: Source, load: DataLoad) -> Parts:
    if isinstance(source, tuple):
        return {load.wanted[0]: LabelledArray(datasets.as_array(source[0]), source[1])}
    if not isinstance(source, Dataset):
        return read_source(None if source == DIGITS else locate(source), load)
    if (source.trigger and source.trigger.to_json()) != (load.trigger and load.trigger.to_json()):
        raise UserError(
            "These samples were not cut by the fleet's trigger; give their path instead."
        )
    parts = {"train": source.train, "test": source.test}
    if "train" not in load.wanted:
        parts = {"test": source.test or source.train}
    return {
        role: LabelledArray(own.x, Labels([*source.classes], own.y), own.groups, None, False)
        for role, own in parts.items()
        if own and role in load.wanted
    }


def read_more(
    source: Source,
    test: Source | None,
    preparation: Preparation,
    classes: Sequence[str],
    *,
    without: Samples | None,
) -> MoreData:
    """As read_again, but with any new classes, and with a test part only if one is given."""
    reading, shape, trigger = preparation.reading, preparation.shape, preparation.trigger
    name = str(source) if isinstance(source, str | Path) else "The data"
    load = DataLoad(name, reading, ("train", "test")[: 1 + (test is None)], trigger=trigger)
    parts = _more_parts(source, load)
    if test is not None:
        name = str(test) if isinstance(test, str | Path) else "The test data"
        parts |= _more_parts(test, DataLoad(name, reading, ("test",), trigger=trigger))
    for part in parts.values():
        y = part.y if isinstance(part, LabelledArray) else [recording.label for recording in part]
        classes = Labels.of(
            y, len(part.x if isinstance(part, LabelledArray) else part)
        ).appended_to(classes)
    part = with_useful_groups(parts["train"], load)
    if not isinstance(part, LabelledArray):
        part = events.cut_events(part, load)
    train = whole = as_trained(part, load, classes, shape, None)
    if without and not reading.window:
        train = without_test(whole, without)
    elif without and copies.share_found(without.x, whole.x, reading):
        train = as_trained(part, load, classes, shape, without)
    tested = parts.get("test") and datasets.for_test(as_tested(parts["test"], load), classes, shape)
    return MoreData(tuple(classes), train, tested or None, whole)
