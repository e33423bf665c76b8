"""python -m edge_runtime against a real server."""

import json
import shutil
import socket
import sys
import threading

import numpy as np
import pytest
from PIL import Image

from edge_runtime.client import Client
from edge_runtime.endpoint import Endpoint
from edge_runtime.link import Link
from edge_runtime.projector import load_projector
from fewbytes import storage
from fewbytes.errors import UserError
from tests.edge_runtime.conftest import records, url_of


@pytest.mark.parametrize("runtime", ["ai-edge-litert", "numpy"])
def test_prints_the_labels_of_the_integer_path(edge, exports, server_url, runtime):
    done = edge.run(server_url, "--runtime", runtime, exports.npy)
    assert done.stdout.splitlines() == exports.labels
    assert f"passed its self-test on {runtime}" in done.stderr


def test_packs_values_below_eight_bits(edge, exports, server_url, digits_fleet):
    edge.model = exports.coarse_device
    assert edge.labels(server_url, exports.npy) == digits_fleet.predict(exports.x, "d16b3").tolist()


def test_keeps_the_order_of_mixed_inputs(edge, exports, server_url, tmp_path):
    (tmp_path / "pictures").mkdir()
    for index in range(12):
        Image.fromarray(exports.x[index]).save(tmp_path / "pictures" / f"{index:02}.PNG")
    np.save(tmp_path / "many.npy", np.tile(exports.x, (40, 1, 1)))
    np.save(tmp_path / "one.npy", exports.x[7])
    inputs = (tmp_path / "many.npy", "-", tmp_path / "pictures", tmp_path / "one.npy")
    labels = edge.labels(server_url, *inputs, stdin=exports.x[:5].tobytes())
    wanted = exports.labels
    assert labels == wanted * 40 + wanted[:5] + wanted[:12] + wanted[7:8]


def test_json_forms(edge, exports, server_url):
    whole = json.loads(edge.run(server_url, "--json", exports.npy).stdout)
    assert [result["label"] for result in whole.pop("results")] == exports.labels
    assert whole == {"profile": "d6", "runtime": "ai-edge-litert", "labels": exports.labels}
    rows = records(edge.run(server_url, "--jsonl", exports.npy).stdout)
    assert [(row["source"], row["index"], row["label"]) for row in rows] == [
        (str(exports.npy), *pair) for pair in enumerate(exports.labels)
    ]
    assert all(row["label"] == (row["nearest"] if row["confidence"] else "?") for row in rows)
    assert all(0 <= row["confidence"] <= 1 for row in rows)


def test_two_runs_share_no_sequence_number(edge, exports, server_url):
    first, second = (records(edge.run(server_url, "--jsonl", exports.npy).stdout) for _ in "12")
    assert max(row["sequence"] for row in first) < min(row["sequence"] for row in second)


def test_no_server(edge, exports, closed_port):
    url = url_of(closed_port)
    assert f"Nothing is listening at {url}" in edge.error(url, exports.npy)


def test_stale_weights(edge, exports, server_url):
    edge.model = exports.stale_device
    assert "stale" in edge.error(server_url, exports.npy)
    assert "stale" in edge.error(server_url, "--check")


def test_labels_before_a_fault_are_printed_and_none_after(edge, exports, server_url, tmp_path):
    x = exports.x.astype(float)
    x[3, 0, 2] = np.nan
    np.save(tmp_path / "gap.npy", x)
    done = edge.run(server_url, exports.npy, tmp_path / "gap.npy", exports.npy)
    assert (done.returncode, done.stdout.splitlines()) == (2, exports.labels)
    assert "gap.npy: Sample 3 holds nan at position 2" in done.stderr


def test_other_units_are_named_and_can_be_converted(edge, exports, server_url, tmp_path):
    np.save(tmp_path / "unit.npy", exports.x / 16)
    assert "0 to 1 but the model was trained on 0 to 16" in edge.error(
        server_url, tmp_path / "unit.npy"
    )
    assert edge.labels(server_url, "--scale", 16, tmp_path / "unit.npy") == exports.labels


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give an INPUT"),
        (["absent.npy"], "does not exist"),
        (["--watch", "absent"], "is not a folder"),
        (["--delete", "-"], "needs --watch"),
        (["--scale", "nan", "-"], "invalid positive value"),
        (["--frame-shape", "3x480x640", "-"], "480x640x3 for RGB"),
        (["--frame-dtype", "int16", "x.npy"], "describe stdin"),
        (["--ca-file", "ca.pem", "-"], "write tls://"),
        (["--model", ".", "-"], "not a device export"),
    ],
)
def test_mistakes(edge, server_url, arguments, cause):
    assert cause in edge.error(server_url, *arguments)


@pytest.mark.parametrize("answer", [b"\x02\x09\x00", b"\xff\xff\xff\xff", b""])
def test_a_server_of_another_kind(edge, exports, answer):
    def serve():
        connection, _ = listener.accept()
        with connection:
            connection.recv(4096)
            connection.sendall(answer)
            connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        said = edge.error(url_of(listener), "--timeout", 0.3, exports.npy)
    assert ("does not answer as a fewbytes server" if answer else "no answer in 0.3 s") in said


def test_numpy_projects_where_no_interpreter_is_installed(exports, monkeypatch):
    for module in ("ai_edge_litert.interpreter", "tflite_runtime.interpreter"):
        monkeypatch.setitem(sys.modules, module, None)
    assert load_projector(exports.device).runtime == "numpy"
    with pytest.raises(UserError, match="ai-edge-litert does not load"):
        load_projector(exports.device, "ai-edge-litert")


def test_a_foreign_tflite_fails_its_checksum_and_then_the_self_test(exports, tmp_path):
    shutil.copytree(exports.device, tmp_path / "copy")
    shutil.copy(exports.stale_device / "model.tflite", tmp_path / "copy")
    with pytest.raises(UserError, match="truncated or altered"):
        load_projector(tmp_path / "copy")
    with storage.staged_folder(tmp_path / "sealed", "device.json") as stage:
        for name in ("device.json", "model.npz", "model.tflite"):
            shutil.copy(tmp_path / "copy" / name, stage)
    with pytest.raises(UserError, match="failed its self-test on ai-edge-litert"):
        load_projector(tmp_path / "sealed")


def test_the_interpreter_matches_numpy_at_every_batch_size(exports):
    projector, rng = load_projector(exports.coarse_device), np.random.default_rng(0)
    for size in (0, 1, 2, 5, 1, 64, 1000, 3):
        x = rng.integers(0, 17, (size, 64), np.uint8)
        assert np.array_equal(projector.payloads(x), projector.encoder.payloads(x))


def test_the_client_class(exports, server_url):
    with Link(Endpoint(server_url)) as link:
        client = Client(load_projector(exports.device), link)
        assert client.classify(np.tile(exports.x, (5, 1, 1))) == exports.labels * 5
        assert client.classify(exports.x[:0]) == []
        with pytest.raises(UserError, match="scaled unlike the training data"):
            client.classify(exports.x / 16)


def test_needs_neither_torch_nor_the_servers_packages(edge, exports, server_url):
    edge.env["PYTHONPROFILEIMPORTTIME"] = "1"
    lines = edge.run(server_url, exports.npy).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "numpy" in imported
    assert not imported & {"torch", "train", "export", "server_runtime", "PIL", "paho", "yaml"}
