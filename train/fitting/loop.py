"""The training step, and the loop around it."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from fewbytes.cli import note
from train.fitting.checkpoint import Checkpoint
from train.fitting.device_side import DeviceSide
from train.fitting.schedule import Schedule
from train.fitting.server_side import Batch, ServerSide
from train.fitting.torch_setup import derived_seed, set_up_for_steps
from train.fitting.training_set import Plan, TrainingSet
from train.fleet import Fleet
from train.model.architecture import sized_mlp
from train.progress import progress_bar


class Projecting(Protocol):
    """A DeviceSide, or in split training the stand-in for one that is in another process."""

    def project_batch(self, step: int) -> Batch: ...

    def update(self, step: int) -> None: ...


def train_step(devices: Sequence[Projecting], server: ServerSide, step: int) -> None:
    batches = [device.project_batch(step) for device in devices]  # z = W·x, for augmented x
    server.loss(batches, step).backward()  # through the classifier and the transitions to each W
    for device in devices:
        device.update(step)
    server.update(step)


def resumable_steps(
    parts: Sequence[Any], schedule: Schedule, checkpoint: Checkpoint, start: int, progress: bool
) -> Iterator[int]:
    """Yield the steps from start on. The parts' states are restored first, and kept as it goes."""
    if states := checkpoint.rewind(start):
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
        if progress:
            note(f"Resuming at step {start:,} of {schedule.steps:,}.")
    steps = range(start, schedule.steps)
    for step in progress_bar("training", steps, shown=progress, total=steps.stop, initial=start):
        yield step
        if schedule.is_checkpoint(step + 1):
            checkpoint.keep_state(step + 1, [part.state_dict() for part in parts])


def train_with_own_mlp(
    samples: TrainingSet,
    plan: Plan,
    schedule: Schedule,
    seed: int,
    *,
    progress: bool = False,
) -> tuple[DeviceSide, ServerSide]:
    """Train the plan's projections with a classifier that no fleet will keep."""
    spec = sized_mlp(len(plan.classes), plan.recipe.classifier)
    with set_up_for_steps(schedule.batch, plan.preparation.m, spec.width):
        device = DeviceSide(samples, plan, schedule, derived_seed(seed, 0), in_epochs=False)
        fleet = Fleet(plan.classes, plan.preparation, spec, {}, ())
        server = ServerSide(fleet, [plan], schedule, seed)
        for step in progress_bar("training", range(schedule.steps), shown=progress):
            train_step([device], server, step)
    return device, server
