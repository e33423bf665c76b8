import json

import numpy as np
import pytest

from export.device import export_device
from fewbytes.errors import UserError
from tests.train.test_commands import run_here
from tests.train.test_store import contents
from train import Architecture, Device, Recipe, fit, fit_devices, from_arrays, load_fleet
from train.fleets import training_samples
from train.training import all_classes

FIXED = {"effort": "quick", "recipe": Recipe()}


def blobs(count, classes, m=12, scale=1.0, seed=0):
    """Each class sits on an axis of its own."""
    y = np.resize(classes, count)
    x = np.random.default_rng(seed).normal(size=(count, m)) + 7 * np.eye(m)[y]
    return x * scale, np.array(["ant", "bee", "cat", "dog"])[y]


def save_devices(folder):
    """Two share a d, and they differ in size, classes, scale and even shape."""
    sets = {
        "porch": blobs(240, [0, 1, 2, 3]),
        "gate": blobs(60, [1, 3], scale=1e4, seed=1),
        "shed": blobs(120, [0, 2, 3], m=20, seed=2),
    }
    arguments = []
    for (name, (x, y)), size in zip(sets.items(), ("d3", "d3", "1byte"), strict=True):
        np.savez(folder / f"{name}.npz", x=x, y=y)
        arguments += ["--device", name, f"{name}.npz", size]
    return arguments


@pytest.mark.usefixtures("brief_trials")
def test_devices_train_export_and_grow_by_name(tmp_path):
    quick = ("--effort", "quick", "--json")
    done = run_here(tmp_path, "train", *save_devices(tmp_path), *quick)
    rows = {row["name"]: row for row in json.loads(done.stdout)["profiles"]}
    assert {name: row["test_samples"] for name, row in rows.items()} == {
        "porch": 60,
        "gate": 15,
        "shed": 30,
    }
    fleet = load_fleet(tmp_path / "fleet")
    assert fleet.classes == ("ant", "bee", "cat", "dog")
    for profile in fleet.profiles:
        test = fleet.test_of(profile)
        wrong = fleet.predict(test.x, profile.name, nearest=True) != np.array(fleet.classes)[test.y]
        assert 100 * wrong.mean() == pytest.approx(profile.metrics.error_percent)
        assert wrong.mean() < 0.1
    assert set(training_samples(fleet, fleet.profile("gate")).y) == {1, 3}
    assert export_device(fleet, "gate", tmp_path / "out")["payload_bytes"] == 3
    with pytest.raises(UserError, match="gate and porch"):
        fleet.profile(d=3)

    before = contents(tmp_path / "fleet")
    np.savez(tmp_path / "barn.npz", **dict(zip("xy", blobs(80, [2, 3], m=6), strict=True)))
    done = run_here(
        tmp_path, "train.add_device", "--name", "barn", "--data", "barn.npz", "--d", 3, *quick
    )
    assert json.loads(done.stdout)["profiles"][0]["error_percent"] < 10
    assert before.items() < contents(tmp_path / "fleet").items()
    again = run_here(tmp_path, "train.add_device", "--name", "Barn", "--d", 2, status=2)
    assert "already a device" in again.stderr


def test_a_cnn_is_shared_only_by_samples_of_one_shape():
    def device(name, m):
        x, y = blobs(80, [0, 1, 2], m)
        return Device(name, from_arrays(x.reshape(80, -1, 6), y), d=4)

    cnn = Architecture("cnn", (8,), 16)
    fleet = fit_devices([device("a", 36), device("b", 36)], architecture=cnn, **FIXED)
    assert max(profile.metrics.error_percent for profile in fleet.profiles) < 20
    with pytest.raises(UserError, match="one shape"):
        fit_devices([device("a", 36), device("b", 48)], architecture=cnn, **FIXED)


@pytest.mark.parametrize("name", ["", "a b", "../up", "d6", "RAW", "é", "-x", "x" * 41, "TWIN"])
def test_names_that_could_not_be_folders_or_would_be_ambiguous(name):
    data = from_arrays(*blobs(8, [0, 1]))
    with pytest.raises(UserError, match="name"):
        fit_devices([Device("twin", data, 2), Device(name, data, 2)])


def test_classes_are_merged_in_their_natural_order():
    assert all_classes([("2", "10"), ("-1", "2")]) == ("-1", "2", "10")
    assert all_classes([("b", "a"), ("b", "a")]) == ("b", "a")


@pytest.mark.parametrize("kind", ["pca", "lda", "nca", "random"])
def test_a_fixed_projection_keeps_its_directions(kind):
    from train.baselines.projections import fixed_rows

    data = from_arrays(*blobs(200, [0, 1, 2, 3]))
    fleet = fit(data, 3, projection=kind, **FIXED)
    wanted = fixed_rows(kind, fleet.preparation(data.train.x), data.train.y, 3, 0)
    got = fleet.profile().encoder.projection.weights.astype(float)
    cosines = (wanted * got).sum(1) / np.linalg.norm(wanted, axis=1) / np.linalg.norm(got, axis=1)
    assert cosines.min() > 0.999
    assert fleet.profile().metrics.error_percent < (50 if kind == "random" else 5)


def test_lda_fills_a_budget_as_far_as_it_can_but_refuses_too_large_a_d():
    data = from_arrays(*blobs(200, [0, 1, 2, 3]))
    assert fit(data, payload_bytes=6, projection="lda", **FIXED).profile().name == "d3"
    with pytest.raises(UserError, match="LDA"):
        fit(data, 4, projection="lda")
