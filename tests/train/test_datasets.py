import os

import numpy as np
import pytest

from fewbytes.errors import UserError
from tests.data_files import text_of, written
from train.data.datasets import from_arrays
from train.data.loading import load_dataset

X, Y = np.arange(48.0).reshape(8, 6), np.arange(8) % 2


def test_the_digits_lose_a_stratified_quarter():
    data = load_dataset()
    assert (len(data.train), len(data.test), data.train.x.shape[1:]) == (1347, 450, (8, 8))
    tested, trained = np.bincount(data.test.y), np.bincount(data.train.y)
    assert np.abs(tested - (tested + trained) / 4).max() < 1
    assert not np.array_equal(load_dataset(seed=1).test.x, data.test.x)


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
        ({"groups": Y[:7]}, "8 samples but 7 groups"),
        ({"y": np.array([b"caf\xe9", b"bar"] * 4)}, "not UTF-8"),
        ({"seed": -1}, "not negative"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        from_arrays(**{"x": X, "y": Y} | arguments)


def test_a_class_folder_whose_name_is_not_utf_8(tmp_path):
    for name in ("bar", os.fsdecode(b"caf\xe9")):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "0.npy", X[0])
    with pytest.raises(UserError, match=r"'caf.udce9' is not UTF-8"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("window", [None, 1])
@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.arange(200) / 7, None),
        (np.arange(200) % 40 / 10, None),
        (np.arange(200) * 13, None),
        (np.arange(200) % 40, 40),
        (np.arange(200) % 40 * 1.0, 40),
        (np.arange(200) % 3 * 0.007, 3),
    ],
)
def test_measurements_are_no_label_but_class_numbers_are(tmp_path, labels, classes, window):
    rows = [("a", "b", "heat"), *((at, at % 7, label) for at, label in enumerate(labels))]
    asked = {"label": "heat", "columns": ["a", "b"], "window": window}
    path = written(tmp_path / "t.csv", text_of(rows))
    if classes:
        assert len(load_dataset(path, **asked).classes) == classes
    else:
        with pytest.raises(UserError, match="is a measurement"):
            load_dataset(path, **asked)
