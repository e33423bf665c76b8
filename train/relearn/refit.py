"""Trains the transitions and the classifier further, on payloads alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fewbytes.encoder import RAW
from train.fitting.calibrating import Early, class_counts
from train.fitting.held_back import steps_before_joining
from train.fitting.loop import train_step
from train.fitting.made_up import ROWS_FOR_EACH, quietened
from train.fitting.profiles import with_classifier
from train.fitting.recipe import EFFORTS, Recipe
from train.fitting.schedule import Schedule, cnn_draws, cnn_schedule, mlp_schedule
from train.fitting.server_side import Batch, ServerSide
from train.fitting.torch_setup import best_device, set_up_for_steps
from train.fitting.training_set import Plan
from train.fleet import Fleet, Profile
from train.model.classifiers import build_classifier
from train.model.sizes import ProfileSize
from train.model.transition import Transition, for_levels
from train.payloads import NO_CLASS, Role
from train.progress import progress_bar
from train.relearn.lessons import Lesson

_SHARE = {False: 0.3, True: 0.2}  # of a first fit's steps, by whether the classifier is a CNN
_RATE = 0.5  # relative to a first fit's
_LEAST_STEPS = 200
_JITTER = 0.45  # at most, relative to a payload's values: the stored ones are too few without it


class _PayloadSide:
    """Stands in for a device: its batches are payloads, as values = levels * scale + offset."""

    def __init__(self, lesson: Lesson, classes: tuple[str, ...], seed: int) -> None:
        self._profile, self._rng = lesson.profile, np.random.default_rng(seed)
        payloads, encoder = lesson.payloads, lesson.profile.encoder
        self._rows = rows = payloads.having(Role.TRAINING, Role.AUGMENTED)
        self._junk = payloads.having(Role.JUNK).levels
        self._is_held = np.isin(rows.keys, payloads.having(Role.VALIDATION).keys)

        counts = class_counts(lesson.profile, payloads, len(classes))
        size = ProfileSize(encoder.d, encoder.bits)
        self.plan = Plan(
            None, classes, tuple(counts.tolist()), encoder.preparation, Recipe(), (size,)
        )

        self.scale, self.offset = self._profile.transition_weight, self._profile.transition_bias
        if self.scale.ndim == 2:
            self.scale = 1 / rows.levels.std(dtype=np.float32).clip(min=0.1).repeat(encoder.d)
            self.offset = -rows.levels.mean(axis=0).astype(np.float32) * self.scale

    def transition(self) -> nn.Module:
        """The profile's own, for these values."""
        weight, bias = self._profile.transition_weight, self._profile.transition_bias
        if weight.ndim == 1:
            return nn.Identity()
        weight = weight / self.scale[:, None]
        return Transition(torch.tensor(weight), torch.tensor(bias - self.offset @ weight))

    def begin(self, schedule: Schedule) -> None:
        """Draw the rows of all batches, with each class as often as ServerSide expects it."""
        counts, y, batches = np.array(self.plan.class_counts), self._rows.y, []
        odds = counts**0.5
        early = steps_before_joining(schedule)
        for steps, held_weight in ((early, 1e-9), (schedule.steps - early, 2)):
            weights = np.where(self._is_held, held_weight, 1)
            weights = weights * odds[y] / np.bincount(y, weights)[y]
            size = (steps, schedule.batch)
            batches.append(self._rng.choice(len(y), size, p=weights / weights.sum()))
        self._batches = np.concatenate(batches)

    def project_batch(self, step: int) -> Batch:
        """With junk and blends of two classes for its last rows, as in a first fit."""
        rows, rng = self._batches[step], self._rng
        levels, y = self._rows.levels[rows].astype(np.float32), self._rows.y[rows]
        count = len(rows) // ROWS_FOR_EACH
        last, other = slice(-count, None), slice(-2 * count, -count)
        dither = rng.random(levels[last].shape)
        levels[last] = np.floor((levels[last] + levels[other]) / 2 + dither)
        y[last] = np.where(y[last] == y[other], y[last], NO_CLASS)
        levels[other], y[other] = rng.choice(self._junk, count), NO_CLASS
        values: Tensor = torch.from_numpy(levels * self.scale + self.offset).to(best_device())
        if self._profile.transition_weight.ndim == 1:  # a CNN's raw profile
            values[other] = quietened(values[other])
        if self._profile.name != RAW:
            sizes = values.square().mean(dim=1, keepdim=True).sqrt()
            values += _JITTER * sizes * torch.rand_like(sizes) * torch.randn_like(values)
        return [values], torch.from_numpy(y).to(values.device)

    def update(self, step: int) -> None:
        """W is frozen."""

    def profile(self, transition: nn.Module) -> Profile:
        weight, bias = for_levels(transition, self.scale, self.offset)
        return replace(self._profile, transition_weight=weight, transition_bias=bias)


def _with_more_classes(old: Fleet, new: Fleet) -> nn.Module:
    """The old classifier, whose last layer has a row for each new class: the mean of the others."""
    *_, head, bias = (classifier := build_classifier(new.spec)).parameters()
    state = {name: torch.tensor(value) for name, value in old.classifier_weights.items()}
    for name, weight in classifier.named_parameters():
        if weight is head or weight is bias:
            rows = state[name].mean(dim=0).expand(len(weight) - len(state[name]), *weight.shape[1:])
            state[name] = torch.cat([state[name], rows])
    classifier.load_state_dict(state)
    return classifier


def _schedule(fleet: Fleet, lessons: Sequence[Lesson], effort: str) -> Schedule:
    spec, samples = fleet.spec, max(len(each.payloads.having(Role.TRAINING)) for each in lessons)
    share = EFFORTS[effort] * _SHARE[spec.takes_samples]
    if spec.takes_samples:
        return cnn_schedule(spec, cnn_draws(spec, samples, 1, share) / len(lessons) ** 0.5)
    schedule = mlp_schedule(samples, min(fleet.preparation.m, 4096), share)
    return replace(schedule, steps=max(_LEAST_STEPS, schedule.steps))


def refit(
    old: Fleet, new: Fleet, lessons: Sequence[Lesson], effort: str, seed: int, progress: bool
) -> tuple[Fleet, list[Early]]:
    """new, with a classifier and profiles that start from old's, and each of those as it was early.

    The profiles are not calibrated yet.
    """
    schedule, spec = _schedule(new, lessons, effort), new.spec
    sides = [_PayloadSide(each, new.classes, seed + at) for at, each in enumerate(lessons)]
    for side in sides:
        side.begin(schedule)
    with set_up_for_steps(schedule.batch, 1, spec.width):
        plans, transitions = [side.plan for side in sides], [side.transition() for side in sides]
        classifier = _with_more_classes(old, new)
        server = ServerSide(new, plans, schedule, seed, transitions, classifier, _RATE)
        for step in progress_bar("relearning", range(schedule.steps), shown=progress):
            train_step(sides, server, step)
    early = with_classifier(new, server.early_classifier)
    earlies = [
        Early(early, s.profile(t)) for s, t in zip(sides, server.early_transitions, strict=True)
    ]
    profiles = (s.profile(t) for s, t in zip(sides, server.transitions, strict=True))
    return replace(with_classifier(new, server.classifier), profiles=tuple(profiles)), earlies
