"""A fleet with a log spectrum, from training to labels by every route."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.kernels import cores
from edge_runtime import NUMPY
from edge_runtime.projector import load_projector
from export.device import export_device
from export.server import export_server
from fewbytes.errors import UserError
from server_runtime.process import server_process
from tests.edge_runtime.test_gateway import ROOT, build_firmware, gateway
from train.data.datasets import from_arrays
from train.fitting.recipe import Recipe
from train.store import load_fleet, save_fleet
from train.training import fit


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two channels of tones at any phase. The quiet classes are 70 dB under the loud ones."""
    rng, y = np.random.default_rng(0), np.arange(240) % 4
    turns = np.array([0.11, 0.23, 0.11, 0.23])[y, None, None] * np.arange(300)[:, None]
    waves = np.sin(2 * np.pi * (turns + rng.random((240, 1, 2))))
    waves += rng.normal(0, 0.3, waves.shape)
    x = np.rint(np.array([4, 4, 12000, 12000])[y, None, None] * waves).astype(np.int16)
    data = from_arrays(x[:200], y[:200], (x[200:], y[200:]))
    settings = {"effort": "quick", "recipe": Recipe(), "epochs": 60, "unknown_percent": 0}
    fleet = fit(data, d=4, raw=True, spectrum=True, **settings)
    folder = tmp_path_factory.mktemp("tones")
    save_fleet(fleet, folder / "fleet")
    fleet = load_fleet(folder / "fleet")
    export_server(fleet, folder / "server")
    export_device(fleet, "d4", folder / "d4", target="cortex-m4")
    export_device(fleet, "raw", folder / "raw")
    np.save(folder / "x.npy", fleet.test.x)
    return folder


@pytest.fixture(scope="module")
def url(folder):
    with server_process(folder / "server") as server:
        yield server.url


LABELS = list("0123") * 10


@pytest.mark.parametrize("name", ["d4", "raw"])
def test_the_edge_runtime_takes_raw_windows(name, folder, url):
    command = ["-m", "edge_runtime", "--model", folder / name, "--server", url, folder / "x.npy"]
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == LABELS, done.stderr


def test_the_firmware_example_takes_raw_windows(folder, url, tmp_path):
    firmware = build_firmware(folder / "d4", tmp_path)
    line = cores.run(cores.CORES["cortex-m4"], firmware, np.load(folder / "x.npy").tobytes())
    assert gateway(line, "--model", folder / "d4", "--server", url, "-")[:2] == (0, LABELS)


def test_the_tflite_model_takes_the_spectrum(folder):
    x = np.load(folder / "x.npy")
    interpreted, plain = (load_projector(folder / "d4", r) for r in ("ai-edge-litert", NUMPY))
    np.testing.assert_array_equal(interpreted.payloads(x), plain.payloads(x))


def test_the_selftest_refuses_a_spectrum_that_computes_otherwise(folder):
    model = load_projector(folder / "d4", NUMPY).model
    model.encoder.preparation.front_ends[0]._turns[5] *= -1
    with pytest.raises(UserError, match="failed its self-test"):
        model.selftest(model.encoder.projection, NUMPY)
