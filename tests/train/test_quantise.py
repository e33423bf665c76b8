import numpy as np
import pytest

from fewbytes.rounding import exact_scale
from train.model.quantise import quantise


@pytest.mark.parametrize("m", [3, 64, 1024, 150_528])
def test_the_integer_projection_is_within_a_step_or_so_of_the_float_one(m):
    """The samples are smooth, so that at the largest size every weight is a fraction of a unit."""
    rng = np.random.default_rng(m)
    waves = np.sin(np.outer(np.arange(1, 4), np.linspace(0.5, 3, m)))
    x = (128 + rng.uniform(-35, 35, (40, 3)) @ waves + rng.normal(0, 3, (40, m))).astype(np.uint8)
    weights = rng.normal(size=(4, 3)) @ waves
    weights *= 25 / (x @ weights.T).std(axis=0)[:, None]
    bias = 128 - weights @ x.mean(axis=0)
    projection = quantise(weights, bias, x[:20])
    assert all(exact_scale(int(divisor)) for divisor in projection.divisors)
    assert np.abs(projection(x) + 0.5 - (x @ weights.T + bias)).max() < 1.5


def test_a_row_of_zeros_gives_its_bias():
    x = np.arange(12, dtype=np.uint8).reshape(4, 3)
    assert (quantise(np.zeros((1, 3)), np.array([128.2]), x)(x) == 128).all()


def test_zeros_stay_zeros_where_rounding_errors_are_passed_on():
    """Alike readings, and small weights beside a large one, make passing errors on the better."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (20, 1), np.uint8).repeat(300, axis=1)
    weights = np.where(rng.random((1, 300)) < 0.3, 0.0004, 0)
    weights[0, 0] = 0.2
    rounded = quantise(weights, np.zeros(1), x).weights
    assert rounded[0, 1:].any() and not rounded[weights == 0].any()
