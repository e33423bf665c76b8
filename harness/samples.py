"""Which labelled samples each profile is measured on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from edge_runtime.scale import require_scale
from fewbytes.cli import note
from fewbytes.errors import UserError
from train.data import copies
from train.data.loading import read_again
from train.fleet import Fleet, Profile, Samples

Paths = str | Path | Mapping[str | None, str | Path] | None  # by profile; the key None is the rest


def parse_paths(fleet: Fleet, words: Sequence[str], option: str) -> dict[str | None, Path]:
    """An option's words, each PATH or NAME=PATH."""
    names, paths = [profile.name for profile in fleet.profiles], dict[str | None, Path]()
    for word in words:
        name, equals, path = word.partition("=")
        is_named = bool(equals) and not Path(word).exists()
        key = fleet.profile(name).name if is_named and "/" not in name else None
        if key in paths:
            raise UserError(
                f"{option} has two paths for {key or 'all profiles'}; give one, or name the "
                f"profile of each, as in {names[0]}=PATH."
            )
        paths[key] = Path(path if key else word).expanduser()  # shells leave a ~ after = alone
    return paths


def path_of(paths: Paths, name: str) -> str | Path | None:
    return paths.get(name, paths.get(None)) if isinstance(paths, Mapping) else paths


def _held_out(fleet: Fleet, profile: Profile, path: str | Path, whole: Samples) -> Samples | None:
    """The part that training held out, if this is the data that the profile was trained on.

    That is so if the data holds the stored test part. A fleet from split training stores only a
    digest of it, so the data is split again.
    """
    preparation, own = profile.encoder.preparation, fleet.test_of(profile)
    schema = preparation.reading
    if not schema.held_out:
        return None
    if own and copies.share_found(own.x, whole.x, schema) > 0.5:
        return own
    digest = copies.digest(own.x) if own else schema.test_digest
    seed = (profile if profile.has_own_data else fleet).training["seed"]
    with suppress(UserError):  # what could not be trained on, such as a single class
        held = read_again(path, preparation, fleet.classes, "test", seed=seed)
        if digest:
            return held if copies.digest(held.x) == digest else None
        # The first release stored no digest, and chose other recordings.
        if not schema.window and profile.metrics and profile.metrics.test_samples == len(held):
            return held
        note(f"{profile.name} has no record of its data, so all of {path} counts as unseen.")
    return None


def _read_test(fleet: Fleet, profile: Profile, path: str | Path) -> Samples:
    preparation = profile.encoder.preparation
    whole = read_again(Path(path), preparation, fleet.classes, "test")
    require_scale(preparation.flatten(whole.x), preparation)
    if held := _held_out(fleet, profile, path, whole):
        note(f"{profile.name} was trained on {path}, so only the part held out counts.")
    return held or whole


def load_tests(fleet: Fleet, paths: Paths = None, names: Sequence[str] = ()) -> dict[str, Samples]:
    """The samples for the named profiles, or for all: those at its path, else its own test part.

    Profiles that are given the same samples get the same object.
    """
    wanted = {fleet.profile(name).name for name in names}
    tests, read, distinct = dict[str, Samples](), dict[object, Samples](), dict[object, Samples]()
    for profile in fleet.profiles:
        if wanted and profile.name not in wanted:
            continue
        if (path := path_of(paths, profile.name)) is not None:
            key = (Path(path).resolve(), profile.name if profile.has_own_data else None)
            if key not in read:
                samples = _read_test(fleet, profile, path)
                values = (samples.x.shape, copies.digest(samples.x), samples.y.tobytes())
                read[key] = distinct.setdefault(values, samples)
            tests[profile.name] = read[key]
        elif (own := fleet.test_of(profile)) is not None:
            tests[profile.name] = own
        else:
            raise UserError(
                f"The fleet has no test part for {profile.name}; give labelled samples with "
                f"--test PATH for all profiles, or --test {profile.name}=PATH for each."
            )
    return tests


def share_tests(tests: Mapping[str, Samples]) -> list[list[str]]:
    """The profiles, grouped by their samples, with the largest group first."""
    groups: dict[Samples, list[str]] = {}
    for name, samples in tests.items():
        groups.setdefault(samples, []).append(name)
    return sorted(groups.values(), key=len, reverse=True)
