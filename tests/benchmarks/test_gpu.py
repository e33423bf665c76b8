"""python -m benchmarks.gpu on stand-ins for a GPU. They show its logic, and nothing of CUDA's."""

import ctypes.util
import sys
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

from benchmarks.gpu import Failed, training
from benchmarks.gpu import __main__ as command
from fewbytes import engines
from fewbytes.errors import UserError
from tests.benchmarks.simulated_torch import simulated_cuda

OURS = {"benchmarks", "export", "fewbytes", "harness", "server_runtime", "edge_runtime", "train"}
OTHER_DEPENDENCIES = {
    *("ai_edge_litert", "cbor2", "flatbuffers", "httptools", "jinja2", "mqtt5", "orjson", "paho"),
    *("PIL", "prometheus_client", "pyarrow", "serial", "python_calamine", "yaml", "safetensors"),
    *("soundfile", "tqdm", "uvloop", "matplotlib", "psutil"),
}
PART = """
import os, signal, sys, time
print("of", sys.argv[1], flush=True)
if sys.argv[1] == "streams": os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[1] == "train-cnn": time.sleep(60)
sys.exit({"train-mlp": 1, "server": 77}.get(sys.argv[1], 0))
"""


def loaded(packages):
    return [name for name in sys.modules if name.partition(".")[0] in packages]


def refuse(name, *_):
    if name in OTHER_DEPENDENCIES:
        raise ModuleNotFoundError(name, name=name)


@pytest.fixture
def bare(monkeypatch, tmp_path, capsys):
    """Runs a part, with our packages imported afresh and the other dependencies blocked."""
    if ctypes.util.find_library("cuda"):
        pytest.skip("the simulation is for machines with no NVIDIA driver")
    pytest.importorskip("tensorrt_rtx", reason="needs the package tensorrt-rtx")
    simulated_gpu = import_module("tests.server_runtime.simulated_gpu")
    import_module("torch._dynamo")
    for name in loaded(OURS | OTHER_DEPENDENCIES):
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=refuse), *sys.meta_path])
    try:
        import_module("benchmarks.gpu.__main__")
        sys.modules["fewbytes.engines"].logger = engines.logger  # TensorRT keeps its first
        fits, part = (import_module(f"benchmarks.gpu.{name}") for name in ("fits", "part"))
        fits.FITS["mlp"] = fits.FITS["pruning"] = partial(fits.FITS["pruning"], epochs=0.5)

        def run(name):
            return part.run_here(name, tmp_path), capsys.readouterr().out

        run.gpu = simulated_gpu.install(monkeypatch)
        yield run
    finally:
        for name in loaded(OURS):
            del sys.modules[name]


def test_the_parts_need_none_of_the_other_dependencies(bare, monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.streams._ROUNDS", 2)
    monkeypatch.setattr("benchmarks.gpu.training._SEEDS", (0,))
    monkeypatch.setattr("benchmarks.gpu.serving._SECONDS", 0)
    monkeypatch.setattr("benchmarks.gpu.serving._BATCHES", (16,))
    assert bare("streams")[0] == 0 and not bare.gpu.driver.live
    with simulated_cuda():
        status, said = bare("train-pruning")
        assert status == 0 and "pytorch-fp16: a logit error" in said, said
        status, said = bare("tensorrt-mlp")
        assert status == 0 and "tensorrt-fp16: a logit error" in said, said
        status, said = bare("speed")
        assert status == 0 and said.count("\ntensorrt") == said.count("\npytorch") == 2, said
    status, said = bare("server")
    assert status == 77 and "A server needs the package" in said

    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    status, said = bare("tensorrt-mlp")
    assert status == 77 and "Neither tensorrt" in said
    bare.gpu.driver._MemcpyDtoHAsync = lambda *_: None
    assert bare("streams") == (1, "The graph for 1 rows did not bring back what it was given.\n")


def test_the_stand_in_for_torch_refuses_what_cuda_does():
    with simulated_cuda():
        weight = torch.nn.Linear(2, 2).to("cuda").weight.detach()
        assert (weight[torch.tensor([1])] * torch.tensor(2)).cpu().numpy().shape == (1, 2)
        with pytest.raises(RuntimeError, match="both devices"):
            weight.T @ torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            weight.sum(dim=0).numpy()


def test_a_fleet_that_is_clearly_worse_fails(digits_fleet):
    profile = digits_fleet.profile("d6")
    good, bad = (
        replace(digits_fleet, profiles=(replace(profile, metrics=metrics),))
        for metrics in (profile.metrics, replace(profile.metrics, error_percent=20))
    )
    assert "d6 on the GPU" in "".join(training.compare([good, bad], [good]))
    with pytest.raises(Failed, match=r"worse in: error of d6\."):
        list(training.compare([bad], [good]))


def test_it_goes_on_after_a_crash_or_a_failure_and_names_them(monkeypatch, capsys, tmp_path):
    def run(*parts):
        monkeypatch.setattr(sys, "argv", ["gpu", "--only", *parts])
        return command.main(), capsys.readouterr().out

    monkeypatch.setattr(command, "_COMMAND", (sys.executable, "-S", "-c", PART))
    monkeypatch.setattr(engines, "find_gpu", lambda: None)
    with pytest.raises(UserError, match="no NVIDIA GPU"):
        run("streams")
    monkeypatch.setattr(engines, "find_gpu", lambda: engines.Gpu("Simulated", (8, 9)))
    status, out = run("streams", "train-mlp", "speed", "server")
    assert status == 1 and out.endswith("Left out: server.\nFailed: streams, train-mlp.\n")
    assert "SIGKILL" in out and "== speed: passed\nof speed" in out
    assert run("speed", "server")[0] == 0

    monkeypatch.setattr(command, "_PART_S", 0.1)
    status, out = run("train-cnn")
    assert status == 1 and "It was stopped" in out
    assert command.run_part("speed", tmp_path, deadline=0).verdict == "FAILED"
