"""The baselines of train.baselines, for the profiles that are measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from export.device.costs import matrix_instructions
from fewbytes.encoder import RAW
from harness.samples import Paths, path_of, share_tests
from train.baselines.compare import new_task, score, training_of
from train.baselines.result import METHODS, WHOLE_SAMPLE, Baseline
from train.fleet import Fleet, Profile, Samples
from train.fleets import training_samples
from train.progress import progress_bar


def _training_samples(
    fleet: Fleet, profile: Profile, test: Samples, path: str | Path | None
) -> Samples:
    """A fleet that keeps no test part cannot leave it out of the data, so it is lent this one."""
    if fleet.test_of(profile) is None:
        fleet, profile = replace(fleet, test=test), replace(profile, test=test)
    return training_samples(fleet, profile, path)


def compare_profiles(
    fleet: Fleet,
    tests: Mapping[str, Samples],
    data: Paths = None,
    *,
    methods: Sequence[str] = METHODS,
    progress: bool = False,
) -> list[Baseline]:
    """Each profile's baselines. data says where the training samples are, if they have moved.

    A baseline that sends the whole sample is run once for the profiles that share their test
    samples. It names the first of them if other profiles have other samples.
    """
    groups, baselines = share_tests(tests), list[Baseline]()
    firsts = {names[0] for names in groups}
    shared: object = None  # what the task was made from: varying its samples is slow
    for name in progress_bar("Comparing", tests, shown=progress, leave=False):
        own = [m for m in methods if (name in firsts if m in WHOLE_SAMPLE else name != RAW)]
        if own:
            profile, test, path = fleet.profile(name), tests[name], path_of(data, name)
            key = profile.has_own_data and name, test, path, training_of(fleet, profile)
            if key != shared:
                train = _training_samples(fleet, profile, test, path)
                shared, task = key, new_task(fleet, profile, train, test)
            found = score(task, profile, test, own, progress, matrix_instructions)
            baselines += [replace(b, profile=name) if len(groups) > 1 else b for b in found]
    return baselines
