"""Training in memory: a new fleet, or more profiles for an existing one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewbytes.cli import note
from fewbytes.preparation import Preparation
from train.baselines.projections import rows_for_fold, within_reach
from train.data.datasets import Dataset
from train.data.labels import in_order
from train.devices import Device, require_names
from train.fitting.fit import Request, fit_profiles
from train.fitting.recipe import Recipe, Settings
from train.fitting.training_set import TrainingSet
from train.fleet import Fleet, Profile, Samples
from train.model.architecture import Architecture
from train.model.sizes import Choices, Counts, plan_profiles
from train.scaling import choose_preparation


def all_classes(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Every device's classes: in their common order, or else sorted, as one data set's are."""
    if all(names == lists[0] for names in lists):
        return tuple(lists[0])
    return in_order({name for names in lists for name in names})


def empty_fleet(
    classes: tuple[str, ...],
    preparation: Preparation,
    architecture: Architecture | None,
    settings: Settings,
) -> Fleet:
    spec = (architecture or Architecture()).spec(len(classes), preparation.x_type)
    return Fleet(classes, preparation, spec, {}, (), None, settings.summary())


def _preparation(data: Dataset, settings: Settings, progress: bool) -> Preparation:
    preparation = choose_preparation(data.train.x, settings.spectrum)
    if progress and preparation.front_ends:
        note(preparation.describe_front_ends())
    return replace(preparation, reading=data.reading).settled(data.train.x)


def _request(
    name: str | None,
    data: Dataset,
    preparation: Preparation,
    choices: Sequence[Choices],
    settings: Settings,
) -> Request:
    x, y, kind, fixed = preparation(data.train.x), data.train.y, settings.projection, None
    if kind != "learned":
        choices = [
            within_reach(own, kind, len(x), x.shape[1], len(np.unique(y))) for own in choices
        ]
        fixed = partial(rows_for_fold, kind, settings.seed)
    samples = TrainingSet(name, x, y, data.train.groups, data.classes, preparation, fixed)
    return Request(samples, choices, data.test)


def fit(
    data: Dataset,
    d: Counts = None,
    bits: Counts = None,
    *,
    payload_bytes: Counts = None,
    raw: bool = False,
    architecture: Architecture | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
    **choices: Any,
) -> Fleet:
    """Train a classifier with one profile for each d and each byte budget (default: d = 4, 6, 10).

    bits is one width for all profiles, or one for each. raw adds the profile that sends the whole
    sample. The other choices are the fields of Settings, such as effort, seed and max_flash.
    A call that is interrupted goes on from its checkpoint file when it is repeated.
    """
    settings = Settings(**choices)
    preparation = _preparation(data, settings, progress)
    sizes = plan_profiles(preparation, d, bits, payload_bytes, settings.max_flash, raw)
    request = _request(None, data, preparation, sizes, settings)
    base = empty_fleet(data.classes, preparation, architecture, settings)
    fleet = fit_profiles(base, [request], settings, checkpoint, progress)
    training = {"source": data.source, **fleet.profiles[0].training}
    return replace(fleet, test=data.test, training=training)


def device_request(device: Device, settings: Settings, progress: bool = False) -> Request:
    preparation = _preparation(device.data, settings, progress)
    sizes = plan_profiles(
        preparation, device.d, device.bits, device.payload_bytes, settings.max_flash
    )
    return _request(device.name, device.data, preparation, sizes, settings)


def fit_devices(
    devices: Sequence[Device],
    *,
    join: Fleet | None = None,
    architecture: Architecture | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
    **choices: Any,
) -> Fleet:
    """Train a classifier, and a profile for each device on that device's own data.

    With a fleet to join, its classifier is kept instead, and the result has only the new profiles.
    The other arguments are those of fit.
    """
    settings = Settings(**choices)
    require_names([d.name for d in devices], [p.name for p in join.profiles] if join else ())
    requests = [device_request(device, settings, progress) for device in devices]
    classes = all_classes([device.data.classes for device in devices])
    base = join or empty_fleet(classes, requests[0].samples.preparation, architecture, settings)
    fleet = fit_profiles(base, requests, settings, checkpoint, progress)
    profiles = []
    for profile, data in zip(fleet.profiles, (device.data for device in devices), strict=True):
        test = data.test and Samples(data.test.x, fleet.class_numbers(data.classes)[data.test.y])
        training = profile.training | {"source": data.source}
        profiles.append(replace(profile, training=training, test=test))
    return replace(fleet, profiles=tuple(profiles))


def fit_profile(
    fleet: Fleet,
    samples: Samples,
    choices: Choices,
    *,
    effort: str = "normal",
    seed: int = 0,
    max_flash: int | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> Profile:
    """Train a projection and its transition against the fleet's classifier, with its recipe."""
    recipe = Recipe(**fleet.training["recipe"]) if "recipe" in fleet.training else None
    settings = Settings(
        effort, seed, projection=fleet.training["projection"], max_flash=max_flash, recipe=recipe
    )
    data = Dataset(samples, fleet.test, fleet.classes)
    request = _request(None, data, fleet.preparation, [choices], settings)
    return fit_profiles(fleet, [request], settings, checkpoint, progress).profiles[0]
