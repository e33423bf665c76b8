"""Where every baseline is tuned: folds of the training part. The test part never comes here."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from train.data.splits import stratified_folds

T = TypeVar("T")
Indices = NDArray[np.intp]

MOST_TUNED = 8000  # samples
_FOLDS = 5
_ENOUGH_HELD = 300


class Split(NamedTuple):
    trained: Indices
    held: Indices


def _ranks(y: NDArray[Any]) -> Indices:
    """How many samples of its class come before each."""
    by_class, ranks = np.argsort(y, kind="stable"), np.empty(len(y), np.intp)
    ranks[by_class] = np.arange(len(y)) - np.searchsorted(y[by_class], y[by_class])
    return ranks


def some_rows(y: NDArray[Any], most: int, seed: int) -> Indices:
    """About this many rows at most: two of each class, and the rest in the classes' proportions."""
    if len(y) <= most:
        return np.arange(len(y))
    shuffled = np.random.default_rng(seed).permutation(len(y))
    shares = np.maximum(2, np.bincount(y) * most // len(y))
    return np.sort(shuffled[_ranks(y[shuffled]) < shares[y[shuffled]]])


def validation_splits(
    y: NDArray[Any], seed: int, most: int = MOST_TUNED, groups: NDArray[np.int64] | None = None
) -> list[Split]:
    """Folds of at most so many samples, until 300 have been held out. Empty if none can be."""
    rows = some_rows(y, most, seed)
    fold = stratified_folds(y[rows], _FOLDS, seed, None if groups is None else groups[rows])
    splits: list[Split] = []
    for held in np.unique(fold[fold >= 0]):
        splits.append(Split(rows[fold != held], rows[fold == held]))
        if sum(len(split.held) for split in splits) >= _ENOUGH_HELD:
            break
    return splits


def best(candidates: Iterable[T], loss: Callable[[T, Split], float], splits: list[Split]) -> T:
    """The candidate with the least loss over the splits; of equals, the first."""
    return min(candidates, key=lambda each: sum(loss(each, split) for split in splits))
