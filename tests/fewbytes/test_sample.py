import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from fewbytes.sample import SampleType, infer_sample_type
from train import Recipe, fit, from_arrays
from train.scaling import choose_preparation


def smooth(*shape, along):
    noise = np.random.default_rng(0).normal(size=(200, *shape))
    return gaussian_filter(noise, [0, *(2 * (axis in along) for axis in range(len(shape)))])


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (load_digits().images, ("picture", 8, 8, 1)),
        (load_digits().data, ("picture", 8, 8, 1)),
        (smooth(24, 32, along=(0, 1)), ("picture", 24, 32, 1)),
        (smooth(3, 8, 9, along=(1, 2)), ("picture", 8, 9, 3, True)),
        (smooth(32, 9, along=(0,)), ("signal", 32, 1, 9)),
        (smooth(32, 9, along=()), ("signal", 32, 1, 9)),
        (smooth(32, 20, along=(0,)), ("signal", 32, 1, 20)),
        (smooth(3, 128, along=(1,)), ("signal", 128, 1, 3, True)),
        (smooth(100, along=(0,)), ("signal", 100, 1, 1)),
        (smooth(20, 1, along=()), ("signal", 20, 1, 1)),
        (smooth(36, along=()), ("features", 1, 1, 36)),
        (smooth(40, along=(0,)) * np.tile([1, 30], 20), ("features", 1, 1, 40)),
        (smooth(8, along=(0,)), ("features", 1, 1, 8)),
    ],
)
def test_arrays_are_known_by_their_shape_and_their_smoothness(samples, expected):
    assert infer_sample_type(samples) == SampleType(*expected)


def test_a_stated_kind_decides():
    samples = smooth(40, 24, along=(0, 1))
    assert infer_sample_type(samples, "signal") == SampleType("signal", 40, 1, 24)
    with pytest.raises(UserError, match="make no picture"):
        infer_sample_type(samples.reshape(200, -1), "picture")


def test_the_type_is_stored():
    x = load_digits().data
    stored = choose_preparation(x).settled(x).to_json()
    assert Preparation.from_json(stored).sample_type.kind == "picture"
    del stored["sample"]
    assert Preparation.from_json(stored).sample_type.kind == "features"


@pytest.mark.parametrize(("shape", "spectrum"), [((32, 9), False), ((4096,), 128)])
def test_motion_and_spectrograms_are_not_augmented_as_photographs(shape, spectrum):
    x, y = smooth(*shape, along=(0,))[:40], np.arange(40) % 2
    x[:, : shape[0] // 2] *= 10
    tags = set()
    for recipe in (Recipe(), Recipe(warp=0.05, mirror=0.5, lighting=0.25)):
        fleet = fit(from_arrays(x, y), 2, recipe=recipe, spectrum=spectrum, epochs=8)
        assert len(fleet.preparation.x_shape) == 2 and fleet.preparation.x_type.kind == "signal"
        tags.add(fleet.profile().encoder.tag)
    assert len(tags) == 1
