import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewbytes import sparse
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from tests.harness.made_up import front_ends, made_up_fleet
from train.baselines import codecs, on_device, validation
from train.baselines.compare import compare, new_task
from train.baselines.designs import fitting_designs
from train.baselines.picking import ranking
from train.baselines.result import METHODS
from train.baselines.shrunk import shrunk
from train.baselines.task import Task
from train.baselines.tiny_network import TinyNetwork, to_integers
from train.baselines.validation import some_rows, validation_splits
from train.data.datasets import Dataset, from_arrays
from train.data.loading import load_dataset
from train.fitting import schedule, signals
from train.fitting.recipe import Recipe, Settings
from train.fitting.request import training_set
from train.fleet import Samples
from train.model.sizes import flash_bytes
from train.training import fit


def task_of(x, y):
    """Its test samples are its training samples."""
    flat, preparation = x.reshape(len(x), -1), Preparation.of_bytes(x.shape[1:]).settled(x)
    return Task(flat, y, flat, y.max() + 1, preparation, Recipe(), "quick", 0)


@pytest.fixture(scope="module")
def digits():
    return load_dataset()


@pytest.fixture(scope="module")
def baselines(digits_fleet, digits):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(on_device, "_TRIAL_STEPS", 50)
        found = compare(digits_fleet, digits_fleet.profile("d6"), digits.train, digits.test)
    return {baseline.method: baseline for baseline in found}


@pytest.fixture
def brief_tuning(monkeypatch):
    """One fold and very short trials."""
    monkeypatch.setattr(validation, "_ENOUGH_HELD", 1)
    monkeypatch.setattr(on_device, "_TRIAL_STEPS", 20)
    monkeypatch.setattr(schedule, "_LEAST_STEPS", 20)


def test_every_baseline_learns_the_digits(baselines):
    assert tuple(baselines) == METHODS
    for method, baseline in baselines.items():
        assert baseline.error_percent == 100 * baseline.wrong / baseline.test_samples
        assert baseline.error_percent < (6 if method in ("zlib", "jpeg") else 13), baseline


def test_baselines_keep_to_the_profiles_budgets(baselines, digits_fleet):
    own = baselines["on-device"]
    assert (own.profile, own.payload_bytes) == ("d6", 1)
    assert own.flash_bytes <= flash_bytes(digits_fleet.preparation, 6)
    assert own.multiply_adds <= 6 * 64
    assert baselines["shrunk"].payload_bytes <= baselines["forest"].payload_bytes == 6
    assert baselines["zlib"].profile is None
    assert 6 < baselines["zlib"].payload_bytes < 64


def test_test_labels_choose_nothing(baselines, digits_fleet, digits):
    mislabelled = Samples(digits.test.x, np.roll(digits.test.y, 1))
    profile, methods = digits_fleet.profile("d6"), ["neighbours", "forest"]
    for baseline in compare(digits_fleet, profile, digits.train, mislabelled, methods=methods):
        assert baseline.note == baselines[baseline.method].note
        assert baseline.error_percent > 80


@pytest.mark.usefixtures("brief_tuning")
def test_a_few_rows_of_a_table_with_a_rare_class_get_every_baseline_but_jpeg():
    y = np.array([*np.arange(24) % 2, 2])
    x = np.random.default_rng(0).normal(size=(25, 3)) + 9 * y[:, None]
    x[:, 1] = 4.5
    data = from_arrays(x, y, (x[:24], y[:24]))
    fleet = fit(data, 2, effort="quick", recipe=Recipe(), epochs=100)
    found = compare(fleet, fleet.profile(), data.train, data.test)
    assert [(b.method, b.wrong) for b in found] == [(m, 0) for m in METHODS if m != "jpeg"]


