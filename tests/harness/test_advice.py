from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from harness.advice import advise
from harness.uncertainty import (
    effective_samples,
    effective_samples_in_groups,
    error_interval,
    is_worse,
)
from tests.harness.made_up import made_up_fleet, made_up_measurement


@pytest.fixture(scope="module")
def fleet():
    return made_up_fleet(d=(2, 4, 8, None), samples=2000)


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_statistics_are_scipy_s(some, others):
    for wrong in (some, others):
        for choices in (1, 5):
            expected = binomtest(wrong, some + others).proportion_ci(1 - 0.05 / choices, "wilson")
            interval = error_interval(100 * wrong / (some + others), some + others, choices)
            assert interval == pytest.approx(100 * np.array(expected), 1e-4)
    wrong = np.arange(some + others) < some
    assert is_worse(wrong, ~wrong) == (binomtest(some, len(wrong), 0.5, "greater").pvalue < 0.05)


@pytest.mark.parametrize(
    ("wrong", "limit", "name", "words"),
    [
        ((200, 43, 40, 0), None, "d4", "too close"),
        ((200, 50, 40, 0), None, "d8", "more bytes may do better"),  # close, but surely worse
        ((200, 40, 45, 0), None, "d4", "No projection in the fleet has a lower"),
        ((1400, 1400, 1400, 0), None, "d2", "commonest class would do as well"),
        ((0, 0, 0, 0), None, "d2", "0.00% of 2,000"),
        ((200, 43, 40, 0), 10, "d2", "within the limit of 10%"),
        ((200, 43, 40, 0), 0, "raw", "within the limit of 0%"),
        ((200, 43, 40, 30), 1, None, "The nearest is raw"),
    ],
)
def test_the_smallest_profile_that_is_good_enough(fleet, wrong, limit, name, words):
    advice = advise(made_up_measurement(fleet, map(range, wrong)), limit)
    assert (advice.profile and advice.profile.name) == name
    assert words in advice.reason


def test_intervals_cover_the_error_of_windows_that_fail_together():
    """100 recordings of 20 windows, each wrong as a whole one time in five."""
    generator, covered, naively = np.random.default_rng(0), 0, 0
    for _ in range(200):
        wrong = np.repeat(generator.random(100) < 0.2, 20)
        low, high = error_interval(100 * wrong.mean(), effective_samples(wrong, 1))
        covered += low <= 20 <= high
        low, high = error_interval(100 * wrong.mean(), len(wrong))
        naively += low <= 20 <= high
    assert covered >= 184 and naively < 100


@pytest.mark.parametrize(("count", "size"), [(1, 50), (3, 60), (9, 100), (40, 10)])
def test_intervals_over_groups_cover_the_error_however_alike_a_group_is(count, size):
    """Groups of unequal sizes, each with an error of its own from a beta distribution."""
    generator = np.random.default_rng(count)
    for correlation, rate in product((0.001, 0.05, 0.3, 0.999), (0.01, 0.05, 0.25)):
        covered, strength = 0, 1 / correlation - 1
        for _ in range(300):
            sizes = np.ceil(size * generator.lognormal(0, 0.6, count)).astype(int)
            groups = np.repeat(np.arange(count), sizes)
            rates = generator.beta(rate * strength, (1 - rate) * strength, count)
            wrong = generator.random(len(groups)) < rates[groups]
            independent = effective_samples_in_groups(wrong, groups)
            low, high = error_interval(100 * wrong.mean(), independent)
            covered += low <= 100 * rate <= high
        assert covered >= 270, (correlation, rate)  # four standard errors below 95%


def test_groups_cost_little_where_there_are_many_and_all_where_none_has_an_error():
    wrong, each = np.random.default_rng(0).random(4000) < 0.1, np.arange(4000)
    assert effective_samples_in_groups(wrong, -each) == 4000
    assert 3000 < effective_samples_in_groups(wrong, each // 10) < 4000
    for same in (np.zeros(4000, bool), np.ones(4000, bool)):
        assert effective_samples_in_groups(same, 7 * (each % 8)) == 8


def test_the_sign_test_counts_groups(fleet):
    """Ten more errors prove a profile worse if they are in ten groups, but not if in one."""
    for groups, name in ((np.arange(2000) % 20, "d8"), (np.arange(2000) // 100, "d4")):
        grouped = replace(fleet, test=replace(fleet.test, groups=groups))
        measurement = made_up_measurement(grouped, map(range, (200, 50, 40, 0)))
        assert advise(measurement).profile.name == name


def test_windows_that_fail_apart_count_in_full_unless_they_overlap():
    assert 9000 < effective_samples(np.random.default_rng(0).random(10_000) < 0.1, 1) <= 10_000
    for same in (np.zeros(80, bool), np.ones(80, bool)):
        assert [effective_samples(same, overlap) for overlap in (0.5, 4, 200)] == [80, 20, 1]


def test_one_bad_recording_does_not_prove_a_profile_worse(fleet):
    measurement = made_up_measurement(fleet, map(range, (200, 50, 40, 0)))
    windows = [replace(profile, effective_samples=200) for profile in measurement.profiles]
    assert advise(measurement).profile.name == "d8"
    assert advise(replace(measurement, profiles=windows)).profile.name == "d4"


def test_the_answer_s_interval_allows_for_its_having_been_chosen(fleet):
    advice = advise(made_up_measurement(fleet, map(range, (200, 43, 40, 0))))
    (low, high), own = advice.interval_percent, advice.profile.error_interval_percent
    assert low < own[0] < own[1] < high
    assert f"{high:.2f}%, allowing for the choice among 3" in advice.reason


def test_few_samples_do_not_excuse_a_large_gap():
    fleet = made_up_fleet(samples=24)
    assert advise(made_up_measurement(fleet, [range(3), []])).headline == "Send 6 bytes"


def test_profiles_on_different_samples_are_not_ranked(fleet):
    sizes = zip(fleet.profiles, (100, 200, 400, 1000), strict=True)
    tests = {profile.name: fleet.test.take(np.arange(size)) for profile, size in sizes}
    advice = advise(made_up_measurement(fleet, [range(10)] * 4, tests))
    assert (advice.profile, advice.headline) == (None, "4 devices, with a mean error of 4.62%")
