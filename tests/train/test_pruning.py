import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from export.device import export_device
from fewbytes import sparse
from fewbytes.preparation import Preparation
from tests.train.test_baselines import hums
from tests.train.test_fitting import assert_same
from train import Architecture, Recipe, fit, load_dataset
from train.data.datasets import Dataset
from train.fitting.pruning import due
from train.fitting.server_side import ServerSide
from train.fitting.thinning import thinned
from train.model.sizes import ProfileSize
from train.model.sparse import Covariance, SparseRows

BRIEF = {"recipe": Recipe(whitening=0.55, noise=0.1), "epochs": 14}


@pytest.fixture(scope="module")
def digits():
    return load_dataset()


def row_counts(profile):
    return np.count_nonzero(profile.encoder.projection.weights, axis=1)


def test_what_is_left_stands_in_for_what_is_pruned():
    """Each of 8 sources has 12 noisy copies, and the largest weights all lie on the first."""
    torch.manual_seed(0)
    x = torch.randn(2000, 8).repeat_interleave(12, dim=1) + 0.05 * torch.randn(2000, 96)
    weights = torch.rand(3, 96) + (torch.arange(96) < 12)
    rows, coordinates = SparseRows(3, 96, 16), weights.clone()
    rows.prune(coordinates, weights, Covariance.of(x), 16, 0)
    left = rows(coordinates)
    assert left.count_nonzero(dim=1).tolist() == [16] * 3
    assert ((x @ (left - weights).T).std(dim=0) < 0.05 * (x @ weights.T).std(dim=0)).all()


def test_a_pruned_column_comes_back_if_its_gradient_asks():
    torch.manual_seed(0)
    x, weights = torch.randn(500, 20), torch.arange(20.0)[None]
    rows, coordinates, inputs = SparseRows(1, 20, 4), weights.clone(), Covariance.of(x)
    rows.prune(coordinates, weights, inputs, 8, 0)
    (x @ rows(coordinates.requires_grad_())[0] * x[:, 3]).mean().backward()
    assert not rows.mask[0, 3]
    rows.prune(coordinates, rows(coordinates), inputs, 4, 1)
    assert rows.mask[0, 3] and rows.mask.sum() == 5


@given(st.integers(1, 2000), st.integers(5, 5000))
def test_a_fit_of_any_length_ends_its_pruning_early(steps, m):
    rows = SparseRows(1, m, 4)
    stages = {step: counts for step in range(steps) if (counts := due(rows, step, steps))}
    *earlier, last = stages.values()
    assert last == (4, 0) and max(stages) <= 0.65 * steps
    assert all(4 < kept <= m for kept, _ in earlier)


def test_a_limit_prunes_only_the_profiles_that_exceed_it_and_a_fit_resumes(
    digits, tmp_path, monkeypatch
):
    def run(**more):
        return fit(digits, (4, 16), max_flash=720, **BRIEF, **more)

    whole = run()
    dense, pruned = whole.profiles
    assert row_counts(dense).min() > 50 and row_counts(pruned).max() == 16
    assert pruned.metrics.error_percent < 6
    assert export_device(whole, pruned, tmp_path / "out")["flash_bytes"] <= 720

    steps, loss = itertools.count(), ServerSide.loss

    def interrupted(*arguments):
        if next(steps) == 75:  # between two stages
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(ServerSide, "loss", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "state")
    assert_same(whole, run(checkpoint=tmp_path / "state"))
    assert next(steps) < 170


@pytest.mark.parametrize(
    "choice", [{"projection": "pca"}, {"architecture": Architecture("cnn", (8,), 32)}]
)
def test_fixed_projections_and_cnns_keep_to_the_flash(digits, choice):
    profile = fit(digits, 12, max_flash=450, **BRIEF | {"epochs": 5}, **choice).profile()
    assert sparse.flash_bytes(profile.encoder.projection.weights) <= 450
    assert profile.metrics.error_percent < 15


def test_the_limit_covers_a_front_end_too():
    data = Dataset(hums(40, 0), hums(20, 1), ("slow", "quick"))
    profile = fit(data, 8, spectrum=True, max_flash=450, **BRIEF | {"epochs": 60}).profile()
    own = sparse.flash_bytes(profile.encoder.projection.weights)
    assert own + profile.encoder.preparation.flash_bytes <= 450 < 8 * profile.encoder.preparation.m
    assert profile.metrics.error_percent <= 10


@pytest.mark.parametrize(
    ("shape", "kept", "held", "harm", "expected"),
    [
        ((32, 32), 0, 400, {}, 148),  # too few to tell, so only the mild step
        ((32, 32), 0, 100, {}, 0),
        ((32, 32), 0, 400, {148: 0.2}, 0),
        ((32, 32), 92, 100, {}, 92),
        ((32, 32), 92, 400, {56: 0.2}, 92),
        ((32, 32), 0, 20_000, {36: 0.05}, 72),
        ((32, 32), 92, 400, {}, 56),
        ((512, 2), 0, 400, {}, 0),  # for a signal no step is mild
        ((512, 2), 92, 400, {}, 92),
        ((512, 2), 0, 20_000, {72: 0.05}, 148),
        ((8, 8), 0, 20_000, {}, 0),
    ],
)
def test_a_budget_is_pruned_as_far_as_validation_allows(shape, kept, held, harm, expected):
    def losses(size):
        noise = torch.randn(held, generator=torch.Generator().manual_seed(size.kept))
        return 0.1 + harm.get(size.kept, 0) + 0.4 * (noise - noise.mean())

    preparation = Preparation.of_bytes(shape).settled(np.zeros((1, *shape), np.uint8))
    budget, given = (ProfileSize(48, 1, kept=kept, may_thin=each) for each in (True, False))
    assert thinned(budget, preparation, 2000, losses).kept == expected
    if expected == 148 and shape == (32, 32):  # more samples can use more weights
        assert [thinned(budget, preparation, n, losses).kept for n in (4800, 9000)] == [200, 0]
    assert thinned(given, preparation, 2000, losses).kept == kept
