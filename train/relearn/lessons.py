"""Adds raw samples and logged results to the payloads that a profile keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from train.data.copies import fingerprints
from train.data.datasets import Dataset
from train.data.more import MoreData
from train.fitting.augmentation import Batches
from train.fitting.held_back import held_back
from train.fitting.made_up import made_up_junk
from train.fitting.recipe import Recipe, Settings
from train.fitting.request import training_set
from train.fitting.sending import most_augmented, sender, sent, training_payloads
from train.fitting.torch_setup import best_device, seed_torch
from train.fleet import Profile, Samples
from train.payloads import NO_CLASS, Payloads, Role, sample_keys
from train.relearn.logs import Logged

Keys = NDArray[np.uint64]

_BATCH = 64


def keys_of(samples: Samples) -> Keys:
    return sample_keys(fingerprints(samples.x))


def relabelled(keys: Keys, y: NDArray[np.int64], given: Keys, labels: NDArray[Any]) -> NDArray[Any]:
    """y, but with the given label wherever the key is one of the given ones."""
    if not len(given):
        return y
    order = np.argsort(given)
    at = order[np.searchsorted(given, keys, sorter=order).clip(max=len(given) - 1)]
    return np.where(given[at] == keys, labels[at], y)


@dataclass(frozen=True, eq=False)
class Lesson:
    """All that one profile is to be trained on."""

    profile: Profile
    payloads: Payloads

    @classmethod
    def of(cls, profile: Profile, test: Samples | None) -> "Lesson":
        """With what it keeps. Of the first release that is only the test part.

        W has seen every other sample, so there the test part must also set the threshold.
        """
        if profile.payloads:
            return cls(profile, profile.payloads)
        test = test or Samples(np.empty((0, *profile.encoder.preparation.shape)), np.arange(0))
        levels = profile.encoder.levels(test.x)
        tested = Payloads.of(Role.TEST, levels, test.y, keys_of(test), test.groups)
        return cls(profile, tested.validated_on_test())

    def corrected(self, keys: Keys, y: NDArray[np.int64]) -> "Lesson":
        """A sample that comes again is kept once, with its latest label."""
        own = self.payloads
        return replace(self, payloads=replace(own, y=relabelled(own.keys, own.y, keys, y)))

    def extended(self, *parts: Payloads) -> "Lesson":
        """With the rows whose samples it does not have yet."""
        news = Payloads.joined(parts)
        news = news.take(~np.isin(news.keys, self.payloads.keys))
        return replace(self, payloads=Payloads.joined([self.payloads, news]))

    def validation(self, clean: Payloads, groups: NDArray[Any] | None, seed: int) -> Payloads:
        """Those of some new samples that are held back."""
        is_held = held_back(clean.y, groups, seed)
        if not self.profile.payloads:  # then there is no telling which of them W was trained on
            is_held &= clean.y >= len(self.profile.encoder.classes)
        return Payloads.of(Role.VALIDATION, clean.levels, clean.y, clean.keys, groups).take(is_held)


def with_samples(lessons: Sequence[Lesson], data: MoreData, seed: int) -> list[Lesson]:
    """For profiles that share a preparation and a recipe."""
    keys = keys_of(data.train)
    for samples in filter(None, (data.whole, data.test)):
        given = keys if samples is data.train else keys_of(samples)
        lessons = [lesson.corrected(given, samples.y) for lesson in lessons]
    is_new = ~np.all([np.isin(keys, lesson.payloads.keys) for lesson in lessons], axis=0)
    if is_new.any():
        lessons = _with_new_samples(lessons, data.train.take(is_new), keys[is_new], seed)
    if not (test := data.test):
        return list(lessons)
    x, keys = lessons[0].profile.encoder.preparation(test.x), keys_of(test)
    return [
        each.extended(Payloads.of(Role.TEST, sent(x, sender(each.profile.encoder)), test.y, keys))
        for each in lessons
    ]


def _with_new_samples(
    lessons: Sequence[Lesson], new: Samples, keys: Keys, seed: int
) -> list[Lesson]:
    first = lessons[0].profile
    preparation, recipe = first.encoder.preparation, Recipe(**first.training["recipe"])
    numbers, y = np.unique(new.y, return_inverse=True)
    data = Dataset(replace(new, y=y), None, tuple(map(str, numbers)))
    samples = training_set(None, data, preparation, Settings("quick", seed, recipe=recipe))
    seed_torch(seed, best_device())
    statistics = samples.statistics(recipe.centre)
    batches = Batches(statistics, preparation.x_type, recipe, _BATCH)
    senders = [sender(lesson.profile.encoder) for lesson in lessons]
    extended, made = [], training_payloads(samples.x, keys, batches, senders)
    for lesson, by, own in zip(lessons, senders, made, strict=True):
        clean = Payloads.of(Role.TRAINING, sent(samples.x[: len(new)], by), new.y, keys)
        parts = [own.renumbered(numbers), lesson.validation(clean, new.groups, seed)]
        if not lesson.payloads.having(Role.JUNK):
            junk = made_up_junk(new.x, preparation, statistics, seed)
            parts.append(Payloads.of(Role.JUNK, sent(junk, by), NO_CLASS, 0))
        extended.append(lesson.extended(*parts))
    return extended


def _augmented_alike(new: Payloads, known: Payloads, bits: int, seed: int) -> Payloads:
    """Copies of payloads that have no sample, moved as augmentation moved those of others."""
    rng = np.random.default_rng(seed)
    clean, copies = known.having(Role.TRAINING), known.having(Role.AUGMENTED)
    source = relabelled(copies.keys, np.full(len(copies), -1), clean.keys, np.arange(len(clean)))
    moves = (copies.levels.astype(np.int16) - clean.levels[source])[source >= 0]
    count = most_augmented(len(new), 16 * new.levels.shape[1])
    rows = rng.integers(len(new), size=count if len(moves) else 0)
    moved = new.levels[rows] + rng.choice(moves, len(rows)) * rng.choice((-1, 1), (len(rows), 1))
    levels = moved.clip(0, 2**bits - 1).astype(np.uint8)
    return Payloads.of(Role.AUGMENTED, levels, new.y[rows], new.keys[rows])


def with_results(lesson: Lesson, logged: Logged, y: NDArray[np.int64], seed: int) -> Lesson:
    lesson = lesson.corrected(logged.keys, y)
    is_new = ~np.isin(logged.keys, lesson.payloads.keys)
    if not (clean := Payloads.of(Role.TRAINING, logged.levels, y, logged.keys).take(is_new)):
        return lesson
    copies = _augmented_alike(clean, lesson.payloads, lesson.profile.encoder.bits, seed)
    return lesson.extended(clean, copies, lesson.validation(clean, logged.groups[is_new], seed))
