"""The server's side of a fit: from the owners' offers to a classifier and its profiles."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fewbytes.cli import note
from fewbytes.encoder import RAW, Encoder
from train.data.labels import in_order
from train.fitting.checkpoint import Checkpoint
from train.fitting.cnn import sample_draws, sample_schedule
from train.fitting.loop import descend, own_settings, stream
from train.fitting.owner import Offer, Party, Probe
from train.fitting.receiver import Feed, Frozen
from train.fitting.recipe import EFFORTS, Schedule, Settings, schedule_for
from train.fleet import ClassifierSpec, Fleet, Metrics, Profile
from train.model.classifiers import frozen_classifier
from train.model.projection import CLIP

_ADDED_SHARE = 0.5  # of a fleet's steps: only two layers have anything to learn
_LANDMARK_SAMPLES, _LANDMARK_SHARPNESS = 8192, 4
_KNOWN = 0.5  # the classifier's confidence in a landmark


def all_classes(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Every owner's classes: in their common order, or else sorted, as one owner's are."""
    if all(names == lists[0] for names in lists):
        return tuple(lists[0])
    return in_order({name for names in lists for name in names})


def _schedule(offer: Offer, spec: ClassifierSpec, settings: Settings, share: float) -> Schedule:
    share *= EFFORTS[settings.effort] * offer.recipe.length
    if spec.takes_samples:
        usual = sample_draws(spec, offer.samples, len(offer.shapes), share)
        return sample_schedule(spec, settings.epochs * offer.samples if settings.epochs else usual)
    schedule = schedule_for(offer.samples, offer.preparation.m, share)
    if settings.epochs is None:
        return schedule
    return replace(schedule, steps=max(1, int(settings.epochs * offer.samples / schedule.batch)))


def _landmarks(profile: Profile, classifier: nn.Module) -> Tensor:
    """Each class's typical features, among made-up payloads of this profile."""
    d, bits = profile.encoder.d, profile.encoder.bits
    normal = torch.randn(_LANDMARK_SAMPLES, d, generator=torch.Generator().manual_seed(0))
    levels = 2 ** (bits - 1) * (1 + normal / CLIP[bits - 1]) - 0.5
    weight, bias = torch.tensor(profile.transition_weight), torch.tensor(profile.transition_bias)
    features = torch.addmm(bias, levels, weight)
    shares: Tensor = (_LANDMARK_SHARPNESS * classifier(features).log_softmax(dim=1)).softmax(dim=0)
    return shares.T @ features


def _frozen(fleet: Fleet) -> Frozen:
    """A class's landmark is from the richest profile that knows it: a device may lack classes."""
    classifier = frozen_classifier(fleet.spec, fleet.classifier_weights)
    if fleet.spec.takes_samples:  # its transitions start as decoders, which it can read already
        return Frozen(classifier, None)
    landmarks = torch.zeros(fleet.spec.classes, fleet.spec.width)
    confidence = torch.zeros(fleet.spec.classes)
    for profile in sorted(fleet.profiles, key=lambda p: (p.name == RAW, -p.encoder.payload_bytes)):
        own = _landmarks(profile, classifier)
        theirs = classifier(own).softmax(dim=1).diagonal()
        better = (confidence < _KNOWN) & (theirs >= confidence)
        landmarks[better], confidence[better] = own[better], theirs[better]
        if confidence.min() >= _KNOWN:
            break
    return Frozen(classifier, landmarks)


def _metrics(fleet: Fleet, profile: Profile, probe: Probe, labels: NDArray[Any]) -> Metrics:
    def error_percent(levels: NDArray[Any]) -> float:
        wrong = fleet.logits(profile, levels).argmax(axis=1) != labels[probe.y]
        return 100 * float(wrong.mean())

    exact = error_percent(probe.levels)
    unrounded = exact if probe.unrounded is probe.levels else error_percent(probe.unrounded)
    return Metrics(len(probe.y), exact, unrounded, 100 * int(probe.clipped[0]) / probe.levels.size)


def train_jointly(
    parties: Sequence[Party],
    base: Fleet,
    settings: Settings,
    checkpoint: Checkpoint,
    start: int,
    progress: bool,
) -> Fleet:
    """The base with the parties' profiles in place of its own.

    If it has a classifier already, that is frozen. Otherwise the result has a new one.
    """
    spec, offers = base.spec, [party.offer for party in parties]
    frozen = _frozen(base) if base.classifier_weights else None
    schedules = [_schedule(o, spec, settings, _ADDED_SHARE if frozen else 1) for o in offers]
    schedule = max(schedules, key=lambda each: each.steps * each.batch)
    if start and progress:
        note(f"Resuming at step {start:,} of {schedule.steps:,}.")
    with own_settings(schedule.batch, max(offer.preparation.m for offer in offers), spec.width):
        feeds = [
            Feed(
                party.join(schedule, stream(settings.seed, number), start),
                party.offer.shapes,
                party.offer.recipe.centre,
                base.class_numbers(party.offer.classes),
            )
            for number, party in enumerate(parties)
        ]
        receiver = descend(
            feeds, spec, schedule, settings.seed, frozen, checkpoint, start, progress
        )

    weights = {name: w.cpu().numpy() for name, w in receiver.classifier.state_dict().items()}
    fleet = replace(base, classifier_weights=base.classifier_weights or weights)
    profiles: list[Profile] = []
    for party, feed, offer in zip(parties, feeds, offers, strict=True):
        training = settings.summary() | {"recipe": asdict(offer.recipe)}
        if offer.name:
            training["source"] = None
        for shape, outcome in zip(offer.shapes, party.outcomes(), strict=True):
            name = offer.name or shape.name
            encoder = Encoder(name, offer.preparation, outcome.projection, shape.bits, base.classes)
            transition = receiver.folded(len(profiles), outcome.scale, outcome.offset)
            profile = Profile(encoder, *transition, None, training)
            if probe := outcome.probe:
                profile = replace(profile, metrics=_metrics(fleet, profile, probe, feed.labels))
            profiles.append(profile)
    return replace(fleet, profiles=tuple(profiles))
