"""Prepared training samples, and the plan for fitting them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fewbytes.preparation import Preparation
from train.fitting.recipe import Recipe
from train.fitting.statistics import Statistics
from train.fitting.torch_setup import best_device
from train.model.sizes import ProfileSize

# From samples [n, m], their classes and d to the rows [d, m] of a projection that is not trained.
FixedProjection = Callable[[NDArray[np.uint8], NDArray[np.int64], int], NDArray[Any]]


@dataclass(frozen=True)
class Plan:
    """How one training set is to be fitted. The server's side knows no more of it than this."""

    name: str | None  # of its device; with none, its profiles are named by their sizes
    classes: tuple[str, ...]
    class_counts: tuple[int, ...]
    preparation: Preparation
    recipe: Recipe
    sizes: tuple[ProfileSize, ...]


class Held(NamedTuple):
    """The samples that the front end has held back, and that the fit is to calibrate on."""

    mask: NDArray[np.bool_]  # [count]
    x: NDArray[np.uint8]  # [count, m], with those samples as if the front end had never met them


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The fleet's samples, or those of one device that has its own."""

    name: str | None
    x: NDArray[np.uint8]  # [copies * count, m]: the samples, and then each varied copy of them
    y: NDArray[np.int64]  # indices into the classes
    groups: NDArray[np.int64] | None  # [count]: samples of one group never straddle a split
    classes: tuple[str, ...]
    preparation: Preparation
    fixed_projection: FixedProjection | None = None
    copies: int = 1
    variety: float = 0.0  # of the copies
    held: Held | None = None
    _statistics: dict[bool, Statistics] = field(default_factory=dict, init=False)
    _fixed_rows: dict[int, NDArray[Any]] = field(default_factory=dict, init=False)

    @property
    def count(self) -> int:
        return len(self.y) // self.copies

    def take(self, mask: NDArray[np.bool_]) -> "TrainingSet":
        """These of the samples, with their copies."""
        groups, rows = (
            None if self.groups is None else self.groups[mask],
            np.tile(mask, self.copies),
        )
        return replace(self, x=self.x[rows], y=self.y[rows], groups=groups, held=None)

    def plan(self, recipe: Recipe, sizes: Sequence[ProfileSize]) -> Plan:
        counts = tuple(np.bincount(self.y[: self.count], minlength=len(self.classes)).tolist())
        recipe = replace(recipe, variety=self.variety)
        return Plan(self.name, self.classes, counts, self.preparation, recipe, tuple(sizes))

    def statistics(self, centre: bool) -> Statistics:
        if centre not in self._statistics:
            x, y = (
                torch.from_numpy(np.require(array, None, ["C", "W"])).to(best_device())
                for array in (self.x, self.y)
            )
            self._statistics[centre] = Statistics(x, y, self.preparation, centre)
        return self._statistics[centre]

    def fixed_rows(self, sizes: Sequence[ProfileSize]) -> torch.Tensor | None:
        """[sum of d, m], unless W is learned."""
        counts = [size.d for size in sizes if not size.is_raw]
        if not self.fixed_projection or not counts:
            return None
        for d in set(counts) - set(self._fixed_rows):
            self._fixed_rows[d] = self.fixed_projection(
                self.x[: self.count], self.y[: self.count], d
            )
        return torch.tensor(np.concatenate([self._fixed_rows[d] for d in counts])).float()


Fold = tuple[TrainingSet, TrainingSet]  # to train on, and to validate on
