from dataclasses import replace

import numpy as np
import pytest

from fewbytes.errors import UserError
from fewbytes.sample import SampleType, signal_type
from harness.conditions import changed_sample, conditions, errors_under_conditions
from tests.harness.made_up import made_up_fleet
from train.data.events import choose_trigger, cut_event
from train.scaling import choose_preparation


def burst(length, start, seed=0):
    """400 loud instants over a faint hiss, about an offset."""
    rng, t = np.random.default_rng(seed), np.arange(length) - start
    loudness = np.where((t >= 0) & (t < 400), 4000, 20)
    return (500 + loudness * rng.normal(size=length)).astype(np.int16)[:, None]


def changes(recording, window, trigger=None):
    preparation = choose_preparation(burst(window, 0)[None], False)
    preparation = replace(preparation, settled_type=signal_type((window,)), trigger=trigger)
    return {
        each.name: changed_sample(recording, each, preparation, np.random.default_rng(0))
        for each in conditions(preparation.sample_type)
    }


def onset(window):
    swings = np.abs(window - 500)
    return int(np.argmax(swings > swings.max() / 4))


@pytest.mark.parametrize(
    ("instants", "rate_hz", "delay", "title"),
    [
        (11_000, 16_000, 3200, "200 ms late"),
        (500, 10_000, 100, "10 ms late"),
        (100, 50, 20, "400 ms late"),
        (128, None, 26, "26 instants late"),
    ],
)
def test_how_late(instants, rate_hz, delay, title):
    late = conditions(signal_type((instants,), rate_hz))[1]
    assert (late.delay, late.title) == (delay, title)


def test_each_condition_is_what_it_says():
    x = burst(2000, 300)
    same, late, quieter, noisy = (window for window, _ in changes(x, 2000).values())
    assert np.array_equal(same, x) and {late.dtype, quieter.dtype, noisy.dtype} == {x.dtype}
    assert np.array_equal(late[400:], x[:-400])
    assert (late[:400].mean(), late[:400].std()) == pytest.approx((500, 20), abs=5)
    assert 20 * np.log10(quieter.std() / x.std()) == pytest.approx(-12, abs=0.01)
    assert quieter.mean() == pytest.approx(x.mean(), abs=0.5)
    assert 20 * np.log10((noisy - x).std() / x.std()) == pytest.approx(-20, abs=0.5)


def test_noise_saturates_and_does_not_wrap():
    x = np.tile(np.array([[32767], [-32768]], np.int16), (50, 1))
    assert np.array_equal(np.sign(changes(x, 100)["noisy"][0]), np.sign(x))


@pytest.mark.parametrize(("length", "start"), [(3000, 1700), (600, 60)])
def test_the_trigger_finds_a_changed_event_again_in_a_recording_or_its_window(length, start):
    trigger = choose_trigger([burst(3000, 1000, seed) for seed in range(8)], 1024)
    recording = burst(length, start)
    window, _ = cut_event(trigger, recording)
    for given in (recording, window):
        for name, (cut, is_found) in changes(given, trigger.window, trigger).items():
            blocks = 3 if name == "quieter" else 1  # it takes longer to reach the least level
            assert is_found and abs(onset(cut) - onset(window)) <= blocks * trigger.block, name
            hiss = {"quieter": 5, "noisy": given.std() / 10}.get(name, 20)
            assert cut[:100].std() == pytest.approx(hiss, 0.3)  # and no held reading
    assert not changes(burst(3000, 4000), trigger.window, trigger)["late"][1]


@pytest.mark.parametrize("channels_first", [False, True])
def test_errors_are_seeded_and_those_of_the_integer_path(channels_first):
    sample = SampleType("signal", 40, 1, 3, channels_first)
    fleet = made_up_fleet((3, 40) if channels_first else (40, 3), settled_type=sample)
    x, y = fleet.test.x, fleet.predict(fleet.test.x, "d6", nearest=True).astype(int)
    found = errors_under_conditions(fleet, x, y)
    assert found == errors_under_conditions(fleet, list(x), y) and list(found) == ["d2", "d6"]
    same, late, quieter, _ = found["d6"]
    mean = x.mean(axis=2 if channels_first else 1, keepdims=True)
    answers = fleet.predict(mean + (x - mean) / 10**0.6, "d6", nearest=True).astype(int)
    assert (same.wrong, same.untriggered, quieter.wrong) == (0, None, np.sum(answers != y))
    assert late.wrong > 0


def test_whole_recordings_of_any_length_and_what_is_refused():
    recordings = [burst(2000 + 99 * n, 3000 * (n == 4) + 700, n) for n in range(5)]
    trigger = choose_trigger(recordings, 1024)
    fleet = made_up_fleet((trigger.window, 1), d=(2,), trigger=trigger)
    preparation = replace(fleet.preparation, kind="int16")
    encoder = replace(fleet.profile().encoder, preparation=preparation)
    profiles = [replace(fleet.profile(), encoder=encoder)]
    found = errors_under_conditions(fleet, recordings, np.zeros(5, int), profiles)["d2"]
    assert [(each.test_samples, each.untriggered) for each in found] == [(5, 1)] * 4
    with pytest.raises(UserError, match="5 recordings have 4 labels"):
        errors_under_conditions(fleet, recordings, np.zeros(4, int))
    pictures = made_up_fleet()
    with pytest.raises(UserError, match="Only signals"):
        errors_under_conditions(pictures, pictures.test.x, pictures.test.y)
