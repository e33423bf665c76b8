"""Fits a fleet, or more profiles for an existing one, in this process."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation, describe_shape
from train.data.datasets import Dataset
from train.devices import Device, require_names
from train.fitting.checkpoint import Checkpoint, job_digest
from train.fitting.joint import all_classes, train_jointly
from train.fitting.owner import Owner
from train.fitting.recipe import Recipe, Settings
from train.fleet import Fleet, Profile, Samples
from train.model.architecture import Architecture
from train.model.sizes import Choices, Counts, plan_profiles
from train.scaling import choose_preparation


def empty_fleet(
    classes: tuple[str, ...],
    preparation: Preparation,
    architecture: Architecture | None,
    settings: Settings,
) -> Fleet:
    spec = (architecture or Architecture()).spec(len(classes), preparation.x_shape)
    return Fleet(classes, preparation, spec, {}, (), None, settings.summary())


def _preparation(data: Dataset, settings: Settings) -> Preparation:
    return replace(choose_preparation(data.train.x, settings.spectrum), reading=data.reading)


def _train(
    owners: Sequence[Owner], base: Fleet, settings: Settings, path: Path | None, progress: bool
) -> Fleet:
    for owner in owners:
        base.class_numbers(owner.data.classes)
        shape = owner.preparation.x_shape
        if base.spec.takes_samples and shape != base.preparation.x_shape:
            raise UserError(
                f"A CNN takes samples of one shape, and these are {describe_shape(shape)} and "
                f"{describe_shape(base.preparation.x_shape)}; resize them, or use an MLP."
            )
    checkpoint = Checkpoint()
    if path:
        job = (base.spec, [owner.digest() for owner in owners])
        checkpoint = Checkpoint(path, job_digest(job, *base.classifier_weights.values()))
    for owner in owners:
        owner.search(base.spec.takes_samples, checkpoint, progress)
    start = max(checkpoint.states, default=0)
    return train_jointly(owners, base, settings, checkpoint, start, progress)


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
    preparation = _preparation(data, settings)
    plans = plan_profiles(preparation, d, bits, payload_bytes, settings.max_flash, raw)
    base = empty_fleet(data.classes, preparation, architecture, settings)
    owner = Owner(None, data, preparation, plans, settings)
    fleet = _train([owner], base, settings, checkpoint, progress)
    training = {"source": data.source, **fleet.profiles[0].training}
    return replace(fleet, test=data.test, training=training)


def device_owner(device: Device, settings: Settings) -> Owner:
    preparation = _preparation(device.data, settings)
    plans = plan_profiles(
        preparation, device.d, device.bits, device.payload_bytes, settings.max_flash
    )
    return Owner(device.name, device.data, preparation, plans, settings)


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
    owners = [device_owner(device, settings) for device in devices]
    classes = all_classes([device.data.classes for device in devices])
    base = join or empty_fleet(classes, owners[0].preparation, architecture, settings)
    fleet = _train(owners, base, settings, checkpoint, progress)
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
    checkpoint: Path | None = None,
    progress: bool = False,
) -> Profile:
    """Train a projection and its transition against the fleet's classifier, with its recipe."""
    recipe = Recipe(**fleet.training["recipe"]) if "recipe" in fleet.training else None
    settings = Settings(effort, seed, projection=fleet.training["projection"], recipe=recipe)
    data = Dataset(samples, fleet.test, fleet.classes)
    owner = Owner(None, data, fleet.preparation, [choices], settings)
    return _train([owner], fleet, settings, checkpoint, progress).profiles[0]
