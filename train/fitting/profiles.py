"""From the two trained sides of a fit to a fleet's profiles, with their test errors."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.encoder import Encoder
from fewbytes.projection import Identity
from train.fitting.checkpoint import job_digest
from train.fitting.device_side import ProjectedTest, TrainedProjection
from train.fitting.recipe import Settings
from train.fitting.server_side import ServerSide
from train.fitting.training_set import Plan
from train.fleet import Fleet, Metrics, Profile
from train.model.transition import for_levels


def _metrics(fleet: Fleet, profile: Profile, test: ProjectedTest, plan: Plan) -> Metrics:
    labels = fleet.class_numbers(plan.classes)[test.y]

    def error_percent(levels: NDArray[Any]) -> float:
        return 100 * float(np.mean(fleet.logits(profile, levels).argmax(axis=1) != labels))

    exact = error_percent(test.levels)
    unrounded = exact if test.unrounded is test.levels else error_percent(test.unrounded)
    return Metrics(len(labels), exact, unrounded, 100 * int(test.clipped[0]) / test.levels.size)


def _fingerprint(fleet: Fleet, plan: Plan) -> bytes:
    """A raw profile has no W to make its tag its own, so it keeps a digest of its first fit."""
    digest = job_digest(plan.preparation.to_json(), *fleet.classifier_weights.values())
    return bytes.fromhex(digest)[:8]


def with_trained_profiles(
    fleet: Fleet,
    server: ServerSide,
    plans: Sequence[Plan],
    trained: Sequence[Sequence[TrainedProjection]],
    settings: Settings,
) -> Fleet:
    """trained has, for each plan, a projection for each of its sizes."""
    weights = {name: w.cpu().numpy() for name, w in server.classifier.state_dict().items()}
    fleet = replace(fleet, classifier_weights=fleet.classifier_weights or weights)
    profiles, transitions = [], iter(server.transitions)
    for plan, own in zip(plans, trained, strict=True):
        training = settings.summary() | {"recipe": asdict(plan.recipe)}
        if plan.name:
            training["source"] = None
        for size, each in zip(plan.sizes, own, strict=True):
            projection = each.projection
            if size.is_raw:
                projection = Identity(size.d, _fingerprint(fleet, plan))
            name = plan.name or size.name
            encoder = Encoder(name, plan.preparation, projection, size.bits, fleet.classes)
            transition = for_levels(next(transitions), each.scale, each.offset)
            profile = Profile(encoder, *transition, None, training)
            if each.test:
                profile = replace(profile, metrics=_metrics(fleet, profile, each.test, plan))
            profiles.append(profile)
    return replace(fleet, profiles=tuple(profiles))
