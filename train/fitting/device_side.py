"""The device's side of a fit: it augments samples, projects them, and trains W."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewbytes.projection import Identity, Projection
from train.fitting.augmentation import Batches, Epochs
from train.fitting.initialisation import initial_projections
from train.fitting.optimiser import Adam
from train.fitting.pruning import Pruner
from train.fitting.schedule import Schedule
from train.fitting.torch_setup import seed_torch
from train.fitting.training_set import Plan, TrainingSet
from train.fleet import Samples
from train.model.projection import FloatProjection
from train.model.quantise import quantise

_CALIBRATION_SAMPLES = 512
_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class ProjectedTest:
    """The test part as one profile sends it."""

    y: NDArray[np.int64]  # among the training set's classes
    levels: NDArray[np.uint8]
    unrounded: NDArray[Any]  # the levels, if neither W nor z were rounded
    clipped: NDArray[np.int64]  # [1]: how many values fell outside 0..255


@dataclass(frozen=True)
class TrainedProjection:
    """The classifier was trained on levels * scale + offset."""

    projection: Projection | Identity
    scale: NDArray[np.float32]
    offset: NDArray[np.float32]
    test: ProjectedTest | None


class DeviceSide:
    """Each batch follows from the seed and the step alone, so a fit resumes exactly."""

    def __init__(
        self, samples: TrainingSet, plan: Plan, schedule: Schedule, seed: int, *, in_epochs: bool
    ) -> None:
        self._plan, self._schedule, self._seed = plan, schedule, seed
        recipe = plan.recipe
        self.statistics = statistics = samples.statistics(recipe.centre)
        fixed = samples.fixed_rows(plan.sizes)
        seed_torch(seed, statistics.x.device)
        self.projections = initial_projections(statistics, recipe, plan.sizes, fixed)
        self._batches = (
            Epochs(statistics, samples.preparation.x_type, recipe, schedule)
            if in_epochs
            else Batches(statistics, samples.preparation.x_type, recipe, schedule.batch)
        )
        # z is normalised, so only the angle that a step turns a row through matters.
        rate = min(0.03, 0.5 / statistics.m**0.5) * (1 if recipe.start == "random" else 0.05)
        self._adam = Adam(([self.projections.rows], rate))
        self._pruner = Pruner(self.projections, self._batches, schedule, seed)

    def project_batch(self, step: int) -> tuple[list[Tensor], Tensor]:
        seed_torch(self._seed + 1 + step, self.statistics.x.device)
        x, y = self._batches.draw(step / self._schedule.steps)
        return self.projections(x), y

    def update(self, step: int) -> None:
        self._adam.advance(self._schedule.progress(step))
        self._pruner.advance(step)

    def state_dict(self) -> dict[str, Any]:
        return {"projections": self.projections.state_dict(), "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.projections.load_state_dict(state["projections"])
        self._adam.load_state_dict(state["adam"])

    def finish(self, test: Samples | None) -> list[TrainedProjection]:
        """Round each profile's W to int8, and send the test part through it."""
        statistics = self.statistics
        calibration = statistics.x[statistics.subset[:_CALIBRATION_SAMPLES]].cpu().numpy()
        test = test and Samples(self._plan.preparation(test.x), test.y)
        folded = self.projections.folded(statistics.origin, statistics.gain)
        return [
            _in_integers(floats, size.bits, calibration, test)
            for floats, size in zip(folded, self._plan.sizes, strict=True)
        ]


def _in_integers(
    floats: FloatProjection, bits: int, calibration: NDArray[np.uint8], test: Samples | None
) -> TrainedProjection:
    scale, offset, weights, bias = floats
    if weights is None or bias is None:
        sent = ProjectedTest(test.y, test.x, test.x, np.zeros(1, np.int64)) if test else None
        return TrainedProjection(Identity(len(scale)), scale, offset, sent)
    projection = quantise(weights, bias, calibration)
    if not test:
        return TrainedProjection(projection, scale, offset, None)
    chunks = np.array_split(test.x, 1 + test.x.size // _CHUNK_VALUES)
    unrounded = np.concatenate([chunk @ weights.T for chunk in chunks]) + bias
    z, step = projection.accumulate(test.x) // projection.divisors, 2 ** (8 - bits)
    sent = ProjectedTest(
        test.y,
        (z.clip(0, 255) // step).astype(np.uint8),
        (unrounded / step - 0.5).clip(0, 255 // step),
        np.array([np.count_nonzero((z < 0) | (z > 255))]),
    )
    return TrainedProjection(projection, scale, offset, sent)
