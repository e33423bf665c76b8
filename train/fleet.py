"""A fleet in memory: one classifier and its profiles. Needs torch only to classify."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbytes.calibration import Answers, Calibration
from fewbytes.encoder import RAW, Encoder, profile_name
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from fewbytes.server_model import UNKNOWN
from train.model.architecture import ClassifierSpec
from train.payloads import Payloads

if TYPE_CHECKING:
    from torch import nn

UNKNOWN_PERCENT = 2.0  # by default
_CHUNK_SAMPLES = 2048
_CHUNK_VALUES = 1 << 15  # for a CNN, whose maps take hundreds of bytes for each one


@dataclass(frozen=True, eq=False)
class Samples:
    x: NDArray[Any]  # [n, *shape], raw
    y: NDArray[np.int64]  # [n], indices into the classes
    groups: NDArray[np.int64] | None = None  # [n]; no split parts one. None: each sample is its own
    # Set if the groups are people or machines that the user named, and then groups indexes it.
    # Other groups are recordings, stretches of a log, or copies.
    group_names: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.y)

    def joined(self, other: "Samples") -> "Samples":
        """Groups are kept only if both have them, and are the same ones only if they are named."""
        x, y = np.concatenate([self.x, other.x]), np.concatenate([self.y, other.y])
        if self.groups is None or other.groups is None:
            return Samples(x, y)
        if not (self.group_names and other.group_names):
            return Samples(x, y, np.append(self.groups, other.groups + self.groups.max() + 1))
        each = np.append(
            np.take(self.group_names, self.groups), np.take(other.group_names, other.groups)
        )
        names, groups = np.unique(each, return_inverse=True)
        return Samples(x, y, groups, tuple(names.tolist()))

    def take(self, rows: NDArray[Any]) -> "Samples":
        groups = None if self.groups is None else self.groups[rows]
        return Samples(self.x[rows], self.y[rows], groups, self.group_names)


@dataclass(frozen=True)
class Metrics:
    """Measured on the fleet's test part."""

    test_samples: int
    error_percent: float  # of the nearest class, on the integer path
    float_error_percent: float | None  # with W and z not rounded; relearning has no such W
    clipped_percent: float  # of the values that fell outside 0..255
    unknown_percent: float = 0.0  # of the samples that are answered with ?


class Prototypes(NamedTuple):
    """The centres of clusters of a profile's training payloads."""

    levels: NDArray[np.float32]  # [k, d]
    radii: NDArray[np.float32]  # [k], squared: they make up for a class's being rare


