"""Earlier classifiers: each stays a whole fleet, in classifiers/NUMBER-ID."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from fewbytes import storage
from fewbytes.errors import UserError
from train.fleet import Fleet
from train.store import CLASSIFIERS, FLEET, IN_SERVICE, fleet_lock, load_fleet, write_fleet


def _keep_old(place: str, old: Path, stage: Path) -> None:
    storage.keep_users_files(old, stage, skip=IN_SERVICE)
    for name in IN_SERVICE:
        if (old / name).exists():
            storage.link_tree(old / name, stage / CLASSIFIERS / place / name)


def _replace(folder: Path, old: Fleet, new: Callable[[str], Fleet]) -> Path:
    """In one step. new is given the name under which the old fleet is kept."""
    numbers = (path.name.partition("-")[0] for path in folder.glob(f"{CLASSIFIERS}/*"))
    place = f"{1 + max(map(int, filter(str.isdecimal, numbers)), default=0)}-{old.classifier_id}"
    with storage.staged_folder(folder, FLEET, partial(_keep_old, place)) as stage:
        write_fleet(new(place), stage)
    return folder / CLASSIFIERS / place


def save_relearned(folder: Path, old: Fleet, new: Fleet) -> Path:
    """Returns where the old fleet is kept."""
    return _replace(
        folder, old, lambda place: replace(new, training=new.training | {"relearned_from": place})
    )


def undo_relearning(folder: str | Path) -> Fleet:
    """Go back to the classifier before the last relearning. The one that is undone is kept too."""
    folder = Path(folder)
    with fleet_lock(folder):
        fleet = load_fleet(folder)
        if not (place := fleet.training.get("relearned_from")):
            raise UserError(f"{folder} has its first classifier, so there is nothing to undo.")
        earlier = load_fleet(folder / CLASSIFIERS / place)
        tags = {profile.encoder.tag for profile in earlier.profiles}
        if added := [profile.name for profile in fleet.profiles if profile.encoder.tag not in tags]:
            raise UserError(
                f"{added[0]} was added after the last relearning, and its devices need this "
                "classifier; relearn with the right labels instead, or retire it first."
            )
        tags = {profile.encoder.tag for profile in fleet.profiles}  # a retired one stays so
        staying = tuple(profile for profile in earlier.profiles if profile.encoder.tag in tags)
        _replace(folder, fleet, lambda _: replace(earlier, profiles=staying))
        return load_fleet(folder)
