"""Known readings to write in many forms, and the check that they are read back."""

import re
import shlex

import numpy as np
import pytest

from fewbytes.errors import UserError
from tests.data_files import (
    assert_edge_agrees,
    names_of,
    written,
)
from train.data.loading import load_dataset

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 40, 3)).round(2)  # two takes of each of two classes
SOUND = RNG.integers(-9000, 9000, (8, 300), np.int16)
JITTER = np.cumsum(RNG.integers(18, 23, 40))


def takes(folder, write, name="{}/take{}.csv"):
    for at, x in enumerate(X):
        written(folder / name.format(("idle", "shake")[at // 2], at), write(x, at))
    return folder


def assert_reads_x(folder, **options):
    data = load_dataset(folder, folder, window=10, stride=10, **options)
    np.testing.assert_array_equal(data.train.x, np.float32(X).reshape(16, 10, 3))
    assert names_of(data, data.test) == ["idle"] * 8 + ["shake"] * 8
    assert_edge_agrees(data, data.test, folder)
    return data


def advised(path, **options):
    """The options that a refusal advises first."""
    with pytest.raises(UserError) as refusal:
        load_dataset(path, **options)
    option, value = re.search(
        r"--(\w+) ('[^']*'|\d+)", str(refusal.value).partition(";")[2]
    ).groups()
    return options | {option: int(value) if value.isdecimal() else shlex.split(value)[0]}
