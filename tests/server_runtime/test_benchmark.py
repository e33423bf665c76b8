import json
import sys

import pytest

from benchmarks.synthetic import random_fleet
from export.server import export_server
from fewbytes import engines
from fewbytes.errors import UserError
from server_runtime import model
from server_runtime.benchmark import __main__ as benchmark
from server_runtime.benchmark import sweep
from server_runtime.benchmark.sweep import measure_batch
from tests.benchmarks.simulated_torch import simulated_cuda
from train.model.architecture import ClassifierSpec


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark") / "server"
    export_server(random_fleet(16, [(4, 8), (6, 8), (16, 3)]), folder)
    return folder


@pytest.fixture
def command(monkeypatch, capsys, folder):
    def run(*arguments):
        fixed = ["--model", folder, "--backend", "onnxruntime", "--seconds", 0.2]
        monkeypatch.setattr(sys, "argv", ["benchmark", *map(str, [*fixed, *arguments])])
        return benchmark.main(), capsys.readouterr().out

    return run


def test_it_sweeps_and_then_loads_a_real_server(command):
    status, out = command("--batch", 1, 300, "--connections", 4, "--rate", 500, "--json")
    results, loads = json.loads(out).values()
    assert status == 0
    assert [(r["backend"], r["batch"], r["agreement_percent"]) for r in results] == [
        ("onnxruntime", 1, 100),
        ("onnxruntime", 300, 100),
    ]
    assert all(0 < r["latency_ms"]["p50"] <= r["latency_ms"]["p99"] for r in results)
    assert [(load["connections"], load["offered_per_s"]) for load in loads] == [
        (1, None),
        (4, None),
        (4, 500),
    ]
    assert all(load["wrong"] == load["lost"] == 0 for load in loads)
    assert all(load["right"] >= load["connections"] for load in loads)


def test_the_tables_have_a_row_for_each_measurement(command):
    status, out = command("--batch", 1, 2, 3, "--connections", 1)
    assert (status, out.count("\nonnxruntime"), out.count("closed loop")) == (0, 5, 1)


def test_wrong_answers_are_reported_and_fail_the_run(command, folder, monkeypatch):
    wrong = model.load_model(folder, "onnxruntime")
    wrong.profiles[-1].bias[:] += range(len(wrong.profiles[-1].bias))
    assert measure_batch(wrong, 1, 0.01).agreement_percent < 100
    monkeypatch.setattr(sweep, "load_model", lambda *_: wrong)
    assert command("--batch", 1, "--no-server")[0] == 1


@pytest.mark.parametrize("precision", ["", "-fp16"])
def test_pytorch_is_timed_beside_tensorrt_and_never_served(
    command, tmp_path, monkeypatch, precision
):
    spec = ClassifierSpec(3, 16, 8, 0, "cnn", (4,), (4, 4, 1))
    export_server(random_fleet(16, [(4, 8)], spec), tmp_path / "cnn")
    monkeypatch.setattr(engines, "find_gpu", lambda: engines.Gpu("Simulated", (8, 9)))
    monkeypatch.setattr(sweep, "load_model", lambda at, _: model.load_model(at, "onnxruntime"))
    monkeypatch.setattr(
        benchmark,
        "server_loads",
        lambda _, on, *__: [{"on": on.backend.name, "wrong": 0, "lost": 0}],
    )
    options = ["--model", tmp_path / "cnn", "--backend", f"tensorrt{precision}", "--batch", 5]
    with simulated_cuda():
        status, out = command(*options, "--seconds", 0.01, "--json")
    (_, rival), (load,) = json.loads(out).values()
    assert (status, rival["backend"], load["on"]) == (0, f"pytorch{precision}", "onnxruntime")


def test_a_rival_that_cannot_run_is_named(folder, monkeypatch, capsys):
    monkeypatch.setattr(engines, "find_gpu", lambda: None)
    assert [each.backend.name for each in sweep.models_to_time(folder, None)] == ["onnxruntime"]
    assert "pytorch is left out. This machine shows no NVIDIA GPU" in capsys.readouterr().err
    monkeypatch.setattr(engines, "find_gpu", lambda: engines.Gpu("Simulated", (8, 9)))
    monkeypatch.delitem(sys.modules, "server_runtime.benchmark.pytorch", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match="needs the package torch"):
        sweep.load_rival(folder, "pytorch")


def test_with_no_export_it_names_the_command_that_makes_one(command, tmp_path):
    with pytest.raises(UserError, match=r"python -m export\.server"):
        command("--model", tmp_path / "none")


@pytest.mark.parametrize(
    "option", ["--batch=0", "--batch=99999999", "--seconds=nan", "--connections=0", "--rate=-1"]
)
def test_a_number_out_of_range_is_refused(command, option):
    with pytest.raises(UserError, match="must be from"):
        command(option)
