"""Choosing and fitting a signal's front end."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.public_data import unaligned_gestures
from fewbytes.errors import UserError
from fewbytes.front_ends.fixed_filters import LEVEL_BITS
from train import Recipe, add_profile, create_fleet, fit, from_arrays
from train.fitting.front_ends import fixed_filters
from train.fitting.front_ends.candidates import Base, Candidate
from train.fitting.front_ends.ranges import channel_scaling
from train.fitting.front_ends.spectrum import mel_spectrogram
from train.fitting.front_ends.trials import Trials
from train.fitting.recipe import Settings
from train.fitting.request import new_request
from train.fitting.signals import SignalAugmentation, is_waveform
from train.fitting.training_set import TrainingSet
from train.fitting.validation import fold_masks, shortened
from train.fleet import Samples
from train.model.sizes import ProfileSize, plan_profiles
from train.scaling import choose_preparation


def names(fleet):
    return [front_end.name for front_end in fleet.preparation.front_ends]


def error(fleet, x, y):
    return 100 * np.mean(fleet.predict(x, fleet.profiles[0].name, nearest=True) != y.astype(str))


def chirps(count, seed, gain=1.0):
    """Rising, falling and steady whistles at 8 kHz, each of its own pitch and at its own moment."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    t = (np.arange(3200) - rng.uniform(1000, 2200, (count, 1))) / 8000
    pitch, slope = rng.uniform(900, 2200, (count, 1)), 5000 * (y[:, None] - 1)
    x = np.exp(-((t / 0.06) ** 2)) * np.sin(2 * np.pi * (pitch * t + slope * t**2 / 2))
    return (gain * (8000 * x + rng.normal(0, 60, x.shape))).astype(np.int16), y


def test_sound_gets_filters_on_a_relative_spectrum_and_bears_another_level():
    fleet = fit(from_arrays(*chirps(360, 0), hold_out=False), 4, effort="quick")
    assert names(fleet) == ["spectrum", "relative", "learned_filters"]
    assert error(fleet, *chirps(150, 1)) < 5
    assert error(fleet, *chirps(150, 1, gain=0.1)) < 5


def test_unaligned_gestures_get_filters_and_so_does_an_added_profile(tmp_path):
    train, test = unaligned_gestures(400, 0), unaligned_gestures(400, 1)
    fleet = create_fleet(tmp_path / "fleet", from_arrays(*train, test), d=6, effort="quick")
    assert names(fleet) == ["learned_filters"] and fleet.training["recipe"]["variety"] > 0
    assert fleet.profile().metrics.unknown_percent < 5  # 9, if the filters' own samples set it
    assert fleet.profile().metrics.error_percent == error(fleet, *test) < 15
    added = add_profile(tmp_path / "fleet", 4, data=train, effort="quick")
    assert added.metrics.error_percent < 15


def test_where_nothing_is_gained_the_cheapest_wins_and_variety_that_harms_goes():
    """The classes differ only in the moment of a pulse, by less than it would be shifted."""
    rng, y = np.random.default_rng(0), np.arange(400) % 4
    x = rng.normal(size=(400, 64, 1)) + 8 * np.eye(64)[30 + y][:, :, None]
    fleet = fit(from_arrays(x, y), 4, effort="quick")
    assert (names(fleet), fleet.training["recipe"]["variety"]) == ([], 0)
    assert fleet.profile().metrics.error_percent < 2


def test_trials_on_part_of_a_large_data_set_still_leave_all_of_it_to_train_on(monkeypatch):
    monkeypatch.setattr("train.fitting.validation._TRIAL_SAMPLES", 40)
    data = from_arrays(*unaligned_gestures(120, 0), hold_out=False)
    sizes = partial(plan_profiles, d=2, bits=None, budgets=None, max_flash=None)
    request = new_request(None, data, sizes, Settings("quick", front_end="spectrum"), False)
    ((trained, held),) = request.folds
    assert (trained.count + held.count, request.samples.count) == (40, 120)
    np.testing.assert_array_equal(
        request.samples.x[:120], request.samples.preparation(data.train.x)
    )


@pytest.mark.usefixtures("brief_trials")
def test_a_flash_limit_rules_front_ends_out_and_the_seed_decides_the_rest():
    data = from_arrays(*unaligned_gestures(60, 0))
    first, again = (fit(data, 2, effort="quick", front_end="filters", max_flash=1200) for _ in "12")
    assert names(first) == ["fixed_filters"]
    assert first.profile().encoder.tag == again.profile().encoder.tag


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((8, 8, 3), {"front_end": "filters"}, "takes signals with time first"),
        ((3, 64), {"front_end": "spectrum"}, "swap the last two axes"),
        ((12, 2), {"front_end": "filters"}, "too short"),
        ((64, 2), {"front_end": "filters", "spectrum": True}, "--spectrum is a front end"),
        ((64, 2), {"front_end": "wavelets"}, "no front end 'wavelets'"),
    ],
)
def test_a_front_end_that_cannot_be_is_refused(shape, settings, message):
    x = np.random.default_rng(0).normal(size=(20, *shape))
    with pytest.raises(UserError, match=message):
        fit(from_arrays(x, np.arange(20) % 2), 2, **settings)


