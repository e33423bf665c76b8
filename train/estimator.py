"""A fleet of one profile as a scikit-learn estimator."""

import copy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from train.data.datasets import from_arrays
from train.training import fit


class FewBytesClassifier(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    ClassifierMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """transform gives the values that a device would send, and predict the nearest class.

    The parameters are those of train.fit, and payload_bytes, if given, takes the place of d.
    After fit, fleet_ is a fleet to save and export.
    """

    def __init__(
        self,
        d: int = 6,
        *,
        bits: int | None = None,
        payload_bytes: int | None = None,
        max_flash: int | None = None,
        shape: tuple[int, ...] | None = None,
        effort: str = "normal",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.d = d
        self.bits = bits
        self.payload_bytes = payload_bytes
        self.max_flash = max_flash
        self.shape = shape
        self.effort = effort
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        samples, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if not isinstance(seed := self.random_state, int):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        self.fleet_ = fit(
            from_arrays(samples, labels, shape=self.shape, hold_out=False),
            self.d if self.payload_bytes is None else None,
            self.bits,
            payload_bytes=self.payload_bytes,
            max_flash=self.max_flash,
            effort=self.effort,
            seed=seed,
        )
        self._n_features_out = self.fleet_.profile().encoder.d
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """[n, d] whole numbers below 2^bits, as floats so that later steps do not overflow."""
        check_is_fitted(self)
        encoder = self.fleet_.profile().encoder
        return encoder.levels(validate_data(self, X, reset=False)).astype(np.float64)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        levels = np.asarray(self.transform(X), np.float64)
        profile = self.fleet_.profile()
        # In float32, a sample's logits depend slightly on how many others come with it.
        features = torch.from_numpy(levels @ profile.transition_weight + profile.transition_bias)
        classifier = copy.deepcopy(self.fleet_.classifier).double()
        logits = torch.cat([classifier(chunk) for chunk in features.split(4096)]).numpy()
        return np.asarray(softmax(logits / profile.calibration.temperature, axis=1))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        labels = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[labels])
