"""A fleet on disk. docs/reference.md describes the folder."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes import cli, storage
from fewbytes.calibration import Calibration
from fewbytes.encoder import Encoder
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from fewbytes.projection import from_arrays
from train.fleet import Fleet, Metrics, Profile, Prototypes, Samples
from train.model.architecture import ClassifierSpec
from train.payloads import Payloads

VERSION = 2
DEFAULT_FLEET = Path("fleet")
FLEET, CLASSIFIER, TEST = "fleet.json", "classifier.safetensors", "test.safetensors"
PROFILE, WEIGHTS, PAYLOADS = "profile.json", "weights.safetensors", "payloads.safetensors"
PROFILES, RETIRED, DEVICE, SERVER = "profiles", "retired", "device", "server"
REPORT, EARLIER, CLASSIFIERS = "report.html", "earlier", "classifiers"
IN_SERVICE = (FLEET, CLASSIFIER, TEST, storage.CHECKSUMS, PROFILES)
_OF_ONE_FLEET = (*IN_SERVICE, RETIRED, CLASSIFIERS, DEVICE, SERVER, REPORT)
_PROTOTYPES = ("prototypes", "prototype_radii")
_held_locks: set[tuple[int, Path]] = set()  # with the thread that holds each


def _write_arrays(path: Path, arrays: dict[str, NDArray[Any]]) -> None:
    from safetensors.numpy import save

    # safetensors writes an array's memory as it lies, whatever its strides.
    path.write_bytes(save({k: np.asarray(v, order="C") for k, v in arrays.items()}))


def _read_arrays(path: Path) -> dict[str, Any]:
    from safetensors.numpy import load_file  # training in memory does without it

    return load_file(path)


def _test_fields(test: Samples | None) -> dict[str, Any]:
    names = {"test_group_names": test.group_names} if test and test.group_names else {}
    return {"has_test": test is not None, **names}


def _write_test(folder: Path, test: Samples | None) -> None:
    if test is not None:
        groups = {} if test.groups is None else {"groups": test.groups}
        _write_arrays(folder / TEST, {"x": test.x, "y": test.y, **groups})


def _read_test(folder: Path, fields: dict[str, Any]) -> Samples | None:
    if not fields["has_test"]:
        return None
    storage.verify(folder, TEST)
    names = tuple(fields.get("test_group_names", ())) or None
    return Samples(**_read_arrays(folder / TEST), group_names=names)


def require_writable(folder: Path, overwrite: bool) -> None:
    if (folder / FLEET).exists() and not overwrite:
        raise UserError(
            f"{folder} already holds a fleet that devices may depend on; "
            "give another --fleet, or --overwrite to replace it."
        )
    storage.require_replaceable(folder, FLEET)


@contextmanager
def fleet_lock(folder: Path) -> Iterator[None]:
    """Refuse every other training of this fleet. The holder may take it again."""
    place = folder.resolve()
    path = place.with_name(f".{place.name}.lock")
    if (holder := (threading.get_ident(), path)) in _held_locks:
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which ends with the process
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise FileNotFoundError  # its holder has just removed it, and another may follow
        except (BlockingIOError, FileNotFoundError):
            raise UserError(
                f"Another command is training {folder}; wait for it, or give another --fleet."
            ) from None
        _held_locks.add(holder)
        try:
            yield
        finally:
            _held_locks.remove(holder)
            path.unlink(missing_ok=True)


def _sums(folder: Path) -> set[tuple[Path, bytes]]:
    """These stand for all the stored files of a fleet."""
    paths = (*folder.glob(storage.CHECKSUMS), *folder.glob(f"{PROFILES}/*/{storage.CHECKSUMS}"))
    return {(path.relative_to(folder), path.read_bytes()) for path in paths}


def _set_aside(earlier: Path, old: Path, stage: Path) -> None:
    """Keep all of the old fleet at earlier in the stage, unless the stage repeats it exactly.

    Its server export also stays where it is, so that a server goes on serving the old devices.
    """
    if _sums(old) and _sums(old) <= _sums(stage):
        storage.keep_users_files(old, stage)
        return
    for name in _OF_ONE_FLEET:
        if (old / name).exists():
            storage.link_tree(old / name, stage / earlier / name)
    storage.keep_users_files(old, stage, skip=set(_OF_ONE_FLEET) - {SERVER})


def _tell_of_earlier(earlier: Path, folder: Path, fleet: Fleet) -> None:
    tags = {}
    for path in sorted(earlier.glob(f"{PROFILES}/*/{PROFILE}")):
        with suppress(UserError, KeyError):  # a damaged fleet may be replaced too
            tags[path.parent.name] = storage.read_json(path, "profile", VERSION)["tag"]
    staying = {profile.encoder.tag for profile in fleet.profiles}
    ending = [f"{tag:06x} ({name})" for name, tag in tags.items() if tag not in staying]
    cli.note(f"The old fleet is kept whole in {earlier}; delete that when no device needs it.")
    if not ending:
        return
    cli.note(
        f"These tags end: {', '.join(ending)}. Once {folder / SERVER} is exported for the new "
        "fleet, devices that were flashed with them will be refused. To serve both fleets:"
    )
    shared = [name for name, tag in tags.items() if tag in staying]  # a tag is served only once
    for module, *arguments in (
        *(("train.profiles", "--fleet", earlier, "--retire", name) for name in shared),
        ("export.server", "--fleet", earlier),
        ("export.server", "--fleet", folder),
        ("server_runtime", "--model", folder / SERVER, "--model", earlier / SERVER),
    ):
        cli.note(f"  {cli.command(str(module), *arguments)}")


def save_fleet(fleet: Fleet, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write the fleet in one step. One that it overwrites moves, whole, to earlier/NUMBER in it."""
    folder = Path(folder)
    with fleet_lock(folder):
        require_writable(folder, overwrite)
        taken = [int(path.name) for path in folder.glob(f"{EARLIER}/*") if path.name.isdecimal()]
        earlier = Path(EARLIER, str(max(taken, default=0) + 1))
        with storage.staged_folder(folder, FLEET, partial(_set_aside, earlier)) as stage:
            write_fleet(fleet, stage)
        if (folder / earlier).exists():
            _tell_of_earlier(folder / earlier, folder, fleet)


