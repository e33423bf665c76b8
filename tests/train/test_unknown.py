import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from train import Recipe, fit, from_arrays, load_dataset, payloads
from train.junk import SCALED_KINDS, UNSEEN_KINDS, junk_samples


def test_few_good_samples_are_unknown_and_the_confidence_is_calibrated(digits_fleet):
    for profile in digits_fleet.profiles:
        answers = digits_fleet.answers(profile, profile.encoder.levels(digits_fleet.test.x))
        assert profile.metrics.unknown_percent == pytest.approx(100 * answers.is_unknown.mean())
        assert 0 < profile.metrics.unknown_percent < 5
        is_known, is_right = ~answers.is_unknown, answers.nearest == digits_fleet.test.y
        assert abs(answers.confidence[is_known].mean() - is_right[is_known].mean()) < 0.025


def test_junk_is_unknown_even_of_kinds_that_training_never_made_up():
    """In a fit of normal length: a quick one lets a fifth of the spikes through."""
    fleet = fit(load_dataset(), d=16, bits=3, recipe=Recipe(warp=0.006, neighbours=True))
    junk = junk_samples(fleet.test.x, fleet.preparation, seed=9)
    assert set(UNSEEN_KINDS) < set(junk)
    for kind, x in junk.items():
        labels = fleet.predict(x)
        is_still_right = (labels == fleet.test.y.astype(str)) & (kind in SCALED_KINDS)
        assert np.mean((labels == "?") | is_still_right) > 0.9, kind


def test_a_class_cannot_be_named_as_unknown_input_is():
    with pytest.raises(UserError, match=r"cannot be named \?"):
        from_arrays(np.eye(4), ["a", "?", "a", "?"])


@given(st.lists(st.integers(0, 60), min_size=1, max_size=6))
def test_only_the_commonest_classes_lose_payloads_to_the_limit(counts):
    y, most = np.repeat(np.arange(len(counts)), counts), 64
    kept = np.bincount(y[payloads.kept_rows(y, (1 << 27) // most)], minlength=len(counts))
    assert min(len(y), most - len(counts)) <= kept.sum() <= most
    assert kept.tolist() == np.minimum(counts, kept.max()).tolist()


def test_few_good_samples_of_new_people_are_unknown_though_training_met_few():
    def people(count, rng):
        groups, y = np.repeat(np.arange(count), 100), np.arange(100 * count) % 5
        habits = rng.normal(0, 0.25, (count, 5, 8)) * rng.lognormal(0, 0.3, (count, 1, 1))
        return centres[y] + habits[groups, y] + rng.normal(0, 0.3, (len(y), 8)), y, groups

    shares = []
    for rng in map(np.random.default_rng, range(4)):
        centres = rng.normal(size=(5, 8))
        x, y, groups = people(6, rng)
        fleet = fit(
            from_arrays(x, y, people(60, rng)[:2], groups=groups), 6, recipe=Recipe(length=0.3)
        )
        shares.append(fleet.profile().metrics.unknown_percent)
        stored = payloads.Payloads.from_arrays(fleet.profile().payloads.arrays(8), 6, 8)
        assert len(set(stored.having(payloads.Role.VALIDATION).groups)) == 1
    assert 0 < max(shares) < 3


def test_a_fixed_projection_is_not_calibrated_on_samples_that_it_knows_by_heart():
    rng, y = np.random.default_rng(0), np.arange(2400) % 4
    x = rng.normal(size=(2400, 120)) + 0.3 * rng.normal(size=(4, 120))[y]
    data = from_arrays(x[:400], y[:400], (x[400:], y[400:]))
    fleet = fit(data, 3, recipe=Recipe(start="lda", frozen=True, length=0.5), unknown_percent=10)
    assert 4 < fleet.profile().metrics.unknown_percent < 16
