"""The training loop, the same whether its senders are in this process or in others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from train.fitting.checkpoint import Checkpoint
from train.fitting.optimiser import Optimiser
from train.fitting.precision import keep_freed_memory
from train.fitting.receiver import Feed, Frozen, Receiver
from train.fitting.recipe import Schedule
from train.fitting.sender import LocalSender, Source
from train.fleet import ClassifierSpec
from train.progress import progress_bar

_MAX_THREADS = 8


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def stream(seed: int, *keys: int) -> int:
    """A seed for torch, of its own for each list of keys."""
    return int(np.random.SeedSequence([seed, len(keys), *keys]).generate_state(1)[0])


@contextmanager
def own_settings(batch: int, m: int, width: int) -> Iterator[None]:
    """Set torch up for steps of this size, and give the caller its generator and threads back."""
    device, threads = best_device(), torch.get_num_threads()
    is_small = batch * max(m, 8 * width) <= 1 << 18
    torch.set_num_threads(1 if is_small else min(threads, _MAX_THREADS))  # waking them costs more
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def run_steps(
    take_step: Callable[[int], None],
    parts: Sequence[Any],
    schedule: Schedule,
    checkpoint: Checkpoint,
    start: int,
    progress: bool = False,
) -> None:
    """Step from start to the end. The parts are whatever has a state to restore and to keep."""
    if states := checkpoint.rewind(start):
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    steps = schedule.steps
    for step in progress_bar(
        "training", range(start, steps), shown=progress, total=steps, initial=start
    ):
        take_step(step)
        if schedule.keeps(step + 1):
            checkpoint.keep_state(step + 1, [part.state_dict() for part in parts])


def descend(
    feeds: Sequence[Feed],
    spec: ClassifierSpec,
    schedule: Schedule,
    seed: int,
    frozen: Frozen | None = None,
    checkpoint: Checkpoint | None = None,
    start: int = 0,
    progress: bool = False,
) -> Receiver:
    """Train the senders and a new receiver, which is returned ready to be evaluated."""
    torch.manual_seed(stream(seed))
    receiver = Receiver(feeds, spec, frozen, best_device())
    optimiser = Optimiser(receiver.transitions, receiver.classifier, spec, schedule.batch)
    senders = [feed.sender for feed in feeds]
    if spec.takes_samples:
        keep_freed_memory()

    def take_step(step: int) -> None:
        batches = [sender.draw(step) for sender in senders]
        receiver.loss(batches, schedule.progress(step)).backward()
        for sender in senders:
            sender.learn(step)
        optimiser.advance(schedule.progress(step))

    parts = [receiver, optimiser, *senders]
    run_steps(take_step, parts, schedule, checkpoint or Checkpoint(), start, progress)
    return receiver.eval()


def descend_alone(
    source: Source, spec: ClassifierSpec, schedule: Schedule, seed: int, progress: bool = False
) -> tuple[LocalSender, Receiver]:
    """Train one source's projections with an MLP of their own, which no fleet will keep."""
    with own_settings(schedule.batch, source.survey.m, spec.width):
        sender = LocalSender(source, schedule, stream(seed, 0), in_epochs=False)
        feed = Feed(sender, source.shapes, source.recipe.centre, np.arange(spec.classes))
        return sender, descend([feed], spec, schedule, seed, progress=progress)