def hums(count, seed):
    """Slow and quick ones, in any phase."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    phases = (0.15 + 0.9 * y[:, None, None]) * np.arange(128)[:, None] + rng.uniform(
        0, 7, (count, 1, 2)
    )
    return Samples((rng.normal(128, 3, phases.shape) + 60 * np.sin(phases)).astype(np.uint8), y)


def varied_fleet(name):
    training = {"effort": "quick", "seed": 3, "recipe": {"variety": 1.0, "length": 0.5}}
    return replace(made_up_fleet(classes=2, d=(2,), **front_ends(name)), training=training)


@pytest.mark.usefixtures("brief_tuning")
@pytest.mark.parametrize("name", ["relative", "fixed_filters", "learned_filters"])
def test_every_baseline_works_behind_each_front_end(name, monkeypatch):
    monkeypatch.setattr(signals, "_MOST_COPIES", 3)
    fleet = varied_fleet(name)
    found = {b.method: b for b in compare(fleet, fleet.profile(), hums(30, 0), hums(40, 1))}
    assert list(found) == [method for method in METHODS if method != "jpeg"]
    for method in ("shrunk", "on-device", "zlib"):  # the others depend on the made-up W
        assert found[method].error_percent <= 10, found[method]
    preparation, own = fleet.preparation, found["on-device"]
    assert preparation.flash_bytes < own.flash_bytes <= found["forest"].flash_bytes
    assert found["forest"].flash_bytes == preparation.flash_bytes + 2 * (preparation.m + 8)
    assert f"front end's {preparation.m} values, not of the readings" in found["zlib"].note


def test_the_networks_learn_from_the_profile_s_own_copies_and_no_held_one():
    fleet, train = varied_fleet("fixed_filters"), hums(30, 0)
    settings = Settings("quick", 3, recipe=Recipe(variety=1))
    own = training_set(None, Dataset(train, None, fleet.classes), fleet.preparation, settings)
    x, y = new_task(fleet, fleet.profile(), train, train).with_copies(np.arange(10))
    wanted = own.take(np.arange(30) < 10)
    assert own.copies > 1 and np.array_equal(x, wanted.x) and np.array_equal(y, wanted.y)


def test_a_larger_budget_still_tries_the_networks_of_a_smaller_one():
    small, large = (fitting_designs((32, 32, 1), 38, size, size) for size in (6000, 18_000))
    widest = max(small, key=lambda design: design.flash_bytes)
    assert widest in large and max(design.flash_bytes for design in large) > 17_000


def test_an_unknown_baseline_is_refused(digits_fleet, digits):
    with pytest.raises(UserError, match="no baseline 'png'"):
        compare(
            digits_fleet, digits_fleet.profile("d6"), digits.train, digits.test, methods=["png"]
        )


SHAPES = st.tuples(st.integers(1, 300), st.sampled_from([1, 6, 28, 224]), st.integers(1, 4))


@given(SHAPES, st.integers(2, 300), st.integers(1, 64))
def test_designs_fit_the_budget_or_there_is_one_only(shape, classes, d):
    m = int(np.prod(shape))
    designs = fitting_designs(shape, classes, d * (m + 8), d * m)
    fits = [x.flash_bytes <= d * (m + 8) and x.multiply_adds <= d * m for x in designs]
    assert all(fits) or len(designs) == 1
    assert {(x.layers[-1].width, x.layers[-1].positions) for x in designs} == {(classes, 1)}


@pytest.mark.parametrize("shape", [(16, 18, 3), (96, 1, 3), (1, 1, 12)])
def test_integer_networks_answer_as_float_ones_and_weigh_what_is_claimed(shape):
    torch.manual_seed(0)
    m = int(np.prod(shape))
    levels = torch.rand(300, 1, 1, shape[2]) * torch.rand(300, shape[0], 1, 1)
    maps = (255 * levels * torch.rand(300, *shape)).byte()
    for design in (designs := fitting_designs(shape, 3, 8 * (m + 8), 8 * m)):
        network = TinyNetwork(design, range(m), maps.float()).requires_grad_(False)
        for part in network.parts:  # or the classes' scores would tie behind a single unit
            part.norm.bias.uniform_(0.2, 0.8)
        for step in range(30):  # settles the batch norms
            network.prune(step, 1, maps.float())
            network(maps.float())
        integers = to_integers(network.eval(), maps)
        assert np.mean(integers(maps) == network(maps.float()).argmax(dim=1).numpy()) > 0.9, design
        matrices = [projection.weights for projection in filter(None, integers.projections)]
        stored = sum(map(sparse.flash_bytes, matrices)) - 4 * 3 + design.picking_bytes
        assert stored <= design.flash_bytes <= stored + design.is_pruned * 0.2 * design.flash_bytes
        assert integers.instructions(np.count_nonzero) <= design.multiply_adds
    assert any(design.is_pruned for design in designs) == (m > 12)


def test_picking_passes_over_a_copy_of_what_it_has():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 4
    values = rng.normal(0, 10, (400, 6)).astype(np.float32)
    values[:, 1] += 40 * (y // 2)
    values[:, 2] = values[:, 1]
    values[:, 4] += 25 * (y % 2)
    values[:, 5] = 0
    order = ranking(values, y)
    assert order[:2] == (1, 4)
    assert sorted(order) == list(range(6))


def test_vibration_is_shrunk_to_its_spread():
    y = np.arange(120) % 3
    x = np.random.default_rng(0).normal(128, 8 * (1 + y[:, None, None]), (120, 128, 1))
    outcome = shrunk(task_of(x.astype(np.uint8), y), 1)
    assert "spreads" in outcome.note
    assert np.mean(outcome.labels != y) < 0.05


@pytest.mark.parametrize("shape", [(17, 23), (17, 23, 3), (3, 17, 23)])
def test_jpeg_gives_pictures_back_and_counts_a_real_files_bytes(shape):
    picture = (np.indices(shape).sum(axis=0) * 6).astype(np.uint8)
    task = task_of(picture[None], np.zeros(1, int))
    assert codecs.fits_jpeg(task.sample_type)
    decoded, scan, header = codecs.through_jpeg(task, task.x, 1, 95, 255)
    assert np.abs(decoded.astype(int) - task.x).mean() < 2
    file = io.BytesIO()
    upright = np.moveaxis(picture, 0, 2) if shape[0] == 3 else picture
    Image.fromarray(upright).save(file, "JPEG", quality=95)
    assert scan + header == file.tell()
    assert codecs.through_jpeg(task, task.x, 2, 20, 255)[1:] < (scan / 2, header)


def test_zlib_takes_differences_where_they_pay():
    steps = np.random.default_rng(0).integers(-1, 2, (8, 1000))
    task = task_of((5 * steps.cumsum(axis=1)).astype(np.uint8), np.arange(8) % 2)
    assert not codecs.fits_jpeg(task.sample_type)
    outcome = codecs.deflated(replace(task, test_x=task.x[:1]), lambda x: np.zeros(len(x), int))
    assert "differences" in outcome.note
    assert 1000 * np.log2(3) / 8 < outcome.payload_bytes < 300


@given(st.lists(st.integers(0, 5), min_size=1, max_size=200), st.integers(1, 100), st.booleans())
def test_validation_never_holds_out_what_it_trains_on(labels, most, is_grouped):
    y = np.array(labels)
    rows = some_rows(y, most, 0)
    assert set(y[rows]) == set(y)
    assert len(rows) <= most + 2 * len(set(y))
    for split in validation_splits(y, 0, most, np.arange(len(y)) // 4 if is_grouped else None):
        assert sorted([*split.trained, *split.held]) == list(rows)
        assert set(y[split.held]) <= set(y[split.trained])


def test_groups_are_held_out_whole():
    for split in validation_splits(np.repeat([0, 1], 50), 0, groups=np.arange(100) // 10):
        assert np.sum(np.diff(split.held) > 1) <= 1
