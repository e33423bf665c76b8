"""Training in memory: a new fleet, or more profiles for an existing one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fewbytes.preparation import Preparation
from train.baselines.projections import rows_for_fold, within_reach
from train.data.datasets import Dataset
from train.data.labels import in_order
from train.devices import Device, require_names
from train.fitting.fit import fit_profiles
from train.fitting.recipe import Recipe, Settings
from train.fitting.request import Request, new_request, training_set
from train.fleet import UNKNOWN_PERCENT, Fleet, Profile, Samples
from train.model.architecture import Architecture, leaves_size_open
from train.model.sizes import Choices, Counts, plan_profiles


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
    share = UNKNOWN_PERCENT if settings.unknown_percent is None else settings.unknown_percent
    training = settings.summary() | {"unknown_percent": share}
    return Fleet(classes, preparation, spec, {}, (), None, training)


def _with_projection(request: Request, settings: Settings) -> Request:
    """A projection that is not learned is one of the baselines', and limits the sizes."""
    if (kind := settings.projection) == "learned":
        return request
    samples = request.samples
    limits = samples.count, samples.preparation.m, len(np.unique(samples.y))
    fixed = partial(replace, fixed_projection=partial(rows_for_fold, kind, settings.seed))
    return replace(
        request,
        samples=fixed(samples),
        choices=[within_reach(own, kind, *limits) for own in request.choices],
        folds=request.folds and [(fixed(trained), held) for trained, held in request.folds],
    )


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
    sizing = partial(
        plan_profiles, d=d, bits=bits, budgets=payload_bytes, max_flash=settings.max_flash, raw=raw
    )
    wants_raw = raw or bool(architecture and not architecture.kind.endswith("mlp"))
    request = new_request(None, data, sizing, settings, progress, wants_raw=wants_raw)
    request = _with_projection(request, settings)
    base = empty_fleet(data.classes, request.samples.preparation, architecture, settings)
    is_open = leaves_size_open(architecture)
    fleet = fit_profiles(base, [request], settings, checkpoint, progress, sizes_classifier=is_open)
    training = {"source": data.source, **fleet.profiles[0].training}
    return replace(fleet, test=data.test, training=training)


def device_request(
    device: Device, settings: Settings, progress: bool = False, *, for_cnn: bool = False
) -> Request:
    sizing = partial(
        plan_profiles,
        d=device.d,
        bits=device.bits,
        budgets=device.payload_bytes,
        max_flash=settings.max_flash,
    )
    request = new_request(device.name, device.data, sizing, settings, progress, wants_raw=for_cnn)
    return _with_projection(request, settings)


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
    for_cnn = not (join.spec if join else architecture or Architecture()).kind.endswith("mlp")
    requests = [device_request(device, settings, progress, for_cnn=for_cnn) for device in devices]
    classes = all_classes([device.data.classes for device in devices])
    base = join or empty_fleet(classes, requests[0].samples.preparation, architecture, settings)
    is_open = not join and leaves_size_open(architecture)
    fleet = fit_profiles(base, requests, settings, checkpoint, progress, sizes_classifier=is_open)
    profiles = []
    for profile, data in zip(fleet.profiles, (device.data for device in devices), strict=True):
        test = data.test and replace(data.test, y=fleet.class_numbers(data.classes)[data.test.y])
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
    unknown_percent: float | None = None,
    checkpoint: Path | None = None,
    progress: bool = False,
) -> Profile:
    """Train a projection and its transition against the fleet's classifier, with its recipe."""
    recipe = None
    if stored := fleet.training.get("recipe"):
        recipe = Recipe(**stored | {"frozen": False})  # a fixed W won only at the fleet's own sizes
    settings = Settings(
        effort,
        seed,
        projection=fleet.training["projection"],
        max_flash=max_flash,
        recipe=recipe,
        unknown_percent=unknown_percent,
    )
    data = Dataset(samples, fleet.test, fleet.classes)
    prepared = training_set(None, data, fleet.preparation, settings)
    request = Request(prepared, [choices], fleet.test, raw=samples)
    request = _with_projection(request, settings)
    return fit_profiles(fleet, [request], settings, checkpoint, progress).profiles[0]
