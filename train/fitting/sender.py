"""The device's half of a training step: draw samples, project them, and learn from z's gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from train.fitting.augmentation import Batches, Epochs
from train.fitting.optimiser import Adam
from train.fitting.recipe import Recipe, Schedule
from train.fitting.survey import Layout, Survey
from train.model.projection import Heads
from train.model.sizes import ProfileSize


class Sender(Protocol):
    """Whatever feeds the loop, from this process or from another."""

    log_boost: Tensor  # [its classes]: how much more often each is drawn than it occurs

    def decoders(self) -> list[Tensor]:
        """Where the transitions of a network that takes samples start."""

    def draw(self, step: int) -> tuple[list[Tensor], Tensor]:
        """Each profile's values [batch, d], and the labels, numbered among its own classes."""

    def learn(self, step: int) -> None:
        """Called once the gradient has reached those values."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def seed_torch(seed: int, device: torch.device) -> None:
    """Like torch.manual_seed, but quick enough for every step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@dataclass(frozen=True)
class Source:
    """Samples, and how they are to be disturbed and projected."""

    survey: Survey
    layout: Layout | None
    recipe: Recipe
    shapes: Sequence[ProfileSize]
    fixed_rows: Tensor | None = None


class LocalSender:
    """Each batch follows from the seed and the step alone, whichever process draws it."""

    def __init__(self, source: Source, schedule: Schedule, seed: int, in_epochs: bool) -> None:
        self._schedule, self._seed, self._device = schedule, seed, source.survey.x.device
        seed_torch(seed, self._device)
        self.heads = Heads(source.survey, source.recipe, source.shapes, source.fixed_rows)
        self._batches = (
            Epochs(source.survey, source.layout, source.recipe, schedule)
            if in_epochs
            else Batches(source.survey, source.layout, source.recipe, schedule.batch)
        )
        self._adam = Adam(([self.heads.rows], self.heads.rate))
        self.log_boost = self._batches.log_boost

    def decoders(self) -> list[Tensor]:
        return self.heads.decoders()

    def draw(self, step: int) -> tuple[list[Tensor], Tensor]:
        seed_torch(self._seed + 1 + step, self._device)
        u, y = self._batches.draw(step / self._schedule.steps)
        return self.heads(u), y

    def learn(self, step: int) -> None:
        self._adam.advance(self._schedule.progress(step))

    def state_dict(self) -> dict[str, Any]:
        return {"heads": self.heads.state_dict(), "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.heads.load_state_dict(state["heads"])
        self._adam.load_state_dict(state["adam"])
