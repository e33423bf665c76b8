import numpy as np
import pytest

from edge_runtime.scale import describe_extremes, require_scale
from fewbytes.errors import UserError
from train.scaling import choose_preparation

RNG = np.random.default_rng(0)
PIXELS = (RNG.integers(0, 256, (200, 784)) * (RNG.random((200, 784)) < 0.2)).astype(np.uint8)
COUNTS = np.rint(RNG.normal(0, 4000, (200, 96)))
VIBRATION = RNG.normal(size=(200, 512)) * np.geomspace(0.01, 100, 200)[:, None]
OVEN = RNG.normal((50, 20, 60), 5, (200, 3))
WEATHER = RNG.normal((1010, 1012, 1008), 9, (200, 3))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        pytest.param(PIXELS, PIXELS / 255, id="0..1 for bytes"),
        pytest.param(PIXELS, PIXELS / 127.5 - 1, id="-1..1 for bytes"),
        pytest.param(PIXELS, (PIXELS / 255 - 0.13) / 0.31, id="standardised for bytes"),
        pytest.param(PIXELS, PIXELS > 127, id="a mask for bytes"),
        pytest.param(PIXELS, PIXELS.astype(np.uint16) * 257, id="16 bits for bytes"),
        pytest.param(PIXELS, PIXELS.astype(int) - 128, id="int8 for bytes"),
        pytest.param(PIXELS.astype(int) * 257, PIXELS, id="bytes for 16 bits"),
        pytest.param(PIXELS // 16, PIXELS, id="bytes for 0..15"),
        pytest.param(PIXELS / 255, PIXELS, id="bytes for 0..1"),
        pytest.param(PIXELS * 0.999, PIXELS / 255, id="0..1 for float pixels"),
        pytest.param(COUNTS, COUNTS / 16384, id="g for counts"),
        pytest.param(WEATHER, WEATHER * 100, id="Pa for hPa"),
    ],
)
def test_other_units_are_named(trained, given):
    for samples in (given, given[:1]):
        with pytest.raises(UserError, match="scaled unlike the training data"):
            require_scale(samples, choose_preparation(trained))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        pytest.param(PIXELS, PIXELS * 0.97, id="filtered floats"),
        pytest.param(PIXELS, PIXELS // 200, id="a dark night"),
        pytest.param(PIXELS, PIXELS // 200 * 1.0, id="a dark night, as floats"),
        pytest.param(PIXELS, PIXELS * 0.0, id="blank"),
        pytest.param(COUNTS, COUNTS // 4000, id="a sensor at rest"),
        pytest.param(VIBRATION, VIBRATION * 1.5, id="quiet and loud machines"),
        pytest.param(WEATHER, np.array([[1010, 5000, 1008]]), id="one stray reading"),
    ],
)
def test_the_same_units_pass(trained, given):
    preparation = choose_preparation(trained)
    for samples in (given, *given[:, None]):
        assert require_scale(samples, preparation) is None


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        pytest.param(OVEN, OVEN + np.array([0, 0, 200]), id="a fire"),
        pytest.param(OVEN.astype(np.uint8), OVEN.astype(int) + 300, id="a fire, in whole degrees"),
        pytest.param(OVEN[:, 2:], OVEN[:, 2:] * 8, id="on the only sensor"),
        pytest.param(COUNTS, COUNTS * 20, id="a shock"),
        pytest.param(WEATHER, np.array([[1010, 999_999, 1008]]), id="a failed sensor"),
    ],
)
def test_an_extreme_event_passes_and_is_pointed_out(trained, given):
    preparation = choose_preparation(trained)
    for samples in (given, given[:1]):
        require_scale(samples, preparation)
        assert describe_extremes(samples, preparation, 7).startswith("Sample 7 ")
    assert describe_extremes(trained, preparation) is None


def test_one_sample_in_the_right_units_makes_the_others_events():
    assert (
        require_scale(np.vstack([WEATHER[:1], WEATHER * 100]), choose_preparation(WEATHER)) is None
    )
