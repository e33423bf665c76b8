"""A whole fit: plan each training set, train them together, and assemble the profiles."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from fewbytes.cli import note
from fewbytes.errors import UserError
from fewbytes.preparation import describe_shape
from train.fitting.checkpoint import Checkpoint, job_digest
from train.fitting.device_side import DeviceSide
from train.fitting.final_device import FinalDeviceSide
from train.fitting.initialisation import decoding_transitions
from train.fitting.loop import resumable_steps, train_step, train_with_own_mlp
from train.fitting.profiles import with_trained_profiles
from train.fitting.recipe import EFFORTS, Settings
from train.fitting.request import Request
from train.fitting.schedule import Schedule, cnn_draws, cnn_schedule, mlp_schedule
from train.fitting.search import search_plan
from train.fitting.server_side import ServerSide
from train.fitting.torch_setup import derived_seed, set_up_for_steps
from train.fitting.training_set import Plan, TrainingSet
from train.fleet import Fleet
from train.model.architecture import sized_mlp

_ADDED_SHARE = 0.5  # of a fleet's steps, behind a frozen classifier: only two layers learn
_HEAD_START = 6  # samples that the MLP sees, for each one that the CNN will


def fit_profiles(
    fleet: Fleet,
    requests: Sequence[Request],
    settings: Settings,
    checkpoint_file: Path | None,
    progress: bool,
    *,
    sizes_classifier: bool = False,
) -> Fleet:
    """The fleet with the requested profiles in place of its own.

    If it has a classifier already, that is frozen. Otherwise the result has a new one, of the
    fleet's sizes or of those that the search finds.
    """
    is_cnn = fleet.spec.takes_samples
    for request in requests:
        _require_compatible(request.samples, fleet)
    checkpoint = Checkpoint()
    if checkpoint_file:
        job = (fleet.spec, [request.digest(settings) for request in requests])
        digest = job_digest(job, *fleet.classifier_weights.values())
        checkpoint = Checkpoint(checkpoint_file, digest)

    plans = [
        search_plan(
            each.samples,
            each.choices,
            settings,
            checkpoint,
            progress,
            for_cnn=is_cnn,
            sizes_classifier=sizes_classifier,
            folds=each.folds,
        )
        for each in requests
    ]
    if sizes_classifier:
        fleet = with_sized_classifier(fleet, plans)
    schedule, start = joint_schedule(fleet, plans, settings), max(checkpoint.states, default=0)
    with set_up_for_steps(schedule.batch, max(p.preparation.m for p in plans), fleet.spec.width):
        devices, transitions = [], []
        for number, (request, plan) in enumerate(zip(requests, plans, strict=True)):
            seed = derived_seed(settings.seed, number)
            devices.append(
                FinalDeviceSide(request, plan, schedule, seed, devices=len(plans), in_epochs=is_cnn)
            )
            if is_cnn:
                if not start:  # a checkpoint has its own W
                    early = request.samples.take(~devices[-1].held)
                    _head_start(devices[-1], early, plan, schedule, seed, progress)
                transitions += _cnn_transitions(devices[-1], plan)
        server = ServerSide(fleet, plans, schedule, settings.seed, transitions)
        for step in resumable_steps([server, *devices], schedule, checkpoint, start, progress):
            train_step(devices, server, step)
        trained = [device.finish() for device in devices]
    return with_trained_profiles(fleet, server, plans, trained, settings)


def with_sized_classifier(fleet: Fleet, plans: Sequence[Plan]) -> Fleet:
    """The small MLP only if it serves every training set."""
    is_small = all(plan.recipe.classifier == "small" for plan in plans)
    return replace(fleet, spec=sized_mlp(len(fleet.classes), "small" if is_small else "large"))


def joint_schedule(fleet: Fleet, plans: Sequence[Plan], settings: Settings) -> Schedule:
    """The longest that any of the plans needs."""
    spec, epochs, schedules = fleet.spec, settings.epochs, []
    for plan in plans:
        share = EFFORTS[settings.effort] * plan.recipe.length
        share *= _ADDED_SHARE if fleet.classifier_weights else 1
        samples = sum(plan.class_counts)
        if spec.takes_samples:
            draws = epochs * samples if epochs else cnn_draws(spec, samples, len(plan.sizes), share)
            schedules.append(cnn_schedule(spec, draws))
        else:
            schedules.append(mlp_schedule(samples, plan.preparation.m, share, epochs))
    return max(schedules, key=lambda each: each.steps * each.batch)


def _require_compatible(samples: TrainingSet, fleet: Fleet) -> None:
    fleet.class_numbers(samples.classes)
    shape, wanted = samples.preparation.x_shape, fleet.preparation.x_shape
    if fleet.spec.takes_samples and shape != wanted:
        raise UserError(
            f"A CNN takes samples of one shape, and these are {describe_shape(shape)} and "
            f"{describe_shape(wanted)}; resize them, or use an MLP."
        )


def _head_start(
    device: DeviceSide,
    samples: TrainingSet,
    plan: Plan,
    schedule: Schedule,
    seed: int,
    progress: bool,
) -> None:
    """Train the device's W with an MLP first: a CNN's few and costly steps would hardly move it."""
    if not device.projections.rows.requires_grad:
        return
    if progress:
        note("Training W with a small MLP first.")
    plan = replace(plan, sizes=tuple(size for size in plan.sizes if not size.is_raw))
    normal = mlp_schedule(samples.count, plan.preparation.m, 1)
    steps = _HEAD_START * schedule.steps * schedule.batch // normal.batch
    short = replace(normal, steps=max(1, min(steps, normal.steps)))
    trained, _ = train_with_own_mlp(samples, plan, short, seed, progress=progress)
    device.projections.start_from(trained.projections)


def _cnn_transitions(device: DeviceSide, plan: Plan) -> list[nn.Module]:
    decoders = decoding_transitions(device.projections, device.statistics)
    return [*decoders, *(nn.Identity() for size in plan.sizes if size.is_raw)]
