import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.public_data import unaligned_gestures
from export.device import export_device
from fewbytes.device_model import load_device_model
from train import Recipe, fit, from_arrays, load_dataset, load_fleet, save_fleet
from train.fitting import checkpoint, validation
from train.fitting.server_side import ServerSide
from train.fitting.torch_setup import deterministic_kernels
from train.fleet import Samples


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def quick(x, y, d=2, test=None, **settings):
    return fit(from_arrays(x, y, test), d, effort="quick", **settings)


def error(fleet):
    return fleet.profile().metrics.error_percent


def assert_same(a, b):
    assert [p.encoder.tag for p in a.profiles] == [p.encoder.tag for p in b.profiles]
    for name, weight in a.classifier_weights.items():
        np.testing.assert_array_equal(weight, b.classifier_weights[name])


@pytest.fixture(scope="module")
def few_digits():
    data = load_dataset()
    return replace(data, train=data.train.take(np.arange(200)))


def test_the_digits_are_learned_and_rounding_costs_little(digits_fleet):
    test = digits_fleet.test
    for profile, most in zip(digits_fleet.profiles, (10, 6, 6), strict=True):
        wrong = (
            digits_fleet.predict(test.x, profile.name, nearest=True)
            != np.array(digits_fleet.classes)[test.y]
        )
        assert profile.metrics.error_percent == pytest.approx(100 * wrong.mean())
        assert profile.metrics.error_percent < most
    metrics = digits_fleet.profile("d6").metrics
    assert abs(metrics.error_percent - metrics.float_error_percent) < 1
    assert metrics.clipped_percent < 0.1


@pytest.mark.usefixtures("brief_trials")
def test_the_seed_and_the_training_part_alone_decide_the_fleet(few_digits):
    state = torch.get_rng_state()
    fleet = fit(few_digits, payload_bytes=2, effort="quick")
    assert torch.equal(state, torch.get_rng_state())
    nonsense = Samples(255 - few_digits.test.x, few_digits.test.y[::-1])
    assert_same(fleet, fit(replace(few_digits, test=nonsense), payload_bytes=2, effort="quick"))
    other = fit(few_digits, payload_bytes=2, effort="quick", seed=1)
    assert other.profile().encoder.tag != fleet.profile().encoder.tag


def test_an_interrupted_fit_resumes_to_the_same_fleet(few_digits, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "INTERVAL_S", 0)
    monkeypatch.setattr("train.fitting.optimiser.MUON_BATCH", 1)
    steps, stop, loss = itertools.count(), [-1], ServerSide.loss

    def counted(*arguments):
        if next(steps) == stop[0]:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(ServerSide, "loss", counted)
    whole = fit(few_digits, 4, effort="quick")
    total = next(steps)
    run = partial(fit, few_digits, 4, effort="quick", checkpoint=tmp_path / "state")
    stop[0] = total + 70  # in the second trial of the search
    with pytest.raises(KeyboardInterrupt):
        run()
    # The first trial's 60 steps are not repeated, or this would stop too soon for the last bound.
    stop[0] += total - 60 - 5
    with pytest.raises(KeyboardInterrupt):
        run()
    assert_same(whole, run())
    assert next(steps) - stop[0] < 60

    another_job = {"effort": "quick", "seed": 1, "recipe": Recipe()}
    resumed = fit(few_digits, 4, checkpoint=tmp_path / "state", **another_job)
    assert_same(resumed, fit(few_digits, 4, **another_job))


@pytest.mark.usefixtures("brief_trials")
def test_a_budget_keeps_within_its_bytes_and_flash(few_digits, tmp_path):
    fleet = fit(few_digits, payload_bytes=3, max_flash=500, effort="quick")
    assert fleet.profile().encoder.payload_bytes <= 3
    assert export_device(fleet, fleet.profile(), tmp_path / "out")["flash_bytes"] <= 500
    assert error(fleet) < 30


def test_wild_scales_and_constant_features(rng):
    y = np.arange(600) % 3
    x = rng.normal(size=(600, 6)) * [1e-3, 1e2, 1, 0, 1e2, 0] + [0, 0, 5e4, 7, 0, 0]
    x[:, 0] += 8e-3 * y  # the only feature that tells, and the smallest by far
    fleet = quick(x, y)
    assert error(fleet) < 2
    assert not fleet.profile().encoder.projection.weights[:, [3, 5]].any()


