import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic import random_fleet
from export.server import export_server
from fewbytes import packing, storage
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER
from fewbytes.server_model import MANIFEST, TOLERANCE, logit_error, save_server_model
from server_runtime.model import load_model
from train.model.architecture import ClassifierSpec

SHAPES = [(1, 1), (6, 8), (40, 8), (16, 3), *((5, bits) for bits in range(1, 8))]


@pytest.fixture(scope="module")
def fleet():
    return random_fleet(16, SHAPES, ClassifierSpec(classes=300, width=32, hidden=16))


@pytest.fixture(scope="module")
def export(fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model") / "server"
    return folder, export_server(fleet, folder)


@pytest.fixture(scope="module")
def model(export):
    return load_model(export[0], "onnxruntime")


@pytest.fixture
def copy(export, tmp_path):
    return shutil.copytree(export[0], tmp_path / "server")


sizes = st.sampled_from([0, 1, 2, 100, 156, 255, 256, 257, 600])


@given(st.lists(st.tuples(st.integers(0, len(SHAPES) - 1), sizes), max_size=8))
def test_any_mix_is_answered_in_order(fleet, model, mix):
    rng, groups, reference = np.random.default_rng(0), [], [np.empty((0, 300))]
    for index, samples in mix:
        profile = model.profiles[index]
        payloads = rng.bytes(samples * profile.payload_bytes)  # the padding is random too
        groups.append((profile, payloads))
        reference.append(fleet.logits(fleet.profiles[index], profile.levels(payloads)))
    reference, answers = np.concatenate(reference), model.classify(groups)
    assert (answers.dtype, len(answers)) == (ANSWER, len(reference))
    if len(answers):
        assert logit_error(model.logits(groups), reference) <= TOLERANCE["fp32"]
        chosen = reference[np.arange(len(answers)), answers["label"]]
        assert np.allclose(chosen, reference.max(axis=1), atol=1e-4)


def test_answers_outlive_the_next_call(model):
    profile = model.profiles[1]
    first = model.classify([(profile, bytes(6))])
    kept = first.tobytes()
    assert model.classify([(profile, b"\xff" * 6)]).tobytes() != kept
    assert first.tobytes() == kept


@pytest.mark.parametrize("index", range(len(SHAPES)))
def test_clipped_values_are_counted_and_padding_is_not(model, index):
    profile = model.profiles[index]
    z = np.random.default_rng(index).integers(0, 256, (500, profile.d), dtype=np.uint8)
    expected = np.isin(z >> (8 - profile.bits), (0, 2**profile.bits - 1)).sum()
    assert profile.count_clipped(packing.pack(z, profile.bits).tobytes()) == expected > 0


@pytest.mark.parametrize("name", [MANIFEST, "classifier.onnx", "profiles/d6.npz", "SHA256SUMS"])
@pytest.mark.parametrize("damage", ["truncated", "missing"])
def test_a_damaged_export_is_refused(copy, name, damage):
    path = copy / name
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match=r"restore it|export\.server"):
        load_model(copy)


def test_a_newer_format_is_refused(copy):
    (copy / MANIFEST).write_text(json.dumps({"format": "fewbytes-server", "version": 99}))
    with pytest.raises(UserError, match="upgrade fewbytes"):
        load_model(copy)


@pytest.mark.parametrize("fault", ["self-test", "cannot load"])
def test_a_wrong_classifier_with_right_checksums_is_refused(fleet, export, tmp_path, fault):
    other = export_server(random_fleet(16, [(6, 8)], fleet.spec, seed=1), tmp_path / "other")
    graphs = other.graphs if fault == "self-test" else {"fp32": b"not ONNX"}
    with storage.staged_folder(tmp_path / "mixed", MANIFEST) as stage:
        save_server_model(dataclasses.replace(export[1], graphs=graphs), stage)
    with pytest.raises(UserError, match=fault):
        load_model(tmp_path / "mixed")


def test_a_fleet_in_place_of_its_export_is_pointed_out(tmp_path):
    with pytest.raises(UserError, match=r"python -m export\.server"):
        load_model(tmp_path)


def test_an_unknown_backend_is_refused(export):
    with pytest.raises(UserError, match="onnxruntime, tensorrt"):
        load_model(export[0], "cuda")


def test_loading_needs_no_torch_and_turns_telemetry_off(export, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    script = (
        "import os, pathlib, sys; from server_runtime.model import load_model; "
        "load_model(pathlib.Path(sys.argv[1]), 'onnxruntime'); "
        "print(os.environ['ORT_DISABLE_TELEMETRY'], {'torch', 'onnx', 'train'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, export[0]]) == b"1 set()\n"


@pytest.mark.parametrize("index", range(len(SHAPES)))
def test_a_lone_sample_gets_the_answer_that_it_gets_in_a_batch(model, index):
    profile = model.profiles[index]
    together = model.classify([(profile, profile.selftest_payloads.tobytes())])
    alone = np.concatenate(
        [model.classify([(profile, payload.tobytes())]) for payload in profile.selftest_payloads]
    )
    assert alone["label"].tolist() == together["label"].tolist()
    assert np.abs(alone["confidence"].astype(int) - together["confidence"]).max() <= 1
