"""The one way to split samples, for the test and for validation alike: by whole groups.

A group is the samples that would give each other away: copies, the windows of one recording, a
stretch of a log, or all that one person made. With no groups, each sample is a group by itself.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbytes.errors import UserError
from fewbytes.files.columns import list_names

Numbers = NDArray[np.int64]

TEST_FOLDS = 4  # the test part is the first of these
_FEW_GROUPS = 4096  # up to so many, groups that span classes are placed one by one
_MOST_TRIES = 32
_NEAR_ENOUGH = 0.25  # log of the ratio between the first fold's size and its due
_STRETCHES = 40  # in a log whose label changes more often than that
NO_GROUPS_GIVEN = (
    "Nothing says who or what made each sample, so the error covers new people, machines or places "
    "only if the test part is theirs; --names or --group can say that."
)


def _deal_samples(y: Numbers, folds: int, rng: np.random.Generator) -> Numbers:
    shuffled = rng.permutation(len(y))
    narrow = y.astype(np.min_scalar_type(y.max(initial=0)))  # which numpy sorts by radix
    by_class = shuffled[np.argsort(narrow[shuffled], kind="stable")]
    counts = np.bincount(y)
    shared = by_class[np.repeat(counts > 1, counts)]
    fold = np.full(len(y), -1, np.min_scalar_type(-folds))  # small, so that it stays in the cache
    fold[shared] = np.tile(np.arange(folds, dtype=fold.dtype), len(y) // folds + 1)[: len(shared)]
    return fold.astype(np.int64)


def _deal_groups(y: Numbers, sizes: NDArray[Any], folds: int, rng: np.random.Generator) -> Numbers:
    """Lay each class's groups end to end in random order, and cut that line into equal folds."""
    share, counts = sizes / np.bincount(y, sizes)[y], np.bincount(y)
    is_large = share > np.clip(4 / counts[y], 1 / 8, 1 / 2)  # goes last, so that it is trained on
    shuffled = rng.permutation(len(y))
    order = shuffled[np.argsort((2 * y + is_large).astype(np.uint16)[shuffled], kind="stable")]
    fold = np.empty(len(y), np.int64)
    fold[order] = (np.cumsum(share[order]) - share[order] / 2) % 1 * folds
    fold[order[(np.cumsum(counts) - counts)[counts > 0]]] = 0
    return fold


