"""PyTorch against each server back end. With --fleet DIR these run on that fleet."""

import dataclasses

import numpy as np
import onnx
import pytest

from export.server import export_server
from fewbytes import packing
from fewbytes.calibration import NEVER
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
    """Short runs of each profile in turn. Half of the levels are random, and half its own."""
    rng, runs = np.random.default_rng(samples), []
    while left := samples - sum(len(levels) for _, levels in runs):
        profile = model.profiles[len(runs) % len(model.profiles)]
        run = min(left, rng.integers(1, 2 + samples // 16))
        levels = rng.integers(0, 2**profile.bits, (run, profile.d), dtype=np.uint8)
        if own := fleet.profile(profile.name).payloads:
            levels[::2] = rng.choice(own.levels, len(levels[::2]))
        runs.append((profile, levels))
    return runs


def assert_parity(fleet, model, runs, tolerance):
    groups = [(p, packing.pack(z << np.uint8(8 - p.bits), p.bits).tobytes()) for p, z in runs]
    parts = []
    for served, levels in runs:
        profile = fleet.profile(served.name)
        own, logits, distances = (
            profile.calibration,
            fleet.logits(profile, levels),
            profile.distances(levels),
        )
        never_unknown = dataclasses.replace(own, threshold=NEVER).answers(logits).confidence
        margins = own.scores(logits, distances) - own.threshold
        parts.append((logits, logits + own.offsets(logits.shape[1]), never_unknown, margins))
    reference, taught, confidence, margins = map(np.concatenate, zip(*parts, strict=True))
    assert logit_error(model.logits(groups), reference) <= tolerance
    answers, slack = model.classify(groups), 2 * tolerance * max(1, np.abs(reference).max())
    assert len(answers) == len(reference)
    # A label may differ only where PyTorch's two best logits are within the tolerance.
    assert (taught.max(axis=1) - taught[np.arange(len(answers)), answers["label"]]).max() <= slack
    is_known = answers["confidence"] > 0
    assert np.where(is_known, margins, -margins).min() >= -slack
    gaps = np.abs(answers["confidence"] / 255 - confidence)[is_known]
    sharpness = max(1 / profile.calibration.temperature for profile in model.profiles)
    assert gaps.max(initial=0) <= 0.5 / 255 + sharpness * slack / 4


@pytest.mark.parametrize("size", ["1", "3", "maximum", "one more"])
def test_mixed_profiles_agree_with_pytorch(parity_fleet, served, size):
    model, tolerance = served
    samples = {"maximum": model.max_batch, "one more": model.max_batch + 1}.get(size) or int(size)
    assert_parity(parity_fleet, model, mixed_batch(parity_fleet, model, samples), tolerance)


def test_the_test_part_agrees_with_pytorch(parity_fleet, served):
    model, tolerance = served
    tests = {p.name: test for p in parity_fleet.profiles if (test := parity_fleet.test_of(p))}
    if not tests:
        pytest.skip("this fleet has no test part")
    for profile in (p for p in model.profiles if p.name in tests):
        trained, samples = parity_fleet.profile(profile.name), tests[profile.name].x[:2000]
        assert_parity(parity_fleet, model, [(profile, trained.encoder.levels(samples))], tolerance)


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
        assert_parity(parity_fleet, model, mixed_batch(parity_fleet, model, 64), TOLERANCE["fp32"])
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
