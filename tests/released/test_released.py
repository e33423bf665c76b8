"""What users stored with a release still opens, and gives the same bytes and labels.

Each archive was made by record.py at the commit that released its format. Never make one again.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edge_runtime.projector import load_projector
from export.device import export_device
from export.server import export_server
from fewbytes.errors import UserError
from server_runtime.model import load_model
from server_runtime.process import server_process
from train import load_fleet, relearn_fleet, undo_relearning

ARCHIVES = {"format-1.tar.xz": "65cb3aa"}
FLEETS = ("plain", "spectrum", "cnn", "devices")


@pytest.fixture(scope="module", params=ARCHIVES)
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-xf", Path(__file__).with_name(request.param)], cwd=folder, check=True)
    return folder


def answers_of(stored, name):
    return json.loads((stored / "answers.json").read_bytes())[name]


def edge(model, url, *arguments):
    command = [sys.executable, "-m", "edge_runtime", "--model", model, "--server", url, "--jsonl"]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def assert_as_recorded(records, answers):
    assert [record["label"] for record in records] == answers["input_labels"]
    confidences = [record["confidence"] for record in records]
    assert confidences == pytest.approx(answers["input_confidences"], abs=1.5 / 255)


@pytest.mark.parametrize("name", FLEETS)
def test_a_fleet_keeps_its_tags_payloads_and_labels(stored, name):
    fleet, recorded = load_fleet(stored / name), answers_of(stored, name)
    assert [profile.name for profile in fleet.profiles] == list(recorded)
    for profile, answers in zip(fleet.profiles, recorded.values(), strict=True):
        x = fleet.test_of(profile).x
        flashed = load_projector(stored / name / "device" / profile.name).encoder
        for encoder in (profile.encoder, flashed):
            assert encoder.tag == answers["tag"]
            assert encoder.payloads(x).tobytes().hex() == answers["test_payloads"]
        assert fleet.predict(x, profile.name).tolist() == answers["test_labels"]


@pytest.mark.parametrize("name", FLEETS)
def test_a_flashed_device_works_with_the_stored_and_with_a_new_server_export(
    stored, name, tmp_path
):
    export_server(load_fleet(stored / name), tmp_path / "server")
    for model in (stored / name / "server", tmp_path / "server"):
        with server_process(model) as server:
            for profile, answers in answers_of(stored, name).items():
                device = stored / name / "device" / profile
                assert_as_recorded(edge(device, server.url, stored / answers["input"]), answers)


@pytest.mark.parametrize("name", FLEETS)
def test_a_new_device_export_replaces_the_stored_one_and_works_with_the_stored_server(
    stored, name, tmp_path
):
    folder = shutil.copytree(stored / name, tmp_path / name)
    fleet = load_fleet(folder)
    with server_process(folder / "server") as server:
        for profile, answers in answers_of(stored, name).items():
            export_device(fleet, profile, device := folder / "device" / profile)
            assert_as_recorded(edge(device, server.url, stored / answers["input"]), answers)


@pytest.mark.parametrize("name", ["plain", "cnn", "devices"])
def test_relearning_keeps_the_tags_and_can_be_undone(stored, name, tmp_path):
    folder = shutil.copytree(stored / name, tmp_path / name)
    old, recorded = load_fleet(folder), answers_of(stored, name)
    with pytest.raises(UserError, match="give its training data this once"):
        relearn_fleet(folder)
    data = {}
    for profile in old.profiles:  # the archive has no training data, so this stands in for it
        test = old.test_of(profile)
        x = np.tile(test.x.T, 3).T
        x = x + (x.std(axis=0) / 8 * np.random.default_rng(0).normal(size=x.shape))
        data[profile.name] = x, np.take(old.classes, np.tile(test.y, 3))
    given = {"devices": data} if name == "devices" else {"data": data[old.profiles[0].name]}
    new = relearn_fleet(folder, **given).fleet
    assert new.knows_junk and not old.knows_junk
    export_server(new, folder / "server")
    assert load_model(folder / "server", "onnxruntime").classifier_id == new.classifier_id
    for profile, answers in zip(new.profiles, recorded.values(), strict=True):
        assert profile.encoder.tag == answers["tag"]
        assert profile.flashed_metrics == old.profile(profile.name).metrics
    undone = undo_relearning(folder)
    for profile, answers in zip(undone.profiles, recorded.values(), strict=True):
        x = undone.test_of(profile).x
        assert undone.predict(x, profile.name).tolist() == answers["test_labels"]


def test_a_spool_is_sent_whole_and_once(stored, tmp_path):
    spool, device = (
        shutil.copytree(stored / "spool", tmp_path / "spool"),
        stored / "plain/device/d2",
    )
    with server_process(stored / "plain/server") as server:
        records = edge(device, server.url, "--spool", spool)
        assert_as_recorded(records, answers_of(stored, "plain")["d2"])
        assert edge(device, server.url, "--spool", spool) == []