def test_a_given_recipe_or_a_raw_profile_gets_no_front_end_unasked():
    data = from_arrays(*unaligned_gestures(40, 0))
    assert not names(fit(data, 2, recipe=Recipe(), epochs=2))
    assert not names(fit(data, raw=True, effort="quick", epochs=2))


def test_the_kept_kernels_are_on_the_channel_that_tells():
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    x = rng.normal(size=(300, 48, 4))
    x[:, :, 2] *= 1 + y[:, None]
    scaling = replace(channel_scaling(x, (-9, 9)), level_bits=LEVEL_BITS)
    levels = scaling(x.reshape(300, -1)).reshape(x.shape)
    drawn = fixed_filters.draw_filters(x, scaling, rng)
    kept, columns = fixed_filters.most_telling(drawn, drawn(levels)[:, 0], y, 3)
    assert [kernel.channel for kernel in kept.kernels] == [2, 2, 2]
    np.testing.assert_array_equal(kept(levels), drawn(levels)[:, :, columns])


@pytest.mark.parametrize(
    ("rate_hz", "frame"), [(4000, 128), (8000, 256), (16000, 512), (44100, 1024)]
)
def test_mel_frames_last_about_32_ms_at_any_rate(rate_hz, frame):
    x = np.random.default_rng(0).normal(size=(4, rate_hz, 1))
    spectrum = mel_spectrogram(x, channel_scaling(x, (-9, 9)), rate_hz)
    widths = np.diff(spectrum.edges)[1:]
    assert (spectrum.frame, spectrum.bands, spectrum.edges[-1]) == (frame, 26, frame // 2)
    assert widths.min() >= 1 and widths[-5:-1].sum() > 2 * widths[:4].sum()


def test_variety_turns_motion_sensors_together_and_keeps_gravity():
    x = np.tile([0, 0, 9.8, 0, 0, 2], (200, 32, 1))
    assert not is_waveform(x) and is_waveform(chirps(20, 0)[0][:, :, None])
    varied = SignalAugmentation(1, False, None, 32)(x, np.random.default_rng(0))
    np.testing.assert_allclose(np.linalg.norm(varied[:, :, :3], axis=2), 9.8, rtol=1e-3)
    np.testing.assert_allclose(varied[:, :, :3] / 9.8, varied[:, :, 3:] / 2, atol=1e-3)
    assert 3 < np.degrees(np.arccos(varied[:, 0, 2] / 9.8)).mean() < 10


def test_few_people_are_validated_on_more_folds_each_with_a_shorter_trial():
    y, people = np.arange(4000) % 4, np.arange(4000) // 200
    assert len(fold_masks(y, None, 64, "normal", 0)) == 1
    held = [mask for _, mask in fold_masks(y, people, 64, "normal", 0)]
    assert len(np.unique(people[np.any(held, axis=0)])) == 12
    assert shortened(Recipe(), [mask.sum() for mask in held], "normal").length < 0.6
    assert shortened(Recipe(), [100, 100, 100], "normal").length == 1


def test_a_race_takes_only_the_close_candidates_through_the_later_folds():
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    x = (rng.normal(size=(120, 32, 1)) + 3 * y[:, None, None]).astype(np.float32)
    plain = choose_preparation(x, False).settled(x)
    seeing = Base(plain, (32, 1))
    blind = Base(replace(plain, low=plain.low - 99, high=plain.low - 98), (32, 1))
    masks = [(np.arange(120) // 40 != k, np.arange(120) // 40 == k) for k in range(3)]
    unfilled = TrainingSet(None, np.empty((0, 0), np.uint8), y, None, ("a", "b"), plain)
    trials = Trials(unfilled, Samples(x, y), masks, lambda _: ProfileSize(2), Settings("quick"))
    options = [(Candidate("none", base), 0.0) for base in (blind, seeing, seeing)]
    left = trials.race(options, False)
    assert [(trial.candidate.base, len(trial.folds)) for trial in left] == [(seeing, 3)] * 2


def test_signals_with_their_channels_first_are_told_how_to_get_a_front_end(capsys):
    x, y = unaligned_gestures(40, 0)
    sizes = partial(plan_profiles, d=2, bits=None, budgets=None, max_flash=None)
    request = new_request(None, from_arrays(x.swapaxes(1, 2), y), sizes, Settings(), True)
    assert not request.samples.preparation.front_ends
    assert "swapaxes" in capsys.readouterr().err
