"""Gathers all that a fleet is to relearn from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.files.columns import list_names
from train.data.labels import Labels
from train.data.loading import DIGITS
from train.data.more import MoreData, Source, read_more
from train.fleet import Fleet, Profile, Samples
from train.payloads import Payloads, Role
from train.relearn.lessons import Lesson, keys_of, relabelled, with_results, with_samples
from train.relearn.logs import read_labels, read_results


class Course:
    """The classes, each profile's lesson and the raw test parts, as they grow."""

    def __init__(self, fleet: Fleet, seed: int, progress: bool) -> None:
        self._fleet, self._seed, self._progress = fleet, seed, progress
        self.classes = fleet.classes
        self.lessons = {p.name: Lesson.of(p, fleet.test_of(p)) for p in fleet.profiles}
        # By the name of a device that has its own data, and under None for all other profiles.
        self.tests = {None: fleet.test} | {p.name: p.test for p in fleet.profiles if p.has_own_data}

    def _profiles(self, device: str | None) -> list[Profile]:
        return [p for p in self._fleet.profiles if (p.name if p.has_own_data else None) == device]

    def add_first_data(self) -> None:
        """The first release kept no payloads, so they are made from its data, if that is there."""
        for device in self.tests:
            if bare := [profile for profile in self._profiles(device) if not profile.payloads]:
                source = (bare[0] if device else self._fleet).training.get("source")
                if source and (source == DIGITS or Path(source).exists()):
                    self._add(device, bare, self._read(device, source, None))

    def add_data(self, device: str | None, data: Source, test: Source | None) -> None:
        first, *others = self._fleet.profiles
        if device is None and first.has_own_data and not others:
            device = first.name
        if not (profiles := self._profiles(device)):
            own = list_names([name for name in self.tests if name])
            raise UserError(
                f"Only {own} have data of their own; give their samples as --device NAME PATH, "
                "and those of any other profile with --data."
                if own
                else "No device of this fleet has data of its own; give the samples with --data."
            )
        more = self._read(device, data, test)
        if self._progress:
            note(f"Read {len(more.train):,} training and {len(more.test or ()):,} test samples.")
        self._add(device, profiles, more)

    def _read(self, device: str | None, data: Source, test: Source | None) -> MoreData:
        preparation = self._profiles(device)[0].encoder.preparation
        return read_more(data, test, preparation, self.classes, without=self.tests[device])

    def _add(self, device: str | None, profiles: Sequence[Profile], data: MoreData) -> None:
        self.classes = data.classes
        lessons = with_samples([self.lessons[p.name] for p in profiles], data, self._seed)
        self.lessons |= {lesson.profile.name: lesson for lesson in lessons}
        tested = lessons[0].payloads.having(Role.TEST)
        parts = [part for part in (self.tests[device], data.test) if part]
        self.tests[device] = _raw_test(parts, tested) if parts else None

    def add_results(self, results: Sequence[str | Path], labels: str | Path) -> None:
        encoders = [profile.encoder for profile in self._fleet.profiles]
        for name, logged in read_results(results, read_labels(labels), encoders).items():
            named = Labels.of(logged.labels, len(logged.labels))
            self.classes = named.appended_to(self.classes)
            y = named.numbered(self.classes)
            self.lessons[name] = with_results(self.lessons[name], logged, y, self._seed)
            if self._progress:
                note(f"The labels name {len(y):,} results of {name}.")

    def require_old_classes(self) -> None:
        for profile in (each for each in self._fleet.profiles if not each.payloads):
            payloads = self.lessons[profile.name].payloads
            needed = (
                payloads.having(Role.TEST).y
                if profile.has_own_data
                else range(len(self._fleet.classes))
            )
            missing = np.setdiff1d(needed, payloads.having(Role.TRAINING).y)
            if len(missing) or not payloads.having(Role.JUNK):
                option = f"--device {profile.name} PATH" if profile.has_own_data else "--data"
                names = list_names([repr(self.classes[k]) for k in missing]) or "its classes"
                raise UserError(
                    f"{profile.name} is from a release that kept no payloads, and there are no "
                    f"samples of {names}; give its training data this once, with {option}."
                )


def _raw_test(parts: Sequence[Samples], tested: Payloads) -> Samples:
    """The first part, and of any second the samples that have joined the test part."""
    keys = [keys_of(part) for part in parts]
    test = replace(parts[0], y=relabelled(keys[0], parts[0].y, tested.keys, tested.y))
    is_added = np.isin(keys[-1], tested.keys) & ~np.isin(keys[-1], keys[0])
    return test.joined(parts[-1].take(is_added)) if is_added.any() else test
