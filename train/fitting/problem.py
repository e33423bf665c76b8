"""One owner's prepared training samples, with what the search and the fit derive from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fewbytes.preparation import Preparation
from train.baselines.projections import fixed_rows, most_values
from train.fitting.loop import best_device
from train.fitting.recipe import Recipe
from train.fitting.sender import Source
from train.fitting.survey import Layout, Survey
from train.model.sizes import ProfileSize


@dataclass(frozen=True, eq=False)
class Problem:
    name: str | None  # of the device whose samples these are
    x: NDArray[np.uint8]
    y: NDArray[np.int64]
    groups: NDArray[np.int64] | None  # samples of one group never straddle a split
    preparation: Preparation
    layout: Layout | None
    projection: str = "learned"
    seed: int = 0  # of a fixed projection
    _surveys: dict[bool, Survey] = field(default_factory=dict, init=False)
    _rows: dict[int, NDArray[Any]] = field(default_factory=dict, init=False)

    def take(self, rows: NDArray[Any]) -> "Problem":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], groups=groups)

    def survey(self, centre: bool) -> Survey:
        if centre not in self._surveys:
            x, y = (torch.from_numpy(np.require(a, None, ["C", "W"])) for a in (self.x, self.y))
            device = best_device()
            self._surveys[centre] = Survey(x.to(device), y.to(device), self.preparation, centre)
        return self._surveys[centre]

    def source(self, recipe: Recipe, shapes: Sequence[ProfileSize]) -> Source:
        fixed, sizes = None, [shape.d for shape in shapes if not shape.is_raw]
        if self.projection != "learned" and sizes:
            samples, m = self.x.shape
            for d in set(sizes) - set(self._rows):
                # A fold of very few samples may give fewer rows than all the samples do.
                most = most_values(self.projection, samples, m, len(np.unique(self.y)))
                rows = fixed_rows(self.projection, self.x, self.y, min(d, most), self.seed)
                self._rows[d] = np.resize(rows, (d, m))
            fixed = torch.tensor(np.concatenate([self._rows[d] for d in sizes])).float()
        return Source(self.survey(recipe.centre), self.layout, recipe, shapes, fixed)
