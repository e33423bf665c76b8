"""The device's side of a fit: it augments samples, projects them, and trains W."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from train.fitting.augmentation import Batches, Epochs
from train.fitting.initialisation import initial_projections
from train.fitting.optimiser import Adam
from train.fitting.pruning import Pruner
from train.fitting.schedule import Schedule
from train.fitting.torch_setup import seed_torch
from train.fitting.training_set import Plan, TrainingSet

_USUAL_DRAWS = 1_400_000  # a shorter fit needs larger steps, and a longer one gains from smaller


class DeviceSide:
    """Each batch follows from the seed and the step alone, so a fit resumes exactly."""

    def __init__(
        self,
        samples: TrainingSet,
        plan: Plan,
        schedule: Schedule,
        seed: int,
        *,
        in_epochs: bool,
        held: NDArray[np.bool_] | None = None,
    ) -> None:
        self._plan, self._schedule, self._seed = plan, schedule, seed
        recipe = plan.recipe
        self.statistics = statistics = samples.statistics(recipe.centre)
        fixed = samples.fixed_rows(plan.sizes)
        seed_torch(seed, statistics.x.device)
        self.projections = initial_projections(statistics, recipe, plan.sizes, fixed)
        self._batches = (
            Epochs(statistics, samples.preparation.x_type, recipe, schedule, held)
            if in_epochs
            else Batches(statistics, samples.preparation.x_type, recipe, schedule.batch, held)
        )
        # z is normalised, so only the angle that a step turns a row through matters.
        pace = np.clip((_USUAL_DRAWS / (schedule.steps * schedule.batch)) ** 0.5, 0.4, 2)
        rate = min(0.03, float(pace) * 0.5 / statistics.m**0.5)
        rate *= 1 if recipe.start == "random" else 0.05
        self._adam = Adam(([self.projections.rows], rate))
        self._pruner = Pruner(self.projections, self._batches, schedule, seed)

    def project_batch(self, step: int) -> tuple[list[Tensor], Tensor]:
        seed_torch(self._seed + 1 + step, self.statistics.x.device)
        return self._projected(*self._batches.draw(step / self._schedule.steps))

    def _projected(self, x: Tensor, y: Tensor) -> tuple[list[Tensor], Tensor]:
        return self.projections(x), y

    def update(self, step: int) -> None:
        self._adam.advance(self._schedule.progress(step))
        self._pruner.advance(step)

    def state_dict(self) -> dict[str, Any]:
        return {"projections": self.projections.state_dict(), "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.projections.load_state_dict(state["projections"])
        self._adam.load_state_dict(state["adam"])
