"""What if the device classified by itself, within the profile's flash and multiply-adds?"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from train.baselines.designs import Design, fitting_designs
from train.baselines.task import Answers, MatrixInstructions, Task
from train.baselines.tiny_network import IntegerNetwork, TinyNetwork, to_integers
from train.baselines.validation import Indices, some_rows
from train.fitting.augmentation import Batches, log_oversampling
from train.fitting.optimiser import Adam
from train.fitting.pruning import augmented_samples
from train.fitting.recipe import EFFORTS, Recipe
from train.fitting.schedule import mlp_schedule
from train.fitting.statistics import Statistics
from train.fitting.torch_setup import set_up_for_steps
from train.fitting.validation import validation_losses

_RATE, _DECAY = 0.02, 0.02
_TRIAL_SHARE, _DUEL_SHARE = 0.06, 0.4  # of the final fit
_TRIAL_STEPS = 150  # at least
_FINALISTS = 3
_FEW_SAMPLES = 750  # below this, a trial takes two folds
_CALIBRATION_SAMPLES, _CALIBRATION_VALUES = 2048, 1 << 22


def _softened(recipe: Recipe, share: float) -> Recipe:
    """A network this small may have no room to learn what all the augmentations teach."""
    names = "noise", "warp", "lighting"
    weaker = replace(recipe, **{name: share * getattr(recipe, name) for name in names})
    return weaker if share == 1 else replace(weaker, mirror=0)


def _calibration(task: Task, rows: Indices) -> Tensor:
    most = min(_CALIBRATION_SAMPLES, _CALIBRATION_VALUES // task.x.shape[1])
    some = rows[some_rows(task.y[rows], most, task.seed)]
    return task.maps(torch.tensor(task.copies[np.arange(len(some)) % len(task.copies), some]))


def _train(
    task: Task, designs: Sequence[Design], recipe: Recipe, rows: Indices, share: float
) -> list[TinyNetwork]:
    """All the designs side by side, on batches that are augmented as the profile's were."""
    schedule = mlp_schedule(len(rows), task.x.shape[1], share * EFFORTS[task.effort])
    steps = max(schedule.steps, _TRIAL_STEPS)
    torch.manual_seed(task.seed)
    x, y = map(torch.from_numpy, task.with_copies(rows))
    statistics = Statistics(x, y, task.preparation, recipe.centre)
    batches = Batches(statistics, task.sample_type, recipe, schedule.batch)
    offsets = log_oversampling(y.bincount(minlength=task.classes), in_epochs=False)
    # From standardised values back to bytes. A reading that never changed stays as it was.
    varies = statistics.gain > 0
    to_bytes = varies / statistics.gain.clamp(min=1e-12)
    origin = statistics.origin.where(varies, x[0])

    def as_maps(u: Tensor) -> Tensor:
        return task.maps(torch.addcmul(origin, u, to_bytes))

    calibration = _calibration(task, rows).float()
    networks = [TinyNetwork(design, task.ranking, calibration) for design in designs]
    pruned = [network for network in networks if network.design.is_pruned]
    augmented = as_maps(augmented_samples(batches)) if pruned else calibration
    adam = Adam((nn.ModuleList(networks).parameters(), _RATE), decay=_DECAY)
    for step in range(steps):
        u, labels = batches.draw(step / steps)
        maps = as_maps(u)
        logits = torch.cat([network(maps) for network in networks]) + offsets
        nn.functional.cross_entropy(logits, labels.repeat(len(networks))).backward()
        adam.step(1 - step / steps)
        for network in pruned:
            network.prune(step, steps, augmented)
    return [network.eval().requires_grad_(False) for network in networks]


def _trial_losses(
    task: Task, designs: Sequence[Design], recipe: Recipe, share: float
) -> list[float]:
    """Each design's capped cross-entropy on validation samples: a smooth form of error."""
    totals = torch.zeros(len(designs))
    rows = task.some()
    for split in task.splits(rows)[: 1 + (len(rows) < _FEW_SAMPLES)]:
        trained, held = rows[split.trained], rows[split.held]
        x, y = torch.tensor(task.copies[:2, held]), torch.from_numpy(task.y[held])
        maps, y = task.maps(x.flatten(0, 1).float()), y.repeat(len(x))  # as recorded, and varied
        for index, network in enumerate(_train(task, designs, recipe, trained, share)):
            totals[index] += validation_losses(network(maps), y).sum()
    return list(totals.tolist())


def _best(ranked: Sequence[Design], count: int) -> list[Design]:
    """Among them the best pruned one and the best dense one, since a short trial favours dense."""
    kinds = {design.is_pruned: design for design in reversed(ranked)}
    return list(dict.fromkeys([*kinds.values(), *ranked]))[:count]


def train_on_device(task: Task, flash_bytes: int, multiply_adds: int) -> IntegerNetwork:
    """Every design gets a short trial, and the best few get two more with other augmentation.

    Short trials flatter the networks that learn fast, so two of them then meet in a long one.
    """
    designs = fitting_designs(task.sample_type.map_shape, task.classes, flash_bytes, multiply_adds)
    samples, m = task.x.shape
    losses: dict[tuple[Design, Recipe], float] = {}
    with set_up_for_steps(mlp_schedule(samples, m, 1).batch, m, width=0):
        for share in (0.4, 1.0, 0.1):
            recipe = _softened(task.recipe, share)
            found = _trial_losses(task, designs, recipe, _TRIAL_SHARE)
            trials = dict(zip(designs, found, strict=True))
            losses |= {(design, recipe): loss for design, loss in trials.items()}
            designs = _best(sorted(designs, key=trials.__getitem__), _FINALISTS)
        ranked = sorted(losses, key=losses.__getitem__)
        designs, recipe = _best([design for design, _ in ranked], 2), ranked[0][1]
        design = designs[int(np.argmin(_trial_losses(task, designs, recipe, _DUEL_SHARE)))]
        rows = np.arange(samples)
        (network,) = _train(task, [design], recipe, rows, 1.0)
    return to_integers(network, _calibration(task, rows))


def on_device(
    task: Task, flash_bytes: int, multiply_adds: int, of_matrix: MatrixInstructions | None = None
) -> Answers:
    """flash_bytes includes the preparation's, which this device needs too."""
    prepared = task.preparation.flash_bytes
    network = train_on_device(task, flash_bytes - prepared, multiply_adds)
    answers = np.concatenate([network(maps) for maps in task.chunks(task.test_x)])
    design = network.design
    is_over = design.flash_bytes + prepared > flash_bytes or design.multiply_adds > multiply_adds
    return Answers(
        answers,
        1 if task.classes <= 256 else 2,
        design.flash_bytes + prepared,
        design.multiply_adds,
        f"int8: {design}" + is_over * "; over the budget, since no classifier fits it",
        network.instructions(of_matrix) if of_matrix else None,
    )