def write_fleet(fleet: Fleet, stage: Path) -> None:
    digest = fleet.classifier_digest
    fields = {
        "classifier": asdict(fleet.spec),
        "classifier_sha256": digest,
        **_test_fields(fleet.test),
        "training": fleet.training,
        "classes": fleet.classes,
        "preparation": fleet.preparation.to_json(),
    }
    storage.write_json(stage / FLEET, "fleet", VERSION, fields)
    _write_arrays(stage / CLASSIFIER, fleet.classifier_weights)
    _write_test(stage, fleet.test)
    for profile in fleet.profiles:
        _write_profile(profile, digest, stage)


def save_profile(profile: Profile, fleet: Fleet, folder: Path) -> None:
    """Add a profile that was trained for this fleet to its stored copy, touching nothing else."""
    digest = fleet.classifier_digest
    if storage.read_json(folder / FLEET, "fleet", VERSION)["classifier_sha256"] != digest:
        raise UserError(f"{folder} was replaced while {profile.name} was trained; add it again.")
    _write_profile(profile, digest, folder)


def _write_profile(profile: Profile, digest: str, folder: Path) -> None:
    encoder = profile.encoder
    place = folder / PROFILES / profile.name
    if place.exists():
        raise UserError(f"{folder} already has a profile {profile.name}; retire it first.")
    with storage.staged_folder(place, PROFILE) as stage:
        fields = {
            "name": encoder.name,
            "tag": encoder.tag,
            "d": encoder.d,
            "bits": encoder.bits,
            "classifier_sha256": digest,
            "metrics": profile.metrics and asdict(profile.metrics),
            "first_metrics": profile.first_metrics and asdict(profile.first_metrics),
            "flashed_classes": len(encoder.classes),
            "calibration": asdict(profile.calibration),
            "has_payloads": profile.payloads is not None,
            **_test_fields(profile.test),
            "training": profile.training,
            "preparation": encoder.preparation.to_json() if profile.has_own_data else None,
        }
        storage.write_json(stage / PROFILE, "profile", VERSION, fields)
        arrays: dict[str, NDArray[Any]] = {
            **encoder.projection.arrays(),
            "transition_weight": profile.transition_weight,
            "transition_bias": profile.transition_bias,
            **dict(zip(_PROTOTYPES, profile.prototypes or (), strict=False)),
        }
        _write_arrays(stage / WEIGHTS, arrays)
        _write_test(stage, profile.test)
        if profile.payloads is not None:
            _write_arrays(stage / PAYLOADS, profile.payloads.arrays(encoder.bits))


