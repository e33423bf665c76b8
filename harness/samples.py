"""Which labelled samples each profile is measured on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from edge_runtime.scale import require_scale
from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train.data.datasets import Arrays, held_out_part, labelled, read_test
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


class _Source:
    """A path that is read once, for all the profiles that read it alike."""

    def __init__(self, fleet: Fleet, path: str | Path, preparation: Preparation) -> None:
        self._fleet, self._path, self._preparation = fleet, path, preparation
        self.whole = self._labelled(read_test(path, preparation.reading))
        self._held_out: dict[int, Samples | None] = {}  # by seed

    def _labelled(self, arrays: Arrays) -> Samples:
        return labelled(*arrays, self._fleet.classes, self._preparation.shape)

    def held_out_for(self, profile: Profile) -> Samples | None:
        """The part that training held out, if this is the data that the profile was trained on.

        A fleet from split training has neither the path nor the samples, but it knows how many
        they were and how many it got wrong.
        """
        reading, metrics, fleet = self._preparation.reading, profile.metrics, self._fleet
        if not (reading.held_out and metrics and 1 < len(self.whole) / metrics.test_samples < 16):
            return None
        if (seed := profile.training["seed"]) not in self._held_out:
            self._held_out[seed] = None
            with suppress(UserError):  # what could not be trained on, such as a single class
                arrays = held_out_part(self._path, reading, seed)
                self._held_out[seed] = arrays and self._labelled(arrays)
        held, own = self._held_out[seed], fleet.test_of(profile)
        if held is None or len(held) != metrics.test_samples:
            return None
        if own is not None:
            return held if np.array_equal(held.x, own.x) else None
        wrong = np.sum(fleet.logits(profile, profile.encoder.levels(held.x)).argmax(1) != held.y)
        return held if abs(wrong - metrics.error_percent * len(held) / 100) < 0.5 else None


def load_tests(fleet: Fleet, paths: Paths = None, names: Sequence[str] = ()) -> dict[str, Samples]:
    """The samples for the named profiles, or for all: those at its path, else its own test part.

    Profiles that are given the same samples get the same object.
    """
    wanted = {fleet.profile(name).name for name in names}
    tests, sources = dict[str, Samples](), dict[tuple[object, ...], _Source]()
    for profile in fleet.profiles:
        if wanted and profile.name not in wanted:
            continue
        path, preparation = path_of(paths, profile.name), profile.encoder.preparation
        if path is not None:
            if (
                key := (Path(path).resolve(), preparation.shape, preparation.reading)
            ) not in sources:
                sources[key] = _Source(fleet, path, preparation)
            require_scale(preparation.flatten(sources[key].whole.x), preparation)
            if held := sources[key].held_out_for(profile):
                note(f"{profile.name} was trained on {path}, so only the part held out counts.")
            tests[profile.name] = held or sources[key].whole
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
