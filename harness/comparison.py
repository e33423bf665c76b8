"""The baselines of train.baselines, for the profiles that are measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from export.device.costs import matrix_instructions
from fewbytes.encoder import RAW
from harness.samples import Paths, path_of, share_tests
from train.baselines.compare import new_task, score, training_of
from train.baselines.result import METHODS, WHOLE_SAMPLE, Baseline
from train.baselines.task import Task
from train.fitting.workers import side_by_side
from train.fleet import Fleet, Profile, Samples
from train.fleets import training_samples
from train.progress import progress_bar

Job = tuple[Profile, Sequence[str]]  # with the methods to run for it


def _training_samples(
    fleet: Fleet, profile: Profile, test: Samples, path: str | Path | None
) -> Samples:
    """A fleet that keeps no test part cannot leave it out of the data, so it is lent this one."""
    if fleet.test_of(profile) is None:
        fleet, profile = replace(fleet, test=test), replace(profile, test=test)
    return training_samples(fleet, profile, path)


def _scored(task: Task, test: Samples, jobs: Sequence[Job], progress: bool) -> list[list[Baseline]]:
    if any("on-device" in methods for _, methods in jobs):
        _ = task.copies, task.ranking  # once, for all the workers

    def run(job: Job) -> list[Baseline]:
        return score(task, job[0], test, job[1], of_matrix=matrix_instructions)

    found = side_by_side(run, jobs)
    return list(progress_bar("Comparing", found, shown=progress, leave=False, total=len(jobs)))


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
    whole = [method for method in methods if method in WHOLE_SAMPLE]  # these share a classifier
    each = [[method] for method in methods if method not in whole]

    def source(name: str) -> object:
        """What its task is made from. Varying the samples is slow, so profiles share one."""
        profile = fleet.profile(name)
        own = profile.has_own_data and name
        return own, tests[name], path_of(data, name), training_of(fleet, profile)

    for _, names in groupby(tests, source):
        jobs = [
            (fleet.profile(name), some)
            for name in names
            for some in each * (name != RAW) + [whole] * (name in firsts)
            if some
        ]
        if not jobs:
            continue
        first = jobs[0][0]
        test = tests[first.name]
        train = _training_samples(fleet, first, test, path_of(data, first.name))
        found = _scored(new_task(fleet, first, train, test), test, jobs, progress)
        for (profile, _), own in zip(jobs, found, strict=True):
            baselines += [replace(b, profile=profile.name) if len(groups) > 1 else b for b in own]
    return baselines
