"""Sets a profile's prototypes, threshold and temperature from its payloads.

The validation payloads are scored by the classifier as it was before they joined the training.
It has improved since, so the threshold is moved as far as the scores of training payloads have.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from fewbytes.calibration import NEVER, Calibration, Floats, prototype_count
from fewbytes.encoder import RAW
from train.fleet import Fleet, Profile
from train.payloads import Payloads, Role

_CLUSTERED, _LEAST_FOR_A_PROTOTYPE = 128, 8  # payloads for each prototype; samples for each
_REFERENCE_PAYLOADS = {False: 4096, True: 512}  # by whether the classifier is a CNN
_LEAST_SPREAD = 0.02  # of the distances, relative to the features' variance
_LEAST_RANK = 0.005
_TAIL = 0.5  # the scale of the scores' lower tail, in standard deviations
_TEMPERATURES = np.exp(np.linspace(-1.4, 1.8, 65))
_PRIOR = 2.0  # on the logarithm of the temperature: few errors say little about it


class Early(NamedTuple):
    """A fleet and one of its profiles, just before the validation samples joined the training."""

    fleet: Fleet
    profile: Profile


def _prototypes(profile: Profile, payloads: Payloads, classes: int) -> Floats:
    """Cluster centres of each class, by the distance between features."""
    rng = np.random.default_rng(0)
    counts = np.bincount(payloads.having(Role.TRAINING).y, minlength=classes)
    spare = prototype_count(classes) - np.count_nonzero(counts)
    sizes = 1 + np.minimum(
        spare * counts**0.5 // sum(counts**0.5), counts // _LEAST_FOR_A_PROTOTYPE
    )
    pool = payloads.having(Role.TRAINING, Role.AUGMENTED)
    metric = np.linalg.qr(profile.transition_weight.T, "r").T
    centres = []
    for label in np.flatnonzero(counts):
        size = int(sizes[label])
        levels = pool.levels[rng.permutation(np.flatnonzero(pool.y == label))[: _CLUSTERED * size]]
        cluster = np.zeros(len(levels))
        if size > 1:
            with warnings.catch_warnings(action="ignore"):  # short payloads have few different ones
                kmeans = KMeans(size, n_init=1, max_iter=20, random_state=0)
                cluster = kmeans.fit_predict(levels @ metric)
        centres += [levels[cluster == each].mean(axis=0) for each in np.unique(cluster)]
    return np.array(centres, np.float32)


def _threshold(held: Floats, before: Floats, after: Floats, share: float) -> float:
    """From the validation scores, and those of training payloads at that time and at the end."""
    if not share:
        return NEVER
    level = float(np.quantile(held if len(held) else before, share, method="weibull"))
    level -= _TAIL * before.std() * max(0, -np.log(share * (len(held) + 1)))  # beyond the lowest
    rank = max(_LEAST_RANK, float(np.mean(before < level)))
    return float(level + np.quantile(after, rank) - np.quantile(before, rank))


def _temperature(calibration: Calibration, logits: Floats, y: NDArray[np.int64]) -> float:
    """At which the confidence best predicts whether the nearest class is right."""

    def loss(temperature: float) -> float:
        nearest, confidence = replace(calibration, temperature=temperature).answers(logits)
        chances = np.where(nearest == y, confidence, 1 - confidence).clip(min=1 / 510)
        return float(_PRIOR * np.log(temperature) ** 2 - np.log(chances).sum())

    return float(min(_TEMPERATURES, key=loss))


def calibrated(fleet: Fleet, profile: Profile, early: Early, unknown_percent: float) -> Profile:
    """So that about this share of new samples of its classes is unknown."""
    payloads, classes = profile.payloads, len(fleet.classes)
    assert payloads
    held = payloads.having(Role.VALIDATION)
    trained = payloads.take(~np.isin(payloads.keys, held.keys)).having(
        Role.TRAINING, Role.AUGMENTED
    )
    trained = trained or payloads.having(Role.TRAINING)
    most = _REFERENCE_PAYLOADS[fleet.spec.takes_samples]
    reference = trained.levels[np.random.default_rng(0).permutation(len(trained))[:most]]
    untaught = np.setdiff1d(range(classes), payloads.having(Role.TRAINING).y)
    calibration, logits = (
        Calibration(untaught=tuple(untaught.tolist())),
        fleet.logits(profile, reference),
    )

    if profile.name != RAW:  # whose prototypes would give samples away
        unheld = Payloads.joined([trained, payloads.having(Role.TRAINING)])
        profile = replace(profile, prototypes=_prototypes(profile, unheld, classes))
        variance = (reference @ profile.transition_weight).var(axis=0).sum()
        spread = profile.distances(reference).std() + _LEAST_SPREAD * variance + 1e-3
        weight = float(calibration.scores(logits).std() / spread)
        calibration = replace(calibration, distance_weight=weight)

    distances, held_logits = (
        profile.distances(reference),
        early.fleet.logits(early.profile, held.levels),
    )
    scores = calibration.scores(held_logits, profile.distances(held.levels))
    before = calibration.scores(early.fleet.logits(early.profile, reference), distances)
    after, share = calibration.scores(logits, distances), unknown_percent / 100
    is_answered = scores >= _threshold(scores, before, before, share)
    temperature = _temperature(calibration, held_logits[is_answered], held.y[is_answered])
    threshold = _threshold(scores, before, after, share)
    calibration = replace(calibration, threshold=threshold, temperature=temperature)
    return replace(profile, calibration=calibration)