def _preparation(fields: dict[str, Any], test: Samples | None) -> Preparation:
    """The first release did not store what a sample is, so its test samples tell."""
    return Preparation.from_json(fields["preparation"]).settled(test.x if test else None)


def _load_profile(
    folder: Path, preparation: Preparation, classes: tuple[str, ...], digest: str
) -> Profile:
    storage.verify(folder, PROFILE, WEIGHTS)
    fields = storage.read_json(folder / PROFILE, "profile", VERSION)
    arrays = _read_arrays(folder / WEIGHTS)
    test = _read_test(folder, fields)
    if fields["preparation"]:
        preparation = _preparation(fields, test)
    projection = from_arrays(arrays, preparation.m)
    flashed = classes[: fields.get("flashed_classes")]
    encoder = Encoder(fields["name"], preparation, projection, fields["bits"], flashed)
    if encoder.tag != fields["tag"] or digest != fields["classifier_sha256"]:
        raise UserError(f"{folder} belongs to another fleet; move it out of this one.")
    payloads = None
    if fields.get("has_payloads"):
        storage.verify(folder, PAYLOADS)
        stored = _read_arrays(folder / PAYLOADS)
        payloads = Payloads.from_arrays(stored, encoder.d, encoder.bits)
    metrics, first = (
        Metrics(**own) if (own := fields.get(key)) else None for key in ("metrics", "first_metrics")
    )
    return Profile(
        encoder,
        arrays["transition_weight"],
        arrays["transition_bias"],
        metrics,
        fields["training"],
        test,
        Calibration(**fields.get("calibration", {})),
        payloads,
        Prototypes(*map(arrays.__getitem__, _PROTOTYPES)) if _PROTOTYPES[0] in arrays else None,
        first,
    )


def load_fleet(folder: str | Path = DEFAULT_FLEET) -> Fleet:
    folder = Path(folder)
    if not (folder / FLEET).is_file():
        raise UserError(f"There is no fleet in {folder}; make one with python -m train.")
    fields = storage.read_json(folder / FLEET, "fleet", VERSION)
    storage.verify(folder, FLEET, CLASSIFIER)
    test = _read_test(folder, fields)
    classes, preparation = tuple(fields["classes"]), _preparation(fields, test)
    places = [place for place in (folder / PROFILES).glob("[!.]*") if place.is_dir()]
    if not places:
        raise UserError(f"{folder / PROFILES} is missing or empty; restore it from a copy.")
    digest = fields["classifier_sha256"]
    profiles = [_load_profile(place, preparation, classes, digest) for place in places]
    profiles.sort(key=lambda p: (p.encoder.payload_bytes, p.encoder.d, p.name))
    return Fleet(
        classes,
        preparation,
        ClassifierSpec(**fields["classifier"]),
        _read_arrays(folder / CLASSIFIER),
        tuple(profiles),
        test,
        fields["training"],
    )


def retire_profile(folder: str | Path, name: str) -> Path:
    """Move a profile out of service, and return where it is kept."""
    folder = Path(folder)
    fleet = load_fleet(folder)
    profile = fleet.profile(name)
    if len(fleet.profiles) == 1:
        raise UserError(f"{name} is this fleet's last profile; add another before retiring it.")
    (folder / RETIRED).mkdir(exist_ok=True)
    earlier = len(list((folder / RETIRED).iterdir()))
    place = folder / RETIRED / f"{earlier + 1}-{profile.name}-{profile.encoder.tag:06x}"
    return (folder / PROFILES / profile.name).rename(place)
