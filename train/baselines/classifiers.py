"""scikit-learn's classifiers for the few values that reach the server, tuned on validation data."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from train.baselines.validation import Indices, Split, best, some_rows

Values = NDArray[np.float32]  # [n, d], in which 0 stands for a reading of nothing
Candidates = dict[str, BaseEstimator]  # by what a note calls them
Family = Callable[[Values, NDArray[Any], int], Candidates]

MOST_WHITENED = 1024  # values: the work is cubic in them
_MOST_SAMPLES, _MOST_VALUES = 60_000, 1 << 24
_TREES, _TRIAL_TREES = 100, 20
_LEAF_VALUES = 1 << 20  # in one tree, each of whose nodes holds a value for each class
_NETWORK_DRAWS = 400_000


def whitening(values: Values, ridge: float = 0.01) -> Values:
    """[d, d]: evens out the spread of every direction whose variance is above ridge × the mean."""
    centred = values - values.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(values))
    spreads = np.sqrt(variances.clip(0) + ridge * variances.mean() + 1e-6)
    return np.asarray((axes / spreads) @ axes.T, np.float32)


def _whitener(values: Values) -> BaseEstimator:
    if values.shape[1] > MOST_WHITENED:
        return StandardScaler()
    mean, matrix = values.mean(axis=0), whitening(values)
    return FunctionTransformer(lambda some: (some - mean) @ matrix)


def neighbours(
    values: Values, y: NDArray[Any], seed: int, counts: Sequence[int] = (10, 3, 1, 30)
) -> Candidates:
    metrics = {
        "distance": FunctionTransformer(),
        "angle": Normalizer(),
        "whitened distance": _whitener(values),
    }
    return {
        f"{count} nearest by {name}": make_pipeline(
            metric, KNeighborsClassifier(count, weights="distance", algorithm="brute")
        )
        for count in (min(count, max(1, len(y) // 3)) for count in counts)
        for name, metric in metrics.items()
    }


def forests(values: Values, y: NDArray[Any], seed: int) -> Candidates:
    leaves = _LEAF_VALUES // len(np.unique(y))
    root = round(values.shape[1] ** 0.5)
    return {
        f"{_TREES} trees, {tried} values tried a split, {leaf} or more in a leaf": (
            RandomForestClassifier(
                _TREES,
                max_features=tried,
                min_samples_leaf=leaf,
                max_leaf_nodes=leaves if leaves < len(y) else None,
                random_state=seed,
            )
        )
        for tried, leaf in ((root, 1), (max(1, root // 2), 1), (root, 4))
    }


def networks(values: Values, y: NDArray[Any], seed: int) -> Candidates:
    epochs = min(100, max(10, _NETWORK_DRAWS // len(y)))
    network = MLPClassifier(
        (128, 128), alpha=0.1, learning_rate_init=0.003, max_iter=epochs, random_state=seed
    )
    return {"an MLP of 128 and 128 units": make_pipeline(_whitener(values), network)}


def _answers(model: BaseEstimator, values: Values, y: NDArray[Any], asked: Values) -> NDArray[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return np.asarray(clone(model).fit(values, y).predict(asked))


def held_wrong(model: BaseEstimator, values: Values, y: NDArray[Any], split: Split) -> int:
    if isinstance(model, RandomForestClassifier):
        model = clone(model).set_params(n_estimators=_TRIAL_TREES)
    answers = _answers(model, values[split.trained], y[split.trained], values[split.held])
    return int(np.sum(answers != y[split.held]))


def rows_to_learn_from(y: NDArray[Any], d: int, seed: int) -> Indices:
    return some_rows(y, min(_MOST_SAMPLES, _MOST_VALUES // d), seed)


def classify(
    families: Sequence[Family],
    values: Values,
    y: NDArray[Any],
    asked: Values,
    splits: list[Split],
    seed: int,
) -> tuple[NDArray[Any], str]:
    """The answers for the asked values, and the name, of these families' best classifier."""
    models = {name: model for family in families for name, model in family(values, y, seed).items()}
    name = best(models, lambda each, split: held_wrong(models[each], values, y, split), splits)
    return _answers(models[name], values, y, asked), name
