"""What is particular to training a CNN: its head start, its batch, its optimiser and its shifts."""

import itertools

import numpy as np
import pytest
import torch

from fewbytes.sample import picture_type
from train import Architecture, Recipe, fit, from_arrays
from train.fitting.augmentation import Batches
from train.fitting.optimiser import Optimiser
from train.fitting.schedule import Schedule, cnn_schedule
from train.fitting.statistics import Statistics
from train.model.classifiers import build_classifier
from train.scaling import choose_preparation


def test_w_finds_classes_that_its_principal_components_miss():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    loud, faint = np.split(np.linalg.qr(rng.normal(size=(36, 3)))[0].T, [2])
    x = rng.normal(size=(1200, 2)) @ (6 * loud) + (2 * y[:, None] - 1) * 3 * faint
    data = from_arrays((x + 0.3 * rng.normal(size=x.shape)).reshape(-1, 6, 6), y)
    settings = {"architecture": Architecture("rp-cnn", (8,), 16), "epochs": 30}
    recipe = Recipe(noise=0.1, start="pca")
    assert fit(data, 1, recipe=recipe, **settings).profile().metrics.error_percent < 3
    fixed = fit(data, 1, recipe=recipe, projection="pca", **settings)
    assert fixed.profile().metrics.error_percent > 35


@pytest.mark.parametrize(
    ("shape", "draws", "batch"),
    [((28, 28), 480_000, 256), ((28, 28), 20_000, 64), ((128, 128, 3), 480_000, 64)],
)
def test_only_long_fits_of_small_samples_take_large_batches(shape, draws, batch):
    spec = Architecture("rp-cnn").spec(10, picture_type(shape))
    assert cnn_schedule(spec, draws).batch == batch


@pytest.mark.parametrize("widths", [(48,), (4, 8, 4)])
def test_muon_moves_a_dense_layer_evenly_in_all_directions(widths):
    torch.manual_seed(0)
    spec = Architecture("cnn", widths, 12).spec(10, picture_type((16, 16)))
    network = build_classifier(spec)
    dense = network[-4].weight.detach().zero_()
    optimiser = Optimiser(torch.nn.Linear(1, 1), network, spec, Schedule(1, 256))
    for weight in network.parameters():
        weight.grad = torch.randn_like(weight)
    left, _, right = torch.linalg.svd(network[-4].weight.grad, full_matrices=False)
    network[-4].weight.grad = left * torch.logspace(0, -1, 12) @ right
    optimiser.advance(0)
    steps = torch.linalg.svdvals(dense)
    assert steps.max() < 2 * steps.min()
    assert (left.T @ dense @ right.T).diagonal().max() < 0


@pytest.mark.parametrize(("shape", "axes"), [((7, 14, 3), (0, 1)), ((3, 7, 14), (1, 2))])
def test_a_shifted_image_is_a_crop_of_the_reflected_one(shape, axes):
    torch.manual_seed(0)
    images = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    preparation = choose_preparation(images, False)
    x = preparation(images)
    statistics = Statistics(torch.tensor(x), torch.arange(20), preparation, centre=True)
    batches = Batches(statistics, picture_type(shape), Recipe(noise=0, shift=0.15), 256)
    u, y = batches.draw(0)
    drawn = (u / statistics.gain + statistics.origin).round().view(-1, *shape).numpy()

    seen = set()
    for image, label in zip(drawn, y, strict=True):
        image, whole = (np.moveaxis(each, axes, (0, 1)) for each in (image, images[label]))
        padded = np.pad(whole, ((1, 1), (2, 2), (0, 0)), "reflect")
        corners = itertools.product(range(3), range(5))
        (corner,) = [(i, j) for i, j in corners if (padded[i : i + 7, j : j + 14] == image).all()]
        seen.add(corner)
    assert len(seen) == 15
