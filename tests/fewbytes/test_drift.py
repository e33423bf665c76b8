from collections import Counter

import numpy as np
import pytest

from benchmarks.fleet_page.drift import flagged
from benchmarks.synthetic import ranged, with_fixed_filters
from fewbytes.drift import drift_reference, is_odd
from fewbytes.encoder import Encoder
from server_runtime.page.health import DRIFTED_SHARE
from train.junk import junk_samples
from train.model.quantise import quantise

G = 9.81


def wearing(person, count):
    """An accelerometer in g, in four activities. People differ in tilt, pace and force."""
    rng, y = np.random.default_rng(person), np.arange(count) % 4
    pace, force = rng.uniform(0.9, 1.1), rng.uniform(0.85, 1.15)
    gravity = np.array([[0, 0.1, 1], [0.7, 0, 0.7], [0.1, 0.2, 0.95], [0.2, 0.1, 0.95]])[y]
    phase = (
        rng.uniform(0, 7, (count, 1, 3))
        + np.arange(48)[:, None] * pace * (y[:, None, None] + 1) / 5
    )
    swing = force * np.array([0.01, 0.02, 0.3, 0.6])[y, None, None] * np.sin(phase)
    x = gravity[:, None] + rng.normal(0, 0.04, 3) + swing + rng.normal(0, 0.02, swing.shape)
    return x.astype(np.float32), y


@pytest.mark.parametrize(("d", "bits"), [(7, 8), (28, 2), (56, 1)])
@pytest.mark.parametrize("has_filters", [False, True])
def test_the_wrong_unit_is_odd_and_a_new_person_is_not(d, bits, has_filters):
    x, y = map(np.concatenate, zip(*[wearing(person, 60) for person in range(16)], strict=True))
    preparation = with_fixed_filters(x, 12, [1, 2]) if has_filters else ranged(x)
    prepared = preparation(x)
    weights = np.random.default_rng(0).normal(size=(d, preparation.m))
    weights *= 50 / (prepared @ weights.T).std(axis=0)[:, None]
    projection = quantise(weights, 128 - weights @ prepared.mean(axis=0), prepared)
    encoder = Encoder("", preparation, projection, bits, ())
    junk = np.concatenate([*junk_samples(x[:200], preparation).values()])
    reference = drift_reference(encoder.levels(x), y, encoder.levels(junk))
    for person in range(100, 104):
        x, y = wearing(person, 200)
        odd = is_odd(reference, encoder.levels(x))
        assert max(odd[y == each].mean() for each in range(4)) < DRIFTED_SHARE
        assert is_odd(reference, encoder.levels(x * G)).mean() > DRIFTED_SHARE


def test_the_summary_is_small_and_holds_no_sample():
    levels = np.random.default_rng(0).integers(0, 200, (3000, 500), np.uint8)
    labels = np.minimum(np.arange(3000), 3)  # three classes have one sample each
    reference = drift_reference(levels, labels)
    assert sum(array.nbytes for array in reference.values()) < 25_000
    means = reference["means"] @ np.linalg.inv(reference["whitening"]) + reference["origin"]
    assert np.abs(levels[:, None, reference["columns"]] - means).max(axis=2).min() > 50
    assert drift_reference(levels[:6], labels[:6]) is None


def test_payloads_that_never_vary_make_a_reference():
    levels = np.repeat(np.array([[0], [1]], np.uint8), 100, axis=0)
    reference = drift_reference(levels, levels[:, 0], levels[:3])
    assert is_odd(reference, np.array([[0], [1], [9]], np.uint8)).tolist() == [False, False, True]


def test_a_trained_fleets_export_tells_the_wrong_unit(digits_fleet, tmp_path):
    drifted = Counter()  # of 30 devices: each has one of three profiles, and sees one digit only
    for _, readings, _, count, _ in flagged(digits_fleet, tmp_path / "server")[1:]:
        drifted[readings] += int(count)
    assert drifted["as recorded"] == 0
    assert drifted["times 9.81"] >= 27  # at 3 bits, some digits' payloads hardly change