def test_a_faint_direction_under_strong_common_noise(rng):
    y = np.arange(800) % 2
    x = rng.normal(size=(800, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.03, (800, 12))
    x[:, 0] += 0.25 * y
    assert error(quick(x, y, d=1)) < 3


def test_rare_classes_are_not_ignored(rng):
    y = np.repeat([0, 1, 2, 3], [2000, 24, 24, 1])
    fleet = quick(rng.normal(size=(len(y), 10)) + 7 * np.eye(10)[y], y, d=3)
    rare = fleet.test.take(fleet.test.y > 0)
    assert fleet.classes == ("0", "1", "2", "3")
    assert np.mean(fleet.predict(rare.x, nearest=True) == rare.y.astype(str)) > 0.9
    fresh = rng.normal(size=(400, 10)) + 7 * np.eye(10)[np.repeat([1, 2], 200)]
    assert np.mean(fleet.predict(fresh) == "?") < 0.2


@pytest.mark.parametrize("count", [2, 5, 23])
def test_very_few_samples(count, rng):
    y = np.arange(count + 100) % 2
    x = rng.normal(size=(len(y), 20)) + 4 * y[:, None]
    assert error(quick(x[:count], y[:count], d=6, test=(x[count:], y[count:]))) < 10


@pytest.mark.usefixtures("brief_trials")
def test_samples_that_are_all_alike_still_give_a_fleet():
    assert error(quick(np.zeros((16, 4)), np.arange(16) % 2)) == 50


def test_the_default_search_shifts_unaligned_windows():
    data = from_arrays(*unaligned_gestures(200, 0), unaligned_gestures(400, 1))
    fleet = fit(data, 6, front_end="none")
    assert fleet.training["recipe"]["shift"] == 0.5
    assert error(fleet) < 35


def test_aligned_windows_are_not_shifted_far(rng):
    y = np.arange(200) % 4
    pulses = rng.normal(size=(200, 32)) + 6 * np.eye(32)[8 * y]  # only their moment differs
    assert quick(pulses[:, :, None], y, front_end="none").training["recipe"]["shift"] < 0.5


def test_a_raw_profile_takes_a_new_tag_when_its_bytes_change_their_meaning(rng, tmp_path):
    y = np.arange(60) % 2
    x = rng.integers(0, 200, (60, 4)) + 50 * np.eye(4, dtype=int)[y]
    fleets = [
        fit(from_arrays(columns, y), raw=True, recipe=Recipe(), epochs=2)
        for columns in (x, x[:, ::-1], x)
    ]
    first, reversed_columns, again = (fleet.profile().encoder.tag for fleet in fleets)
    assert first == again != reversed_columns
    save_fleet(fleets[0], tmp_path / "fleet")
    export_device(load_fleet(tmp_path / "fleet"), "raw", tmp_path / "device")
    assert load_device_model(tmp_path / "device").encoder.tag == first


def test_large_colour_images_need_no_m_by_m_matrix(rng):
    """That matrix would take 90 GB."""
    y = np.arange(16) % 2
    x = rng.integers(0, 200, (16, 224, 224, 3), dtype=np.uint8)
    x[y == 1, :100, :, 0] += 50
    assert error(quick(x, y, recipe=Recipe(whitening=0.5, warp=0.006, neighbours=True))) == 0


def test_a_change_must_win_by_more_than_chance(rng):
    old = torch.tensor(rng.exponential(size=400))
    jitter = torch.tensor(rng.normal(size=400))
    jitter -= jitter.mean()
    assert not validation.beats(old + jitter - 0.02, old, evidence=1)
    assert validation.beats(old + jitter - 0.2, old, evidence=1)


def test_a_fit_runs_on_deterministic_kernels_and_torch_is_left_as_it_was(few_digits):
    with deterministic_kernels():
        assert torch.are_deterministic_algorithms_enabled()
        assert error(fit(few_digits, 6, recipe=Recipe(warp=0.006), effort="quick")) < 30
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_training_uses_the_gpu_and_repeats_itself():
    torch.cuda.reset_peak_memory_stats()
    fleet = fit(load_dataset(), 6, effort="quick")
    assert error(fleet) < 6
    assert torch.cuda.max_memory_allocated() > 0
    assert_same(fleet, fit(load_dataset(), 6, effort="quick"))
