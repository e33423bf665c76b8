"""The integer log spectrum against floating point, and the choice of its settings."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.synthetic import encoder_for, noise_windows
from fewbytes.errors import UserError
from fewbytes.front_ends.spectrum import LEVEL_BITS, MAX_FRAME, logarithm
from fewbytes.preparation import Preparation
from fewbytes.schema import Schema
from train.fitting.front_ends.spectrum import plan_spectrum
from train.scaling import choose_preparation

FRAMES = [16, 32, 64, 128, 256, 512, 1024, 2048]


def tones(amplitudes, bins, time=512, frame=256):
    phases = np.random.default_rng(0).uniform(0, 7, (len(bins), 1))
    waves = np.sin(2 * np.pi * np.outer(bins, np.arange(time)) / frame + phases)
    return np.reshape(amplitudes, (-1, 1)) * waves


@pytest.mark.parametrize("frame", FRAMES)
def test_sums_are_those_of_a_float_transform(frame):
    spectrum = plan_spectrum(5 * frame, frame, slices=2, bands=min(40, frame // 2))
    levels = np.random.default_rng(frame).integers(0, 2**LEVEL_BITS, (3, 5 * frame, 2))
    frames = sliding_window_view(levels, frame, axis=1)[:, :: spectrum.hop][:, : spectrum.frames]
    mean = frames.mean(axis=-1, keepdims=True)
    bins = 2 * np.abs(np.fft.rfft((frames - mean) * np.hanning(frame + 1)[:-1]))[..., :-1]
    bins /= 2**spectrum.shift
    bins[..., :1] = mean / 16
    bands = np.add.reduceat(bins, (0, *spectrum.edges[:-1]), axis=-1)
    wanted = bands.reshape(3, 2, -1, 2, spectrum.bands).sum(axis=2).swapaxes(2, 3)
    np.testing.assert_allclose(spectrum.sums(levels), wanted, rtol=0.032)


def test_the_logarithm_is_monotone_and_within_a_step():
    sums = np.unique(np.geomspace(1, 2**32 - 1, 20_000).astype(np.int64))
    assert (np.diff(logarithm(sums)) >= 0).all()
    assert np.abs(logarithm(sums) - 12 * np.log2(sums)).max() < 1


def test_no_cosine_is_so_near_a_tie_that_platforms_could_round_it_apart():
    cosines = 2**14 * np.cos(2 * np.pi * np.arange(MAX_FRAME) / MAX_FRAME)
    assert np.abs(cosines % 1 - 0.5).min() > 1e-6


@pytest.mark.parametrize("frame", FRAMES)
def test_the_loudest_levels_fit_32_bits(frame):
    spectrum = plan_spectrum(40 * frame, frame, slices=1, bands=8)
    time = np.arange(40 * frame)
    loud = [time // half % 2 for half in (1, 2, 3, frame // 4, frame // 2)]
    loud.append(np.random.default_rng(0).integers(0, 2, len(time)))
    assert spectrum.sums((2**LEVEL_BITS - 1) * np.array(loud)[..., None]).max() < 2**32


@given(st.integers(16, 300_000), st.sampled_from(FRAMES), st.integers(1, 16))
def test_frames_lie_inside_the_window_and_cover_it(time, frame, slices):
    frame = min(frame, 1 << time.bit_length() - 1)
    slices = max(1, min(slices, time // frame - 1))
    spectrum = plan_spectrum(time, frame, slices, bands=32)
    covered = (spectrum.frames - 1) * spectrum.hop + frame
    assert 0.92 * time <= covered <= time and 1 <= spectrum.hop <= frame
    assert (np.diff(spectrum.edges) > 0).all() and spectrum.edges[-1] == frame // 2


@pytest.mark.parametrize(
    ("kind", "unit"), [("int16", 1), ("int32", 65536), ("float32", 2**-15)], ids=str
)
def test_tones_of_two_counts_stand_out_in_data_that_reaches_full_scale(kind, unit):
    bins = np.tile([20, 57, 90], 20)
    windows = (unit * np.rint(tones(np.repeat([2, 32000], 30), bins))).astype(kind)
    preparation = choose_preparation(windows, spectrum=True)
    x = preparation(windows)[:, 1:].astype(int)
    assert preparation.kind == kind
    assert (x.argmax(axis=1) + 1 == bins).all()
    peaks = x.max(axis=1)
    assert np.abs(peaks[30:] - peaks[:30] - 12 * np.log2(16000)).max() <= 3


def test_a_tone_60_db_under_another_is_seen():
    both = np.rint(tones([30000], [10.3]) + tones([30], [70])).astype(np.int16).repeat(4, axis=0)
    x = choose_preparation(both, spectrum=True)(both)[0].astype(int)
    assert x[70] > np.delete(x[40:], [29, 30, 31]).max() + 24


def test_phase_does_not_matter_and_a_channels_mean_keeps_its_sign():
    wave = tones([0.05] * 40, [9] * 40, time=125, frame=64)
    tilt = np.repeat([-9.8, 9.8], 20)[:, None]
    windows = np.stack([wave + tilt, 1000 * wave, 0 * wave], axis=2)
    preparation = choose_preparation(windows, spectrum=True)
    x = preparation(windows).reshape(40, *preparation.x_shape).astype(int)
    assert preparation.x_shape == (32, 3)
    assert np.ptp(x[:, 9], axis=0).max() <= 1 and (x[:, 1:, :2].argmax(axis=1) == 8).all()
    assert x[:20, 0, 0].max() < 70 and x[20:, 0, 0].min() > 180


def test_one_loud_window_among_quiet_ones_is_not_taken_for_a_table():
    windows = noise_windows((128,), "float32")
    windows[0] *= 1000
    assert choose_preparation(windows, spectrum=True).x_shape == (32,)


def test_one_glitch_does_not_cost_the_range():
    windows = tones([1.0] * 600, [30] * 600).astype(np.float32)
    windows[7, 100] = 1e12
    assert choose_preparation(windows, spectrum=True)(windows[:1])[0, 1:].argmax() == 29


@pytest.mark.parametrize(("swells", "x_shape"), [(False, (256,)), (True, (16, 32))])
def test_only_a_sound_that_changes_is_cut_into_slices(swells, x_shape):
    windows = noise_windows((16000,), "int16", swells)
    assert choose_preparation(windows, spectrum=True).x_shape == x_shape


def test_it_survives_json_and_every_setting_is_in_the_tag():
    windows = noise_windows((300, 2), "float32")
    preparation = replace(choose_preparation(windows, spectrum=True), reading=Schema(window=300))
    again = Preparation.from_json(json.loads(json.dumps(preparation.to_json())))
    np.testing.assert_array_equal(again(windows), preparation(windows))
    assert again.reading == preparation.reading
    assert encoder_for(again).tag == encoder_for(preparation).tag
    (spectrum,) = preparation.front_ends
    changes = [{}, {"floor": spectrum.floor + 1}, {"hop": 1}, {"slice_frames": 1}]
    changed = [
        replace(preparation, front_ends=(replace(spectrum, **change),)) for change in changes
    ]
    assert len({encoder_for(each).tag for each in changed}) == len(changes)


def test_a_sample_does_not_depend_on_its_batch():
    windows = noise_windows((16000,), "int16", swells=True)
    preparation = choose_preparation(windows, spectrum=True)
    alone = np.concatenate([preparation(window[None]) for window in windows])
    np.testing.assert_array_equal(preparation(windows), alone)
    assert preparation(windows[:0]).shape == (0, preparation.m)


@pytest.mark.parametrize(
    ("samples", "spectrum", "message"),
    [
        (noise_windows((28, 28), "uint8"), True, "28x28 values have no such time axis"),
        (noise_windows((32, 32, 3), "uint8"), True, "no such time axis"),
        (noise_windows((10,), "float32"), True, "no such time axis"),
        (noise_windows((3, 128), "float32"), True, "time first and channels last"),
        (noise_windows((30,), "float32") * np.tile([1, 50, 3], 10), True, "unlike in scale"),
        (np.arange(30.0)[:, None].repeat(64, axis=1), True, "nothing that varies"),
        (noise_windows((100,), "int16"), 48, "one of 16, 32, 64"),
        (noise_windows((100,), "int16"), 0, "one of 16, 32, 64"),
    ],
)
def test_samples_without_a_time_axis_are_refused(samples, spectrum, message):
    with pytest.raises(UserError, match=message):
        choose_preparation(samples, spectrum)
