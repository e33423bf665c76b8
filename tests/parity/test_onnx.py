"""PyTorch against each server back end. With --fleet DIR these run on that fleet."""

import dataclasses

import numpy as np
import onnx
import pytest

from export.server import export_server
from fewbytes import packing
from fewbytes.server_model import TOLERANCE, logit_error
from server_runtime.backends import PRECISIONS, has_tensorrt
from server_runtime.backends.onnx import OnnxBackend
from server_runtime.model import Model, load_model

FP16_ON_CPU = "fp16 graph on onnxruntime"
BACKENDS = [
    "onnxruntime",
    FP16_ON_CPU,
    pytest.param("tensorrt", marks=pytest.mark.gpu),
    pytest.param("tensorrt-fp16", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module")
def export(parity_fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parity") / "server"
    return folder, export_server(parity_fleet, folder)


@pytest.fixture(scope="module", params=BACKENDS)
def served(request, export):
    """A model and its tolerance."""
    folder, stored = export
    if request.param == FP16_ON_CPU:
        return on_onnxruntime(stored, stored.graphs["fp16"]), TOLERANCE["fp16"]
    if request.param != "onnxruntime" and not has_tensorrt():
        pytest.skip("needs an NVIDIA GPU and TensorRT")
    return load_model(folder, request.param), TOLERANCE[PRECISIONS[request.param]]


def on_onnxruntime(stored, graph):
    backend = OnnxBackend(graph, stored.width, len(stored.classes))
    return Model(stored, backend)


def mixed_batch(fleet, model, samples):
    """Random payloads in short runs of each profile in turn, and PyTorch's logits for them."""
    rng, groups, logits = np.random.default_rng(samples), [], []
    while left := samples - sum(map(len, logits)):
        profile = model.profiles[len(groups) % len(model.profiles)]
        run = min(left, rng.integers(1, 2 + samples // 16))
        z = rng.integers(0, 256, (run, profile.d), dtype=np.uint8)
        groups.append((profile, packing.pack(z, profile.bits).tobytes()))
        logits.append(fleet.logits(fleet.profile(profile.name), z >> (8 - profile.bits)))
    return groups, np.concatenate(logits)


def assert_parity(model, groups, reference, tolerance):
    assert logit_error(model.logits(groups), reference) <= tolerance
    answers, slack = model.classify(groups), 2 * tolerance * max(1, np.abs(reference).max())
    best = reference.max(axis=1)
    assert len(answers) == len(reference)
    # A label may differ only where PyTorch's two best logits are within the tolerance.
    assert (best - reference[np.arange(len(answers)), answers["label"]]).max() <= slack
    confidence = 1 / np.exp(reference - best[:, None]).sum(axis=1)
    assert np.abs(answers["confidence"] / 255 - confidence).max() <= 0.5 / 255 + slack / 4


@pytest.mark.parametrize("size", ["1", "3", "maximum", "one more"])
def test_mixed_profiles_agree_with_pytorch(parity_fleet, served, size):
    model, tolerance = served
    samples = {"maximum": model.max_batch, "one more": model.max_batch + 1}.get(size) or int(size)
    assert_parity(model, *mixed_batch(parity_fleet, model, samples), tolerance)


def test_the_test_part_agrees_with_pytorch(parity_fleet, served):
    model, tolerance = served
    tests = {p.name: test for p in parity_fleet.profiles if (test := parity_fleet.test_of(p))}
    if not tests:
        pytest.skip("this fleet has no test part")
    for profile in (p for p in model.profiles if p.name in tests):
        trained, samples = parity_fleet.profile(profile.name), tests[profile.name].x[:2000]
        groups = [(profile, trained.encoder.payloads(samples).tobytes())]
        reference = parity_fleet.logits(trained, trained.encoder.levels(samples))
        assert_parity(model, groups, reference, tolerance)


def test_the_selftest_passes(served):
    model, tolerance = served
    assert model.passes_selftest(tolerance)


def test_one_corrupted_weight_fails_the_comparison(parity_fleet, export):
    stored = export[1]
    graph = onnx.load_from_string(stored.graphs["fp32"])
    matrix = [tensor for tensor in graph.graph.initializer if len(tensor.dims) == 2][-1]
    weights = onnx.numpy_helper.to_array(matrix).copy()
    weights[0, 0] += 0.1
    matrix.CopyFrom(onnx.numpy_helper.from_array(weights, matrix.name))
    model = on_onnxruntime(stored, graph.SerializeToString())
    with pytest.raises(AssertionError):
        assert_parity(model, *mixed_batch(parity_fleet, model, 64), TOLERANCE["fp32"])
    assert not model.passes_selftest(TOLERANCE["fp32"])


def test_one_corrupted_transition_weight_fails_the_selftest(export):
    stored = export[1]
    weight = stored.profiles[-1].weight.copy()
    weight[0, 0] += np.abs(weight).max()
    profiles = (*stored.profiles[:-1], dataclasses.replace(stored.profiles[-1], weight=weight))
    corrupted = dataclasses.replace(stored, profiles=profiles)
    assert not on_onnxruntime(corrupted, stored.graphs["fp32"]).passes_selftest(TOLERANCE["fp32"])


@pytest.mark.parametrize(
    ("logits", "reference"),
    [
        (np.zeros((0, 3)), np.zeros((0, 3))),
        (np.zeros((1, 3)), np.zeros((2, 3))),
        ([[np.nan]], [[0]]),
    ],
    ids=["nothing compared", "rows missing", "not a number"],
)
def test_a_comparison_that_shows_nothing_fails(logits, reference):
    assert not logit_error(np.array(logits), np.array(reference)) <= TOLERANCE["fp16"]
