"""What if the device shrank its sample to the profile's bytes?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool3d

from fewbytes.packing import payload_bytes
from fewbytes.preparation import describe_shape
from train.baselines import classifiers
from train.baselines.classifiers import Values
from train.baselines.task import Answers, Task

_BITS = (8, 4, 2, 1)
_TUNED_SAMPLES = 4000


@dataclass(frozen=True)
class _Blocks:
    """One number for each cell of a grid."""

    grid: tuple[int, int, int]
    statistic: str  # means, relative means (to the sample's own mean and spread) or spreads

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    def __str__(self) -> str:
        return f"{describe_shape(tuple(n for n in self.grid if n > 1))} {self.statistic}"

    def multiply_adds(self, m: int) -> int:
        return {"means": m, "relative means": m + 3 * self.count, "spreads": 2 * m}[self.statistic]

    def __call__(self, maps: Tensor) -> Tensor:
        means = adaptive_avg_pool3d(maps, self.grid).flatten(1)
        if self.statistic == "spreads":  # on a scale of logarithms, which coarse values need
            squares = adaptive_avg_pool3d(maps.square(), self.grid).flatten(1)
            return (squares - means.square()).clamp(min=0).log1p()
        if self.statistic == "relative means":
            means = means - means.mean(dim=1, keepdim=True)
            means /= means.std(dim=1, keepdim=True, correction=0) + 0.1
        return means


@dataclass(frozen=True)
class _Picked:
    """Single readings."""

    positions: tuple[int, ...]

    @property
    def count(self) -> int:
        return len(self.positions)

    def __str__(self) -> str:
        return f"{self.count} picked readings"

    def multiply_adds(self, m: int) -> int:
        return 0

    def __call__(self, maps: Tensor) -> Tensor:
        return maps.flatten(1)[:, self.positions]


def _values(task: Task, shrinker: _Blocks | _Picked, x: NDArray[np.uint8]) -> Values:
    return torch.cat([shrinker(maps.float()) for maps in task.chunks(x)]).numpy()


def _grids(shape: tuple[int, int, int], count: int) -> Iterator[tuple[int, int, int]]:
    """Grids of at most count nearly square cells, with the channels apart or merged."""
    rows, columns, channels = shape
    for kept in (min(channels, count), 1):
        cells = count // kept
        ideal = math.sqrt(cells * rows / columns)
        for down in (math.floor(ideal), math.ceil(ideal)):
            across = min(columns, max(1, cells // max(1, down)))
            yield min(rows, cells // across), across, kept


def _shrinkers(task: Task, count: int) -> Iterator[_Blocks | _Picked]:
    if task.sample_type.kind != "features":
        is_signal = task.sample_type.kind == "signal" and not task.preparation.front_ends
        for grid in dict.fromkeys(_grids(task.sample_type.map_shape, count)):
            for statistic in ("means", "relative means", "spreads")[: 3 if is_signal else 2]:
                yield _Blocks(grid, statistic)
    yield _Picked(task.ranking[:count])


def _rounded(values: Values, bits: int, calibration: Values) -> Values:
    """Each value as one of 2^bits even steps over its usual range, as the server would read it."""
    low, high = np.quantile(calibration, [0.5 ** (bits + 1), 1 - 0.5 ** (bits + 1)], axis=0)
    # A value that is nearly always the same has no usual range, so take all that it was seen in.
    is_flat = high <= low
    low, high = np.where(is_flat, [calibration.min(axis=0), calibration.max(axis=0)], [low, high])
    step = np.maximum(high - low, 1e-6) / (2**bits - 1)
    return np.asarray(low + step * np.rint((values - low) / step).clip(0, 2**bits - 1), np.float32)


def shrunk(task: Task, budget_bytes: int) -> Answers:
    """Neighbours choose how to shrink; then neighbours, a forest and an MLP vie to classify it."""
    m, some = task.x.shape[1], task.some(_TUNED_SAMPLES)
    x, y, splits = task.x[some], task.y[some], task.splits(some)

    def wrong(choice: tuple[_Blocks | _Picked, int]) -> int:
        values = _values(task, choice[0], x)
        values = _rounded(values, choice[1], values)
        votes = classifiers.neighbours(values, y, task.seed, counts=(5,)).values()
        return min(sum(classifiers.held_wrong(v, values, y, s) for s in splits) for v in votes)

    choices: dict[_Blocks | _Picked, int] = {}  # each with the most bits that it has room for
    for bits in _BITS:
        for shrinker in _shrinkers(task, 8 * budget_bytes // bits):
            choices.setdefault(shrinker, min(8, 8 * budget_bytes // shrinker.count))
    shrinker, bits = min(choices.items(), key=wrong)

    rows = classifiers.rows_to_learn_from(task.y, max(shrinker.count, m // 64), task.seed)
    values, asked = (_values(task, shrinker, part) for part in (task.x[rows], task.test_x))
    families = classifiers.networks, classifiers.forests, classifiers.neighbours
    values, asked = (_rounded(part, bits, values) for part in (values, asked))
    answers, name = classifiers.classify(
        families, values, task.y[rows], asked, task.splits(rows), task.seed
    )
    # A float32 offset and step for each value, and a position for each picked one.
    flash = shrinker.count * (12 if isinstance(shrinker, _Picked) else 8)
    return Answers(
        answers,
        payload_bytes(shrinker.count, bits),
        flash + task.preparation.flash_bytes,
        shrinker.multiply_adds(m) + shrinker.count,
        f"{shrinker} of {bits} bit{'s' * (bits > 1)}; {name}",
    )
