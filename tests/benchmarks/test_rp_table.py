import json
import sys

import numpy as np
import pytest

from benchmarks.rp_table.__main__ import main
from benchmarks.rp_table.counts import paper_counts
from benchmarks.rp_table.paper_recipe import paper_network
from benchmarks.rp_table.rows import ROWS
from fewbytes.errors import UserError


@pytest.mark.parametrize("row", ROWS.values(), ids=list(ROWS))
def test_our_networks_have_the_published_counts(row):
    flops, parameters = paper_counts(row.spec)
    assert (round(flops / 1e6, 2), round(parameters / 1e3, 2)) == (row.mflops, row.kilo_parameters)


def test_the_table_has_all_its_rows():
    assert len(ROWS) == 28


@pytest.fixture
def table(tmp_path, monkeypatch, capsys):
    """Runs the command on a stand-in for MNIST whose classes are easy to tell apart."""
    rng = np.random.default_rng(0)
    y = np.arange(400) % 10
    x = np.kron(rng.integers(0, 200, (10, 4, 4)), np.ones((7, 7)))[y]
    x += rng.integers(0, 56, x.shape)
    np.savez(tmp_path / "mnist.npz", x=x.astype(np.uint8), y=y)

    def table(*arguments):
        places = "--mnist", str(tmp_path / "mnist.npz"), "--results", str(tmp_path / "results")
        monkeypatch.setattr(sys, "argv", ["rp_table", *arguments, *places])
        main()
        return capsys.readouterr()

    return table


@pytest.mark.parametrize("recipe", ["ours", "paper"])
def test_the_command_measures_rows_and_resumes(table, recipe):
    options = "--recipe", recipe, "--epochs", "10"
    first = table("mnist-dense-50", *options)
    assert [line.split()[0] for line in first.out.splitlines()[1:]] == ["mnist-dense-50"]
    second = table("mnist-dense-50", "mnist-I-3", *options, "--json")
    assert "mnist-dense-50" not in second.err
    rows = [row for row in json.loads(second.out)["rows"] if row["measured"]]
    assert [row["published"]["error_percent"] for row in rows] == [3.42, 1.05]
    assert all(row["measured"]["error_percent"] < 20 for row in rows)


@pytest.mark.parametrize(("row", "message"), [("mnist-I-4", "no row"), ("all", "--cifar10")])
def test_a_row_that_cannot_run_is_refused(table, row, message):
    with pytest.raises(UserError, match=message):
        table(row)


def test_the_papers_recipe_pools_last():
    stage = paper_network(ROWS["mnist-cnn"].spec)[1]
    assert [type(layer).__name__ for layer in stage] == [
        "QuickConv2d",
        "BatchNorm2d",
        "ReLU",
        "MaxPool2d",
    ]
