"""From a data set to what a fit takes: its preparation, its bytes, and the sizes to choose from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation, describe_shape
from train.data.datasets import Dataset
from train.fitting.checkpoint import job_digest
from train.fitting.front_ends.choice import choose_front_end
from train.fitting.recipe import Recipe, Settings
from train.fitting.search import trial_size
from train.fitting.signals import Copies
from train.fitting.training_set import Fold, TrainingSet
from train.fleet import Samples
from train.model.sizes import Choices
from train.scaling import choose_preparation

# The sizes that each profile may take behind a preparation. It refuses one that cannot fit.
Sizing = Callable[[Preparation], Sequence[Choices]]


@dataclass(frozen=True)
class Request:
    """The profiles that are wanted of one training set."""

    samples: TrainingSet
    choices: Sequence[Choices]  # for each profile, the sizes that the search may pick from
    test: Samples | None  # raw; it is scored at the end, and nothing else sees it
    folds: Sequence[Fold] | None = None  # for the search, if it may not draw its own
    raw: Samples | None = None  # the training samples before their preparation, to make junk from

    def digest(self, settings: Settings) -> str:
        """Differs between any two jobs that must not share a checkpoint."""
        own = self.samples
        job = (own.name, own.classes, own.preparation.to_json(), self.choices, settings)
        return job_digest(job, own.x, own.y, *(() if own.groups is None else (own.groups,)))


def training_set(
    name: str | None, data: Dataset, preparation: Preparation, settings: Settings
) -> TrainingSet:
    """Behind a preparation that is settled, with the varied copies that the recipe asks for."""
    train, variety = data.train, settings.recipe.variety if settings.recipe else 0
    if not variety or not _is_time_first(preparation):
        x = preparation(train.x)
        return TrainingSet(name, x, train.y, train.groups, data.classes, preparation)
    copies = Copies(train.x, preparation, settings.seed)
    count = copies.final_count(variety, settings.effort)

    def prepare(windows: NDArray[Any]) -> NDArray[np.uint8]:
        return preparation(windows.reshape(len(windows), -1))

    x = np.concatenate([copies.prepared(prepare, variety, copy) for copy in range(count)])
    y = np.tile(train.y, count)
    return TrainingSet(name, x, y, train.groups, data.classes, preparation, None, count, variety)


def _is_time_first(preparation: Preparation) -> bool:
    return preparation.sample_type.kind == "signal" and not preparation.sample_type.channels_first


def _is_channels_first(preparation: Preparation) -> bool:
    return preparation.sample_type.kind == "signal" and preparation.sample_type.channels_first


def _chooses_front_end(preparation: Preparation, settings: Settings, wants_raw: bool) -> bool:
    if settings.front_end == "none" or settings.spectrum is not False:
        return False
    if settings.front_end == "auto":
        return _is_time_first(preparation) and not (wants_raw or settings.recipe)
    if not _is_time_first(preparation):
        is_turned = _is_channels_first(preparation)
        cure = "swap the last two axes" if is_turned else "if they are, say so with --kind signal"
        raise UserError(
            f"--front-end {settings.front_end} takes signals with time first, which samples of "
            f"{describe_shape(preparation.shape)} are not taken to be; {cure}."
        )
    return True


def _describe(preparation: Preparation) -> str:
    if not preparation.front_ends and not preparation.trigger:
        return "Front end: none; W takes the readings."
    costs = preparation.costs_on("cortex-m4")
    return (
        f"Front end: {preparation.describe_front_ends()}\n"
        f"  It takes a device {costs.flash_bytes:,} bytes of constants and {costs.ram_bytes:,} of "
        f"RAM, and about {costs.instructions:,} instructions a sample on a Cortex-M4 (modelled)."
    )


def new_request(
    name: str | None,
    data: Dataset,
    sizing: Sizing,
    settings: Settings,
    progress: bool,
    *,
    wants_raw: bool = False,
) -> Request:
    """With a preparation of its own. A raw profile or a CNN gets a front end only if asked."""
    plain = choose_preparation(data.train.x, settings.spectrum)
    plain = replace(plain, reading=data.reading, trigger=data.trigger).settled(data.train.x)
    folds = None
    if _chooses_front_end(plain, settings, wants_raw):
        empty = np.empty((0, 0), np.uint8)
        unfilled = TrainingSet(name, empty, data.train.y, data.train.groups, data.classes, plain)
        samples, folds = choose_front_end(
            unfilled,
            data.train,
            lambda each: trial_size(sizing(each), each, len(data.classes)),
            settings,
            progress,
        )
        if samples.count < len(data.train):
            varied = replace(settings, recipe=Recipe(variety=samples.variety))
            samples = training_set(name, data, samples.preparation, varied)
    else:
        samples = training_set(name, data, plain, settings)
    if progress and (folds is not None or samples.preparation.front_ends):
        note(_describe(samples.preparation))
    elif progress and settings.front_end == "auto" and _is_channels_first(plain):
        note(
            "No front end was tried, since a device streams one instant at a time and these "
            "signals have their channels first; x.swapaxes(-1, -2) often lowers the error."
        )
    return Request(samples, sizing(samples.preparation), data.test, folds, data.train)