def _place_groups(counts: Any, folds: int, rng: np.random.Generator) -> Numbers:
    """Give each group to the fold that has least of its classes. counts is [groups, classes], CSR.

    Several orders are tried, for a first fold that has every class and is near its due size.
    """
    groups, sizes = counts.shape[0], counts.sum(axis=1)
    shares = counts.data / counts.sum(axis=0)[counts.indices]
    is_needed = np.bincount(counts.indices)[counts.indices] == 1  # the only group of a class
    tries = []
    for _ in range(min(_MOST_TRIES, _FEW_GROUPS // groups)):
        fold, load = np.full(groups, -1), np.zeros((folds, counts.shape[1]))
        for group in rng.permutation(groups):
            own = slice(*counts.indptr[group : group + 2])
            if not is_needed[own].any():
                fold[group] = np.argmin(load[:, counts.indices[own]] @ shares[own])
                load[fold[group], counts.indices[own]] += shares[own]
        on_both_sides = np.count_nonzero((load[0] > 0) & (load[0] < 1 - 1e-9))
        off = abs(math.log(max(1, sizes[fold == 0].sum()) * folds / sizes.sum()))
        tries.append((-on_both_sides, max(off, _NEAR_ENOUGH), fold))
    return min(tries, key=lambda tried: tried[:2])[2]


def _spare_every_class(fold: Numbers, counts: Any) -> None:
    """Where one fold has all of a class, one of that class's groups is never held out."""
    by_class = counts.tocsc()
    for groups in np.split(by_class.indices, by_class.indptr[1:-1]):
        if len(groups) and fold[groups].min() == fold[groups].max():
            fold[groups[0]] = -1


def _renumbered(groups: Numbers) -> Numbers:
    """From 0 with no gaps, in the same order. Small numbers need no sort for that."""
    if groups.dtype.kind == "i" and 0 <= groups.min() <= groups.max() < 8 * len(groups):
        return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]
    return np.unique(groups, return_inverse=True)[1]


def stratified_folds(
    y: Numbers, folds: int, seed: int, groups: Numbers | None = None, sizes: Numbers | None = None
) -> Numbers:
    """Each sample's fold, with no group parted and every class spread as evenly as it can be.

    No fold takes all of a class: -1 marks what is always trained on for that reason. scikit-learn's
    splitters refuse such rare classes, which real data has. sizes weighs the samples of groups.
    """
    if seed < 0:
        raise UserError(f"The seed is {seed}; give one that is not negative.")
    rng = np.random.default_rng(seed)
    if groups is None:
        return _deal_samples(y, folds, rng)
    from scipy.sparse import csr_array

    group = _renumbered(np.asarray(groups))
    counts = csr_array((np.ones(len(y)) if sizes is None else sizes, (group, y)))
    if counts.shape[0] <= _FEW_GROUPS and counts.nnz > counts.shape[0]:
        fold = _place_groups(counts, folds, rng)
    else:  # each group counts for the rarest of its classes
        by_rarity = np.argsort(np.bincount(y))
        rarest = np.minimum.reduceat(np.argsort(by_rarity)[counts.indices], counts.indptr[:-1])
        fold = _deal_groups(rarest, counts.sum(axis=1), folds, rng)
    _spare_every_class(fold, counts)
    return np.asarray(fold[group])


def held_out(
    y: Numbers, seed: int, groups: Numbers | None = None, sizes: Numbers | None = None
) -> NDArray[np.bool_]:
    """Which samples are the test part."""
    return np.asarray(stratified_folds(y, TEST_FOLDS, seed, groups, sizes) == 0)


def describe(
    held: NDArray[np.bool_], groups: Numbers | None, what: str, names: NDArray[Any] | None = None
) -> list[str]:
    """What was held out, for the user. what says what the groups are, unless they have names."""
    if groups is None:
        part = "a quarter of each class, drawn at random"
    else:
        count, total = (np.count_nonzero(np.bincount(some)) for some in (groups[held], groups))
        part = f"{count:,} of the {total:,} {what if names is None else 'groups'}, held out whole"
    if names is not None:
        return [f"The test part is {part}: {list_names([*map(str, np.unique(names[held]))])}."]
    return [
        f"The test part is {part}.",
        "Nothing says who or what made each sample, so the error does not cover people, machines "
        "or places that are not in this data; --names or --group can say that.",
    ]


def stretches(y: Numbers, in_time: Numbers) -> Numbers:
    """Groups for a log, whose rows in the order of time are in_time: its runs of one label.

    Short runs join their neighbours. A run that is nearly all of its class is cut in four, since
    nothing else could test that class.
    """
    y = y[in_time]
    starts = np.flatnonzero(np.diff(y, prepend=-1))
    lengths = np.diff(starts, append=len(y))
    is_cut = lengths > 0.8 * np.bincount(y)[y[starts]]
    stands_alone = is_cut | (lengths * _STRETCHES >= len(y))
    is_first = np.diff(starts * _STRETCHES // len(y), prepend=-1) > 0
    is_first |= stands_alone | np.roll(stands_alone, 1)
    begins = np.zeros(len(y), bool)
    begins[starts[is_first]] = True
    begins[starts[is_cut] + np.arange(TEST_FOLDS)[:, None] * lengths[is_cut] // TEST_FOLDS] = True
    groups = np.empty(len(y), np.int64)
    groups[in_time] = np.cumsum(begins)
    return groups
