"""How the search spends its trials, and that more cores change nothing but its time."""

import os
import signal
import subprocess
import sys
import zlib

import numpy as np
import psutil
import pytest
import torch

from benchmarks.accuracy import neighbours_errors
from benchmarks.public_data import unaligned_gestures, uneven_table
from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train import Architecture, Recipe, fit, from_arrays, load_dataset
from train.fitting.checkpoint import Checkpoint
from train.fitting.judge import Judge, Option
from train.fitting.recipe import Settings
from train.fitting.search import search_plan
from train.fitting.training_set import TrainingSet
from train.fitting.workers import side_by_side
from train.model.sizes import ProfileSize, plan_profiles
from train.progress import Bar

forks = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


@pytest.fixture
def three_cores(monkeypatch):
    for module in ("workers", "judge"):
        monkeypatch.setattr(f"train.fitting.{module}.worker_count", lambda: 3)


@forks
@pytest.mark.usefixtures("brief_trials")
@pytest.mark.parametrize("kind", ["pictures", "signals"])
def test_the_fleet_is_the_same_on_any_number_of_cores(kind, request):
    data = load_dataset() if kind == "pictures" else from_arrays(*unaligned_gestures(48, 0))
    alone = fit(data, payload_bytes=2, effort="quick", epochs=2)
    request.getfixturevalue("three_cores")
    others = set(psutil.Process().children())  # the servers that other tests share
    together = fit(data, payload_bytes=2, effort="quick", epochs=2)
    assert together.training == alone.training
    assert together.profile().encoder.tag == alone.profile().encoder.tag
    assert together.classifier_id == alone.classifier_id
    assert set(psutil.Process().children()) <= others


@forks
@pytest.mark.usefixtures("three_cores")
def test_jobs_run_in_other_processes_and_come_back_in_order():
    found = list(side_by_side(lambda n: (torch.tensor(n), os.getpid()), range(7)))
    assert [int(n) for n, _ in found] == [*range(7)]
    assert len({pid for _, pid in found} - {os.getpid()}) == 3
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda n: 1 / n, [1, 0, 2]))
    with pytest.raises(UserError, match="lack of memory"):
        list(side_by_side(lambda _: signal.raise_signal(signal.SIGKILL), [1, 2]))


@forks
def test_no_worker_outlives_a_killed_command():
    script = (
        "import os, time; from train.fitting.workers import Workers\n"
        "job = lambda _: (print(os.getpid(), flush=True), time.sleep(60))\n"
        "Workers(job, 2).next_result([0])"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as command:
        assert int(command.stdout.readline()) != command.pid
        command.kill()
        assert command.communicate(timeout=20)[0] == b""  # the worker held this pipe too


@pytest.mark.parametrize(
    ("count", "gain", "careful", "wins", "folds"),
    [
        (400, -0.5, False, False, 1),  # hopeless after one of the four folds that it would meet
        (400, 0.5, False, True, 4),
        (4000, 0.5, True, True, 1),
        (4000, 0.004, False, True, 1),
        (4000, 0.004, True, True, 3),  # a close call takes both spare folds
    ],
)
def test_only_close_calls_meet_many_folds(count, gain, careful, wins, folds, monkeypatch):
    x, y = np.zeros((count, 2), np.uint8), np.arange(count) % 2
    samples = TrainingSet(None, x, y, None, ("a", "b"), Preparation.of_bytes((2,)))
    old, new, ran = Option(Recipe(), ProfileSize(1)), Option(Recipe(), ProfileSize(2)), []

    def run(_, trial):
        ran.append(trial)
        return 1 + (trial[0] == new) * (0.1 * (-1) ** torch.arange(count // 5)[None] - gain)

    monkeypatch.setattr(Judge, "_run", run)
    monkeypatch.setattr("train.fitting.judge.worker_count", lambda: 1)
    judge = Judge(samples, None, Settings(), Checkpoint(), Bar(None))
    assert judge.settle(lambda: judge.beats(new, old, 0.75, careful=careful)) == wins
    assert len(ran) == len(set(ran)) == 2 * folds


def planned(count, choices, loss, monkeypatch):
    """The plan for pictures of 10 classes, if a trial's mean loss is loss(recipe, size)."""
    x = np.random.default_rng(0).integers(256, size=(count, 64), dtype=np.uint8)
    y, classes = np.arange(count) % 10, tuple("0123456789")
    samples = TrainingSet(None, x, y, None, classes, Preparation.of_bytes((8, 8)))

    def run(judge, trial):
        chance = np.random.default_rng(zlib.crc32(repr(trial).encode())).normal(0, 0.1, 1000)
        return torch.tensor(chance - chance.mean() + loss(*trial[0]))[None]

    monkeypatch.setattr(Judge, "_run", run)
    monkeypatch.setattr("train.fitting.judge.worker_count", lambda: 1)
    sizes = plan_profiles(samples.preparation, *choices, None)
    return search_plan(samples, sizes, Settings(), Checkpoint(), False)


@pytest.mark.parametrize(
    ("d", "cost", "warp"),
    [(24, 0.1, 0.05), ((6, 24), 0.1, 0.025), (24, 1.0, 0.006), (24, 10.0, 0.0)],
)
def test_pictures_get_the_strongest_warp_that_does_no_clear_harm(d, cost, warp, monkeypatch):
    def loss(recipe, _):
        return 1 + cost * recipe.warp + 0.003 * recipe.neighbours + recipe.mirror

    recipe = planned(2000, (d, None, None), loss, monkeypatch).recipe
    assert (recipe.warp, recipe.neighbours, recipe.mirror) == (warp, True, 0)


@pytest.mark.parametrize(
    ("count", "gain", "start"),
    [(2000, 0.015, "pca"), (60_000, 0.015, "random"), (60_000, 0.1, "pca")],
)
def test_a_head_start_must_win_by_far_on_a_large_set(count, gain, start, monkeypatch):
    def loss(recipe, _):
        return 1 - gain * (recipe.start == "pca")

    assert planned(count, (6, None, None), loss, monkeypatch).recipe.start == start


@pytest.mark.parametrize(("budget", "name"), [(6, "d24b2"), (9, "d24b3"), (16, "d32b4")])
def test_a_budget_with_ample_values_spends_the_rest_on_bits(budget, name, monkeypatch):
    assert planned(2000, (None, None, budget), lambda *_: 1, monkeypatch).sizes[0].name == name


def test_a_simple_table_gets_a_fixed_projection_and_the_small_classifier():
    data = from_arrays(*uneven_table(2400, 2), seed=2)
    fleet = fit(data, 6, seed=2)
    assert fleet.training["recipe"]["frozen"] and (fleet.spec.width, fleet.spec.blocks) == (64, 1)
    metrics = fleet.profile().metrics
    assert metrics.error_percent < neighbours_errors(data, 6)["LDA + neighbours"] + 0.5
    assert metrics.unknown_percent < 4


def test_sizes_that_are_given_outrank_the_recipes_classifier():
    small = {"recipe": Recipe(classifier="small"), "epochs": 1}
    assert fit(load_dataset(), 4, **small).spec.hidden == 128
    spec = fit(load_dataset(), 4, architecture=Architecture(hidden=32), **small).spec
    assert (spec.width, spec.hidden, spec.blocks) == (128, 32, 2)
