import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from train.data.datasets import from_arrays, load_dataset, stratified_folds

X, Y = np.arange(48.0).reshape(8, 6), np.arange(8) % 2


def test_the_digits_lose_a_stratified_quarter():
    data = load_dataset()
    assert (len(data.train), len(data.test), data.train.x.shape[1:]) == (1347, 450, (8, 8))
    tested, trained = np.bincount(data.test.y), np.bincount(data.train.y)
    assert np.abs(tested - (tested + trained) / 4).max() < 1
    assert not np.array_equal(load_dataset(seed=1).test.x, data.test.x)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60), st.integers(2, 5), st.integers(0, 9))
def test_no_fold_takes_all_of_a_class(labels, folds, seed):
    y = np.array(labels)
    fold = stratified_folds(y, folds, seed)
    for held in range(folds):
        assert set(y[fold != held]) == set(y)


@pytest.mark.parametrize("dtype", [int, float, object])
def test_numbered_classes_keep_their_order(dtype):
    assert from_arrays(X, np.array([10, 9, -1, 10] * 2, dtype)).classes == ("-1", "9", "10")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": np.where(X == 20, np.nan, X)}, "Sample 3 holds nan at position 2"),
        ({"x": np.where(X == 20, np.inf, X)}, "Sample 3 holds inf"),
        ({"x": [[1, 2], [3]], "y": [0, 1]}, "differ in length"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"x": X[0]}, "one row of values per sample"),
        ({"x": np.broadcast_to(np.uint8(0), (8, 600, 600))}, "limit is 262,144"),
        ({"x": np.broadcast_to(np.uint8(0), (10**6, 10**4))}, "values in all"),
        ({"y": np.ones(8)}, "one class only, '1'"),
        ({"y": Y[:7]}, "8 samples but labels"),
        ({"y": np.where(Y, np.nan, 0)}, "Sample 1 has no label"),
        ({"y": ["a", "b", None, "a"] * 2}, "Sample 2 has no label"),
        ({"x": np.ones((5000, 2)), "y": np.arange(5000) / 7}, "not measurements"),
        ({"shape": (2, 2)}, "has 6 values but"),
        ({"test": (X[:, :5], Y)}, "has 5 values but"),
        ({"test": (X, Y + 1)}, "Class '2'"),
        ({"seed": -1}, "not negative"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        from_arrays(**{"x": X, "y": Y} | arguments)
