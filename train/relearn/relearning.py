"""The whole job of relearning, in memory and on a stored fleet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fewbytes import storage
from fewbytes.cli import note
from fewbytes.errors import UserError
from train.data.labels import lookalikes
from train.data.more import Source
from train.fitting.calibrating import calibrated
from train.fitting.profiles import measured
from train.fitting.recipe import Settings
from train.fleet import Fleet
from train.relearn.balance import balanced
from train.relearn.changes import Change, change
from train.relearn.course import Course
from train.relearn.history import save_relearned
from train.relearn.refit import refit
from train.store import FLEET, fleet_lock, load_fleet


@dataclass(frozen=True, eq=False)
class Relearned:
    fleet: Fleet
    changes: tuple[Change, ...]  # for each profile


class ClearlyWorse(UserError):
    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes = changes
        worse = next(each for each in changes if each.is_worse)
        assert worse.old
        super().__init__(
            f"The new classifier is clearly worse, so the fleet stays as it was: {worse.profile} "
            f"would err on {worse.old.after_percent:.1f}% of the old classes instead of "
            f"{worse.old.before_percent:.1f}%; check the labels, or give --force."
        )


def relearn(
    fleet: Fleet,
    data: Source | None = None,
    *,
    test: Source | None = None,
    devices: Mapping[str, Source] | None = None,
    results: str | Path | Sequence[str | Path] = (),
    labels: str | Path | None = None,
    unknown_percent: float | None = None,
    effort: str | None = None,
    seed: int = 0,
    force: bool = False,
    progress: bool = False,
) -> Relearned:
    """A fleet with a new classifier and transitions behind the same devices.

    data and test are raw samples: a path, a Dataset, or samples and labels. devices has the same
    for devices with data of their own. results are a server's logs, which the table labels names.
    The effort and the share of ? are the fleet's unless they are given. Unless it is forced, it
    raises ClearlyWorse rather than return a classifier that is.
    """
    results = [results] if isinstance(results, str | Path) else results
    settings = Settings(effort or fleet.training["effort"], seed, unknown_percent=unknown_percent)
    if bool(results) != (labels is not None):
        raise UserError("--results and --labels go together; give both.")
    if test is not None and data is None:
        raise UserError("--test goes with --data; give both.")
    if fleet.knows_junk and data is None and unknown_percent is None and not (results or devices):
        raise UserError("There is nothing new to learn; give --data, or --results and --labels.")

    course = Course(fleet, seed, progress)
    course.add_first_data()
    if data is not None:
        course.add_data(None, data, test)
    for device, source in (devices or {}).items():
        course.add_data(device, source, None)
    if labels is not None:
        course.add_results(results, labels)
    course.require_old_classes()
    if not force:
        _refuse_lookalikes(course.classes, fleet.classes)
    relearned = _taught(fleet, course, settings, progress)
    if not force and any(each.is_worse for each in relearned.changes):
        raise ClearlyWorse(relearned.changes)
    return relearned


def _refuse_lookalikes(classes: Sequence[str], known: Sequence[str]) -> None:
    for name in classes[len(known) :]:
        if alike := [other for other in classes if other != name and lookalikes([name, other])]:
            raise UserError(
                f"{name!r} would be a new class beside {alike[0]!r}; spell them alike if they are "
                "one, or give --force."
            )


def _taught(old: Fleet, course: Course, settings: Settings, progress: bool) -> Relearned:
    asked, lessons = settings.unknown_percent, [*course.lessons.values()]
    training = old.training | {"unknown_percent": old.unknown_percent if asked is None else asked}
    spec = replace(old.spec, classes=len(course.classes))
    new = Fleet(course.classes, old.preparation, spec, {}, (), course.tests[None], training)
    new, earlies = refit(old, new, lessons, settings.effort, settings.seed, progress)
    new, earlies = balanced(new, earlies, lessons)
    profiles, changes = [], []
    for profile, lesson, early in zip(new.profiles, lessons, earlies, strict=True):
        before, payloads = lesson.profile, lesson.payloads
        share = (
            before.training.get("unknown_percent", old.unknown_percent) if asked is None else asked
        )
        profile = calibrated(new, replace(profile, payloads=payloads), early, share)
        changes.append(change(old, new, profile, early, payloads))
        clipped = before.metrics.clipped_percent if before.metrics else 0.0  # W is the same
        profile = replace(
            profile,
            metrics=measured(new, profile, clipped),
            training=before.training | {"unknown_percent": share, "relearned": True},
            test=course.tests.get(profile.name),
            payloads=payloads.bounded(profile.encoder.bits),
            first_metrics=before.flashed_metrics,
        )
        profiles.append(profile)
    return Relearned(replace(new, profiles=tuple(profiles)), tuple(changes))


def relearn_fleet(folder: str | Path, data: Source | None = None, **choices: Any) -> Relearned:
    """Relearn a stored fleet as relearn does, and save it. Its earlier classifier is kept."""
    folder = Path(folder)
    with fleet_lock(folder):
        old = load_fleet(folder)
        storage.require_replaceable(folder, FLEET)
        relearned = relearn(old, data, **choices)
        kept = save_relearned(folder, old, relearned.fleet)
        if choices.get("progress"):
            note(f"The earlier classifier is kept in {kept}; --undo goes back to it.")
        return replace(relearned, fleet=load_fleet(folder))
