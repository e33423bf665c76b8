"""The server's side of a fit: the transitions, the classifier and the loss."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from train.fitting.augmentation import log_oversampling
from train.fitting.held_back import steps_before_joining
from train.fitting.initialisation import random_transition, transition_among
from train.fitting.landmarks import class_landmarks
from train.fitting.optimiser import Optimiser
from train.fitting.schedule import Schedule
from train.fitting.torch_setup import autocast, best_device, derived_seed, keep_freed_memory
from train.fitting.training_set import Plan
from train.fleet import Fleet
from train.model.architecture import ClassifierSpec
from train.model.classifiers import build_classifier, frozen_classifier
from train.payloads import NO_CLASS

Batch = tuple[list[Tensor], Tensor]  # each profile's values [n, d], and the classes or NO_CLASS

_LABEL_SMOOTHING = 0.1
_GUIDED = 0.15  # the share of a fit in which features are led to a frozen classifier's landmarks
_PULL = 10
_JUNK_WEIGHT = 0.5


class ServerSide:
    """Trains a transition for each profile of these plans, and the fleet's classifier.

    If the fleet has a classifier already, that stays frozen. One that takes samples, as a CNN
    does, must be given its transitions, since those start from the samples. A classifier that
    is given is trained further.

    Junk is one more class, whose logit is minus the mean of the others, so that the network needs
    no output for it. The largest logit is then low both for junk and where no class stands out.
    """

    def __init__(
        self,
        fleet: Fleet,
        plans: Sequence[Plan],
        schedule: Schedule,
        seed: int,
        transitions: Sequence[nn.Module] = (),
        classifier: nn.Module | None = None,
        rate: float = 1.0,
    ) -> None:
        spec, device = fleet.spec, best_device()
        self._spec, self._schedule = spec, schedule
        labels = [torch.tensor(fleet.class_numbers(plan.classes)) for plan in plans]
        frozen, landmarks = None, None
        if fleet.classifier_weights:
            frozen = frozen_classifier(spec, fleet.classifier_weights)
            landmarks = None if spec.takes_samples else class_landmarks(fleet, frozen)

        torch.manual_seed(derived_seed(seed))
        transitions = transitions or [
            random_transition(size, spec.width, plan.recipe.centre)
            if landmarks is None
            else transition_among(landmarks[own], size)
            for plan, own in zip(plans, labels, strict=True)
            for size in plan.sizes
        ]
        self.transitions = nn.ModuleList(transitions).to(device)
        self.classifier = (frozen or classifier or build_classifier(spec)).to(device)
        is_coarse = any(size.bits < 8 for plan in plans for size in plan.sizes)
        self._optimiser = Optimiser(
            self.transitions, self.classifier, spec, schedule, rate, is_coarse
        )
        # As they were before the samples that are held back joined. A frozen one never changes.
        self.early_transitions = copy.deepcopy(self.transitions)
        self.early_classifier = frozen or copy.deepcopy(self.classifier)

        junk = spec.classes if fleet.knows_junk else NO_CLASS
        self._labels = [nn.functional.pad(own, (0, 1), value=junk).to(device) for own in labels]
        self._weights = torch.tensor([1.0] * spec.classes + [_JUNK_WEIGHT], device=device)
        self._knows_junk = fleet.knows_junk
        self._landmarks = None if landmarks is None else landmarks.to(device)
        self._logit_offsets = []
        for plan, own in zip(plans, labels, strict=True):
            offsets = log_oversampling(torch.tensor(plan.class_counts), spec.takes_samples)
            offsets -= offsets.mean()  # so that junk's logit means the same for every training set
            self._logit_offsets.append(
                torch.zeros(spec.classes).index_copy(0, own, offsets).to(device)
            )
        if spec.takes_samples:
            keep_freed_memory()

    def features(self, values: Sequence[Tensor]) -> Tensor:
        """For each profile's values in turn."""
        return torch.cat([lift(z) for lift, z in zip(self.transitions, values, strict=True)])

    def logits(self, features: Tensor) -> Tensor:
        # Only the classifier runs in low precision, and a narrow one would lose by the casts.
        is_wide = self._spec.takes_samples or self._spec.hidden >= ClassifierSpec.hidden
        with autocast(features.device, is_wide):
            logits: Tensor = self.classifier(features)
        return logits.float()

    def loss(self, batches: Sequence[Batch], step: int) -> Tensor:
        """Cross-entropy. All devices' batches are of one size, so it is the mean over devices."""
        values, y, offsets = self._joined(batches)
        features = self.features(values)
        smoothing = _LABEL_SMOOTHING * self._spec.takes_samples
        logits, weights = self.logits(features) + offsets, None
        if self._knows_junk:
            logits = torch.cat([logits, -logits.mean(dim=1, keepdim=True)], dim=1)
            weights = self._weights
        loss = nn.functional.cross_entropy(
            logits, y, weights, ignore_index=NO_CLASS, label_smoothing=smoothing
        )
        progress = self._schedule.progress(step)
        if self._landmarks is None or progress >= _GUIDED:
            return loss
        real = (y != NO_CLASS) & (y < self._spec.classes)
        cosines = nn.functional.cosine_similarity(features[real], self._landmarks[y[real]])
        distance = 1 - cosines.mean()
        return torch.lerp(_PULL * distance, loss, progress / _GUIDED)

    def _joined(self, batches: Sequence[Batch]) -> tuple[list[Tensor], Tensor, Tensor]:
        """Every profile's values; and for all their rows, the labels and the logit offsets."""
        values, labels, offsets = [], [], []
        for (own, y), numbers, offset in zip(
            batches, self._labels, self._logit_offsets, strict=True
        ):
            turns = [slice(None)] * len(own)
            if self._spec.takes_samples:  # too costly to see a sample once for each profile
                turns = [slice(k, None, len(own)) for k in torch.randperm(len(own)).tolist()]
            y = numbers[y]
            for z, turn in zip(own, turns, strict=True):
                values.append(z[turn])
                labels.append(y[turn])
                offsets.append(offset.expand(len(labels[-1]), -1))
        return values, torch.cat(labels), torch.cat(offsets)

    def update(self, step: int) -> None:
        self._optimiser.advance(step)
        if step + 1 == steps_before_joining(self._schedule):
            self.early_transitions.load_state_dict(self.transitions.state_dict())
            self.early_classifier.load_state_dict(self.classifier.state_dict())

    def _parts(self) -> dict[str, Any]:
        return {
            "transitions": self.transitions,
            "network": self.classifier,
            "early_transitions": self.early_transitions,
            "early_network": self.early_classifier,
            "adam": self._optimiser,
        }

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
