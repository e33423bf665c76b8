"""Training into a folder: a new fleet, or one more profile for a stored one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from fewbytes.projection import Projection
from fewbytes.sparse import flash_bytes
from train.data.datasets import Dataset
from train.data.loading import DIGITS, read_again
from train.devices import Device, require_names
from train.fleet import Fleet, Profile, Samples, pick_profile
from train.model.sizes import Choices, plan_profiles, renamed
from train.store import fleet_lock, load_fleet, require_writable, save_fleet, save_profile

Data = str | Path | tuple[ArrayLike, ArrayLike] | None  # a path, or samples and labels


def checkpoint_file(folder: Path, job: str) -> Path:
    """Beside the fleet, so that an unfinished fit never touches it."""
    folder = folder.resolve()
    return folder.with_name(f".{folder.name}.{job}.checkpoint")


def create_fleet(
    folder: str | Path,
    data: Dataset | Sequence[Device],
    *,
    overwrite: bool = False,
    **settings: Any,
) -> Fleet:
    """Fit a fleet as train.fit or train.fit_devices does, and save it. Call again to resume."""
    folder = Path(folder)
    with fleet_lock(folder):
        require_writable(folder, overwrite)
        from train.training import fit, fit_devices

        checkpoint = checkpoint_file(folder, "train")
        if isinstance(data, Dataset):
            fleet = fit(data, checkpoint=checkpoint, **settings)
        else:
            fleet = fit_devices(data, checkpoint=checkpoint, **settings)
        save_fleet(fleet, folder, overwrite=overwrite)
        checkpoint.unlink(missing_ok=True)
    return fleet


def add_devices(
    folder: str | Path, devices: Sequence[Device], **settings: Any
) -> tuple[Profile, ...]:
    """Train and save a profile for each device, on its own data, against the frozen classifier."""
    from train.training import fit_devices

    require_names([device.name for device in devices])  # before the first one names a file
    folder = Path(folder)
    checkpoint = checkpoint_file(folder, f"add.{devices[0].name}")
    with fleet_lock(folder):
        joined = fit_devices(devices, join=load_fleet(folder), checkpoint=checkpoint, **settings)
        for profile in joined.profiles:
            save_profile(profile, joined, folder)
        checkpoint.unlink(missing_ok=True)
    return joined.profiles


def training_samples(fleet: Fleet, profile: Profile | None = None, data: Data = None) -> Samples:
    """What a profile, or else the fleet, was trained on: read again, or taken from data.

    The samples have their groups, and none of the test part's readings.
    """
    own = profile if profile and profile.has_own_data else None
    training, test = (own.training, own.test) if own else (fleet.training, fleet.test)
    preparation = own.encoder.preparation if own else fleet.preparation
    if data is None:
        data = training.get("source")
        if data is None or not (data == DIGITS or Path(data).exists()):
            raise UserError(
                f"The training data is not at {data or 'a known path'}; give it with --data."
            )
    # A fleet from split training keeps no samples, so only its seed can find the test part.
    seed = training["seed"] if test is None and preparation.reading.held_out else None
    samples = read_again(data, preparation, fleet.classes, without=test, seed=seed)
    if len(np.unique(samples.y)) < 2:
        raise UserError("Beside the fleet's test part, the data has under two classes; give more.")
    return samples


def _matching_profile(fleet: Fleet, choices: Choices) -> Profile | None:
    """Another device's own profile is no match: it was trained on other data."""
    names = {size.name for size in choices}
    found = [profile for profile in fleet.profiles if profile.name in names]
    return pick_profile(found) if found else None


def _is_over(profile: Profile, max_flash: int | None) -> bool:
    encoder = profile.encoder
    if max_flash is None or not isinstance(encoder.projection, Projection):
        return False
    return flash_bytes(encoder.projection.weights) + encoder.preparation.flash_bytes > max_flash


def add_profile(
    folder: str | Path,
    d: int | None = None,
    bits: int | None = None,
    *,
    payload_bytes: int | None = None,
    data: Data = None,
    max_flash: int | None = None,
    effort: str = "normal",
    seed: int = 0,
    unknown_percent: float | None = None,
    progress: bool = False,
) -> Profile:
    """Return the stored fleet's profile of this size, training and saving it first if need be.

    data is a path or (samples, labels); by default, what the fleet was trained on is read again.
    """
    if (d is None) == (payload_bytes is None):
        raise UserError("A new profile needs a size; give either d or payload_bytes.")
    folder = Path(folder)
    with fleet_lock(folder):
        fleet = load_fleet(folder)
        (choices,) = plan_profiles(fleet.preparation, d, bits, payload_bytes, max_flash)
        too_large = {profile.name for profile in fleet.profiles if _is_over(profile, max_flash)}
        wanted, choices = choices[0].name, renamed(choices, too_large)
        if not choices:
            raise UserError(
                f"The fleet's {wanted} takes more flash than --max-flash {max_flash:,}; "
                "give another --d, or --bytes."
            )
        if profile := _matching_profile(fleet, choices):
            if progress:
                note(f"The fleet already has {profile.name}, so the new device can share it.")
            return profile
        samples = training_samples(fleet, None, data)

        from train.training import fit_profile

        checkpoint = checkpoint_file(folder, choices[0].name)
        profile = fit_profile(
            fleet,
            samples,
            choices,
            effort=effort,
            seed=seed,
            unknown_percent=unknown_percent,
            max_flash=max_flash,
            checkpoint=checkpoint,
            progress=progress,
        )
        save_profile(profile, fleet, folder)
        checkpoint.unlink(missing_ok=True)
    if progress and (untaught := [repr(fleet.classes[k]) for k in profile.calibration.untaught]):
        note(
            f"The data has no samples of {list_names(untaught)}, so {profile.name} never answers "
            "that; teach it with python -m train.relearn."
        )
    return profile
