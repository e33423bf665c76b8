"""What every baseline starts from: the same prepared bytes as the profile's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewbytes.preparation import Preparation
from fewbytes.sample import SampleType
from train.baselines import picking
from train.baselines.validation import MOST_TUNED, Indices, Split, some_rows, validation_splits
from train.fitting.recipe import Recipe

_TUNED_VALUES = 1 << 24
_CHUNK_VALUES = 1 << 22

MatrixInstructions = Callable[[NDArray[np.int8]], int]  # what a device takes to multiply by one


@dataclass(frozen=True, eq=False)
class Task:
    """It holds no test labels, so no baseline can be tuned on them."""

    x: NDArray[np.uint8]  # [n, m]
    y: NDArray[np.int64]
    test_x: NDArray[np.uint8]
    classes: int
    preparation: Preparation
    recipe: Recipe  # the profile's, as is the effort
    effort: str
    seed: int
    groups: NDArray[np.int64] | None = None
    vary: Callable[[], NDArray[np.uint8]] | None = None  # slow: x, and then each varied copy of it

    @cached_property
    def copies(self) -> NDArray[np.uint8]:
        """[copies, n, m]: all that the profile was trained on. The first is x."""
        return (self.vary() if self.vary else self.x).reshape(-1, *self.x.shape)

    def with_copies(self, rows: Indices) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """The bytes and the classes of these samples, and of their varied copies."""
        x = self.copies.take(rows, axis=1)
        return x.reshape(-1, x.shape[2]), np.tile(self.y[rows], len(x))

    @property
    def sample_type(self) -> SampleType:
        return self.preparation.x_type

    def maps(self, x: Tensor) -> Tensor:
        """[n, m] as [n, rows, columns, channels]."""
        sample = self.sample_type
        return x.reshape(len(x), *sample.axes).movedim(1, -1).reshape(len(x), *sample.map_shape)

    def chunks(self, x: NDArray[np.uint8]) -> Iterator[Tensor]:
        """Maps of bytes, few enough at a time to be turned into floats."""
        for chunk in np.array_split(x, min(len(x), 1 + x.size // _CHUNK_VALUES)):
            yield self.maps(torch.tensor(chunk))

    def some(self, most: int = MOST_TUNED) -> Indices:
        """Training rows enough to tune on."""
        return some_rows(self.y, min(most, _TUNED_VALUES // self.x.shape[1]), self.seed)

    def splits(self, rows: Indices) -> list[Split]:
        """Validation folds, which count within these rows."""
        groups = None if self.groups is None else self.groups[rows]
        return validation_splits(self.y[rows], self.seed, groups=groups)

    @cached_property
    def ranking(self) -> tuple[int, ...]:
        """Positions in a flattened map, the most telling first."""
        rows = self.some()
        values = self.maps(torch.tensor(self.x[rows])).flatten(1).float().numpy()
        return picking.ranking(values, self.y[rows])


@dataclass(frozen=True)
class Answers:
    """A baseline's, with what they cost."""

    labels: NDArray[np.int64]  # of the test samples
    payload_bytes: float
    flash_bytes: int | None
    multiply_adds: int | None
    note: str
    instructions: int | None = None
