import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fewbytes.preparation import Preparation
from train.scaling import choose_preparation

NORMAL = np.random.default_rng(0).normal(size=(500, 20, 3))


@pytest.mark.parametrize(
    ("samples", "kind", "ranges"),
    [
        ((NORMAL * 20 + 128).astype(np.uint8), "uint8", 1),
        ((NORMAL * 20 + 128).round(), "uint8", 1),
        ((NORMAL * 900).astype(np.int16), "int16", 1),
        ((NORMAL * 900 + 50_000).astype(np.uint16), "int32", 1),
        (NORMAL, "float32", 1),
        (NORMAL * [1, 1e5, 1e-3], "float32", 3),
        (NORMAL[:, :, 0] * np.logspace(-2, 3, 20), "float32", 20),
        (np.c_[NORMAL[:, 0, 0] > 0, NORMAL[:, 0, 1] * 30 + 128].astype(np.uint8), "int16", 2),
    ],
)
def test_every_feature_keeps_its_detail(samples, kind, ranges):
    preparation = choose_preparation(samples)
    assert (preparation.kind, len(preparation.low)) == (kind, ranges)
    x, flat = preparation(samples), samples.reshape(len(samples), -1)
    assert x.std(axis=0).min() > 10
    assert min(np.corrcoef(*pair)[0, 1] for pair in zip(x.T, flat.T, strict=True)) > 0.999


@pytest.mark.parametrize("count", [30, 500])
def test_one_wild_reading_does_not_flatten_the_rest(count):
    samples = NORMAL[:count, 0].copy()
    samples[7, 1] = 1e6
    assert len(np.unique(choose_preparation(samples)(samples)[:, 1])) > 15


def test_readings_on_a_large_offset_keep_what_float32_can_tell_apart():
    samples = NORMAL[:, 0] + 101_325
    assert choose_preparation(samples)(samples).std(axis=0).min() > 10


@given(
    st.sampled_from(["u1", "i2", "u2", "i4", "i8", "f2", "f4", "?"]).flatmap(
        lambda dtype: arrays(dtype, (6, 3)).filter(lambda a: (np.abs(a.astype(float)) < 1e36).all())
    )
)
def test_preparation_is_monotone_and_survives_json(samples):
    preparation = choose_preparation(samples)
    assert preparation.scaling is None or np.isfinite(preparation.scaling.gain).all()
    x = preparation(np.sort(samples, axis=0))
    assert (np.diff(x.astype(int), axis=0) >= 0).all()
    again = Preparation.from_json(preparation.to_json())
    np.testing.assert_array_equal(again(samples), preparation(samples))
