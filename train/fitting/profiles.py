"""From the two trained sides of a fit to a fleet's profiles, calibrated and with their errors."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
from torch import nn

from fewbytes.encoder import Encoder
from fewbytes.front_ends.learned_filters import LearnedFilters
from fewbytes.projection import Identity
from train.fitting.calibrating import Early, calibrated
from train.fitting.checkpoint import job_digest
from train.fitting.final_device import TrainedProjection
from train.fitting.recipe import Settings
from train.fitting.server_side import ServerSide
from train.fitting.training_set import Plan
from train.fleet import Fleet, Metrics, Profile
from train.model.transition import for_levels
from train.payloads import Role


def measured(fleet: Fleet, profile: Profile, clipped_percent: float = 0.0) -> Metrics | None:
    """What the payloads of its test part show, if it has one."""
    if not profile.payloads or not (test := profile.payloads.having(Role.TEST)):
        return None
    answers = fleet.answers(profile, test.levels)
    error, unknown = (
        100 * float(x.mean()) for x in (answers.nearest != test.y, answers.is_unknown)
    )
    return Metrics(len(test), error, None, clipped_percent, unknown)


def _metrics(fleet: Fleet, profile: Profile, trained: TrainedProjection) -> Metrics | None:
    """With what only a first fit knows: the values before they were rounded and clipped."""
    if not (profile.payloads and (metrics := measured(fleet, profile))):
        return None
    test, unrounded = profile.payloads.having(Role.TEST), metrics.error_percent
    if not isinstance(trained.projection, Identity):
        unrounded = 100 * float(
            np.mean(fleet.answers(profile, trained.unrounded).nearest != test.y)
        )
    clipped = 100 * int(trained.clipped[0]) / test.levels.size
    return replace(metrics, float_error_percent=unrounded, clipped_percent=clipped)


def _fingerprint(fleet: Fleet, plan: Plan) -> bytes:
    """A raw profile has no W to make its tag its own, so it keeps a digest of its first fit."""
    digest = job_digest(plan.preparation.to_json(), *fleet.classifier_weights.values())
    return bytes.fromhex(digest)[:8]


def _has_learned_front_end(plan: Plan) -> bool:
    return any(isinstance(each, LearnedFilters) for each in plan.preparation.front_ends)


def with_classifier(fleet: Fleet, classifier: nn.Module) -> Fleet:
    weights = {name: w.cpu().numpy() for name, w in classifier.state_dict().items()}
    return replace(fleet, classifier_weights=weights)


def with_trained_profiles(
    fleet: Fleet,
    server: ServerSide,
    plans: Sequence[Plan],
    trained: Sequence[Sequence[TrainedProjection]],
    settings: Settings,
) -> Fleet:
    """trained has, for each plan, a projection for each of its sizes."""
    early_fleet = with_classifier(fleet, server.early_classifier)
    is_added = bool(fleet.classifier_weights)
    fleet = fleet if is_added else with_classifier(fleet, server.classifier)
    share = fleet.unknown_percent if settings.unknown_percent is None else settings.unknown_percent
    profiles, transitions = [], zip(server.transitions, server.early_transitions, strict=True)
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
            profile, early = (
                Profile(encoder, *for_levels(transition, each.scale, each.offset), None, training)
                for transition in next(transitions)
            )
            payloads = each.payloads.renumbered(fleet.class_numbers(plan.classes))
            if is_added and not plan.name and _has_learned_front_end(plan):
                payloads = payloads.validated_on_test()
            profile = replace(profile, payloads=payloads)
            if fleet.knows_junk:
                profile = calibrated(fleet, profile, Early(early_fleet, early), share)
                profile = replace(profile, training=training | {"unknown_percent": share})
            metrics = _metrics(fleet, profile, each)
            profiles.append(replace(profile, metrics=metrics, payloads=payloads.bounded(size.bits)))
    return replace(fleet, profiles=tuple(profiles))