@dataclass(frozen=True, eq=False)
class Profile:
    """features = levels @ transition_weight + transition_bias.

    A weight with one axis is the diagonal of that matrix: raw samples reach a CNN that way.
    """

    encoder: Encoder  # its classes are the fleet's at the time of its training
    transition_weight: NDArray[np.float32]  # [d, width], or [width]
    transition_bias: NDArray[np.float32]  # [width]
    metrics: Metrics | None = None
    training: dict[str, Any] = field(default_factory=dict)  # how it was fitted
    test: Samples | None = None  # of a device that has data of its own
    calibration: Calibration = field(default_factory=Calibration)
    payloads: Payloads | None = None  # the first release kept none
    prototypes: Prototypes | None = None
    first_metrics: Metrics | None = None  # if it has relearned since

    @property
    def flashed_metrics(self) -> Metrics | None:
        """What its device exports record, which relearning must not change."""
        return self.first_metrics if "relearned" in self.training else self.metrics

    @property
    def name(self) -> str:
        return self.encoder.name

    @property
    def has_own_data(self) -> bool:
        return "source" in self.training

    def distances(self, levels: NDArray[Any]) -> NDArray[np.float32]:
        """[n]: squared, from each payload's features to the nearest prototype, less its radius."""
        if self.prototypes is None:
            return np.zeros(len(levels), np.float32)
        centres, radii = self.prototypes
        origin = centres.mean(axis=0)
        points = (centres - origin) @ self.transition_weight
        found = []
        for chunk in np.array_split(levels, 1 + len(levels) * points.shape[1] // (1 << 22)):
            own = (chunk - origin) @ self.transition_weight
            nearest = ((points**2).sum(axis=1) - radii - 2 * own @ points.T).min(axis=1)
            found.append(nearest + (own**2).sum(axis=1))
        return np.concatenate(found, dtype=np.float32)


def class_numbers(names: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
    """Where each name stands among a classifier's classes."""
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in names if name not in numbers]:
        raise UserError(
            f"Class {unknown[0]!r} is not one that the classifier is trained on; "
            "drop its samples, or train a new fleet with some of them."
        )
    return np.array([numbers[name] for name in names], np.int64)


def pick_profile(fitting: Sequence[Profile]) -> Profile:
    """Of profiles that fit a size, the one with the most values, unless a name must decide."""
    common = [profile for profile in fitting if not profile.has_own_data]
    if not common and len(fitting) > 1:
        names = " and ".join(profile.name for profile in fitting)
        raise UserError(f"That size fits the devices {names}; name the profile that you mean.")
    return max(common or fitting, key=lambda p: (p.name != RAW, p.encoder.d))


@dataclass(frozen=True, eq=False)
class Fleet:
    classes: tuple[str, ...]
    preparation: Preparation
    spec: ClassifierSpec
    classifier_weights: dict[str, NDArray[np.float32]]  # the network's state_dict
    profiles: tuple[Profile, ...]
    test: Samples | None = None
    training: dict[str, Any] = field(default_factory=dict)  # the source, the seed, the recipe

    def class_numbers(self, names: Sequence[str]) -> NDArray[np.int64]:
        return class_numbers(names, self.classes)

    @property
    def knows_junk(self) -> bool:
        """Whether its classifier is trained to refuse junk. The first release's were not."""
        return "unknown_percent" in self.training

    @property
    def unknown_percent(self) -> float:
        """The share of good samples that its profiles are meant to answer with ?."""
        return float(self.training.get("unknown_percent", UNKNOWN_PERCENT))

    def test_of(self, profile: Profile) -> Samples | None:
        """The samples that the profile's metrics were measured on, if the fleet keeps them."""
        return profile.test if profile.has_own_data else self.test

    def profile(
        self,
        name: str | None = None,
        *,
        d: int | None = None,
        bits: int = 8,
        payload_bytes: int | None = None,
    ) -> Profile:
        """The profile of this name, or of d values of these bits, or for this byte budget.

        A budget means the largest payload that fits it, and of several the one with most values.
        With no argument at all, a fleet's only profile.
        """
        if payload_bytes is not None:
            wanted = f"of at most {payload_bytes} bytes"
            sizes = [p.encoder.payload_bytes for p in self.profiles]
            largest = max((size for size in sizes if size <= payload_bytes), default=0)
            found = [p for p in self.profiles if p.encoder.payload_bytes == largest]
        elif name is not None:
            wanted, found = name, [p for p in self.profiles if p.name == name]
        elif d is not None:
            wanted = profile_name(d, bits)
            found = [p for p in self.profiles if (p.encoder.d, p.encoder.bits) == (d, bits)]
        elif len(self.profiles) == 1:
            return self.profiles[0]
        else:
            raise UserError(f"This fleet has {self._listing()}; say which one you mean.")
        if not found:
            raise UserError(
                f"This fleet has no profile {wanted}, only {self._listing()}; "
                "pick one of those, or add it with python -m train.add_device."
            )
        return pick_profile(found)

    def _listing(self) -> str:
        return ", ".join(f"{p.name} ({p.encoder.payload_bytes} bytes)" for p in self.profiles)

    @property
    def classifier_digest(self) -> str:
        """Each stored profile records this: with any other classifier its labels would be wrong."""
        digest = hashlib.sha256()
        for name in sorted(self.classifier_weights):
            digest.update(self.classifier_weights[name].tobytes())
        return digest.hexdigest()

    @property
    def classifier_id(self) -> str:
        return self.classifier_digest[:8]

    @cached_property
    def classifier(self) -> "nn.Module":
        """The classifier as a frozen torch module, from features [n, width] to logits."""
        from train.model.classifiers import frozen_classifier

        return frozen_classifier(self.spec, self.classifier_weights)

    def logits(self, profile: Profile, levels: NDArray[Any]) -> NDArray[np.float32]:
        """PyTorch's answer to levels [n, d]: the reference for every server back end."""
        import torch

        weight, bias = map(torch.tensor, (profile.transition_weight, profile.transition_bias))
        rows = _CHUNK_SAMPLES if self.spec.family != "cnn" else 1 + _CHUNK_VALUES // self.spec.width
        chunks = torch.tensor(levels, dtype=torch.float32).split(rows)
        product = torch.mul if weight.ndim == 1 else torch.matmul
        return torch.cat([self.classifier(product(c, weight) + bias) for c in chunks]).numpy()

    def answers(self, profile: Profile, levels: NDArray[Any]) -> Answers:
        """What a server answers to levels [n, d]."""
        return profile.calibration.answers(self.logits(profile, levels), profile.distances(levels))

    def predict(
        self, samples: ArrayLike, profile: str | None = None, *, nearest: bool = False
    ) -> NDArray[np.str_]:
        """The label of each raw sample, by the integer path of the named profile.

        That is ? for an unknown sample, unless nearest asks for the likeliest class of every one.
        """
        chosen = self.profile(profile)
        answers = self.answers(chosen, chosen.encoder.levels(samples))
        names = np.array(self.classes)[answers.nearest]
        return np.asarray(names if nearest else np.where(answers.is_unknown, UNKNOWN, names))
