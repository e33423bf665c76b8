"""Sets a profile's prototypes, threshold and temperature from its payloads.

The validation payloads are scored by the classifier as it was before they joined the training.
It has improved since, so the threshold is moved as far as the scores of training payloads have.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewbytes.calibration import NEVER, Calibration, Floats, prototype_count
from fewbytes.encoder import RAW
from train.fleet import Fleet, Profile, Prototypes
from train.payloads import Payloads, Role

_CLUSTERED, _LEAST_FOR_A_PROTOTYPE = 128, 8  # payloads for each prototype; samples for each
_REFERENCE_PAYLOADS = {False: 4096, True: 512}  # by whether the classifier is a CNN
_LEAST_SPREAD = 0.02  # of the distances, relative to the features' variance
_REACH = 0.9  # the share of a rare class's payloads that its prototypes' radii are to cover
_LEAST_RANK = 0.005
_TAIL = 0.5  # the scale of the scores' lower tail, in standard deviations
_MOST_OF_TRAINING = 3  # times the share: a few easy cases must not rule out the augmented samples
_TEMPERATURES = np.exp(np.linspace(-1.4, 1.8, 65))
_PRIOR = 2.0  # on the logarithm of the temperature: few errors say little about it


class Early(NamedTuple):
    """A fleet and one of its profiles, just before the validation samples joined the training."""

    fleet: Fleet
    profile: Profile


def class_counts(profile: Profile, payloads: Payloads, classes: int) -> NDArray[np.int64]:
    """As training takes them. How often a later class was named says nothing of how rare it is."""
    counts = np.bincount(payloads.y[payloads.roles == Role.TRAINING], minlength=classes)
    is_later = (counts > 0) & (np.arange(classes) >= len(profile.encoder.classes))
    if len(first := counts[(counts > 0) & ~is_later]):
        counts[is_later] = counts[is_later].clip(min=np.median(first))
    return counts


def _centres(profile: Profile, pool: Payloads, counts: NDArray[np.int64]) -> dict[int, Floats]:
    """Of each class's clusters, by the distance between features."""
    from sklearn.cluster import KMeans  # slow to load, and no device's process needs it

    spare = prototype_count(len(counts)) - np.count_nonzero(counts)
    shares = spare * counts**0.5 // sum(counts**0.5)
    metric = np.asarray(np.linalg.qr(profile.transition_weight.T, "r")).T
    rng, centres = np.random.default_rng(0), {}
    for label in np.flatnonzero(counts):
        own = pool.take(pool.y == label)
        size = 1 + int(min(shares[label], len(own.having(Role.TRAINING)) // _LEAST_FOR_A_PROTOTYPE))
        levels = own.levels[rng.permutation(len(own))[: _CLUSTERED * size]]
        cluster = np.zeros(len(levels))
        if size > 1:
            with warnings.catch_warnings(action="ignore"):  # short payloads have few different ones
                kmeans = KMeans(size, n_init=1, max_iter=20, random_state=0)
                cluster = kmeans.fit_predict(levels @ metric)
        means = [levels[cluster == each].mean(axis=0) for each in np.unique(cluster)]
        centres[int(label)] = np.array(means, np.float32)
    return centres


def _with_prototypes(
    profile: Profile,
    pool: Payloads,
    counts: NDArray[np.int64],
    reference: NDArray[np.uint8],
    spread: float,
) -> Profile:
    """With the weight at which the reference's distances spread as widely as its logits do.

    A rare class has lower logits and fewer prototypes. Its radii make up for both, or most of the
    samples that are refused would be its own.
    """
    centres = _centres(profile, pool, counts)
    levels = np.concatenate([*centres.values()])
    plain = replace(profile, prototypes=Prototypes(levels, np.zeros(len(levels), np.float32)))
    variance = (reference @ profile.transition_weight).var(axis=0).sum()
    weight = (spread + 1e-3) / (plain.distances(reference).std() + _LEAST_SPREAD * variance + 1e-3)
    radii = []
    for label, own in centres.items():
        share, some = counts[label] / counts.max(), pool.levels[pool.y == label][:_CLUSTERED]
        reach = np.quantile(plain.distances(some), _REACH)
        radii += [(1 - share) * reach - np.log(share) / weight] * len(own)
    prototypes = Prototypes(levels, np.array(radii, np.float32))
    calibration = replace(profile.calibration, distance_weight=float(weight))
    return replace(profile, prototypes=prototypes, calibration=calibration)


def _threshold(held: Floats, cases: int, before: Floats, after: Floats, share: float) -> float:
    """From the validation scores, and those of training payloads at that time and at the end.

    One new case in cases + 1 scores below all those that were held back, however many samples
    each of them has. For a smaller share the threshold must lie lower still.
    """
    if not share:
        return NEVER
    level = float(np.quantile(held if len(held) else before, share, method="weibull"))
    if (reach := share * (cases + 1)) < 1:
        level += _TAIL * before.std() * np.log(reach)
        level = min(level, float(np.quantile(before, min(1, _MOST_OF_TRAINING * share))))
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
    payloads = profile.payloads
    assert payloads
    counts, held = (
        class_counts(profile, payloads, len(fleet.classes)),
        payloads.having(Role.VALIDATION),
    )
    pool = payloads.having(Role.TRAINING, Role.AUGMENTED)
    is_held = np.isin(pool.keys, held.keys)
    pool = pool.take(~is_held | ~np.isin(pool.y, pool.y[~is_held]))
    most = _REFERENCE_PAYLOADS[fleet.spec.takes_samples]
    reference = pool.levels[np.random.default_rng(0).permutation(len(pool))[:most]]
    logits = fleet.logits(profile, reference)

    untaught = Calibration(untaught=tuple(np.flatnonzero(counts == 0).tolist()))
    profile = replace(profile, calibration=untaught)
    if profile.name != RAW:  # whose prototypes would give samples away
        profile = _with_prototypes(profile, pool, counts, reference, untaught.scores(logits).std())
    calibration, distances = profile.calibration, profile.distances(reference)

    held_logits = early.fleet.logits(early.profile, held.levels)
    scores = calibration.scores(held_logits, profile.distances(held.levels))
    before = calibration.scores(early.fleet.logits(early.profile, reference), distances)
    after, share = calibration.scores(logits, distances), unknown_percent / 100
    cases = len({*zip(held.groups.tolist(), held.y.tolist(), strict=True)})  # which score alike
    is_answered = scores >= _threshold(scores, cases, before, before, share)
    temperature = _temperature(calibration, held_logits[is_answered], held.y[is_answered])
    threshold = _threshold(scores, cases, before, after, share)
    calibration = replace(calibration, threshold=threshold, temperature=temperature)
    return replace(profile, calibration=calibration)
