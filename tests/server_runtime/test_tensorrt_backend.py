"""The TensorRT back end without a GPU. tests/parity/test_onnx.py runs it on one."""

import ctypes.util
import gc
import shutil

import numpy as np
import pytest

from benchmarks.synthetic import random_fleet
from export.server import export_server
from fewbytes import engines
from fewbytes.errors import UserError
from fewbytes.server_model import TOLERANCE, logit_error
from server_runtime.backends import PRECISIONS
from server_runtime.model import load_model
from train.model.architecture import ClassifierSpec

trt = pytest.importorskip("tensorrt_rtx", reason="needs the package tensorrt-rtx")
pytest.importorskip("cuda.bindings", reason="needs the package cuda-bindings")
if ctypes.util.find_library("cuda"):
    pytest.skip("the simulation is for machines with no NVIDIA driver", allow_module_level=True)

from tests.server_runtime import simulated_gpu  # noqa: E402


@pytest.fixture
def folder(tmp_path):
    spec = ClassifierSpec(classes=5, width=16, hidden=8, blocks=1)
    export_server(random_fleet(16, [(6, 8), (16, 3)], spec), tmp_path / "server")
    return tmp_path / "server"


@pytest.fixture
def gpu(monkeypatch):
    if not engines.is_rtx():
        pytest.skip("tensorrt is installed too, and takes precedence")
    return simulated_gpu.install(monkeypatch)


@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-fp16"])
def test_asking_for_tensorrt_with_no_gpu_is_an_error(folder, backend):
    with pytest.raises(UserError, match="needs an NVIDIA GPU"):
        load_model(folder, backend)
    assert load_model(folder).backend.name == "onnxruntime"


@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-fp16"])
def test_each_batch_takes_one_graph_launch(folder, gpu, backend):
    model, reference = load_model(folder, backend), load_model(folder, "onnxruntime")
    assert model.backend.name == backend
    for samples in (1025, 1024, 65, 5, 4, 3, 1):
        payloads, before = np.random.default_rng(samples).bytes(6 * samples), gpu.driver.launches
        logits, expected = (m.logits([(m.profiles[1], payloads)]) for m in (model, reference))
        assert logit_error(logits, expected) <= TOLERANCE[PRECISIONS[backend]]
        assert gpu.driver.launches - before == 1 + (samples > model.max_batch)


def test_contexts_share_memory_and_each_thing_is_freed_before_what_it_needs(folder, gpu):
    model = load_model(folder)
    (shared,), labels, graphs = gpu.activations, model.backend.label[:1], len(engines.BUCKETS)
    del model
    assert not gpu.driver.freed  # while a view of a pinned buffer lives
    del labels
    assert not gpu.driver.live
    assert ["shared" if at == shared else name for name, at in gpu.driver.freed] == [
        *["cuGraphExecDestroy", "cuGraphDestroy", "Context"] * graphs,
        *["Config", "shared"],
        *["cuMemFree", "cuMemFreeHost"] * 4,
        *["Engine", "Runtime", "cuStreamDestroy"],
    ]
    assert gc.isenabled()


def test_tensorrt_10_0_shares_memory_by_its_older_names(folder, gpu, monkeypatch):
    monkeypatch.delattr(simulated_gpu.Engine, "device_memory_size_v2")
    monkeypatch.delattr(simulated_gpu.Context, "set_device_memory")
    monkeypatch.setattr(simulated_gpu.Engine, "device_memory_size", 0, raising=False)
    assert load_model(folder, "tensorrt") and len(gpu.activations) == 1


def test_an_engine_is_rebuilt_only_on_a_mismatch(folder, gpu, monkeypatch):
    def builds():
        before = len(gpu.built)
        load_model(folder, "tensorrt")
        return len(gpu.built) - before

    assert (builds(), builds()) == (1, 0)
    gpu.built = dict.fromkeys(gpu.built)  # TensorRT now rejects it
    assert (builds(), builds()) == (1, 0)
    monkeypatch.setattr(trt, "__version__", "99")
    assert (builds(), builds()) == (1, 0)
    monkeypatch.setattr(engines, "is_rtx", lambda: False)  # an engine now suits one GPU
    assert (builds(), builds()) == (1, 0)
    gpu.name = "Another"
    assert (builds(), builds()) == (1, 0)


def test_an_export_that_cannot_keep_an_engine_still_serves(folder, gpu, capsys):
    shutil.copy(folder / "server.json", folder / engines.ENGINES)
    assert load_model(folder, "tensorrt").backend.name == "tensorrt"
    assert "cannot be kept" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [("logits", 1024), ("label", 4), ("confidence", 1)])
def test_a_fault_in_one_bucket_fails_the_selftest(folder, gpu, capsys, fault):
    gpu.fault = fault
    with pytest.raises(UserError, match="failed its self-test on tensorrt"):
        load_model(folder, "tensorrt")
    assert load_model(folder, "auto").backend.name == "onnxruntime"
    assert "Taking onnxruntime, because TensorRT failed" in capsys.readouterr().err


def test_an_error_of_the_gpu_is_explained(folder, gpu):
    gpu.driver.cuMemAlloc = lambda _: (simulated_gpu.driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
    with pytest.raises(UserError, match="OUT_OF_MEMORY"):
        load_model(folder, "tensorrt")


@pytest.mark.parametrize("kind", ["Runtime", "Builder"])
def test_an_old_driver_is_explained_and_auto_serves_on(folder, gpu, monkeypatch, capsys, kind):
    def refuse(logger):
        logger.log(trt.ILogger.Severity.ERROR, "CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr(trt, kind, refuse)
    with pytest.raises(UserError, match=r"error: 35.*update the driver"):
        load_model(folder, "tensorrt")
    assert load_model(folder, "auto").backend.name == "onnxruntime"
    assert "update the driver" in capsys.readouterr().err


def test_auto_serves_on_whatever_the_bindings_raise(folder, gpu, capsys):
    gpu.driver.cuInit = simulated_gpu.driver.cuInit  # the real one, which finds no driver
    assert load_model(folder, "auto").backend.name == "onnxruntime"
    assert "Taking onnxruntime" in capsys.readouterr().err


def test_turing_gets_an_engine_of_its_own_in_half_precision(folder, gpu, capsys):
    load_model(folder, "tensorrt-fp16")
    gpu.capability = (7, 5)
    load_model(folder, "tensorrt-fp16")
    assert len(gpu.built) == len(list((folder / engines.ENGINES).glob("*.plan"))) == 2
    assert load_model(folder, "auto").backend.name == "onnxruntime"
    assert "use --backend tensorrt-fp16" in capsys.readouterr().err
