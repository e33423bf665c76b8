import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from benchmarks.shared_tables import paper_recipe
from benchmarks.shared_tables.__main__ import main
from benchmarks.shared_tables.paper_recipe import PaperNetwork, PaperRecipe, train_as_published
from benchmarks.shared_tables.toys import toy_error
from fewbytes.errors import UserError
from train.fitting.checkpoint import Checkpoint


@pytest.mark.parametrize(
    ("case", "fails", "floor"), [("LDA fails", "lda", 12), ("PCA fails", "pca", 40)]
)
def test_the_learned_projection_solves_the_toy_that_a_fixed_one_cannot(case, fails, floor):
    assert toy_error(case, fails, 0, "quick") > floor
    assert toy_error(case, "learned", 0, "quick") < 1


def test_the_papers_network_has_16_million_weights():
    with torch.device("meta"):
        network = PaperNetwork(paper_recipe.PAPER_RECIPES["yaleb"], 1024, 38, (4, 6, 10))
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6) == 16


def test_the_papers_recipe_resumes_as_if_it_had_not_stopped(tmp_path):
    recipe = PaperRecipe(8, 8, 1, 0.01, 16, 7)
    x, y = torch.rand(40, 5), torch.arange(40) % 2
    whole, resumed = (PaperNetwork(recipe, 5, 2, (1, 2)) for _ in range(2))
    for network in (whole, resumed):  # the second finds the checkpoint of epoch 5
        train_as_published(network, recipe, x, y, 0, Checkpoint(tmp_path / "kept", "job"))
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))


@pytest.fixture
def tables(tmp_path, monkeypatch, capsys):
    """Runs the command on a stand-in for Yale B whose classes are easy to tell apart."""
    rng = np.random.default_rng(0)
    y = np.arange(96) % 4
    x = rng.integers(0, 200, (4, 24))[y] + rng.integers(0, 56, (96, 24))
    (tmp_path / "yaleb").mkdir()
    savemat(tmp_path / "yaleb/YaleB_32x32.mat", {"fea": x.astype(np.uint8), "gnd": y[:, None] + 1})
    monkeypatch.setitem(paper_recipe.SMALL_RECIPES, "yaleb", PaperRecipe(16, 16, 1, 0.02, 24, 30))

    def tables(*arguments):
        monkeypatch.setattr(sys, "argv", ["", "--results", *map(str, (tmp_path, *arguments))])
        main()
        return capsys.readouterr()

    return tables


def test_the_command_fills_cells_resumes_and_draws(tables, tmp_path):
    options = "--recipe", "small", "--data", tmp_path
    first = tables("yaleb-added", *options)
    assert "yaleb-shared" in first.err
    assert first.out.count(" (1)") == 6
    assert "19.43 (5)" in first.out
    assert first.out.count(" small ") == 2 and " ours " not in first.out

    plot = tmp_path / "plot.png"
    second = tables("yaleb-added", "yaleb-pca", "yaleb-own-8", *options, "--json", "--plot", plot)
    assert "yaleb-added" not in second.err
    cells = [cell for cell in json.loads(second.out)["cells"] if cell["measured"]["small"]]
    assert {cell["row"] for cell in cells} == {"shared", "added", "PCA", "learned"}
    assert {cell["classifier"] for cell in cells} == {"network", "forest", "neighbours"}
    assert max(cell["measured"]["small"][0] for cell in cells) < 10
    with Image.open(plot) as image:
        assert image.width > 600


@pytest.mark.parametrize(
    ("what", "message"), [("table6", "no run"), ("all", "--data"), ("mnist-relu", "activations")]
)
def test_what_cannot_run_is_refused(tables, what, message):
    with pytest.raises(UserError, match=message):
        tables(what)
