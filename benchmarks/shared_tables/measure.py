"""Trains one run, and scores the cells that it fills."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_model, save_model
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.shared_tables import paper_recipe
from benchmarks.shared_tables.cells import CELLS, Run
from train.baselines.projections import fixed_rows
from train.data.datasets import Dataset
from train.fitting.checkpoint import Checkpoint, job_digest
from train.fitting.recipe import Recipe
from train.fitting.torch_setup import best_device, keep_freed_memory
from train.fleets import create_fleet
from train.model.sizes import ProfileSize
from train.store import load_fleet
from train.training import fit_profile


class _Device(NamedTuple):
    d: int
    train_z: NDArray[Any]
    test_z: NDArray[Any]
    answers: NDArray[Any]  # the network's, to the test part


def _our_way(run: Run, data: Dataset, seed: int, folder: Path) -> Iterator[_Device]:
    """The product's defaults, on the integer path."""
    assert data.test
    base = load_fleet(folder / run.base.name) if run.base else None
    if base and run.joins:
        fleet = base
        profiles = [fit_profile(fleet, data.train, (ProfileSize(d),), seed=seed) for d in run.d]
    else:
        fleet = create_fleet(
            folder / run.name,
            data,
            d=run.d,
            projection=run.projection,
            recipe=Recipe(**base.training["recipe"]) if base else None,
            seed=seed,
            overwrite=True,
            progress=sys.stderr.isatty(),
        )
        profiles = [fleet.profile(d=d) for d in run.d]
    for d, profile in zip(run.d, profiles, strict=True):
        z, test_z = (profile.encoder.levels(part.x) for part in (data.train, data.test))
        yield _Device(d, z, test_z, fleet.logits(profile, test_z).argmax(axis=1))


@torch.no_grad()
def _freeze(projection: Any, kind: str, data: Dataset, seed: int) -> None:
    """scikit-learn's default projection, as in the paper."""
    x = data.train.x.reshape(len(data.train), -1)
    rows = fixed_rows(kind, x, data.train.y, projection.out_features, seed, tune=False)
    projection.weight.copy_(torch.tensor(rows))
    projection.bias.copy_(torch.tensor(-rows @ x.mean(axis=0) / 255))
    projection.requires_grad_(False)


def _as_published(
    run: Run, data: Dataset, recipe: paper_recipe.PaperRecipe, seed: int, folder: Path
) -> Iterator[_Device]:
    assert data.test
    keep_freed_memory()
    device, path = best_device(), folder / f"{run.name}.checkpoint"
    x, test_x = (torch.tensor(p.x).flatten(1).to(device) / 255 for p in (data.train, data.test))
    y = torch.tensor(data.train.y).to(device)
    for sizes in [(d,) for d in run.d] if run.joins else [run.d]:
        torch.manual_seed(seed)
        network: Any = paper_recipe.PaperNetwork(
            recipe, x.shape[1], len(data.classes), sizes, run.activation
        )
        if run.projection != "learned":
            for projection, _ in network.projections:
                _freeze(projection, run.projection, data, seed)
        if run.base and run.joins:
            load_model(network.classifier, folder / f"{run.base.name}.safetensors")
            network.classifier.requires_grad_(False)
        checkpoint = Checkpoint(path, job_digest((run, sizes, recipe, seed), data.train.x))
        paper_recipe.train_as_published(network.to(device), recipe, x, y, seed, checkpoint)
        if any(cell.run.joins and cell.run.base == run for cell in CELLS):
            save_model(network.classifier, str(folder / f"{run.name}.safetensors"))
        network.requires_grad_(False)
        answers = network(test_x.expand(len(sizes), -1, -1)).argmax(dim=2)
        for d, project, own in zip(sizes, network.projections, answers, strict=True):
            yield _Device(d, *(part.cpu().numpy() for part in (project(x), project(test_x), own)))
    path.unlink(missing_ok=True)


def measure(run: Run, data: Dataset, recipe: str, seed: int, folder: Path) -> dict[str, float]:
    """Test errors in percent, by the cells' keys. The forest and the neighbours are the paper's."""
    assert data.test
    if recipe == "ours":
        devices = _our_way(run, data, seed, folder)
    else:
        recipes = paper_recipe.PAPER_RECIPES if recipe == "paper" else paper_recipe.SMALL_RECIPES
        devices = _as_published(run, data, recipes[run.data], seed, folder)
    others = {
        "forest": RandomForestClassifier(100, random_state=seed),
        "neighbours": KNeighborsClassifier(10),
    }
    wanted = {cell.key for cell in CELLS if cell.run == run}
    errors: dict[str, float] = {}
    for device in devices:
        answers = {f"network {device.d}": device.answers}
        for name, model in others.items():
            if (key := f"{name} {device.d}") in wanted:
                model.fit(device.train_z.astype(np.float32), data.train.y)
                answers[key] = model.predict(device.test_z.astype(np.float32))
        errors |= {key: 100 * float(np.mean(own != data.test.y)) for key, own in answers.items()}
    return errors
