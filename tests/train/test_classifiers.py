"""Each kind of classifier, and the raw profile, from training to served labels."""

import json
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import train.__main__ as command
from export.device import export_device
from export.server import export_server
from export.server.onnx_graph import transition_graph
from fewbytes.errors import UserError
from harness.measure import measure
from train import Architecture, Recipe, add_profile, fit, from_arrays, load_dataset, load_fleet
from train.fitting.optimiser import Optimiser
from train.store import save_fleet

SMALL = {
    "rp-mlp": Architecture("rp-mlp", n=32),
    "cnn": Architecture("cnn", (8, 16), 48),
    "rp-cnn": Architecture("rp-cnn", (16, 32), 48, n=8),
    "rp-cnn II": Architecture("rp-cnn", (16, 32), 48, n=6, approach=2),
}
RECIPE = Recipe(noise=0.1, start="pca")


@pytest.fixture(scope="module")
def digits():
    return load_dataset()


@pytest.fixture(scope="module", params=SMALL)
def folder(request, digits, tmp_path_factory):
    settings = {"payload_bytes": 6, "bits": (8, 3), "raw": True, "recipe": RECIPE, "epochs": 12}
    folder = tmp_path_factory.mktemp("classifier") / "fleet"
    save_fleet(fit(digits, 12, architecture=SMALL[request.param], **settings), folder)
    return folder


def test_profiles_share_it_through_the_harness(folder):
    fleet = load_fleet(folder)
    served = measure(fleet, fleet.test, backend="onnxruntime").profiles
    assert [(p.name, p.payload_bytes) for p in served] == [("d16b3", 6), ("d12", 12), ("raw", 64)]
    for profile, result in zip(fleet.profiles, served, strict=True):
        assert result.error_percent == pytest.approx(profile.metrics.error_percent, abs=0.3)
        assert result.error_percent < 10


def test_a_device_is_added_and_nothing_else_changes(folder, tmp_path):
    before = load_fleet(folder)
    save_fleet(before, tmp_path / "fleet")
    added = add_profile(tmp_path / "fleet", 20, effort="quick")
    assert added.metrics.error_percent < 10
    after = load_fleet(tmp_path / "fleet")
    for profile in before.profiles:
        answers = (fleet.predict(before.test.x, profile.name) for fleet in (before, after))
        assert np.array_equal(*answers)
    served = np.array(after.classes)[after.test.y] != after.predict(
        after.test.x, "d20", nearest=True
    )
    assert 100 * served.mean() == pytest.approx(added.metrics.error_percent)


def test_raw_sends_the_sample_and_tritons_transition_agrees(folder, tmp_path):
    fleet = load_fleet(folder)
    profile = fleet.profile("raw")
    payloads = profile.encoder.payloads(fleet.test.x)
    assert np.array_equal(payloads, fleet.test.x.reshape(-1, 64))
    weight = profile.transition_weight
    assert weight.shape == ((64, 128) if fleet.spec.family == "mlp" else (64,))
    graph = transition_graph(export_server(fleet, tmp_path / "server").profiles[-1])
    (features,) = onnxruntime.InferenceSession(graph).run(None, {"payload": payloads})
    expected = payloads @ (np.diag(weight) if weight.ndim == 1 else weight)
    np.testing.assert_allclose(
        features[:, : fleet.spec.width], expected + profile.transition_bias, atol=1e-4
    )
    with pytest.raises(UserError, match="no C for cortex-m4"):
        export_device(fleet, "raw", tmp_path / "device", target="cortex-m4")


