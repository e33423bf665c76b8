"""The features that a frozen classifier takes for each class.

A new profile is led to these first. Cross-entropy alone, from a random start, often settles where
a frozen classifier confuses classes for good.
"""

import torch
from torch import Tensor, nn

from fewbytes.encoder import RAW
from train.fleet import Fleet, Profile
from train.model.projection import CLIP
from train.payloads import Role

_PAYLOADS, _SHARPNESS = 8192, 4
_KNOWN = 0.5  # the classifier's confidence in a landmark


def _landmarks_of(profile: Profile, classifier: nn.Module, classes: int) -> Tensor:
    """Each class's typical features: in the profile's payloads, or else among random ones."""
    weight, bias = torch.tensor(profile.transition_weight), torch.tensor(profile.transition_bias)
    if profile.payloads:
        trained = profile.payloads.having(Role.TRAINING)
        y, sums = torch.tensor(trained.y), torch.zeros(classes, profile.encoder.d)
        sums.index_add_(0, y, torch.tensor(trained.levels).float())
        return torch.addmm(bias, sums / y.bincount(minlength=classes).clamp(min=1)[:, None], weight)
    d, bits = profile.encoder.d, profile.encoder.bits
    normal = torch.randn(_PAYLOADS, d, generator=torch.Generator().manual_seed(0))
    levels = 2 ** (bits - 1) * (1 + normal / CLIP[bits - 1]) - 0.5
    features = torch.addmm(bias, levels, weight)
    shares: Tensor = (_SHARPNESS * classifier(features).log_softmax(dim=1)).softmax(dim=0)
    return shares.T @ features


def class_landmarks(fleet: Fleet, classifier: nn.Module) -> Tensor:
    """[classes, width], each from the richest profile that knows it: a device may lack classes."""
    landmarks = torch.zeros(fleet.spec.classes, fleet.spec.width)
    confidence = torch.zeros(fleet.spec.classes)
    for profile in sorted(fleet.profiles, key=lambda p: (p.name == RAW, -p.encoder.payload_bytes)):
        own = _landmarks_of(profile, classifier, fleet.spec.classes)
        theirs = classifier(own).softmax(dim=1).diagonal()
        better = (confidence < _KNOWN) & (theirs >= confidence)
        landmarks[better], confidence[better] = own[better], theirs[better]
        if confidence.min() >= _KNOWN:
            break
    return landmarks
