"""The trigger's reference."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.front_ends.spectrum import logarithm
from fewbytes.front_ends.trigger import MAX_CHANGE, EventCutter, Trigger, level_of

TRIGGER = Trigger(640, 160, 20, 2, (0,), margin=18, least_level=0, least_blocks=6, rise=5, fall=2)
seeds = st.integers(0, 2**32)


def noise(*stretches, seed=0):
    """Stretches of (instants, strength), as int16 [time, 1]."""
    strength = np.concatenate([np.full(*each) for each in stretches])
    readings = 500 + strength * np.random.default_rng(seed).normal(size=len(strength))
    return readings.clip(-30_000, 30_000).astype(np.int16)[:, None]


def starts(stream, trigger=TRIGGER):
    return [start for start, _ in EventCutter(trigger).feed(stream)]


@given(seeds, st.sampled_from(["uint8", "int16", "int32", "float32"]), st.integers(1, 8))
def test_energies_are_those_of_plain_loops(seed, kind, lag):
    rng = np.random.default_rng(seed)
    shifts = rng.integers(-18, 34, 2).tolist()
    if kind == "float32":
        readings = (rng.normal(size=(30, 2)) * 2.0 ** rng.integers(-9, 40, 2)).astype(kind)
    else:
        readings = rng.integers(np.iinfo(kind).min, np.iinfo(kind).max, (30, 2), kind, True)
    exact = readings if kind == "float32" else readings.astype(np.int64)

    def change(t, c):
        apart = Fraction(abs(exact[t, c] - exact[t - lag, c]).item())
        return min(MAX_CHANGE, int(apart / Fraction(2) ** shifts[c]))

    wanted = [
        sum(change(t, c) for t in range(start, start + 4) for c in (0, 1))
        for start in range(lag, 27, 4)
    ]
    trigger = replace(TRIGGER, block=4, lag=lag, shifts=tuple(shifts))
    assert trigger.energies(readings).tolist() == wanted


def test_a_level_is_the_spectrums_logarithm():
    energies = np.unique(np.r_[0:70, np.geomspace(1, 2**31 + 3, 3000).astype(np.int64)])
    assert list(map(level_of, energies.tolist())) == logarithm(energies).tolist()


@given(seeds, st.lists(st.integers(0, 4400), max_size=40))
def test_in_pieces_it_cuts_what_it_cuts_whole(seed, cuts):
    stream = noise((30, 5), (200, 900), (1490, 5), (300, 900), (2380, 5), seed=seed)
    cutter, whole = EventCutter(TRIGGER), EventCutter(TRIGGER).feed(stream)
    pieces = [event for piece in np.split(stream, sorted(cuts)) for event in cutter.feed(piece)]
    assert [start for start, _ in pieces] == [start for start, _ in whole] == [-120, 1580]
    steady_before = np.pad(stream, ((640, 0), (0, 0)), "edge")
    for start, window in [*pieces, *whole]:
        np.testing.assert_array_equal(window, steady_before[640 + start :][:640])


@given(seeds, st.sampled_from([0, 3, 100, 5000]))
def test_a_steady_background_of_any_strength_gives_nothing(seed, strength):
    assert starts(noise((20_000, strength), seed=seed)) == []


def test_the_floor_follows_the_background_up_and_down():
    quiet, loud, word = (4000, 5), (8000, 200), (300, 200)
    found = starts(noise(quiet, loud, (300, 5000), loud, quiet, word, quiet))
    # The louder background is one event when it starts, and no more.
    assert found == [4000 - 140, 12_000 - 140, 24_300 - 140]


def test_what_is_under_the_least_level_is_no_event():
    stream = noise((1000, 1), (300, 40), (1000, 1))
    assert len(starts(stream)) == 1 and starts(stream, replace(TRIGGER, least_level=160)) == []


def test_a_click_is_no_event():
    stream = noise((1000, 20), (20, 400), (1000, 20))
    assert starts(stream) == [] and len(starts(stream, replace(TRIGGER, least_blocks=1))) == 1


def test_something_far_louder_takes_the_window_over():
    assert starts(noise((1000, 5), (300, 100), (200, 5000), (1000, 5))) == [1300 - 140]


def test_the_end_of_a_stream_completes_an_open_window():
    cutter, stream = EventCutter(TRIGGER), noise((1000, 5), (250, 900))
    assert cutter.finish() == cutter.feed(stream) == []
    ((start, window),) = cutter.finish()
    np.testing.assert_array_equal(window, np.pad(stream[start:], ((0, 250), (0, 0)), "edge"))


def test_a_gap_of_nan_does_not_deafen_it():
    stream = noise((3000, 5), (300, 900), (1000, 5)).astype(np.float32)
    stream[500:505] = np.nan
    assert starts(stream) == [3000 - 140]


@pytest.mark.parametrize(
    "settings", [{"lag": 0}, {"lag": 161}, {"pre_roll": 640}, {"block": 7}, {"shifts": (0,) * 500}]
)
def test_settings_that_a_device_could_not_run_are_refused(settings):
    with pytest.raises(UserError, match="A trigger"):
        replace(TRIGGER, **settings)