@pytest.mark.parametrize(
    ("shape", "maps", "channels_first"),
    [
        ((9, 14), (9, 14, 1), False),
        ((7, 10, 3), (7, 10, 3), False),
        ((3, 7, 10), (7, 10, 3), True),
        ((40, 3), (1, 40, 3), False),
        ((3, 40), (1, 40, 3), True),
        ((40, 1), (1, 40, 1), False),
        ((40, 3, 1), (40, 3, 1), False),
    ],
)
def test_the_cnn_learns_on_samples_of_any_shape(shape, maps, channels_first):
    rng = np.random.default_rng(0)
    y = np.append(rng.integers(0, 2, 380), [2] * 20)  # one class is rare
    x = rng.normal(size=(3, *shape))[y] + 0.5 * rng.normal(size=(400, *shape))
    settings = {"raw": True, "recipe": RECIPE, "epochs": 8, "architecture": SMALL["rp-cnn"]}
    fleet = fit(from_arrays(x, y), 4, **settings)
    assert (fleet.spec.shape, fleet.spec.channels_first) == (maps, channels_first)
    assert max(profile.metrics.error_percent for profile in fleet.profiles) < 3
    seen = fleet.classifier[0](torch.tensor(x, dtype=torch.float32).flatten(1))
    channel = x[:, -1] if channels_first else x[..., -1] if maps[2] > 1 else x
    np.testing.assert_allclose(seen[:, -1].flatten(1), channel.reshape(400, -1), rtol=1e-6)


def test_an_interrupted_cnn_ends_as_if_it_never_was(digits, tmp_path, monkeypatch):
    settings = {"raw": True, "recipe": RECIPE, "epochs": 4, "architecture": SMALL["rp-cnn"]}
    step, taken, last = Optimiser.advance, [], None

    def interrupted(self, progress):
        taken.append(progress)
        if len(taken) == last:
            raise KeyboardInterrupt
        step(self, progress)

    monkeypatch.setattr(Optimiser, "advance", interrupted)
    whole = fit(digits, 6, **settings)
    total = len(taken)
    for place, stop in (("head start", 60), ("fit", total - 30)):
        last = len(taken) + stop
        with pytest.raises(KeyboardInterrupt):
            fit(digits, 6, checkpoint=tmp_path / place, **settings)
        resumed = fit(digits, 6, checkpoint=tmp_path / place, **settings)
        assert (taken[last] > 0.5) == (place == "fit")
        for name, weight in whole.classifier_weights.items():
            assert np.array_equal(weight, resumed.classifier_weights[name]), place


def run_command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["train", *map(str, arguments)])
    command.main()


@pytest.mark.usefixtures("brief_trials")
def test_the_commands_options_reach_the_network(tmp_path, monkeypatch, capsys):
    options = "--classifier rp-cnn --approach 2 --n 4 --widths 8 12 --hidden 32 --bytes 8 --raw"
    run_command(
        monkeypatch, *options.split(), "--effort=quick", "--json", "--fleet", tmp_path / "f"
    )
    budget, raw = json.loads(capsys.readouterr().out)["profiles"]
    assert (budget["payload_bytes"], raw["name"]) == (8, "raw")
    assert max(budget["error_percent"], raw["error_percent"]) < 10  # after only 60 steps
    weights = load_fleet(tmp_path / "f").classifier_weights
    assert (weights["2.0.A"].shape, weights["2.0.U"].shape) == ((4, 1, 5, 5), (12, 8 * 4))
    assert weights["4.weight"].shape == (32, 2 * 2 * 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--classifier cnn", "give their --shape"),
        ("--n 5", "add --classifier rp-mlp"),
        ("--classifier rp-mlp --approach 2", "goes with --classifier rp-cnn"),
        ("--classifier rp-cnn --approach 3", "1 or 2"),
        ("--widths 8 8", "one number"),
        ("--classifier rp-cnn --n 0", "from 1 to"),
        ("--classifier cnn --shape 256x256 --widths 64", "would have about"),
        ("--classifier cnn --shape 8x8192 --widths 8192 8192 8", "would have about"),
        ("--raw", "does not fit a packet"),
    ],
)
def test_a_classifier_that_cannot_be_is_refused(tmp_path, monkeypatch, options, message):
    np.savez(tmp_path / "flat.npz", x=np.eye(4, 65536, dtype=np.uint8), y=[0, 1, 0, 1])
    places = "--data", tmp_path / "flat.npz", "--fleet", tmp_path / "fleet"
    with pytest.raises(UserError, match=message):
        run_command(monkeypatch, *places, *options.split())
