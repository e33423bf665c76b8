"""The server's half of the model in its trainable form: transitions and the classifier."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from train.fitting.precision import autocast
from train.fitting.sender import Sender
from train.fleet import ClassifierSpec
from train.model.classifiers import build_classifier
from train.model.sizes import ProfileSize

_SMOOTHING = 0.1
_GUIDED = 0.15  # the share of a fit in which features are led to a frozen classifier's classes
_PULL = 10


@dataclass(frozen=True)
class Feed:
    """A sender, and what the server knows of it."""

    sender: Sender
    shapes: Sequence[ProfileSize]
    centre: bool  # of its recipe
    labels: NDArray[np.int64]  # the classifier's number for each of its classes


@dataclass(frozen=True)
class Frozen:
    """A classifier to train against, instead of a new one."""

    classifier: nn.Module
    # [classes, width]: features that it takes for each class. Cross-entropy alone, from a random
    # start, often settles where such a classifier confuses classes for good.
    landmarks: Tensor | None


class Transition(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addmm(self.bias, values, self.weight)


def _transitions(feed: Feed, spec: ClassifierSpec, landmarks: Tensor | None) -> list[nn.Module]:
    if spec.takes_samples:
        lifts = [Transition(each, torch.zeros(spec.width)) for each in feed.sender.decoders()]
        return [*lifts, nn.Identity()] if feed.shapes[-1].is_raw else [*lifts]
    transitions: list[nn.Module] = []
    for shape in feed.shapes:
        if landmarks is not None:  # amid its classes, and spread as they are
            own = landmarks[feed.labels]
            bias = own.mean(dim=0)
            weight = torch.randn(shape.d, len(own)) @ (own - bias) / (shape.d * len(own)) ** 0.5
        else:  # with no bias, the classifier's first norm hides the size of z
            weight = (
                torch.randn(shape.d, spec.width) * ((1 / 3 if shape.is_raw else 3) / shape.d) ** 0.5
            )
            bias = torch.randn(spec.width) * feed.centre
        transitions.append(Transition(weight, bias))
    return transitions


class Receiver(nn.Module):
    landmarks: Tensor | None

    def __init__(
        self,
        feeds: Sequence[Feed],
        spec: ClassifierSpec,
        frozen: Frozen | None,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.spec = spec
        landmarks = frozen.landmarks if frozen else None
        self.transitions = nn.ModuleList(
            each for feed in feeds for each in _transitions(feed, spec, landmarks)
        )
        self.classifier = frozen.classifier if frozen else build_classifier(spec)
        self.register_buffer("landmarks", landmarks, persistent=False)
        self._labels = [torch.tensor(feed.labels, device=device) for feed in feeds]
        boosts = [feed.sender.log_boost for feed in feeds]
        self._boosts = [
            torch.zeros(spec.classes, device=device).index_copy(0, labels[: len(boost)], boost)
            for labels, boost in zip(self._labels, boosts, strict=True)
        ]
        self.to(device)

    def features(self, values: Sequence[Tensor]) -> Tensor:
        """For each profile's values in turn."""
        return torch.cat([each(z) for each, z in zip(self.transitions, values, strict=True)])

    def logits(self, features: Tensor) -> Tensor:
        with autocast(features.device):  # only the classifier runs in low precision
            logits: Tensor = self.classifier(features)
        return logits.float()

    def loss(self, batches: Sequence[tuple[list[Tensor], Tensor]], progress: float) -> Tensor:
        """Cross-entropy. All senders' batches are of one size, so it is the mean over senders."""
        values, labels, boosts = [], [], []
        for (own, y), numbers, boost in zip(batches, self._labels, self._boosts, strict=True):
            turns = [slice(None)] * len(own)
            if self.spec.takes_samples:  # too costly to see a sample once for each profile
                turns = [slice(k, None, len(own)) for k in torch.randperm(len(own)).tolist()]
            y = numbers[y]
            for z, turn in zip(own, turns, strict=True):
                values.append(z[turn])
                labels.append(y[turn])
                boosts.append(boost.expand(len(labels[-1]), -1))
        features, y = self.features(values), torch.cat(labels)
        smoothing = _SMOOTHING * self.spec.takes_samples
        logits = self.logits(features) + torch.cat(boosts)
        loss = nn.functional.cross_entropy(logits, y, label_smoothing=smoothing)
        if self.landmarks is None or progress >= _GUIDED:
            return loss
        distance = 1 - nn.functional.cosine_similarity(features, self.landmarks[y]).mean()
        return torch.lerp(_PULL * distance, loss, progress / _GUIDED)

    def folded(
        self, index: int, scale: NDArray[np.float32], offset: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """A transition's weight and bias for levels, where values = levels * scale + offset."""
        transition = self.transitions[index]
        if not isinstance(transition, Transition):
            return scale, offset
        weight, bias = (part.detach().cpu().numpy() for part in transition.parameters())
        return scale[:, None] * weight, bias + offset @ weight
